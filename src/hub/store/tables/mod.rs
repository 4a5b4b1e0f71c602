//! The store's queries, as methods of its transaction, with a file for each subject.
//!
//! `profiles` is a short and typical example. Tables that have a checksum are written through
//! `put_row`, `delete_keys` and `delete_where`, and are read through `checked_row` and
//! `checked_rows` wherever a wrong row could do harm. A row is a list of values in the order in
//! which `schema` lists the table's columns. Times are Unix seconds unless a comment says
//! otherwise.

mod applicants;
mod assignments;
mod audit;
mod censuses;
mod charts;
mod clusters;
mod dictionaries;
mod documents;
mod events;
mod images;
mod inventories;
mod keys;
mod object_batches;
mod objects;
mod operators;
mod part_collection;
mod parts;
mod plans;
mod profiles;
mod replicas;
mod settings;
mod tokens;
mod unconfirmed;

pub use applicants::Applicant;
pub use audit::AuditEntry;
pub use dictionaries::Dictionaries;
pub use documents::{ChangedDocuments, document_label, document_name};
pub use events::Event;
pub use images::{ImagePins, LayerComparison, PushedImage, RevisionId, StoredImage};
pub use inventories::SiteInventory;
pub use object_batches::{Difference, ObjectComparison, PendingObjects};
pub use objects::{ApplySet, StoredObject};
pub use parts::NewPart;
pub use plans::NewShape;
pub use settings::unchecked_setting;
pub use tokens::{StoredToken, TokenState};
pub use unconfirmed::{UnconfirmedCredential, UnconfirmedSites};
