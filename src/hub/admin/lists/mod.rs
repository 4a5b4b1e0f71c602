//! The lists behind `towline get`. Each pass over one comes from one view of the database.
//!
//! Start with `watch`, which sends a listing once or follows it. `clusters`, `releases`, `profiles`
//! and `logs` are such listings, and the first two share `selection`. `objects` has the lists that
//! cannot be watched. `redact` removes what a viewer may not see.

mod clusters;
mod logs;
mod objects;
mod profiles;
mod redact;
mod releases;
mod selection;
mod watch;

pub use clusters::{ClusterListing, censuses};
pub use logs::{AuditListing, EventListing};
pub use objects::{health_rules, objects, secrets};
pub use profiles::ProfileListing;
pub use redact::redacted_for;
pub use releases::ReleaseListing;
pub(super) use releases::release_messages;
pub use watch::stream;
