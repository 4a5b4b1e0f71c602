//! Decides what each cluster should run, and what to tell operators about it. No I/O.

mod assign;
mod catalog;
mod changes;
mod claims;
mod classify;
mod draft;
pub mod expand;
mod exposure;
mod keep;
mod losses;
mod policy;
mod removals;
mod revisions;
mod rollout;
mod targets;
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
