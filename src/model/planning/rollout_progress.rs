//! How far a profile's target revision has spread through the stages of its rollout.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ClusterName;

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
}

/// Why a rollout waits for an operator. Each variant holds the name of the stage.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum RolloutGate {
    /// The stage has `approval: Manual`.
    Approval(String),
    /// None of the stage's clusters can be reached, and no other cluster has tried the revision.
    Unproven(String),
}

impl fmt::Display for RolloutGate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Approval(stage) => write!(f, "the stage {stage} waits for approval"),
            Self::Unproven(stage) => write!(
                f,
                "no cluster of the stage {stage} has proved it; it waits for one, or for approval"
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
    /// The cluster is healthy, and has to stay so for the stage's soak time.
    Soaking {
        /// When the cluster entered this state, in Unix seconds by the hub's clock.
        since: i64,
        /// How many times the cluster has fallen back from here to `Moving`.
        relapses: u32,
    },
    /// The cluster has stayed healthy for the soak time.
    Done,
    /// The cluster counts against the rollout's `maxFailures`, for this reason.
    Failed(String),
}
