//! How far a profile's target revision has spread through the stages of its rollout.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ClusterName, RuleName};

/// The state of a rollout that is under way.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolloutProgress {
    /// The names of the stages that are finished.
    #[serde(rename = "passed")]
    pub passed_stages: BTreeSet<String>,
    /// The names of the stages that an operator has approved.
    #[serde(rename = "approved")]
    pub approved_stages: BTreeSet<String>,
    /// The stage at which the rollout waits for an operator, if it does.
    pub gate: Option<RolloutGate>,
    /// Why the rollout has stopped by itself, or `None` if it has not.
    #[serde(rename = "halted")]
    pub halt_reason: Option<String>,
    /// The progress of each cluster that has been given the target revision.
    #[serde(rename = "turns")]
    pub clusters: BTreeMap<ClusterName, ClusterProgress>,
    /// The Rollout that the revision began under, if the profile has none any more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_rollout: Option<RuleName>,
}

/// A cluster that was away when a rollout completed, and is judged when it takes the revision.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LateCluster {
    /// The revision on which it is judged.
    pub revision: u64,
    /// The revision that it ran before. `None` if the profile is new to it.
    pub earlier_revision: Option<u64>,
    /// `None` for as long as it is away.
    pub progress: Option<ClusterProgress>,
    /// Whether it has failed, and is assigned `earlier_revision` again.
    pub is_put_back: bool,
}

impl LateCluster {
    /// Returns why the cluster has failed, if it has.
    pub fn failure(&self) -> Option<&str> {
        match &self.progress {
            Some(ClusterProgress::Failed(reason)) => Some(reason),
            _ => None,
        }
    }
}

/// Why a rollout waits for an operator. A variant holds the name of the stage, unless it says
/// otherwise.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum RolloutGate {
    /// The stage has `approval: Manual`.
    Approval(String),
    /// None of the stage's clusters can be reached, and no other cluster has tried the revision.
    Unproven(String),
    /// The stage's selector matches no cluster, which may be a typing mistake.
    NoClusters(String),
    /// The Rollout with this name no longer governs the profile.
    RolloutLost(String),
}

impl fmt::Display for RolloutGate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Approval(stage) => write!(f, "the stage {stage} waits for approval"),
            Self::Unproven(stage) => write!(
                f,
                "no cluster of the stage {stage} has proved it; it waits for one, or for approval"
            ),
            Self::NoClusters(stage) => write!(
                f,
                "the stage {stage} matches no cluster of the profile; it waits for one, for \
                 another selector, or for approval to go on without it"
            ),
            Self::RolloutLost(rollout) => write!(
                f,
                "rollout/{rollout} no longer governs the profile; the revision waits for a \
                 Rollout, or for approval to go on without stages"
            ),
        }
    }
}

/// How far one cluster has got with the target revision.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClusterProgress {
    /// The cluster is not yet healthy on the revision. It takes one of the `maxUpdate` slots.
    Moving {
        /// When the cluster entered this state, in Unix seconds by the hub's clock.
        since: i64,
        /// How many times the cluster has fallen back here from `Soaking`.
        relapses: u32,
    },
    /// The cluster has the revision, and waits for its window. It keeps its slot, so that no more
    /// clusters update when the window opens than `maxUpdate` allows.
    AwaitingWindow {
        /// As in `Moving`.
        relapses: u32,
    },
    /// The cluster is healthy, and has to stay so for the stage's soak time.
    Soaking {
        /// When the cluster entered this state, in Unix seconds by the hub's clock. For a site that
        /// is served by bundles, it is when its receipt was made.
        since: i64,
        /// How many times the cluster has fallen back from here to `Moving`.
        relapses: u32,
    },
    /// The cluster has stayed healthy for the soak time.
    Done,
    /// The cluster counts against the rollout's `maxFailures`, for this reason.
    Failed(String),
}

impl ClusterProgress {
    /// Whether the cluster counts towards `maxUpdate`.
    pub fn takes_slot(&self) -> bool {
        matches!(self, Self::Moving { .. } | Self::AwaitingWindow { .. })
    }

    /// Whether the cluster is done or has failed.
    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Done | Self::Failed(_))
    }
}
