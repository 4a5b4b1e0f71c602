//! Walks through a rollout's stages in order: it starts the clusters for which there is room, and
//! stops at the first stage that the later ones must wait for.

use towline_model::{
    ClusterName, ClusterProgress, CountOrPercent, RolloutGate, RolloutProgress, SyncMode,
};

use super::advance::RolloutFleet;
use super::cluster_progress::{RolloutClock, started_at};
use super::member::RolloutMember;
use super::policy::{PolicyStage, RolloutPolicy};
use super::state::ProfileState;

/// One stage, with the clusters that belong to it.
pub(super) struct StageMembers<'a> {
    pub stage: &'a PolicyStage,
    pub members: Vec<&'a RolloutMember>,
    /// Whether this is the first stage that has clusters, and a later one has some too.
    pub is_canary: bool,
    /// Whether the stage's selector matches no cluster at all, with or without the profile.
    pub is_unmatched: bool,
    /// Whether the profile is `OneTime`, so that the clusters which have it are not members.
    pub is_one_time: bool,
}

/// Sorts the members into the stages of the profile.
pub(super) fn group_by_stage<'a>(
    state: &'a ProfileState,
    fleet: &RolloutFleet<'a>,
) -> Vec<StageMembers<'a>> {
    let policy = &state.policy;
    let empty_group = |stage| StageMembers {
        stage,
        members: Vec::new(),
        is_canary: false,
        is_unmatched: false,
        is_one_time: state.profile.spec.sync_mode == SyncMode::OneTime,
    };
    let mut groups: Vec<_> = policy.stages.iter().map(empty_group).collect();
    for member in fleet.members {
        groups[policy.stage_of(&member.labels)].members.push(member);
    }
    for group in groups.iter_mut().filter(|group| group.members.is_empty()) {
        group.is_unmatched = !(fleet.has_match)(&group.stage.selector);
    }

    let mut with_members = groups.iter_mut().filter(|group| !group.members.is_empty());
    if let Some(first) = with_members.next() {
        first.is_canary = with_members.next().is_some();
    }
    groups
}

/// What one walk through the stages has done.
pub(super) struct WalkOutcome {
    /// The clusters that have been given the revision.
    pub started: Vec<ClusterName>,
    /// Whether every stage has finished.
    pub is_complete: bool,
}

/// Starts every cluster that may start now. It also updates the stages that have passed, and the
/// gate at which the rollout waits for an operator.
pub(super) fn walk_stages(
    policy: &RolloutPolicy,
    groups: &[StageMembers<'_>],
    progress: &mut RolloutProgress,
    clock: RolloutClock,
) -> WalkOutcome {
    let fleet_size = groups.iter().map(|group| group.members.len()).sum();
    let mut walk = StageWalk {
        fleet_slots: free_slots(policy.max_update, fleet_size, progress.clusters.values()),
        progress,
        clock,
        started: Vec::new(),
    };
    let is_complete = walk.run(groups);
    WalkOutcome {
        started: walk.started,
        is_complete,
    }
}

struct StageWalk<'a> {
    progress: &'a mut RolloutProgress,
    clock: RolloutClock,
    /// How many more clusters the profile's own `maxUpdate` lets start.
    fleet_slots: usize,
    started: Vec<ClusterName>,
}

