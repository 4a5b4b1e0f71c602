//! Keeps every cluster's assignment in step with the profiles, the charts and the cluster itself.
//!
//! The rest of the hub uses only what this file exports, so the way in which plans are made and
//! stored can change behind it. The planning rules themselves are in `towline_plan`.
//!
//! # Writing
//!
//! 1. [`Reconciler::begin`] or [`Reconciler::begin_confirmable`] takes the write lock, and returns
//!    a [`Change`].
//! 2. The caller writes through `change.tx`, and adds events with [`Change::note`] and
//!    [`Change::warn`].
//! 3. [`Change::replan`] or [`Change::replan_all`] brings the assignments up to date in the same
//!    transaction. Every later command therefore sees the effect.
//! 4. [`Change::commit`] asks the removal guard, and commits. [`Change::removals`] says what the
//!    change takes away. Dropping a change undoes it, which is how dry runs work.
//!
//! # Reading
//!
//! - [`Reconciler::fleet`] and the functions of [`inputs`] give what plans are made from.
//! - [`Reconciler::forecast`] works out plans without storing them.
//! - [`Reconciler::rollout_members`] gives the clusters of a profile's rollout.
//!
//! # Upkeep
//!
//! [`Reconciler::prepare_database`] runs once at the start, and a background task calls
//! [`Reconciler::check_rollouts`].

mod change;
mod fleet;
mod forecast;
mod guard;
pub mod inputs;
mod planning;
mod remedies;
mod replan;
mod report;
mod rollouts;
mod state;
mod upgrade;

pub use change::Change;
pub use fleet::Fleet;
pub use forecast::Forecast;
pub use guard::Confirmation;
pub use planning::PLAN_BATCH_SIZE;
pub use state::Reconciler;
