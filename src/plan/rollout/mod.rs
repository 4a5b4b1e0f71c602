//! A profile's revisions, and how a new one spreads over the fleet.
//!
//! Start at [`ProfileState`], in `state`. The other files add its decisions:
//!
//! - `revisions` starts a revision when the profile, an input or a chart has changed. `edit` lets
//!   the revisions so far keep what has changed, and `cause` describes it.
//! - `advance` takes a rollout as far as it can go at a given time. It asks `cluster_progress`
//!   about each cluster, and `stages` which clusters may start.
//! - `late` judges the clusters that a rollout has passed over.
//! - `commands` and `undo` have what an operator can do: approve, promote, undo and retry.
//!
//! `policy` says which stages there are, and `member` what a rollout knows of one cluster. Only
//! health on the new revision counts as success, from a connected agent or in a receipt.

mod advance;
mod cause;
mod cluster_progress;
mod commands;
mod edit;
mod late;
mod member;
mod policy;
mod revisions;
mod stages;
mod state;
mod undo;

pub use advance::{RolloutActions, RolloutFleet};
pub use cluster_progress::RolloutClock;
pub use edit::{Edit, InputChange};
pub use late::describe_late_failure;
pub use member::{MemberCondition, MemberFacts, RolloutMember};
pub use policy::{PolicyStage, RolloutPolicy};
pub use state::ProfileState;
pub(crate) use state::{ProfileStates, RevisionChoice, RolloutWait};
pub use undo::{RetryOutcome, UndoOutcome};

#[cfg(test)]
mod tests;
