//! The actions with which an operator steers a profile's rollout.

use towline_link::wire::v1::{RolloutAction, SteerRolloutRequest, SteerRolloutResponse};
use towline_model::text::{counted, list_at_most};
use towline_model::{Actor, Operator};
use towline_plan::{ProfileState, RetryOutcome, RolloutMember, UndoOutcome};

use super::find_profile;
use super::status::{RolloutPhase, phase_of};
use crate::error::CommandError::{self, RolloutActionRefused};
use crate::error::Result;
use crate::event::NO_CLUSTER;
use crate::hub::Hub;
use crate::reconciler::{Confirmation, Planning};

const MAX_CLUSTERS_NAMED: usize = 10;

/// Pauses, resumes, approves, promotes, undoes or retries a profile's rollout.
pub async fn steer(
    hub: &Hub,
    operator: &Operator,
    request: SteerRolloutRequest,
) -> Result<SteerRolloutResponse> {
    let attempt = |planning| try_steer(planning, hub, operator, request.clone());
    hub.reconciler.plan(attempt).await
}

async fn try_steer(
    planning: Planning,
    hub: &Hub,
    operator: &Operator,
    request: SteerRolloutRequest,
) -> Result<SteerRolloutResponse> {
    let action = request.action();
    let profile = &request.profile;
    let confirmation = Confirmation::from_yes_flag(request.confirmed);
    let mut change = planning.begin_confirmable(confirmation).await?;
    change.set_author(operator);
    if matches!(action, RolloutAction::Undo | RolloutAction::UndoTo) {
        change.mark_as_undo();
    }

    let mut state = find_profile(&mut change.tx, profile).await?;
    let old_history = state.history.clone();
    let members = hub.reconciler.rollout_members(&change.tx, &state);
    let actor = Actor {
        name: operator.name.as_str(),
        now: change.now(),
    };
    let message = apply_action(&mut state, &request, &members, actor)?;
    if state.history == old_history {
        let removals = Vec::new();
        return Ok(SteerRolloutResponse { message, removals });
    }
    if state.history.target != old_history.target {
        change.save_reverted_profile(&mut state).await?;
    }
    change.tx.save_object(&state.history).await?;
    let event_message = format!("profile {profile}: {message}");
    change.note(NO_CLUSTER, "RolloutSteered", &event_message);
    change.replan_affected().await?;

    let removals = change.removals();
    let command = match action {
        RolloutAction::UndoTo => "rollout undo".to_owned(),
        RolloutAction::PromoteNow => "rollout promote --now".to_owned(),
        _ => format!("rollout {action:?}").to_lowercase(),
    };
    let subject = format!("profile/{profile} {message}");
    change.commit_as(operator, &command, &subject).await?;
    Ok(SteerRolloutResponse { message, removals })
}

/// Changes `state` as the action says, and returns what to tell the operator.
fn apply_action(
    state: &mut ProfileState,
    request: &SteerRolloutRequest,
    members: &[RolloutMember],
    actor: Actor,
) -> Result<String, CommandError> {
    let old_target = state.history.target;
    match request.action() {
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
            state
                .promote(members, actor)
                .map_err(RolloutActionRefused)?;
            Ok(format!(
                "promoted: revision {old_target} goes to every cluster"
            ))
        }
        RolloutAction::PromoteNow => {
            let promoted = state.promote_now(members, actor);
            promoted.map_err(RolloutActionRefused)?;
            Ok(format!(
                "promoted: revision {old_target} goes to every cluster, and waits for no window"
            ))
        }
        RolloutAction::Undo => undo(state, None, members, actor),
        RolloutAction::UndoTo => undo(state, Some(request.revision), members, actor),
        RolloutAction::Retry => retry(state, actor),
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

fn undo(
    state: &mut ProfileState,
    wanted: Option<u64>,
    members: &[RolloutMember],
    actor: Actor,
) -> Result<String, CommandError> {
    let old_target = state.history.target;
    let outcome = state.undo(wanted, actor).map_err(RolloutActionRefused)?;
    let target = state.history.target;
    Ok(match (outcome, wanted) {
        (UndoOutcome::Undone, _) => {
            let note = note_on_kept_clusters(members, target);
            format!("undone: revision {target} is current again, in place of {old_target}{note}")
        }
        (UndoOutcome::AlreadyDone, Some(_)) => format!("unchanged: revision {target} is current"),
        (UndoOutcome::AlreadyDone, None) => format!(
            "already undone: revision {target} is current; going further back takes --to-revision"
        ),
    })
}

/// Names the clusters that an undo to `target` leaves on a later revision. It is empty if none is.
fn note_on_kept_clusters(members: &[RolloutMember], target: u64) -> String {
    let kept: Vec<_> = members
        .iter()
        .filter(|member| member.is_exempt && member.revision > Some(target))
        .map(|member| &member.name)
        .collect();
    if kept.is_empty() {
        return String::new();
    }
    let names = list_at_most(kept.iter(), MAX_CLUSTERS_NAMED);
    format!("; these may keep the undone one, because they are pinned, paused or held: {names}")
}

fn retry(state: &mut ProfileState, actor: Actor) -> Result<String, CommandError> {
    Ok(match state.retry(actor).map_err(RolloutActionRefused)? {
        RetryOutcome::Failures(count) => format!("retried on {}", counted(count, "cluster")),
        RetryOutcome::Revision(number) => {
            let target = state.history.target;
            format!("retried: revision {number} starts again as {target}")
        }
        RetryOutcome::Inputs => {
            let target = state.history.target;
            format!("retried: revision {target} has the inputs that were held back")
        }
        RetryOutcome::Unbarred => "retried: undone revisions can be applied again".to_owned(),
    })
}
