//! Applies and deletes a release's objects.
//!
//! Start at `waves`, which applies all objects of a revision in order. It hands each one to the
//! `Applier` in `apply`, and waits in `crds` for kinds that the cluster does not serve yet. The
//! `Deleter` in `delete` prunes and uninstalls, and `outages` gets it past APIServices that are
//! down. `data_protection` runs before a deletion, and `finalizers` deals with what does not go.
//!
//! If an outgoing object is in the way of a new one, `make_room` deletes it early. `holders` finds
//! it, by the evidence that `conflicts` weighs. `handover` lets an object pass to another release.
//!
//! `write` sends one object, and says how that departs from a plain server-side apply. The files
//! that it uses do no I/O:
//!
//! | File | Its job |
//! | --- | --- |
//! | `desired` | Builds the JSON that is sent. |
//! | `blanks`, `additions` | Keep what others have filled in or added. |
//! | `refused_fields`, `nulls` | Leave out unknown fields and nulls. |
//! | `dropped`, `merge`, `list_keys` | Merge an object as Helm 3 would. |

mod additions;
mod apply;
mod blanks;
mod conflicts;
mod crds;
mod data_protection;
mod delete;
pub mod desired;
mod dropped;
mod finalizers;
mod handover;
mod holders;
mod list_keys;
mod make_room;
mod merge;
mod nulls;
mod outages;
mod refused_fields;
mod waves;
mod write;

pub use apply::{Applier, ApplyOptions};
pub use conflicts::unique_values;
pub use crds::{CrdsFolder, install_crds_folder, refuse_missing_built_in, resolve_when_served};
pub use delete::{DeleteOptions, Deleter};
pub use handover::{
    Handover, Neighbour, NeighbourChange, Neighbours, NoNeighbours, refers_to, stays_when_dropped,
};
pub use waves::WaveApplier;
pub use write::{ObjectWrite, Purpose};
