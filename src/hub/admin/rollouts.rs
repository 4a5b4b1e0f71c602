//! The `rollout` commands: the status of a profile's rollout, and the actions that steer it.

use towline_link::wire::v1::{
    self, GetRolloutRequest, GetRolloutResponse, RolloutAction, StageProgress, SteerRolloutRequest,
    SteerRolloutResponse,
};
use towline_model::text::counted;
use towline_model::{ClusterProgress, Operator, Revision, RevisionOutcome};
use towline_plan::{MemberCondition, ProfileState, RetryOutcome, RolloutMember};

use crate::error::CommandError::{self, RolloutActionRefused};
use crate::error::Result;
use crate::event::NO_CLUSTER;
use crate::hub::Hub;
use crate::reconciler::{Confirmation, Planning, inputs};
use crate::store::Tx;

const MAX_PROBLEMS_LISTED: usize = 20;
/// The planner's name for the last stage, which has the clusters that no other stage selects.
const IMPLICIT_STAGE: &str = "(others)";

/// Where a rollout stands. Operators see the variant's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum RolloutPhase {
    Failed,
    Paused,
    AwaitingApproval,
    Progressing,
    Undone,
    Complete,
}

async fn find_profile(tx: &mut Tx, name: &str) -> Result<ProfileState> {
    let states = inputs::profile_states(tx).await?;
    if let Some(state) = states
        .iter()
        .find(|state| state.profile.name.as_str() == name)
    {
        return Ok(state.clone());
    }
    let known = states.iter().map(|state| state.profile.name.as_str());
    Err(CommandError::not_found("profile", name, known).into())
}

/// Returns the rollout's phase, and an explanation that is empty if none is needed.
fn phase_of(state: &ProfileState) -> (RolloutPhase, String) {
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
        && last.outcome == RevisionOutcome::Undone
    {
        let explanation = format!(
            "revision {} was undone, and {} is current again",
            last.number, history.target
        );
        return (RolloutPhase::Undone, explanation);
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
    if !member.connected || member.is_exempt {
        return None;
    }
    Some(match &member.condition {
        MemberCondition::Healthy => ClusterProgress::Done,
        MemberCondition::Unsettled(_) => ClusterProgress::Moving {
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
            None if member.connected && !member.is_exempt => stage.waiting += 1,
            None => stage.away += 1,
        }
    }
    stages.pop_if(|last| last.name == IMPLICIT_STAGE && last.total == 0);
    stages
}

/// Says why clusters have failed, and then why others are still updating.
fn list_problems(state: &ProfileState, members: &[RolloutMember]) -> Vec<String> {
    use MemberCondition::{Broken, Unassigned, Unsettled};

    let mut failures = Vec::new();
    let mut delays = Vec::new();
    for member in members {
        match (progress_of(state, member), &member.condition) {
            (Some(ClusterProgress::Failed(reason)), _) => {
                failures.push(format!("{}: {reason}", member.name));
            }
            (
                Some(ClusterProgress::Moving { .. }),
                Unsettled(reason) | Broken(reason) | Unassigned(reason),
            ) => {
                delays.push(format!("{}: {reason}", member.name));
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
    }
}

/// Pauses, resumes, approves, promotes, undoes or retries a profile's rollout.
pub async fn steer(
    hub: &Hub,
    operator: &Operator,
    request: SteerRolloutRequest,
) -> Result<SteerRolloutResponse> {
    let attempt = |planning| try_steer(planning, operator, request.clone());
    hub.reconciler.plan(attempt).await
}

async fn try_steer(
    planning: Planning,
    operator: &Operator,
    request: SteerRolloutRequest,
) -> Result<SteerRolloutResponse> {
    let action = request.action();
    let profile = &request.profile;
    let confirmation = Confirmation::from_yes_flag(request.confirmed);
    let mut change = planning.begin_confirmable(confirmation).await?;
    if action == RolloutAction::Undo {
        change.mark_as_undo();
    }

    let mut state = find_profile(&mut change.tx, profile).await?;
    let old_target = state.history.target;
    let message = apply_action(&mut state, action, change.now())?;
    if state.history.target != old_target {
        change.save_reverted_profile(&mut state).await?;
    }
    change.tx.save_object(&state.history).await?;
    let event_message = format!("profile {profile}: {message}");
    change.note(NO_CLUSTER, "RolloutSteered", &event_message);
    change.replan_affected().await?;

    let removals = change.removals();
    let command = format!("rollout {action:?}").to_lowercase();
    let subject = format!("profile/{profile} {message}");
    change.commit_as(operator, &command, &subject).await?;
    Ok(SteerRolloutResponse { message, removals })
}

/// Changes `state` as the action says, and returns what to tell the operator.
fn apply_action(
    state: &mut ProfileState,
    action: RolloutAction,
    now: i64,
) -> Result<String, CommandError> {
    let old_target = state.history.target;
    match action {
        RolloutAction::Pause => {
            state.history.paused = true;
            Ok("paused".to_owned())
        }
        RolloutAction::Resume => resume(state),
        RolloutAction::Approve => {
            let stage = state.approve().map_err(RolloutActionRefused)?;
            Ok(format!("approved for the stage {stage}"))
        }
        RolloutAction::Promote => {
            state.promote().map_err(RolloutActionRefused)?;
            Ok(format!(
                "promoted: revision {old_target} goes to every cluster"
            ))
        }
        RolloutAction::Undo => {
            state.undo().map_err(RolloutActionRefused)?;
            let target = state.history.target;
            Ok(format!(
                "undone: revision {target} is current again, in place of {old_target}"
            ))
        }
        RolloutAction::Retry => retry(state, now),
        RolloutAction::Unspecified => Err(CommandError::UnknownRolloutAction),
    }
}

/// Ends an operator's pause. It fails if the rollout stands still only for another reason.
fn resume(state: &mut ProfileState) -> Result<String, CommandError> {
    let was_paused = std::mem::take(&mut state.history.paused);
    let (phase, explanation) = phase_of(state);
    match phase {
        RolloutPhase::Failed | RolloutPhase::Paused if !was_paused => {
            Err(CommandError::RolloutNotPaused { explanation })
        }
        RolloutPhase::Failed => Ok(format!("resumed, but {explanation}")),
        _ => Ok("resumed".to_owned()),
    }
}

fn retry(state: &mut ProfileState, now: i64) -> Result<String, CommandError> {
    Ok(match state.retry(now).map_err(RolloutActionRefused)? {
        RetryOutcome::Failures(count) => format!("retried on {}", counted(count, "cluster")),
        RetryOutcome::Revision(number) => {
            let target = state.history.target;
            format!("retried: revision {number} starts again as {target}")
        }
        RetryOutcome::Unbarred => "retried: undone revisions can be applied again".to_owned(),
    })
}
