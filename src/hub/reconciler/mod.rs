//! Keeps every cluster's assignment in step with the profiles, the charts and the cluster itself.
//!
//! The rest of the hub uses only what this file exports, so the way in which plans are made and
//! stored can change behind it. The planning rules themselves are in `towline_plan`.
//!
//! # Writing
//!
//! 1. [`Reconciler::plan`] calls a function, perhaps several times, that makes the change. There,
//!    [`Planning::begin`] or [`Planning::begin_confirmable`] takes the write lock, and returns a
//!    [`Change`]. `planning` explains how the costly work is kept outside that lock.
//! 2. The caller writes through `change.tx`, and adds events with [`Change::note`] and
//!    [`Change::warn`].
//! 3. [`Change::replan`] or [`Change::replan_affected`] brings the assignments up to date in the same
//!    transaction. Every later command therefore sees the effect.
//! 4. [`Change::commit`] asks the removal guard, and commits. [`Change::removals`] says what the
//!    change takes away. Dropping a change undoes it, which is how dry runs work.
//!
//! # Reading
//!
//! - [`Reconciler::fleet`] and the functions of [`inputs`] give what plans are made from.
//! - [`Planning::forecast`] works out plans without storing them.
//! - [`Reconciler::rollout_members`] gives the clusters of a profile's rollout.
//!
//! # Upkeep
//!
//! [`Reconciler::prepare_database`] runs once at the start, and a background task calls
//! [`Reconciler::check_rollouts`].

mod affected;
mod bypasses;
mod change;
mod fleet;
mod guard;
pub mod inputs;
mod planning;
mod preexisting;
mod remedies;
mod renderers;
mod replan;
mod report;
mod revisions;
mod rollouts;
mod save;
mod state;
mod stopped;
mod upgrade;
mod workers;

pub use change::Change;
pub use fleet::Fleet;
pub use guard::Confirmation;
pub use planning::{PlanRef, Planning};
pub use rollouts::RolloutActivity;
pub use state::Reconciler;
pub use workers::serve_parent;
