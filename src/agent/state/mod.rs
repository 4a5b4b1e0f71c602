//! What the agent keeps in Secrets of its own namespace, and the tasks that keep that whole.
//!
//! Start at `assignment_store`, the only way in for an assignment. It stores the content as `blobs`
//! and then switches the `head`. `charts` fills the same blobs from the hub, and `key_store` holds
//! the site's `keyring`. `previewed` limits the charts that are kept from previews.
//!
//! The tasks are `intake`, which stores what the link receives and meanwhile runs `blob_upkeep`;
//! `status_publisher`; and `repair`, which rebuilds a lost or damaged Secret from memory.

mod assignment;
mod assignment_store;
mod blob_upkeep;
pub mod blobs;
mod charts;
pub mod head;
mod intake;
mod key_store;
mod keyring;
mod previewed;
mod repair;
mod status_publisher;
mod unusable;

pub use assignment::{Hold, StoredAssignment};
pub use assignment_store::{AssignmentSnapshot, AssignmentStore};
pub use blob_upkeep::BlobUpkeep;
pub use charts::{ChartStore, HubSource};
pub use intake::AssignmentIntake;
pub use key_store::KeyStore;
pub use keyring::{Keyring, SiteIdentity};
pub use repair::StateRepair;
pub use status_publisher::{StatusPublisher, restore_journal};
pub use unusable::none_if_unusable;
