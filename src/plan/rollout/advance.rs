//! Moves a revision through its stages. Only health that a connected agent reports on that revision counts as success.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::text::{age, counted, one_line};
use towline_model::{
    ClusterName, ClusterProgress, Health, Labels, OnFailure, ProfileName, ProfilePlacement,
    ReleaseState, RolloutGate, RolloutProgress,
};

use super::policy::PolicyStage;
use super::{ClusterView, ProfileState};
use crate::expand::TargetCluster;

/// How long a cluster that has just gone, or a fleet whose hub has just started, is waited for.
const GRACE_SECONDS: i64 = 30;
/// How often a soak may start again.
const MAX_RELAPSES: u32 = 3;

#[derive(Debug, Clone, Copy)]
pub struct RolloutClock {
    pub now: i64,
    pub hub_started: i64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MemberCondition {
    Healthy,
    Unsettled(String),
    Broken(String),
    /// The hub could not assign it, so the cluster is not at work on it.
    Unassigned(String),
}

impl MemberCondition {
    pub fn of(profile: &ProfileName, standing: &ProfilePlacement, view: &ClusterView) -> Self {
        let releases = || {
            view.releases.iter().filter(|release| {
                release.profile == *profile && release.state != ReleaseState::Orphaned
            })
        };
        let say = |release: &super::ReleaseView| {
            format!(
                "{} is {}, {}: {}",
                release.key, release.state, release.health, release.message
            )
        };
        let broken =
            releases().find(|release| release.has_failed() || release.health == Health::Degraded);
        match (
            broken,
            releases().find(|release| {
                (release.state, release.health) != (ReleaseState::Applied, Health::Healthy)
            }),
        ) {
            _ if !view.connected => {
                Self::Unsettled("it went silent after it was given the change".to_owned())
            }
            (Some(release), _)
                if (release.state, release.generation) == (ReleaseState::Blocked, 0) =>
            {
                Self::Unassigned(say(release))
            }
            (Some(release), _) => Self::Broken(say(release)),
            (None, Some(release)) => Self::Unsettled(say(release)),
            (None, None) if !standing.behind.is_empty() => Self::Unsettled(standing.behind.clone()),
            (None, None) => Self::Healthy,
        }
    }
}

/// A cluster that the profile is for.
#[derive(Debug, Clone)]
pub struct RolloutMember {
    pub name: ClusterName,
    pub labels: Labels,
    pub revision: Option<u64>,
    pub connected: bool,
    /// `None` for a site that is served by bundles, or has never connected.
    pub last_heard: Option<i64>,
    /// It would take no change now: it is paused or held, or another profile has part of this one.
    pub is_exempt: bool,
    pub condition: MemberCondition,
}

/// What the hub has to do about one look at a rollout.
#[derive(Debug, Default)]
pub struct RolloutActions {
    /// Their plans change.
    pub started: Vec<ClusterName>,
    /// Their soak is over as soon as they show that they are still there.
    pub to_probe: Vec<ClusterName>,
    /// Every plan changes.
    pub is_complete: bool,
    pub has_halted: bool,
    pub must_undo: bool,
    /// Whether each is a warning, its reason and its message.
    pub events: Vec<(bool, &'static str, String)>,
}

fn next_turn(
    turn: &ClusterProgress,
    member: &RolloutMember,
    stage: &PolicyStage,
    is_canary: bool,
    RolloutClock { now, hub_started }: RolloutClock,
) -> ClusterProgress {
    let fail = |why: String| ClusterProgress::Failed(one_line(&why, 500));
    match (turn.clone(), &member.condition) {
        // The silence is the hub's own.
        (turn, _) if !member.connected && now < hub_started + GRACE_SECONDS => turn,
        (ClusterProgress::Moving { .. }, MemberCondition::Healthy) if stage.soak_seconds == 0 => {
            ClusterProgress::Done
        }
        (ClusterProgress::Moving { relapses, .. }, MemberCondition::Healthy) => {
            ClusterProgress::Soaking {
                since: now,
                relapses,
            }
        }
        (ClusterProgress::Moving { .. }, MemberCondition::Unassigned(why))
            if stage.timeout_seconds.is_none() =>
        {
            fail(why.clone())
        }
        (
            ClusterProgress::Moving { since, .. },
            MemberCondition::Unsettled(why)
            | MemberCondition::Broken(why)
            | MemberCondition::Unassigned(why),
        ) if let Some(timeout) = stage
            .timeout_seconds
            .filter(|timeout| now - since > *timeout) =>
        {
            fail(format!("not healthy within {}: {why}", age(timeout as u64)))
        }
        (ClusterProgress::Soaking { since, .. }, MemberCondition::Healthy)
            if member.last_heard > Some(since + stage.soak_seconds) =>
        {
            ClusterProgress::Done
        }
        (ClusterProgress::Soaking { relapses, .. }, MemberCondition::Unsettled(_))
            if relapses < MAX_RELAPSES =>
        {
            ClusterProgress::Moving {
                since: now,
                relapses: relapses + 1,
            }
        }
        (
            ClusterProgress::Soaking { .. },
            MemberCondition::Unsettled(why)
            | MemberCondition::Broken(why)
            | MemberCondition::Unassigned(why),
        ) => fail(format!("it did not stay healthy: {why}")),
        (ClusterProgress::Done, MemberCondition::Broken(why))
            if stage.timeout_seconds.is_some() =>
        {
            fail(format!("it did not stay healthy: {why}"))
        }
        // The change may have cut it off.
        (ClusterProgress::Done, _) if is_canary && !member.connected => ClusterProgress::Moving {
            since: now,
            relapses: 0,
        },
        (turn, _) => turn,
    }
}

/// The first stage that has clusters, if a later one has any.
fn canary_stage(stages: &[Vec<&RolloutMember>]) -> Option<usize> {
    let mut filled = (0..stages.len()).filter(|index| !stages[*index].is_empty());
    filled.next().filter(|_| filled.next().is_some())
}

impl ProfileState {
    /// The revision that a cluster has now, and why that is not the target. `had` is its last one.
    pub(super) fn revision_for(
        &self,
        place: &TargetCluster,
        had: Option<u64>,
    ) -> (Option<u64>, String) {
        let history = &self.history;
        let stages = &self.policy.stages;
        let Some(progress) = history.progress.as_ref().filter(|progress| {
            !progress.turns.contains_key(&place.name) && had != Some(history.target)
        }) else {
            return (Some(history.target), String::new());
        };
        let index = self.policy.stage_of(&place.labels);
        let stage = &stages[index];
        let is_stopped = history.paused || progress.halted.is_some();
        let is_unlimited = self.policy.max_update.is_none()
            && stage
                .max_update
                .is_none_or(|share| share.limit(1).is_none());
        let is_open = stages[..index]
            .iter()
            .all(|earlier| progress.passed.contains(&earlier.name))
            && (!stage.is_manual || progress.approved.contains(&stage.name));
        // A newcomer has nothing to lose, and would otherwise install one version only to upgrade it.
        if had.is_none()
            && !is_stopped
            && is_open
            && (is_unlimited || progress.passed.contains(&stage.name))
        {
            return (Some(history.target), String::new());
        }
        let reason = match is_stopped {
            true => format!("the rollout of revision {} is paused", history.target),
            false => format!(
                "waiting for its turn at revision {}, in the stage {}",
                history.target, stage.name
            ),
        };
        (
            had.filter(|had| history.content(*had).is_some())
                .or(history.baseline()),
            reason,
        )
    }

