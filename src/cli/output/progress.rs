//! Shows the progress of a workflow, or of the hub's plan, on standard error.

use std::io::{self, IsTerminal};
use std::sync::{Mutex, MutexGuard, PoisonError};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use towline_artifacts::{Progress, Transfer};
use towline_link::client::{NewPlanDisplay, PlanDisplay};

const BAR_TEMPLATE: &str = "{msg:9} {wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left";
const PLAN_TEMPLATE: &str = "planning  {wide_bar} {human_pos}/{human_len} clusters";

/// Prints a workflow's messages, and draws a bar for each transfer if there is a terminal. Dropping
/// it clears the bar of a transfer that failed.
#[derive(Default)]
pub struct TerminalProgress {
    bar: Mutex<Option<ProgressBar>>,
}

impl TerminalProgress {
    fn current_bar(&self) -> MutexGuard<'_, Option<ProgressBar>> {
        self.bar.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Progress for TerminalProgress {
    fn note(&self, message: &str) {
        super::say(message);
    }

    fn warn(&self, message: &str) {
        super::warn(message);
    }

    fn start_transfer(&self, transfer: Transfer, total_bytes: u64) {
        let label = match transfer {
            Transfer::Verifying => "verifying",
            Transfer::Writing => "writing",
            Transfer::Pushing => "pushing",
        };
        let style = ProgressStyle::with_template(BAR_TEMPLATE);
        let bar = ProgressBar::new(total_bytes)
            .with_style(style.unwrap_or(ProgressStyle::default_bar()))
            .with_message(label)
            .with_finish(ProgressFinish::AndClear);
        *self.current_bar() = Some(bar);
    }

    fn advance(&self, bytes: u64) {
        if let Some(bar) = &*self.current_bar() {
            bar.inc(bytes);
        }
    }

    fn finish_transfer(&self) {
        if let Some(bar) = self.current_bar().take() {
            bar.finish_and_clear();
        }
    }
}

/// Returns how a long plan is shown, which is as a bar on a terminal and not at all elsewhere.
pub fn plan_display() -> Option<NewPlanDisplay> {
    if io::stderr().is_terminal() {
        Some(|| Box::new(PlanBar::new()))
    } else {
        None
    }
}

/// The bar of one call's plan. Dropping it clears it.
struct PlanBar(ProgressBar);

impl PlanBar {
    fn new() -> Self {
        let style = ProgressStyle::with_template(PLAN_TEMPLATE);
        let bar = ProgressBar::no_length()
            .with_style(style.unwrap_or(ProgressStyle::default_bar()))
            .with_finish(ProgressFinish::AndClear);
        Self(bar)
    }
}

impl PlanDisplay for PlanBar {
    fn show(&mut self, planned_clusters: u64, total_clusters: u64) {
        self.0.update(|state| {
            state.set_len(total_clusters);
            state.set_pos(planned_clusters);
        });
    }
}
