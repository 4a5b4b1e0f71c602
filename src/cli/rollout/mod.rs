//! `rollout`.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::bail;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use tokio::time::Instant;
use towline_console::display::{since, timestamp};
use towline_link::wire::v1::{
    GetRolloutRequest, GetRolloutResponse, Revision, RolloutAction, StageProgress,
    SteerRolloutRequest,
};
use towline_model::Namespace;

use super::client::{Client, HubAddress, Unreachable, answer};
use super::kinds;
use super::output::{print, print_object, say, table};

const INTERVAL: Duration = Duration::from_millis(500);
const BAR_WIDTH: u32 = 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each stage, and follow the rollout to its end; fails if it fails, or off a terminal if it needs a person
    Status {
        #[command(flatten)]
        subject: Subject,
        /// With `false`, show it once and succeed
        #[arg(short, long, default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", action = clap::ArgAction::Set)]
        watch: bool,
        /// How long to follow it [default: for as long as it takes]
        #[arg(long, value_parser = super::duration)]
        timeout: Option<Duration>,
        /// Show it once, for a script
        #[arg(short, long, value_parser = ["json", "yaml"])]
        output: Option<String>,
    },
    /// List the profile's revisions
    History {
        #[command(flatten)]
        subject: Subject,
        #[arg(short, long, value_parser = ["json", "yaml"])]
        output: Option<String>,
    },
    /// Give no further cluster a new revision
    Pause(Subject),
    /// End an operator's pause
    Resume(Step),
    /// Let the next stage that needs approval start, once those before it are through
    Approve(Step),
    /// Skip the remaining stages, soaks and approvals, and give the revision to every cluster
    Promote(Step),
    /// Make the previous revision current on every cluster, at once; what ran before the undone one keeps running
    Undo(Step),
    /// Try a failed or undone revision again
    Retry(Step),
}

#[derive(clap::Args)]
pub struct Subject {
    /// NAME, profile/NAME, or NAMESPACE/NAME for a Profile
    profile: String,
    /// A Profile's namespace
    #[arg(short, long)]
    namespace: Option<Namespace>,
}

#[derive(clap::Args)]
pub struct Step {
    #[command(flatten)]
    subject: Subject,
    /// Go ahead even if this uninstalls more than 10 releases that no earlier command has confirmed
    #[arg(short, long)]
    yes: bool,
}

impl Subject {
    fn name(&self) -> String {
        let name = ["profile/", "clusterprofile/"]
            .iter()
            .find_map(|kind| self.profile.strip_prefix(kind));
        kinds::profile_name(name.unwrap_or(&self.profile), self.namespace.as_ref())
    }
}

pub async fn run(hub: &HubAddress, command: Command) -> anyhow::Result<()> {
    let mut client = hub.connect().await?;
    let (Step { subject, yes }, action) = match command {
        Command::Status {
            subject,
            output: None,
            watch: true,
            timeout,
        } => {
            return follow(hub, client, &subject.name(), timeout).await;
        }
        Command::Status {
            subject, output, ..
        } => {
            let rollout = get(&mut client, &subject.name()).await?;
            let name = subject.name();
            return output.map_or_else(
                || print(display(&name, &rollout, false)),
                |format| print_object(&document(&name, &rollout), &format),
            );
        }
        Command::History { subject, output } => {
            return history(&get(&mut client, &subject.name()).await?, output);
        }
        Command::Pause(subject) => (
            Step {
                subject,
                yes: false,
            },
            RolloutAction::Pause,
        ),
        Command::Resume(step) => (step, RolloutAction::Resume),
        Command::Approve(step) => (step, RolloutAction::Approve),
        Command::Promote(step) => (step, RolloutAction::Promote),
        Command::Undo(step) => (step, RolloutAction::Undo),
        Command::Retry(step) => (step, RolloutAction::Retry),
    };
    let request = SteerRolloutRequest {
        profile: subject.name(),
        action: action.into(),
        confirmed: yes,
    };
    let response = answer(client.0.steer_rollout(request)).await?;
    response.removals.iter().for_each(say);
    print(format!("profile/{} {}", subject.name(), response.message))
}

async fn get(client: &mut Client, name: &str) -> anyhow::Result<GetRolloutResponse> {
    answer(client.0.get_rollout(GetRolloutRequest {
        profile: name.to_owned(),
    }))
    .await
}

