//! A profile together with its revisions, and which of them a cluster should have now.

use std::collections::BTreeMap;
use std::fmt;

use towline_model::{DEFAULT_TIER, Profile, ProfileName, RevisionHistory, RolloutProgress};

use super::policy::RolloutPolicy;
use crate::assign::Selection;
use crate::expand::TargetCluster;

/// A profile, its revisions, and the rules by which a new revision spreads.
#[derive(Clone)]
pub struct ProfileState {
    /// The profile as it now stands at the hub. What it installs reaches a cluster only through a
    /// revision. If it has stages, so does a change to its targeting.
    pub profile: Profile,
    pub history: RevisionHistory,
    pub policy: RolloutPolicy,
}

/// Every profile at the hub.
pub(crate) type ProfileStates = BTreeMap<ProfileName, ProfileState>;

/// The revision that one cluster should have now.
pub(crate) struct RevisionChoice {
    /// `None` if the cluster waits for the profile's first revision.
    pub revision: Option<u64>,
    /// Why that is not the target revision. `None` if it is.
    pub wait: Option<RolloutWait>,
}

impl RevisionChoice {
    /// The choice for a cluster that does not have to wait.
    pub fn target(history: &RevisionHistory) -> Self {
        Self {
            revision: Some(history.target),
            wait: None,
        }
    }
}

/// Why a cluster has not been given the target revision yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum RolloutWait {
    /// An operator has paused the rollout, or it has halted after too many failures.
    Paused { target: u64 },
    /// The rollout has not come to this cluster.
    NotStarted { target: u64, stage: String },
    /// The cluster took the target revision after the rollout, and failed.
    PutBack { target: u64 },
}

impl fmt::Display for RolloutWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused { target } => write!(f, "the rollout of revision {target} is paused"),
            Self::NotStarted { target, stage } => write!(
                f,
                "waiting for its turn at revision {target}, in the stage {stage}"
            ),
            Self::PutBack { target } => {
                write!(f, "it failed on revision {target}, and was rolled back")
            }
        }
    }
}

impl ProfileState {
    /// Chooses the revision for `cluster`. `last_revision` is the one that it was last assigned,
    /// and `None` if the profile is new to it.
    pub(crate) fn revision_for(
        &self,
        cluster: &TargetCluster,
        last_revision: Option<u64>,
    ) -> RevisionChoice {
        let history = &self.history;
        let target = history.target;
        let Some(progress) = &history.progress else {
            return match history.put_back_revision(&cluster.name) {
                Some(earlier) => RevisionChoice {
                    revision: Some(earlier),
                    wait: Some(RolloutWait::PutBack { target }),
                },
                None => RevisionChoice::target(history),
            };
        };
        if progress.clusters.contains_key(&cluster.name) || last_revision == Some(target) {
            return RevisionChoice::target(history);
        }

        let stage_index = self.policy.stage_of(&cluster.labels);
        let is_paused = self.is_rollout_stopped() || progress.lost_rollout.is_some();
        // A newcomer has nothing to lose, and would otherwise install one version only to upgrade.
        if last_revision.is_none() && !is_paused && self.admits_newcomer(progress, stage_index) {
            return RevisionChoice::target(history);
        }

        let wait = if is_paused {
            RolloutWait::Paused { target }
        } else {
            let stage = self.policy.stages[stage_index].name.clone();
            RolloutWait::NotStarted { target, stage }
        };
        // A cluster that the target has just come to select gets nothing before its turn.
        let is_for_cluster = |completed: &u64| {
            let mut since_then = *completed..target;
            last_revision.is_some()
                || !since_then.any(|number| self.is_newly_selected(cluster, Some(number)))
        };
        let revision = last_revision
            .filter(|number| history.content(*number).is_some())
            .or(history.previous_completed().filter(is_for_cluster));
        RevisionChoice {
            revision,
            wait: Some(wait),
        }
    }

    /// Returns the targeting of a revision. Without one, it is that of the profile as it stands.
    pub(crate) fn selection_at(&self, revision: Option<u64>) -> Selection<'_> {
        let revision = revision.and_then(|number| self.history.revision(number));
        match revision.and_then(|revision| revision.targeting.as_ref()) {
            Some(targeting) => Selection::of_targeting(&self.profile.name, targeting),
            None => Selection::of(&self.profile),
        }
    }

    fn is_newly_selected(&self, cluster: &TargetCluster, since: Option<u64>) -> bool {
        Selection::of(&self.profile).selects(cluster) && !self.selection_at(since).selects(cluster)
    }

    /// Whether the profile now has a lower tier than it had in `revision`.
    pub(super) fn has_lower_tier_than(&self, revision: Option<u64>) -> bool {
        self.profile.spec.tier.unwrap_or(DEFAULT_TIER) < self.selection_at(revision).tier
    }

    /// Whether an operator has paused the rollout, or too many failures have halted it.
    pub(crate) fn is_rollout_stopped(&self) -> bool {
        let progress = self.history.progress.as_ref();
        self.history.paused || progress.is_some_and(|progress| progress.halt_reason.is_some())
    }

    /// Whether a cluster that is new to the profile may take the target revision without waiting
    /// for a slot. Its stage must be open, and either have passed or have no batch limit.
    fn admits_newcomer(&self, progress: &RolloutProgress, stage_index: usize) -> bool {
        let stage = &self.policy.stages[stage_index];
        let earlier_have_passed = self.policy.stages[..stage_index]
            .iter()
            .all(|earlier| progress.passed_stages.contains(&earlier.name));
        let is_approved = !stage.is_manual || progress.approved_stages.contains(&stage.name);
        let has_passed = progress.passed_stages.contains(&stage.name);

        earlier_have_passed && is_approved && (has_passed || !self.policy.has_batch_limit(stage))
    }

    /// Whether an operator has paused the rollout or the profile, or made the profile a dry run.
    pub(super) fn is_paused_by_operator(&self) -> bool {
        self.history.paused || self.profile.is_paused_or_dry_run()
    }
}