    /// Whether its rollout can change without an operator.
    pub fn can_move(&self) -> bool {
        self.history.progress.as_ref().is_some_and(|progress| {
            !self.is_stopped(progress)
                || progress.turns.values().any(|turn| {
                    matches!(
                        turn,
                        ClusterProgress::Moving { .. } | ClusterProgress::Soaking { .. }
                    )
                })
        })
    }

    fn is_stopped(&self, progress: &RolloutProgress) -> bool {
        progress.halted.is_some() || self.history.paused || self.profile.stands_still()
    }

    pub fn advance(&mut self, members: &[RolloutMember], clock: RolloutClock) -> RolloutActions {
        let mut steps = RolloutActions::default();
        let Some(mut progress) = self.history.progress.clone() else {
            return steps;
        };
        let mut stages = vec![Vec::new(); self.policy.stages.len()];
        members
            .iter()
            .for_each(|member| stages[self.policy.stage_of(&member.labels)].push(member));
        self.follow_turns(&mut progress, &stages, clock, &mut steps);
        self.count_failures(&mut progress, members.len(), &mut steps);
        if !self.is_stopped(&progress) {
            steps.is_complete = self.open_stages(&mut progress, &stages, clock, &mut steps);
        }
        self.history.progress = Some(progress);
        self.history.tidy(&BTreeSet::from_iter(
            members.iter().filter_map(|member| member.revision),
        ));
        if steps.is_complete {
            self.history.complete();
            steps.events.push((
                false,
                "RolloutComplete",
                format!("revision {} is for every cluster", self.history.target),
            ));
        }
        steps
    }

    fn follow_turns(
        &self,
        progress: &mut RolloutProgress,
        stages: &[Vec<&RolloutMember>],
        clock: RolloutClock,
        steps: &mut RolloutActions,
    ) {
        let mut turns = BTreeMap::new();
        let fresh = ClusterProgress::Moving {
            since: clock.now,
            relapses: 0,
        };
        for (index, (stage, members)) in self.policy.stages.iter().zip(stages).enumerate() {
            let is_canary = canary_stage(stages) == Some(index);
            for member in members {
                let has_joined = member.revision == Some(self.history.target)
                    && member.connected
                    && !member.is_exempt;
                let Some(turn) = progress
                    .turns
                    .get(&member.name)
                    .or(has_joined.then_some(&fresh))
                else {
                    continue;
                };
                let turn = next_turn(turn, member, stage, is_canary, clock);
                if matches!(turn, ClusterProgress::Soaking { since, .. } if clock.now > since + stage.soak_seconds)
                {
                    steps.to_probe.push(member.name.clone());
                }
                turns.insert(member.name.clone(), turn);
            }
        }
        progress.turns = turns;
    }

