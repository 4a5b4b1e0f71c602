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

pub use assign::{Course, Horizon, Planned, Planner, Subject};
pub use catalog::{Catalog, Resolution};
pub use changes::{Difference, Effect, Outline};
pub use classify::{classifies, derived_labels};
pub use exposure::{Exposure, exposures};
pub use losses::{Extent, Loss, Reopened, Terms, Verdict};
pub use policy::Policy;
pub use revisions::Retried;
pub use rollout::{Clock, Condition, Member, Steps};
pub use view::{ClusterView, ProfileCounts, ReleaseView, Site};

#[cfg(test)]
mod tests;
