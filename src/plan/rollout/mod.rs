//! A profile's revisions, and how a new one spreads over the fleet.
//!
//! Start at [`ProfileState`], in `state`. The other files add its decisions:
//!
//! - `revisions` starts a revision when the profile, an input or a chart has changed.
//! - `advance` takes a rollout as far as it can go at a given time. It asks `cluster_progress`
//!   about each cluster, and `stages` which clusters may start.
//! - `commands` has what an operator can do: undo, retry, approve and promote.
//!
//! `policy` says which stages there are, and `member` what a rollout knows of one cluster. Only
//! health that a connected agent reports on the new revision counts as success.

mod advance;
mod cluster_progress;
mod commands;
mod member;
mod policy;
mod revisions;
mod stages;
mod state;

pub use advance::RolloutActions;
pub use cluster_progress::RolloutClock;
pub use commands::RetryOutcome;
pub use member::{MemberCondition, RolloutMember};
pub use policy::{PolicyStage, RolloutPolicy};
pub use state::ProfileState;
pub(crate) use state::{ProfileStates, RevisionChoice, RolloutWait};

#[cfg(test)]
mod tests;
