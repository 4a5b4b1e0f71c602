//! `towline rollout status` shows how far each stage has come, once or until the rollout ends.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::bail;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use tokio::time::Instant;
use towline_link::client::{ClientError, HubAddress, HubClient};
use towline_link::wire::v1::{GetRolloutResponse, StageProgress};

use crate::cli::exit::SilentFailure;
use crate::cli::output::{DocumentFormat, print, print_document, say, table};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const BAR_WIDTH: u32 = 20;
const HEADINGS: [&str; 7] = [
    "STAGE", "DONE", "SOAKING", "UPDATING", "FAILED", "WAITING", "AWAY",
];

/// What a rollout's phase means to someone who is waiting for it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PhaseClass {
    Progressing,
    /// It goes on only after an operator resumes or approves it.
    NeedsOperator,
    Complete,
    /// It has ended in any other way.
    Failed,
}

impl PhaseClass {
    fn of(rollout: &GetRolloutResponse) -> Self {
        // The protocol gives the phase as one of a fixed set of words.
        match rollout.phase.as_str() {
            "Progressing" => Self::Progressing,
            "Paused" | "AwaitingApproval" => Self::NeedsOperator,
            "Complete" => Self::Complete,
            _ => Self::Failed,
        }
    }
}

/// How the number of clusters that are done is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
enum DoneColumn {
    Numbers,
    BarAndNumbers,
}

/// Prints the status as a document, or as a table if there is no `format`.
pub async fn print_once(
    client: &mut HubClient,
    profile: &str,
    format: Option<DocumentFormat>,
) -> anyhow::Result<()> {
    let rollout = client.rollout(profile).await?;
    match format {
        Some(format) => print_document(&status_json(profile, &rollout), format),
        None => print(status_text(profile, &rollout, DoneColumn::Numbers)),
    }
}

/// Shows the status until the rollout ends, and succeeds only if it completes. It goes on through
/// a restart of the hub. A `timeout` of zero means none.
pub async fn follow(
    hub: &HubAddress,
    client: &mut HubClient,
    profile: &str,
    timeout: Option<Duration>,
) -> anyhow::Result<()> {
    let started = Instant::now();
    let mut view = LiveView::new()?;
    loop {
        let is_overdue =
            timeout.is_some_and(|limit| !limit.is_zero() && started.elapsed() >= limit);
        match client.rollout(profile).await {
            Ok(rollout) => {
                let phase = PhaseClass::of(&rollout);
                // A person at a terminal can go and approve, but a pipeline would wait for ever.
                let keeps_waiting = phase == PhaseClass::Progressing
                    || (phase == PhaseClass::NeedsOperator && view.is_terminal);
                if keeps_waiting && !is_overdue {
                    view.show(status_text(profile, &rollout, view.done_column()));
                } else {
                    view.clear();
                    print(status_text(profile, &rollout, DoneColumn::Numbers))?;
                    return match phase {
                        PhaseClass::Complete => Ok(()),
                        _ if keeps_waiting => {
                            bail!("timed out waiting for the rollout of profile/{profile}")
                        }
                        _ => Err(SilentFailure.into()),
                    };
                }
            }
            Err(ClientError::Unreachable(reason)) if !is_overdue => {
                if let Ok(reconnected) = hub.connect().await {
                    *client = reconnected;
                }
                view.show(format!("waiting: {reason}"));
            }
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Shows a changing text on standard error. On a terminal it is redrawn in place, and anywhere else
/// it is printed again when it changes.
struct LiveView {
    is_terminal: bool,
    terminal_area: ProgressBar,
    last_printed: String,
}

impl LiveView {
    fn new() -> anyhow::Result<Self> {
        let text_only = ProgressStyle::with_template("{msg}")?;
        Ok(Self {
            is_terminal: std::io::stderr().is_terminal(),
            terminal_area: ProgressBar::new_spinner().with_style(text_only),
            last_printed: String::new(),
        })
    }

    fn done_column(&self) -> DoneColumn {
        if self.is_terminal {
            DoneColumn::BarAndNumbers
        } else {
            DoneColumn::Numbers
        }
    }

    fn show(&mut self, text: String) {
        if self.is_terminal {
            self.terminal_area.set_message(text);
        } else if text != self.last_printed {
            say(&text);
            self.last_printed = text;
        }
    }

    fn clear(&self) {
        self.terminal_area.finish_and_clear();
    }
}

fn status_text(profile: &str, rollout: &GetRolloutResponse, done: DoneColumn) -> String {
    let mut title = format!(
        "profile/{profile} revision {}: {}",
        rollout.revision, rollout.phase
    );
    if !rollout.message.is_empty() {
        title += &format!(": {}", rollout.message);
    }

    let rows = rollout.stages.iter().map(|stage| stage_row(stage, done));
    let mut lines = vec![title, table(&HEADINGS, rows)];
    lines.extend_from_slice(&rollout.troubles);
    lines.join("\n")
}

fn stage_row(stage: &StageProgress, done_column: DoneColumn) -> Vec<String> {
    let mut done = format!("{}/{}", stage.done, stage.total);
    if done_column == DoneColumn::BarAndNumbers {
        done = format!("{} {done}", progress_bar(stage));
    }
    vec![
        stage.name.clone(),
        done,
        stage.soaking.to_string(),
        stage.updating.to_string(),
        stage.failed.to_string(),
        stage.waiting.to_string(),
        stage.away.to_string(),
    ]
}

/// A stage with no clusters counts as done.
fn progress_bar(stage: &StageProgress) -> String {
    let filled = (stage.done * BAR_WIDTH).checked_div(stage.total);
    let filled = filled.unwrap_or(BAR_WIDTH);
    let empty = BAR_WIDTH.saturating_sub(filled);
    "█".repeat(filled as usize) + &"░".repeat(empty as usize)
}

fn status_json(profile: &str, rollout: &GetRolloutResponse) -> Value {
    let stages: Vec<_> = rollout.stages.iter().map(stage_json).collect();
    json!({
        "profile": profile,
        "rollout": rollout.rollout,
        "revision": rollout.revision,
        "phase": rollout.phase,
        "message": rollout.message,
        "stages": stages,
        "troubles": rollout.troubles,
    })
}

fn stage_json(stage: &StageProgress) -> Value {
    json!({
        "name": stage.name,
        "total": stage.total,
        "done": stage.done,
        "soaking": stage.soaking,
        "updating": stage.updating,
        "failed": stage.failed,
        "waiting": stage.waiting,
        "away": stage.away,
    })
}
