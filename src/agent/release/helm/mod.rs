//! Helm's own data: its release records, the manifests in them, and its marks on objects. towline
//! writes all of these as Helm does, so that the Helm CLI can read a release and take it over.
//!
//! Start at `revision`, which says what a record's labels tell, and at `decide`, which chooses the
//! next step from a release's revisions. `record` is the content of one record, `storage` reads and
//! writes records, and `next_revision` says where a new one goes. `manifest` splits a record's
//! manifest into objects, and `marks` has the annotations on them.
//!
//! `values` compares and layers values. `other_controllers` recognises releases of Flux, Fleet and
//! k3s, and `preinstalled` turns a chart into plain objects that look like an installed release.

pub mod decide;
mod manifest;
pub mod marks;
mod next_revision;
mod other_controllers;
mod preinstalled;
mod record;
mod revision;
mod storage;
pub mod values;

pub use manifest::{ChartObject, InventoryEntry, apis_defined_by, may_be_secret_document};
pub use next_revision::NextRevision;
pub use other_controllers::{ControllerClaims, ControllerMarks};
pub use preinstalled::preinstalled_objects;
pub use record::{Record, RecordPosition};
pub use revision::{Revision, RevisionStatus, has_towline_label, record_name_prefix};
pub use storage::{History, RECORD_SELECTOR, ReleaseRecords, namespace_has_records};
