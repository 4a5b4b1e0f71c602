//! One pass over the management cluster's objects.
//!
//! Each object goes to the hub by itself, with what it refers to, as a set of its own. So one that
//! is wrong holds up no other, and the hub prunes what it no longer refers to.
//!
//! Start at `visit`, which goes through the objects. It hands each to `hub_kinds` or to
//! `capi_clusters`, unless `conflicts` finds its name taken. Both make their calls through `pass`,
//! which skips those that `memory` has seen lately.

mod capi_clusters;
mod conflicts;
mod hub_kinds;
mod memory;
mod pass;
mod visit;

pub use memory::PassMemory;
pub use pass::Pass;
