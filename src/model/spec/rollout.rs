//! The Rollout manifest, which says in which stages a change to a profile reaches its clusters.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CountOrPercent, LabelSelector, Labels, ProfileName, RuleName};

/// A Rollout manifest. The state of a rollout that is under way is a [`crate::RolloutProgress`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollout {
    pub name: RuleName,
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
    pub spec: RolloutSpec,
}

sparse_struct! {
    /// A Rollout's `spec`. Exactly one of `profile` and `profile_selector` is set.
    pub struct RolloutSpec {
        /// The one profile that the Rollout governs.
        pub profile: Option<ProfileName>,
        /// Selects the governed profiles by their labels. An empty selector selects every profile.
        pub profile_selector: Option<LabelSelector>,
        /// The stages, in order. A cluster belongs to the first stage that selects it.
        pub stages: Vec<RolloutStage>,
        /// How many clusters may fail before `on_failure` applies.
        pub max_failures: Option<CountOrPercent>,
        pub on_failure: OnFailure,
    }
}

/// What a rollout does when more clusters fail than it allows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    /// It stops where it is, until an operator acts.
    #[default]
    Pause,
    /// It undoes the revision.
    Rollback,
}

sparse_struct! {
    /// A group of clusters that get a revision before those of the later stages.
    pub struct RolloutStage {
        /// It is unique within the Rollout.
        pub name: String,
        /// An empty selector selects every cluster that no earlier stage has.
        pub cluster_selector: LabelSelector,
        /// How long a cluster must stay healthy before it counts as done, as a Go duration.
        pub soak: Option<String>,
        /// How long a cluster may take to turn healthy before it fails, as a Go duration.
        pub timeout: Option<String>,
        /// The same for a site that is served by bundles, if it is to differ.
        pub offline_timeout: Option<String>,
        /// How many of the stage's clusters may move to the revision at once.
        pub max_update: Option<CountOrPercent>,
        pub approval: Approval,
    }
}

/// Whether a stage needs an operator's approval before it starts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Approval {
    /// The stage starts as soon as the one before it has passed.
    #[default]
    Automatic,
    /// The stage also waits for an operator.
    Manual,
}
