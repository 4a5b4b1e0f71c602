//! Decides what each cluster should run, and what to tell operators about it. No I/O.

#[path = "assign/planner.rs"]
mod assign;
mod catalog;
mod changes;
#[path = "assign/claim.rs"]
mod claims;
mod classify;
#[path = "assign/builder.rs"]
mod draft;
pub mod expand;
mod exposure;
#[path = "assign/keep.rs"]
mod keep;
#[path = "assign/losses/judge.rs"]
mod losses;
#[path = "rollout/policy.rs"]
mod policy;
#[path = "assign/removals.rs"]
mod removals;
#[path = "rollout/revisions.rs"]
mod revisions;
#[path = "rollout/advance.rs"]
mod rollout;
#[path = "assign/targets.rs"]
mod targets;
#[path = "view/snapshot.rs"]
mod view;

pub use assign::{ClusterToPlan, Horizon, PlanResult, Planner, ProfileState};
pub use catalog::{Catalog, ChartResolution};
pub use changes::{ChangeEffect, PlanDifference, PlanOutline};
pub use classify::{classifies, derived_labels};
pub use exposure::{SecretExposure, exposures};
pub use losses::{Loss, LossExtent, LossVerdict, RemovalTerms, Reopened};
pub use policy::RolloutPolicy;
pub use revisions::Retried;
pub use rollout::{MemberCondition, RolloutActions, RolloutClock, RolloutMember};
pub use view::{ClusterSnapshot, ClusterView, ProfileCounts, ReleaseView};

#[cfg(test)]
mod tests;
