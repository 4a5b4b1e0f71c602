//! The `rollout` commands.

use std::sync::Arc;

use tonic::Status;
use towline_link::wire::v1::{
    self, GetRolloutResponse, RolloutAction, StageProgress, SteerRolloutRequest,
    SteerRolloutResponse,
};
use towline_model::text::{counted, not_found};
use towline_model::{ClusterProgress, Invalid, Operator, RevisionOutcome};
use towline_plan::{MemberCondition, ProfileState, Retried, RolloutMember};

use crate::change::{Change, Confirmation};
use crate::store::Tx;
use crate::{Hub, fleet, now, rollouts};

const MAX_TROUBLES: usize = 20;

async fn course(tx: &mut Tx, name: &str) -> Result<ProfileState, Status> {
    let courses = fleet::courses(tx).await?;
    let unknown = || {
        not_found(
            "profile",
            name,
            courses.iter().map(|course| course.profile.name.as_str()),
        )
    };
    courses
        .iter()
        .find(|course| course.profile.name.as_str() == name)
        .cloned()
        .ok_or_else(|| Status::not_found(unknown()))
}

fn phase(
    ProfileState {
        profile, history, ..
    }: &ProfileState,
) -> (&'static str, String) {
    let name = &profile.name;
    let progress = history.progress.as_ref();
    let undone = history
        .revisions
        .last()
        .filter(|last| last.fate == RevisionOutcome::Undone);
    match progress.and_then(|progress| progress.halted.as_ref()) {
        Some(reason) => (
            "Failed",
            format!(
                "{reason}; it is paused until a newer revision, `towline rollout undo {name}` or `retry`"
            ),
        ),
        _ if history.paused => (
            "Paused",
            format!("an operator paused it; `towline rollout resume {name}` ends that"),
        ),
        _ if progress.is_some() && profile.stands_still() => (
            "Paused",
            "the profile has the paused annotation, or is a dry run".to_owned(),
        ),
        _ if let Some(gate) = progress.and_then(|progress| progress.gate.as_ref()) => (
            "AwaitingApproval",
            format!("{gate}; run `towline rollout approve {name}`"),
        ),
        _ if progress.is_some() => ("Progressing", String::new()),
        _ if let Some(undone) = undone => (
            "Undone",
            format!(
                "revision {} was undone, and {} is current again",
                undone.number, history.target
            ),
        ),
        _ => ("Complete", String::new()),
    }
}

/// Once a rollout has ended, a cluster's turn is how it stands now.
fn turn_of(course: &ProfileState, member: &RolloutMember) -> Option<ClusterProgress> {
    match (&course.history.progress, &member.condition) {
        (Some(progress), _) => progress.turns.get(&member.name).cloned(),
        _ if !member.connected || member.is_exempt => None,
        (_, MemberCondition::Healthy) => Some(ClusterProgress::Done),
        (_, MemberCondition::Unsettled(_)) => Some(ClusterProgress::Moving {
            since: 0,
            relapses: 0,
        }),
        (_, MemberCondition::Broken(why) | MemberCondition::Unassigned(why)) => {
            Some(ClusterProgress::Failed(why.clone()))
        }
    }
}