    fn count_failures(
        &self,
        progress: &mut RolloutProgress,
        total: usize,
        steps: &mut RolloutActions,
    ) {
        let failures = Vec::from_iter(progress.turns.iter().filter_map(|(name, turn)| {
            if let ClusterProgress::Failed(why) = turn {
                Some((name, why))
            } else {
                None
            }
        }));
        if progress.halted.is_some() || failures.len() <= self.policy.max_failures.allowance(total)
        {
            return;
        }
        let (name, why) = failures[0];
        let reason = format!(
            "revision {} failed on {}; {name}: {why}",
            self.history.target,
            counted(failures.len(), "cluster")
        );
        steps.has_halted = true;
        steps.must_undo =
            self.policy.on_failure == OnFailure::Rollback && self.history.baseline().is_some();
        steps.events.push((true, "RolloutFailed", reason.clone()));
        progress.halted = Some(reason);
        progress.gate = None;
    }

    /// Whether every stage is through.
    fn open_stages(
        &self,
        progress: &mut RolloutProgress,
        stages: &[Vec<&RolloutMember>],
        clock: RolloutClock,
        steps: &mut RolloutActions,
    ) -> bool {
        let is_moving = |turn: &&ClusterProgress| matches!(turn, ClusterProgress::Moving { .. });
        let room = |share: Option<towline_model::Share>, total, moving| {
            share
                .and_then(|share| share.limit(total))
                .map_or(usize::MAX, |limit| limit.saturating_sub(moving))
        };
        let is_expected = |member: &RolloutMember| {
            member
                .last_heard
                .is_some_and(|heard| clock.now < heard.max(clock.hub_started) + GRACE_SECONDS)
        };
        let total = stages.iter().map(Vec::len).sum();
        let gate = progress.gate.take();
        let mut all_through = true;
        let mut overall = room(
            self.policy.max_update,
            total,
            progress.turns.values().filter(is_moving).count(),
        );
        for (index, (stage, members)) in self.policy.stages.iter().zip(stages).enumerate() {
            let has_passed = progress.passed.contains(&stage.name);
            if stage.is_manual && !members.is_empty() && !progress.approved.contains(&stage.name) {
                // Also one that was empty when it was passed.
                progress.gate = Some(RolloutGate::Approval(stage.name.clone()));
                break;
            }
            let moving = members
                .iter()
                .filter_map(|member| progress.turns.get(&member.name))
                .filter(is_moving)
                .count();
            let mut slots = room(stage.max_update, members.len(), moving);
            let mut is_through = true;
            for member in members {
                match progress.turns.get(&member.name) {
                    Some(turn) => {
                        is_through &=
                            matches!(turn, ClusterProgress::Done | ClusterProgress::Failed(_))
                    }
                    None if member.is_exempt => {}
                    None if member.connected && slots.min(overall) > 0 => {
                        slots -= 1;
                        overall -= 1;
                        is_through = false;
                        progress.turns.insert(
                            member.name.clone(),
                            ClusterProgress::Moving {
                                since: clock.now,
                                relapses: 0,
                            },
                        );
                        steps.started.push(member.name.clone());
                    }
                    None => is_through &= !member.connected && !is_expected(member),
                }
            }
            all_through &= is_through;
            let is_silent = |member: &&RolloutMember| {
                !member.connected
                    && progress
                        .turns
                        .get(&member.name)
                        .is_some_and(|turn| !matches!(turn, ClusterProgress::Failed(_)))
            };
            if canary_stage(stages) == Some(index) && members.iter().any(is_silent) {
                all_through = false;
                break;
            } else if has_passed {
                continue;
            }
            let may_come = |member: &&RolloutMember| {
                member.last_heard.is_some()
                    && !member.is_exempt
                    && !progress.turns.contains_key(&member.name)
            };
            let is_proven = members.is_empty()
                || progress
                    .turns
                    .values()
                    .any(|turn| *turn == ClusterProgress::Done);
            if is_through
                && !is_proven
                && (members.iter().any(may_come)
                    || stages[index + 1..].iter().any(|later| !later.is_empty()))
            {
                progress.gate = Some(RolloutGate::Unproven(stage.name.clone()));
            }
            if !is_through || progress.gate.is_some() {
                all_through = false;
                break;
            }
            progress.passed.insert(stage.name.clone());
        }
        if let Some(new) = progress
            .gate
            .as_ref()
            .filter(|new| gate.as_ref() != Some(new))
        {
            steps.events.push((
                false,
                "RolloutWaits",
                format!("revision {}: {new}", self.history.target),
            ));
        }
        all_through && progress.gate.is_none()
    }
}