fn document(name: &str, rollout: &GetRolloutResponse) -> Value {
    let stage = |StageProgress {
                     name,
                     total,
                     done,
                     soaking,
                     updating,
                     failed,
                     waiting,
                     away,
                 }: &StageProgress| json!({"name": name, "total": total, "done": done, "soaking": soaking, "updating": updating, "failed": failed, "waiting": waiting, "away": away});
    json!({
        "profile": name,
        "rollout": rollout.rollout,
        "revision": rollout.revision,
        "phase": rollout.phase,
        "message": rollout.message,
        "stages": Vec::from_iter(rollout.stages.iter().map(stage)),
        "troubles": rollout.troubles,
    })
}

fn display(name: &str, rollout: &GetRolloutResponse, has_bars: bool) -> String {
    let line = |StageProgress {
                    name,
                    total,
                    done,
                    soaking,
                    updating,
                    failed,
                    waiting,
                    away,
                }: &StageProgress| {
        let filled = (done * BAR_WIDTH).checked_div(*total).unwrap_or(BAR_WIDTH);
        let bar = if has_bars {
            format!(
                "{}{} ",
                "█".repeat(filled as usize),
                "░".repeat(BAR_WIDTH.saturating_sub(filled) as usize)
            )
        } else {
            String::new()
        };
        [name.clone(), format!("{bar}{done}/{total}")]
            .into_iter()
            .chain([soaking, updating, failed, waiting, away].map(u32::to_string))
            .collect()
    };
    let heading = [
        "STAGE", "DONE", "SOAKING", "UPDATING", "FAILED", "WAITING", "AWAY",
    ]
    .map(str::to_owned)
    .to_vec();
    let GetRolloutResponse {
        revision,
        phase,
        message,
        stages,
        troubles,
        ..
    } = rollout;
    let title = format!(
        "profile/{name} revision {revision}: {phase}{}{message}",
        if message.is_empty() { "" } else { ": " }
    );
    Vec::from_iter(
        [
            title,
            table([heading].into_iter().chain(stages.iter().map(line))),
        ]
        .into_iter()
        .chain(troubles.clone()),
    )
    .join("\n")
}

/// It outlasts a restart of the hub.
async fn follow(
    hub: &HubAddress,
    mut client: Client,
    name: &str,
    timeout: Option<Duration>,
) -> anyhow::Result<()> {
    let is_live = std::io::stderr().is_terminal();
    let began = Instant::now();
    let mut said = String::new();
    let screen = ProgressBar::new_spinner().with_style(ProgressStyle::with_template("{msg}")?);
    loop {
        let is_late =
            timeout.is_some_and(|timeout| !timeout.is_zero() && began.elapsed() >= timeout);
        let text = match get(&mut client, name).await {
            Err(error) if error.is::<Unreachable>() && !is_late => {
                client = hub.connect().await.unwrap_or(client);
                format!("waiting: {error}")
            }
            result => {
                let rollout = result?;
                let goes_on = rollout.phase == "Progressing"
                    || (is_live
                        && ["Paused", "AwaitingApproval"].contains(&rollout.phase.as_str()));
                if !goes_on || is_late {
                    screen.finish_and_clear();
                    print(display(name, &rollout, false))?;
                    return match rollout.phase.as_str() {
                        "Complete" => Ok(()),
                        _ if goes_on => {
                            bail!("timed out waiting for the rollout of profile/{name}")
                        }
                        _ => Err(super::AlreadySaid.into()),
                    };
                }
                display(name, &rollout, is_live)
            }
        };
        if is_live {
            screen.set_message(text);
        } else if text != said {
            say(&text);
            said = text;
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

fn history(rollout: &GetRolloutResponse, output: Option<String>) -> anyhow::Result<()> {
    if let Some(format) = output {
        let item = |Revision {
                        number,
                        created,
                        cause,
                        outcome,
                        clusters,
                    }: &Revision| json!({"revision": number, "current": *number == rollout.revision, "created": timestamp(*created), "cause": cause, "outcome": outcome, "clusters": clusters});
        return print_object(
            &json!({"items": Vec::from_iter(rollout.history.iter().map(item))}),
            &format,
        );
    }
    let line = |Revision {
                    number,
                    created,
                    cause,
                    outcome,
                    clusters,
                }: &Revision| {
        let current = if *number == rollout.revision {
            " (current)"
        } else {
            ""
        };
        vec![
            format!("{number}{current}"),
            since(*created),
            outcome.clone(),
            clusters.to_string(),
            cause.clone(),
        ]
    };
    let heading = ["REVISION", "AGE", "OUTCOME", "CLUSTERS", "CAUSE"]
        .map(str::to_owned)
        .to_vec();
    print(table(
        [heading]
            .into_iter()
            .chain(rollout.history.iter().map(line)),
    ))
}
