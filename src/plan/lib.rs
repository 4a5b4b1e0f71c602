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

pub use assign::{ProfileState, Horizon, PlanResult, Planner, ClusterToPlan};
pub use catalog::{Catalog, ChartResolution};
pub use changes::{PlanDifference, ChangeEffect, PlanOutline};
pub use classify::{classifies, derived_labels};
pub use exposure::{SecretExposure, exposures};
pub use losses::{LossExtent, Loss, Reopened, RemovalTerms, LossVerdict};
pub use policy::RolloutPolicy;
pub use revisions::Retried;
pub use rollout::{RolloutClock, MemberCondition, RolloutMember, RolloutActions};
pub use view::{ClusterView, ProfileCounts, ReleaseView, ClusterSnapshot};

#[cfg(test)]
mod tests;
