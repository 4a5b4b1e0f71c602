//! Judges the clusters that were away when a rollout completed.
//!
//! Such a cluster is assigned the revision like all others, and takes it when it is back. It is
//! then held to its stage's timeout and soak. If it fails, the rest of the fleet stays as it is.

use std::collections::BTreeMap;

use towline_model::{ClusterName, ClusterProgress, LateCluster, OnFailure};

use super::advance::RolloutActions;
use super::cluster_progress::{ProgressCheck, RolloutClock, started_at};
use super::member::{MemberCondition, RolloutMember};
use super::policy::PolicyStage;
use super::state::ProfileState;

impl ProfileState {
    /// The late clusters that have yet to succeed or fail. There are none during a rollout, which
    /// judges every cluster itself.
    pub fn unjudged_late_clusters(&self) -> impl Iterator<Item = &ClusterName> {
        let late = self.history.late.iter();
        late.filter(|(_, late)| self.is_late_for_target(late) && late.failure().is_none())
            .map(|(name, _)| name)
    }

    /// Returns the cluster's entry, if it is late for the target revision.
    pub fn late_cluster(&self, name: &ClusterName) -> Option<&LateCluster> {
        let late = self.history.late.get(name)?;
        self.is_late_for_target(late).then_some(late)
    }

    fn is_late_for_target(&self, late: &LateCluster) -> bool {
        self.history.progress.is_none() && late.revision == self.history.target
    }

    /// Notes which of `members` are away, just before the rollout completes.
    pub(super) fn note_late_clusters(&mut self, members: &[RolloutMember]) {
        let history = &self.history;
        let has_verdict = |member: &RolloutMember| {
            let progress = history.progress.as_ref();
            match progress.and_then(|progress| progress.clusters.get(&member.name)) {
                Some(ClusterProgress::Done) => true,
                Some(ClusterProgress::Failed(_)) => member.condition.is_broken(),
                _ => false,
            }
        };

        let mut late = BTreeMap::new();
        for member in members {
            let is_away = !member.connected || member.is_exempt;
            if self.policy.rollout_name.is_none() || !is_away || has_verdict(member) {
                continue;
            }
            let earlier_revision = match history.late.get(&member.name) {
                // It has missed the revision before this one too.
                Some(entry) => entry.earlier_revision,
                None if member.revision == Some(history.target) => history.previous_completed(),
                None => member.revision,
            };
            let entry = LateCluster {
                revision: history.target,
                earlier_revision: earlier_revision.filter(|old| history.content(*old).is_some()),
                progress: None,
                is_put_back: false,
            };
            late.insert(member.name.clone(), entry);
        }
        self.history.late = late;
    }

    /// Forgets the late clusters that have caught up in the middle of a later rollout.
    pub(super) fn forget_recovered_clusters(&mut self, members: &[RolloutMember]) {
        for member in members {
            if member.condition.is_running_well()
                && let Some(late) = self.history.late.get(&member.name)
                && member
                    .revision
                    .is_some_and(|number| number >= late.revision)
            {
                self.history.late.remove(&member.name);
            }
        }
    }

    /// Lets the clusters that were late for an undone revision be late for the restored one, unless
    /// they have run that.
    pub(super) fn follow_undo_with_late_clusters(&mut self) {
        let target = self.history.target;
        self.history.late.retain(|_, late| {
            if late.revision > target {
                restart(late, target);
            }
            late.earlier_revision < Some(target)
        });
    }

    /// Gives the target to the late clusters that have failed once more. Returns how many they are.
    pub(super) fn restart_late_clusters(&mut self) -> usize {
        let target = self.history.target;
        let mut count = 0;
        for late in self.history.late.values_mut() {
            if late.revision == target && late.failure().is_some() {
                restart(late, target);
                count += 1;
            }
        }
        count
    }

    /// Updates the late clusters. `members` must have those of [`Self::unjudged_late_clusters`] to
    /// which the profile still applies.
    pub(super) fn judge_late_clusters(
        &mut self,
        members: &[RolloutMember],
        clock: RolloutClock,
    ) -> RolloutActions {
        let mut actions = RolloutActions::default();
        let members: BTreeMap<_, _> = members.iter().map(|one| (&one.name, one)).collect();
        let names: Vec<_> = self.unjudged_late_clusters().cloned().collect();
        for name in names {
            let Some(mut late) = self.history.late.remove(&name) else {
                continue;
            };
            // Without a Rollout there is nothing to judge by.
            let has_rollout = self.policy.rollout_name.is_some();
            let Some(member) = members.get(&name).filter(|_| has_rollout) else {
                continue;
            };

            late.progress = self.next_late_progress(&late, member, clock, &mut actions);
            if late.progress == Some(ClusterProgress::Done) {
                continue;
            }
            if late.failure().is_some() {
                late.is_put_back = self.policy.on_failure == OnFailure::Rollback
                    && late.earlier_revision.is_some();
                actions.has_put_back |= late.is_put_back;
                let message = format!("{name}: {}", describe_late_failure(&late));
                actions.add_warning("LateClusterFailed", message);
                self.note_late_failure_in_history();
            }
            self.history.late.insert(name, late);
        }
        actions
    }

    fn note_late_failure_in_history(&mut self) {
        const NOTE: &str = "; it then failed where it arrived late";
        if let Some(target) = self.history.target_mut()
            && !target.ending.ends_with(NOTE)
        {
            target.ending += NOTE;
        }
    }

    fn next_late_progress(
        &self,
        late: &LateCluster,
        member: &RolloutMember,
        clock: RolloutClock,
        actions: &mut RolloutActions,
    ) -> Option<ClusterProgress> {
        if member.is_exempt || member.revision != Some(late.revision) {
            return None;
        }
        // Nobody knows when a site that is served by bundles will have the revision, so only its
        // receipts count against it, and not the time.
        let has_answered = matches!(
            member.condition,
            MemberCondition::Healthy | MemberCondition::Broken(_)
        );
        let current = match &late.progress {
            Some(current) => current.clone(),
            None if member.connected => started_at(clock.now),
            None if member.is_offline && has_answered => started_at(member.last_heard?),
            None => return None,
        };

        let stage = PolicyStage {
            offline_timeout_seconds: None,
            ..self.policy.stages[self.policy.stage_of(&member.labels)].clone()
        };
        let check = ProgressCheck {
            member,
            stage: &stage,
            is_canary: false,
            clock,
        };
        let next = check.next(&current);
        if check.needs_probe(&next) {
            actions.to_probe.push(member.name.clone());
        }
        Some(next)
    }
}

/// Says how a late cluster has failed, and what has become of it.
pub fn describe_late_failure(late: &LateCluster) -> String {
    let revision = late.revision;
    let reason = late.failure().unwrap_or_default();
    match late.earlier_revision.filter(|_| late.is_put_back) {
        Some(earlier) => format!(
            "it took revision {revision} late, failed, and was rolled back to revision {earlier}: \
             {reason}"
        ),
        None => format!("it took revision {revision} late, and failed: {reason}"),
    }
}

fn restart(late: &mut LateCluster, revision: u64) {
    late.revision = revision;
    late.progress = None;
    late.is_put_back = false;
}
