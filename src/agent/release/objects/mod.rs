//! Applies and deletes a release's objects.
//!
//! Start at `waves`, which applies all objects of a revision in order. It hands each one to the
//! `Applier` in `apply`, and waits in `crds` for kinds that the cluster does not serve yet. The
//! `Deleter` in `delete` prunes and uninstalls.
//!
//! The other files do no I/O. `desired` builds the JSON that is sent, `blanks` keeps what others
//! have filled in, and `overlay` mends a live object that an edit has made impossible to apply to.

mod apply;
mod blanks;
mod crds;
mod delete;
pub mod desired;
mod overlay;
mod waves;

pub use apply::{Applier, ApplyOptions};
pub use crds::{CrdsFolder, install_crds_folder, refuse_missing_built_in, resolve_when_served};
pub use delete::{DeleteOptions, Deleter};
pub use overlay::overlay;
pub use waves::WaveApplier;
