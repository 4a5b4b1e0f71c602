//! Describes a profile's rollout, its stages and its revisions.

use towline_link::wire::v1::{self, GetRolloutRequest, GetRolloutResponse, StageProgress};
use towline_model::text::counted;
use towline_model::{ClusterProgress, Revision};
use towline_plan::{MemberCondition, ProfileState, RolloutMember, describe_late_failure};

use super::find_profile;
use crate::error::Result;
use crate::hub::Hub;

const MAX_PROBLEMS_LISTED: usize = 20;
/// The planner's name for the last stage, which has the clusters that no other stage selects.
const IMPLICIT_STAGE: &str = "(others)";

/// Where a rollout stands. Operators see the variant's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RolloutPhase {
    Failed,
    Paused,
    AwaitingApproval,
    Progressing,
    Undone,
    Complete,
}

/// Returns the rollout's phase, and an explanation that is empty if none is needed.
pub(super) fn phase_of(state: &ProfileState) -> (RolloutPhase, String) {
    let name = &state.profile.name;
    let history = &state.history;
    if let Some(progress) = &history.progress
        && let Some(reason) = &progress.halt_reason
    {
        let explanation = format!(
            "{reason}; it is paused until a newer revision, `towline rollout undo {name}` or \
             `retry`"
        );
        return (RolloutPhase::Failed, explanation);
    }
    if history.paused {
        let explanation =
            format!("an operator paused it; `towline rollout resume {name}` ends that");
        return (RolloutPhase::Paused, explanation);
    }

    if let Some(progress) = &history.progress {
        if state.profile.is_paused_or_dry_run() {
            let explanation = "the profile has the paused annotation, or is a dry run";
            return (RolloutPhase::Paused, explanation.to_owned());
        }
        if let Some(gate) = &progress.gate {
            let explanation = format!("{gate}; run `towline rollout approve {name}`");
            return (RolloutPhase::AwaitingApproval, explanation);
        }
        return (RolloutPhase::Progressing, String::new());
    }

    if let Some(last) = history.revisions.last()
        && history.is_target_restored()
    {
        let explanation = format!(
            "revision {} was undone, and {} is current again",
            last.number, history.target
        );
        return (RolloutPhase::Undone, explanation);
    }

    let late_failures = history.failed_late_clusters().count();
    if late_failures > 0 {
        let explanation = format!(
            "it reached every other cluster, and failed on {} that took it late; `towline rollout \
             retry {name}` tries again there",
            counted(late_failures, "cluster")
        );
        return (RolloutPhase::Failed, explanation);
    }
    (RolloutPhase::Complete, String::new())
}

/// Describes a profile's rollout, its stages and its revisions.
pub async fn status(hub: &Hub, request: GetRolloutRequest) -> Result<GetRolloutResponse> {
    let mut tx = hub.store.read().await?;
    let state = find_profile(&mut tx, &request.profile).await?;
    let members = hub.reconciler.rollout_members(&tx, &state);

    let (phase, message) = phase_of(&state);
    let rollout_name = state.policy.rollout_name.as_ref().map(ToString::to_string);
    let revisions = state.history.revisions.iter();
    Ok(GetRolloutResponse {
        revision: state.history.target,
        phase: format!("{phase:?}"),
        message,
        rollout: rollout_name.unwrap_or_default(),
        stages: count_stages(&state, &members),
        troubles: list_problems(&state, &members),
        history: revisions
            .map(|revision| revision_message(revision, &members))
            .collect(),
    })
}

/// Returns how far the rollout has got on one cluster, or `None` if it has not reached it. Once a
/// rollout has ended, this follows from how the cluster is now.
fn progress_of(state: &ProfileState, member: &RolloutMember) -> Option<ClusterProgress> {
    if let Some(progress) = &state.history.progress {
        return progress.clusters.get(&member.name).cloned();
    }
    if let Some(late) = state.late_cluster(&member.name) {
        return late.progress.clone();
    }
    if !member.takes_turn() {
        return None;
    }
    Some(match &member.condition {
        MemberCondition::Healthy => ClusterProgress::Done,
        MemberCondition::AwaitingWindow(_) => ClusterProgress::AwaitingWindow { relapses: 0 },
        MemberCondition::Behind(_) | MemberCondition::Unsettled(_) => ClusterProgress::Moving {
            since: 0,
            relapses: 0,
        },
        MemberCondition::Broken(reason) | MemberCondition::Unassigned(reason) => {
            ClusterProgress::Failed(reason.clone())
        }
    })
}

fn count_stages(state: &ProfileState, members: &[RolloutMember]) -> Vec<StageProgress> {
    let mut stages: Vec<_> = state
        .policy
        .stages
        .iter()
        .map(|stage| StageProgress {
            name: stage.name.clone(),
            ..StageProgress::default()
        })
        .collect();
    for member in members {
        let stage = &mut stages[state.policy.stage_of(&member.labels)];
        stage.total += 1;
        match progress_of(state, member) {
            Some(ClusterProgress::Done) => stage.done += 1,
            Some(ClusterProgress::Soaking { .. }) => stage.soaking += 1,
            Some(ClusterProgress::Moving { .. }) => stage.updating += 1,
            Some(ClusterProgress::Failed(_)) => stage.failed += 1,
            Some(ClusterProgress::AwaitingWindow { .. }) => stage.waiting += 1,
            None if member.takes_turn() && state.history.progress.is_some() => stage.waiting += 1,
            None => stage.away += 1,
        }
    }
    stages.pop_if(|last| last.name == IMPLICIT_STAGE && last.total == 0);
    stages
}

/// Says why clusters have failed, and then why others are still updating.
fn list_problems(state: &ProfileState, members: &[RolloutMember]) -> Vec<String> {
    let mut failures = Vec::new();
    let mut delays = Vec::new();
    for member in members {
        let name = &member.name;
        match progress_of(state, member) {
            Some(ClusterProgress::Failed(reason)) => {
                let reason = state
                    .late_cluster(name)
                    .map_or(reason, describe_late_failure);
                failures.push(format!("{name}: {reason}"));
            }
            Some(ClusterProgress::Soaking { .. }) if member.is_offline => {
                delays.push(format!(
                    "{name}: its soak ends with a receipt from after the soak time"
                ));
            }
            Some(progress) if progress.takes_slot() => {
                let problem = member.condition.problem();
                delays.extend(problem.map(|problem| format!("{name}: {problem}")));
            }
            _ => {}
        }
    }
    failures.sort();
    delays.sort();
    let problems = failures.into_iter().chain(delays);
    problems.take(MAX_PROBLEMS_LISTED).collect()
}

fn revision_message(revision: &Revision, members: &[RolloutMember]) -> v1::Revision {
    let clusters = members
        .iter()
        .filter(|member| member.revision == Some(revision.number));
    v1::Revision {
        number: revision.number,
        created: revision.created,
        cause: revision.cause.clone(),
        outcome: format!("{:?}", revision.outcome),
        clusters: clusters.count() as u32,
        author: revision.author.clone(),
        ended: revision.ended.unwrap_or(0),
        ending: revision.ending.clone(),
    }
}
