//! `apply` and `delete`.
//!
//! Start with `apply`. It has `decode` parse the files, and `prepare` compare them with what is
//! stored, both outside the write lock. `save` then puts what differs in a change. That uses
//! `objects` for clusters and deletions, `sets` for pruning, and `checks` for what is wrong only
//! together with what the hub has already. `windows`, `registries` and `idle_rules` add to those
//! checks, and `undone` leaves out what an undo has barred. `diff` reuses `decode` and `save`.

mod apply;
mod checks;
mod decode;
mod delete;
mod idle_rules;
mod objects;
mod prepare;
mod registries;
mod save;
mod sets;
mod undone;
mod windows;

pub use apply::apply;
pub(super) use decode::{DecodedFiles, decode_files};
pub use delete::delete;
pub(super) use prepare::PreparedManifests;
pub(super) use save::save_manifests;