pub async fn get(hub: &Hub, name: &str) -> Result<GetRolloutResponse, Status> {
    let mut tx = hub.store.read().await?;
    let course = course(&mut tx, name).await?;
    let members = rollouts::members(hub, &tx, &course);
    let mut stages = Vec::from_iter(course.policy.stages.iter().map(|stage| StageProgress {
        name: stage.name.clone(),
        ..StageProgress::default()
    }));
    let mut troubles = Vec::new();
    for member in &members {
        let stage = &mut stages[course.policy.stage_of(&member.labels)];
        let turn = turn_of(&course, member);
        match (&turn, &member.condition) {
            (Some(ClusterProgress::Failed(why)), _) => {
                troubles.push((false, format!("{}: {why}", member.name)))
            }
            (
                Some(ClusterProgress::Moving { .. }),
                MemberCondition::Unsettled(why)
                | MemberCondition::Broken(why)
                | MemberCondition::Unassigned(why),
            ) => troubles.push((true, format!("{}: {why}", member.name))),
            _ => {}
        }
        stage.total += 1;
        *match turn {
            Some(ClusterProgress::Done) => &mut stage.done,
            Some(ClusterProgress::Soaking { .. }) => &mut stage.soaking,
            Some(ClusterProgress::Moving { .. }) => &mut stage.updating,
            Some(ClusterProgress::Failed(_)) => &mut stage.failed,
            None if member.connected && !member.is_exempt => &mut stage.waiting,
            None => &mut stage.away,
        } += 1;
    }
    troubles.sort();
    stages.pop_if(|last| last.name == "(others)" && last.total == 0);
    let revision = |revision: &towline_model::Revision| v1::Revision {
        number: revision.number,
        created: revision.created,
        cause: revision.cause.clone(),
        outcome: format!("{:?}", revision.fate),
        clusters: members
            .iter()
            .filter(|member| member.revision == Some(revision.number))
            .count() as u32,
    };
    let (phase, message) = phase(&course);
    Ok(GetRolloutResponse {
        revision: course.history.target,
        phase: phase.to_owned(),
        message,
        rollout: course
            .policy
            .source
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default(),
        stages,
        troubles: troubles
            .into_iter()
            .take(MAX_TROUBLES)
            .map(|(_, trouble)| trouble)
            .collect(),
        history: course.history.revisions.iter().map(revision).collect(),
    })
}

fn act(course: &mut ProfileState, action: RolloutAction) -> Result<String, Invalid> {
    let target = course.history.target;
    Ok(match action {
        RolloutAction::Pause => {
            course.history.paused = true;
            "paused".to_owned()
        }
        RolloutAction::Resume => {
            match (std::mem::take(&mut course.history.paused), phase(course)) {
                (false, ("Failed" | "Paused", why)) => {
                    return Err(Invalid(format!("no operator has paused it: {why}")));
                }
                (true, ("Failed", why)) => format!("resumed, but {why}"),
                _ => "resumed".to_owned(),
            }
        }
        RolloutAction::Approve => format!("approved for the stage {}", course.approve()?),
        RolloutAction::Promote => course
            .promote()
            .map(|()| format!("promoted: revision {target} goes to every cluster"))?,
        RolloutAction::Undo => course.undo().map(|()| {
            format!(
                "undone: revision {} is current again, in place of {target}",
                course.history.target
            )
        })?,
        RolloutAction::Retry => match course.retry(now())? {
            Retried::Failures(count) => format!("retried on {}", counted(count, "cluster")),
            Retried::Revision(number) => {
                format!(
                    "retried: revision {number} starts again as {}",
                    course.history.target
                )
            }
            Retried::Unbarred => "retried: undone revisions can be applied again".to_owned(),
        },
        RolloutAction::Unspecified => {
            return Err(Invalid(
                "the hub does not know that action; upgrade it".to_owned(),
            ));
        }
    })
}

pub async fn steer(
    hub: &Arc<Hub>,
    by: &Operator,
    request: SteerRolloutRequest,
) -> Result<SteerRolloutResponse, Status> {
    let mut change = Change::begin_with(hub, Confirmation::with_yes(request.confirmed)).await?;
    change.guard.terms.is_undo = request.action() == RolloutAction::Undo;
    let mut course = course(&mut change.tx, &request.profile).await?;
    let target = course.history.target;
    let message =
        act(&mut course, request.action()).map_err(|error| Status::failed_precondition(error.0))?;
    if course.history.target != target {
        change.rewrite(&mut course).await?;
    }
    change.tx.put(&course.history).await?;
    change.note(
        "",
        "RolloutSteered",
        &format!("profile {}: {message}", request.profile),
    );
    change.replan_all().await?;
    let removals = change.guard.report();
    change
        .commit_as(
            by,
            &format!("rollout {:?}", request.action()).to_lowercase(),
            &format!("profile/{} {message}", request.profile),
        )
        .await?;
    Ok(SteerRolloutResponse { message, removals })
}