impl StageWalk<'_> {
    /// Returns whether every stage has finished.
    fn run(&mut self, groups: &[StageMembers<'_>]) -> bool {
        self.progress.gate = None;
        if let Some(rollout) = &self.progress.lost_rollout {
            self.progress.gate = Some(RolloutGate::RolloutLost(rollout.to_string()));
            return false;
        }
        let mut all_have_finished = true;

        for (index, group) in groups.iter().enumerate() {
            let name = &group.stage.name;
            if self.needs_approval(group) {
                self.progress.gate = Some(RolloutGate::Approval(name.clone()));
                return false;
            }

            self.start_batch(group);
            if group.is_canary && self.has_silent_member(group) {
                return false;
            }

            let has_finished = !group.members.iter().any(|member| self.waits_for(member));
            if self.progress.passed_stages.contains(name) {
                // A latecomer to a stage that has passed delays only the end of the rollout.
                all_have_finished &= has_finished;
                continue;
            }
            if !has_finished {
                return false;
            }
            if self.lacks_clusters(group) {
                self.progress.gate = Some(RolloutGate::NoClusters(name.clone()));
                return false;
            }
            if self.is_unproven(group, &groups[index + 1..]) {
                self.progress.gate = Some(RolloutGate::Unproven(name.clone()));
                return false;
            }
            self.progress.passed_stages.insert(name.clone());
        }
        all_have_finished
    }

    /// A manual stage that passed while it was empty still needs approval once it has a cluster.
    fn needs_approval(&self, group: &StageMembers<'_>) -> bool {
        group.stage.is_manual
            && !group.members.is_empty()
            && !self.progress.approved_stages.contains(&group.stage.name)
    }

    /// Starts as many of the stage's clusters as both batch limits allow.
    fn start_batch(&mut self, group: &StageMembers<'_>) {
        let under_way = group
            .members
            .iter()
            .filter_map(|member| self.progress_of(member));
        let stage_slots = free_slots(group.stage.max_update, group.members.len(), under_way);

        let mut candidates = group.members.clone();
        candidates.retain(|member| member.takes_turn() && self.progress_of(member).is_none());
        // A slot goes to those who will give it back soonest.
        candidates.sort_by_key(|member| (member.is_offline, member.window_opens));
        for member in candidates
            .into_iter()
            .take(stage_slots.min(self.fleet_slots))
        {
            self.fleet_slots -= 1;
            self.progress
                .clusters
                .insert(member.name.clone(), started_at(self.clock.now));
            self.started.push(member.name.clone());
        }
    }

    /// Whether this cluster keeps its stage from finishing. One that is long gone does not.
    fn waits_for(&self, member: &RolloutMember) -> bool {
        match self.progress_of(member) {
            Some(progress) => !progress.has_ended(),
            None if member.is_exempt => false,
            None => member.takes_turn() || self.clock.expects_reconnect(member),
        }
    }

    /// Whether a cluster has disconnected since it got the revision, and has not yet failed.
    fn has_silent_member(&self, group: &StageMembers<'_>) -> bool {
        group.members.iter().any(|member| {
            let is_being_judged = self
                .progress_of(member)
                .is_some_and(|progress| !matches!(progress, ClusterProgress::Failed(_)));
            is_being_judged && member.is_silent()
        })
    }

    /// Whether the stage is empty, and that may be a mistake. If its selector finds clusters that
    /// only lack the profile, it is none, once another stage has proved the revision.
    fn lacks_clusters(&self, group: &StageMembers<'_>) -> bool {
        let needs_proof = !self.is_proven() && !group.is_one_time;
        group.members.is_empty()
            && !group.stage.selector.is_empty()
            && (group.is_unmatched || needs_proof)
    }

    fn is_proven(&self) -> bool {
        let mut all_progress = self.progress.clusters.values();
        all_progress.any(|progress| *progress == ClusterProgress::Done)
    }

    /// Whether passing this finished stage would hand on a revision that no cluster has proved.
    fn is_unproven(&self, group: &StageMembers<'_>, later_groups: &[StageMembers<'_>]) -> bool {
        if self.is_proven() || group.members.is_empty() {
            return false;
        }

        let may_return = group.members.iter().any(|member| {
            member.last_heard.is_some() && !member.is_exempt && self.progress_of(member).is_none()
        });
        may_return || later_groups.iter().any(|later| !later.members.is_empty())
    }

    /// `None` if the cluster has not been given the revision.
    fn progress_of(&self, member: &RolloutMember) -> Option<&ClusterProgress> {
        self.progress.clusters.get(&member.name)
    }
}

/// How many more of `cluster_count` clusters may start, given those that have started already.
fn free_slots<'a>(
    max_update: Option<CountOrPercent>,
    cluster_count: usize,
    started: impl Iterator<Item = &'a ClusterProgress>,
) -> usize {
    let Some(limit) = max_update.and_then(|share| share.batch_size(cluster_count)) else {
        return usize::MAX;
    };
    let moving = started.filter(|progress| progress.takes_slot()).count();
    limit.saturating_sub(moving)
}
