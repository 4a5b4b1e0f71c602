//! Decides what each cluster should run, and what to tell operators about it.
//!
//! This crate does no I/O and reads no clock. The hub loads the inputs, passes in the time, and
//! stores the results. A change to a profile passes through the modules in this order:
//!
//! 1. `rollout` turns the edited profile into a new revision, and decides when each cluster gets
//!    it. Its main type is [`ProfileState`].
//! 2. [`expand`] renders one revision's templates and follows its references, for one cluster.
//! 3. `assign` combines all the profiles of one cluster into that cluster's next plan, with charts
//!    from the [`Catalog`]. Start reading at [`Planner::plan`].
//! 4. `view` joins a plan with the agent's reports. Operators see the result, and rollouts judge
//!    health by it.
//!
//! The hub reaches steps 2 and 3 through [`incremental`], which repeats only what a change needs.
//!
//! Three modules stand apart. `changes` compares two plans for a dry run, `classify` derives a
//! cluster's labels from Classifiers, and `exposure` finds Secrets that such labels give away.

mod assign;
mod catalog;
mod changes;
mod classify;
pub mod expand;
mod exposure;
pub mod incremental;
mod rollout;
mod view;

pub use assign::{
    Applicability, ClusterControls, ClusterToPlan, Loss, LossExtent, LossVerdict, PlanResult,
    Planner, PlanningHorizon, RemovalTerms, ReopenedProfiles, UnstagedMove,
};
pub use catalog::{Catalog, ChartResolution};
pub use changes::{ChangeEffect, PlanDifference, PlanOutline};
pub use classify::{classifier_matches, derived_labels};
pub use exposure::{SecretExposure, secret_exposures};
pub use rollout::{
    Edit, InputChange, MemberCondition, MemberFacts, PolicyStage, ProfileState, RetryOutcome,
    RolloutActions, RolloutClock, RolloutFleet, RolloutMember, RolloutPolicy, UndoOutcome,
    describe_late_failure,
};
pub use view::{
    ClusterSnapshot, ClusterSummary, ClusterView, ProfileCounts, ReleaseSummary, ReleaseView,
    SharedStatuses,
};

#[cfg(test)]
mod tests;
