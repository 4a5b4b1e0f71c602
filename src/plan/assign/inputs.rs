//! What the planner is told about one cluster, and about the change that is being planned.

use std::collections::BTreeSet;
use std::sync::Arc;

use towline_model::{Plan, ProfileName, ReleaseKey, Stamp, WithholdReason};

use crate::expand::TargetCluster;

/// The cluster to plan for.
pub struct ClusterToPlan {
    /// Its name, namespace and labels.
    pub cluster: TargetCluster,
    pub controls: ClusterControls,
    /// Its last plan, or the default if it has had none.
    pub previous: Arc<Plan>,
    /// The removals of `previous` that its agent has acknowledged.
    pub acknowledged_removals: BTreeSet<ReleaseKey>,
    /// The releases that its agent reports running without an assignment.
    pub orphans: BTreeSet<ReleaseKey>,
    /// The stamp that the assignment gets if it changes. Its counter is also the generation of
    /// every release and removal that changes.
    pub next_stamp: Stamp,
    pub removal_terms: RemovalTerms,
}

/// What operators have set for one cluster, besides what selectors and templates see.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct ClusterControls {
    /// Whether its releases must not change.
    pub is_paused: bool,
    /// The profiles whose releases must not change.
    pub pinned_profiles: BTreeSet<ProfileName>,
    /// The zone of its windows. It is empty if its manifest names none.
    pub time_zone: String,
}

/// The moment for which a plan is made.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PlanningHorizon {
    /// The plan that the cluster gets now, with rollouts and pauses as they are.
    Now,
    /// The plan that it will get when every rollout, and the cluster's pause and pins, have ended.
    Eventually,
    /// The plan that it would eventually get if this profile alone applied to it, whatever the
    /// profile's selector, prerequisites and sync mode say.
    Only(ProfileName),
}

/// What the change that is being planned may take away. By default it may take anything that was
/// not withheld before.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RemovalTerms {
    /// Whether the change is an undo, which takes away only what the undone revisions introduced.
    pub is_undo: bool,
    /// If this is set, every new loss is withheld for this reason.
    pub withhold: Option<WithholdReason>,
    pub reopened: ReopenedProfiles,
    /// The releases that the site is known to run without an assignment. A revision that lists one
    /// adopts it, so an undo of that revision leaves it running.
    pub preexisting: BTreeSet<ReleaseKey>,
}

/// The profiles whose withheld losses are to be judged again, as when an operator confirms them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ReopenedProfiles {
    /// Whether that goes for every profile, whatever `profiles` holds.
    pub all: bool,
    pub profiles: BTreeSet<ProfileName>,
}

impl ReopenedProfiles {
    pub fn includes(&self, profile: &ProfileName) -> bool {
        self.all || self.profiles.contains(profile)
    }
}
