//! What a rollout knows of one cluster.

use towline_model::{ClusterName, Health, Labels, ProfileName, ProfilePlacement, ReleaseState};

use crate::view::{ClusterView, ReleaseView};

/// A cluster to which the profile applies.
#[derive(Debug, Clone)]
pub struct RolloutMember {
    pub name: ClusterName,
    /// The labels that decide its stage.
    pub labels: Labels,
    /// The revision that it is assigned. `None` if it waits for its first.
    pub revision: Option<u64>,
    pub connected: bool,
    /// When the hub last heard from its agent, in Unix seconds. `None` for a site that is served by
    /// bundles, or has never connected.
    pub last_heard: Option<i64>,
    /// Whether it would take no change now, so that the rollout passes it over. That is so if it is
    /// paused or held, or if another profile owns one of this profile's releases there.
    pub is_exempt: bool,
    pub condition: MemberCondition,
}

/// How one profile's releases are doing on one cluster. Each text explains that to an operator.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MemberCondition {
    /// Every release is applied and healthy.
    Healthy,
    /// Something is still under way, or the cluster is disconnected.
    Unsettled(String),
    /// A release has failed, or is degraded.
    Broken(String),
    /// The hub could not assign a release, so the cluster is not working on it.
    Unassigned(String),
}

impl MemberCondition {
    /// Judges the releases of `profile` in a cluster's `view`.
    pub fn of(profile: &ProfileName, placement: &ProfilePlacement, view: &ClusterView) -> Self {
        if !view.connected {
            return Self::Unsettled("it went silent after it was given the change".to_owned());
        }

        let broken = view
            .releases_of(profile)
            .find(|release| release.has_failed() || release.health == Health::Degraded);
        if let Some(release) = broken {
            // Only a release that waits at the hub has no generation.
            let is_unassigned = release.state == ReleaseState::Blocked && release.generation == 0;
            return if is_unassigned {
                Self::Unassigned(describe(release))
            } else {
                Self::Broken(describe(release))
            };
        }

        let unsettled = view.releases_of(profile).find(|release| {
            release.state != ReleaseState::Applied || release.health != Health::Healthy
        });
        match unsettled {
            Some(release) => Self::Unsettled(describe(release)),
            None if !placement.behind_reason.is_empty() => {
                Self::Unsettled(placement.behind_reason.clone())
            }
            None => Self::Healthy,
        }
    }

    /// What is wrong. `None` if the cluster is healthy.
    pub(super) fn problem(&self) -> Option<&str> {
        match self {
            Self::Healthy => None,
            Self::Unsettled(problem) | Self::Broken(problem) | Self::Unassigned(problem) => {
                Some(problem)
            }
        }
    }
}

fn describe(release: &ReleaseView) -> String {
    format!(
        "{} is {}, {}: {}",
        release.key, release.state, release.health, release.message
    )
}
