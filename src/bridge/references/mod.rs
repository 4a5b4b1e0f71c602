//! The objects that profiles and Registries refer to, which go to the hub together with them.
//!
//! Start at `reference`, which lists what a profile names. `resolve` turns templates and missing
//! namespaces into the objects that they stand for, and `cache` reads those. No other object is
//! ever read: of other Secrets and ConfigMaps, the bridge sees only the metadata.

mod cache;
mod reference;
mod resolve;

pub use cache::ReferenceCache;
pub use reference::{ObjectReference, references_of, references_of_registry};
pub use resolve::resolve;
