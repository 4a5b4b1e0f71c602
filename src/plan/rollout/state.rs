//! A profile together with its revisions, and which of them a cluster should have now.

use std::collections::BTreeMap;
use std::fmt;

use towline_model::{Profile, ProfileName, RevisionHistory, RolloutProgress};

use super::policy::RolloutPolicy;
use crate::expand::TargetCluster;

/// A profile, its revisions, and the rules by which a new revision spreads.
#[derive(Clone)]
pub struct ProfileState {
    /// The profile as it now stands at the hub. Its selector applies at once, but what it installs
    /// reaches a cluster only through a revision.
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
}

impl fmt::Display for RolloutWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused { target } => write!(f, "the rollout of revision {target} is paused"),
            Self::NotStarted { target, stage } => write!(
                f,
                "waiting for its turn at revision {target}, in the stage {stage}"
            ),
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
            return RevisionChoice::target(history);
        };
        if progress.clusters.contains_key(&cluster.name) || last_revision == Some(target) {
            return RevisionChoice::target(history);
        }

        let stage_index = self.policy.stage_of(&cluster.labels);
        let is_paused = history.paused || progress.halt_reason.is_some();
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
        let revision = last_revision
            .filter(|number| history.content(*number).is_some())
            .or(history.previous_completed());
        RevisionChoice {
            revision,
            wait: Some(wait),
        }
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
