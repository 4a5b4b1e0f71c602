//! Takes a rollout as far as it can go at a given time, and tells the hub what to do about it.

use std::collections::BTreeMap;

use towline_model::text::counted;
use towline_model::{ClusterName, ClusterProgress, LabelSelector, OnFailure, RolloutProgress};

use super::cluster_progress::{ProgressCheck, RolloutClock, started_at};
use super::member::RolloutMember;
use super::stages::{StageMembers, group_by_stage, walk_stages};
use super::state::ProfileState;

/// What a rollout sees of the fleet.
pub struct RolloutFleet<'a> {
    /// All the clusters to which the profile applies. If no rollout is under way, those that are
    /// [late](ProfileState::unjudged_late_clusters) are enough.
    pub members: &'a [RolloutMember],
    /// Says whether any cluster of the whole fleet matches a selector.
    pub has_match: &'a dyn Fn(&LabelSelector) -> bool,
}

/// What the hub has to do after a call of [`ProfileState::advance`], besides storing the history.
#[derive(Debug, Default)]
pub struct RolloutActions {
    /// The clusters that have just been given the revision, and must be planned again.
    pub started: Vec<ClusterName>,
    /// The clusters whose soak ends as soon as they show that they are still there.
    pub to_probe: Vec<ClusterName>,
    /// Whether the revision is now for every cluster, so that all must be planned again.
    pub is_complete: bool,
    /// Whether the rollout has just halted, because too many clusters failed.
    pub has_halted: bool,
    /// Whether the hub must now call [`ProfileState::undo`].
    pub must_undo: bool,
    /// Whether a late cluster has failed, and is to go back to its earlier revision.
    pub has_put_back: bool,
    /// The events to record: whether each is a warning, then its reason and its message.
    pub events: Vec<(bool, &'static str, String)>,
}

impl RolloutActions {
    fn add_event(&mut self, reason: &'static str, message: String) {
        self.events.push((false, reason, message));
    }

    pub(super) fn add_warning(&mut self, reason: &'static str, message: String) {
        self.events.push((true, reason, message));
    }
}

impl ProfileState {
    /// Whether anything can change without an operator. A rollout that has stopped still follows
    /// the clusters that it had started, and one that has completed follows those that are late.
    pub fn can_advance(&self) -> bool {
        let Some(progress) = &self.history.progress else {
            return self.unjudged_late_clusters().next().is_some();
        };
        let mut clusters = progress.clusters.values();
        !self.is_stopped(progress) || clusters.any(|cluster| !cluster.has_ended())
    }

    /// Updates the history to what follows from the state of the `fleet`.
    pub fn advance(&mut self, fleet: &RolloutFleet, clock: RolloutClock) -> RolloutActions {
        let members = fleet.members;
        let Some(mut progress) = self.history.progress.take() else {
            return self.judge_late_clusters(members, clock);
        };

        let mut actions = RolloutActions::default();
        let groups = group_by_stage(self, fleet);
        self.update_clusters(&mut progress, &groups, clock, &mut actions);
        self.halt_if_too_many_failed(&mut progress, members.len(), &mut actions);
        if !self.is_stopped(&progress) {
            self.start_clusters(&mut progress, &groups, clock, &mut actions);
        }
        let failures = failures_of(&progress).len();
        self.history.progress = Some(progress);
        self.forget_recovered_clusters(members);

        let revisions_in_use = members.iter().filter_map(|member| member.revision);
        self.history.prune(&revisions_in_use.collect());
        if actions.is_complete {
            let mut ending = "it passed every stage".to_owned();
            if failures > 0 {
                ending += &format!(", and failed on {}", counted(failures, "cluster"));
            }
            self.complete(members, ending, clock.now);
            let message = format!("revision {} is for every cluster", self.history.target);
            actions.add_event("RolloutComplete", message);
        }
        actions
    }

    /// Ends the rollout. Those of `members` that are away will be judged when they are back.
    pub(super) fn complete(&mut self, members: &[RolloutMember], ending: String, now: i64) {
        self.note_late_clusters(members);
        self.history.complete_rollout(ending, now);
    }

    /// Whether the rollout may start no further cluster.
    fn is_stopped(&self, progress: &RolloutProgress) -> bool {
        progress.halt_reason.is_some() || self.is_paused_by_operator()
    }

    /// Updates the progress of each cluster that has the revision, and forgets those that are no
    /// longer members.
    fn update_clusters(
        &self,
        progress: &mut RolloutProgress,
        groups: &[StageMembers<'_>],
        clock: RolloutClock,
        actions: &mut RolloutActions,
    ) {
        let just_started = started_at(clock.now);
        let mut updated = BTreeMap::new();
        for group in groups {
            for member in &group.members {
                let current = match progress.clusters.get(&member.name) {
                    Some(current) => current,
                    None if self.has_joined_with_target(member) => &just_started,
                    None => continue,
                };
                let check = ProgressCheck {
                    member,
                    stage: group.stage,
                    is_canary: group.is_canary,
                    clock,
                };
                let next = check.next(current);

                if check.needs_probe(&next) {
                    actions.to_probe.push(member.name.clone());
                }
                updated.insert(member.name.clone(), next);
            }
        }
        progress.clusters = updated;
    }

    /// Whether the cluster has the revision although the rollout never started it, as a newcomer
    /// may. It is then judged like the others.
    fn has_joined_with_target(&self, member: &RolloutMember) -> bool {
        member.revision == Some(self.history.target) && member.takes_turn()
    }

    fn halt_if_too_many_failed(
        &self,
        progress: &mut RolloutProgress,
        fleet_size: usize,
        actions: &mut RolloutActions,
    ) {
        if progress.halt_reason.is_some() {
            return;
        }
        let failures = failures_of(progress);
        if failures.len() <= self.policy.max_failures.failure_budget(fleet_size) {
            return;
        }

        let (first_name, first_reason) = failures[0];
        let message = format!(
            "revision {} failed on {}; {first_name}: {first_reason}",
            self.history.target,
            counted(failures.len(), "cluster")
        );
        actions.has_halted = true;
        actions.must_undo = self.policy.on_failure == OnFailure::Rollback
            && self.history.previous_completed().is_some();
        actions.add_warning("RolloutFailed", message.clone());
        progress.halt_reason = Some(message);
        progress.gate = None;
    }

    /// Starts the clusters that may start, and announces a gate when the rollout first reaches it.
    fn start_clusters(
        &self,
        progress: &mut RolloutProgress,
        groups: &[StageMembers<'_>],
        clock: RolloutClock,
        actions: &mut RolloutActions,
    ) {
        let earlier_gate = progress.gate.clone();
        let outcome = walk_stages(&self.policy, groups, progress, clock);
        actions.started = outcome.started;
        actions.is_complete = outcome.is_complete;

        if let Some(gate) = &progress.gate
            && progress.gate != earlier_gate
        {
            let message = format!("revision {}: {gate}", self.history.target);
            actions.add_event("RolloutWaits", message);
        }
    }
}

/// Returns each failed cluster with its reason.
fn failures_of(progress: &RolloutProgress) -> Vec<(&ClusterName, &String)> {
    let clusters = progress.clusters.iter();
    let failures = clusters.filter_map(|(name, cluster)| match cluster {
        ClusterProgress::Failed(reason) => Some((name, reason)),
        _ => None,
    });
    failures.collect()
}
