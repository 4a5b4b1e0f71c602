//! Counts how far the plan of an operator's call has come, for `WatchCall` to report.
//!
//! The service runs each call within [`CallProgress::track`]. The planner only starts a
//! [`PlanProgress`], and need not know for whom it plans.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;
use towline_link::wire::v1::WatchCallResponse;

/// A call's counts are shown once it has planned for this long, over all of its plans.
const SHOW_AFTER: Duration = Duration::from_secs(1);

tokio::task_local! {
    static CURRENT_CALL: CallProgress;
}

/// The progress of one plan, which ends when this is dropped. While it exists, the operator's
/// command waits without a time limit.
pub struct PlanProgress {
    /// This is `None` in a background task, and for a caller that cannot watch.
    call: Option<CallProgress>,
}

impl PlanProgress {
    /// Begins a plan for the call that this task serves. A task that the call has spawned serves
    /// no call. Plans of one call that overlap are added up, and a later one counts from zero.
    pub fn start(total_clusters: u64) -> Self {
        let call = CURRENT_CALL.try_with(CallProgress::clone).ok();
        if let Some(call) = &call {
            call.counts().start_plan(total_clusters);
        }
        Self { call }
    }

    /// Records that this many more clusters are planned. Any thread may call it.
    pub fn advance(&self, clusters: u64) {
        if let Some(call) = &self.call {
            call.counts().planned_clusters += clusters;
        }
    }
}

impl Drop for PlanProgress {
    fn drop(&mut self) {
        if let Some(call) = &self.call {
            call.counts().end_plan();
        }
    }
}

/// The progress of all plans of one call. Clones share it.
#[derive(Clone, Default)]
pub struct CallProgress(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    running_plans: usize,
    planned_clusters: u64,
    total_clusters: u64,
    /// When the first of the running plans began.
    planning_since: Option<Instant>,
    /// How long the call had planned before that.
    earlier_planning: Duration,
}

impl Counts {
    fn start_plan(&mut self, total_clusters: u64) {
        if self.running_plans == 0 {
            self.planned_clusters = 0;
            self.total_clusters = 0;
            self.planning_since = Some(Instant::now());
        }
        self.running_plans += 1;
        self.total_clusters += total_clusters;
    }

    fn end_plan(&mut self) {
        self.running_plans -= 1;
        if self.running_plans == 0 {
            self.earlier_planning = self.time_planning();
            self.planning_since = None;
        }
    }

    fn time_planning(&self) -> Duration {
        let running = self.planning_since.map(|since| since.elapsed());
        self.earlier_planning + running.unwrap_or_default()
    }
}

impl CallProgress {
    /// Runs a call, and counts the plans that it starts.
    pub async fn track<T>(self, call: impl Future<Output = T>) -> T {
        CURRENT_CALL.scope(self, call).await
    }

    /// Returns what to tell the operator now.
    pub fn report(&self) -> WatchCallResponse {
        let counts = self.counts();
        let mut report = WatchCallResponse {
            planning: counts.running_plans > 0,
            ..Default::default()
        };
        if counts.time_planning() >= SHOW_AFTER {
            report.planned_clusters = counts.planned_clusters.min(counts.total_clusters);
            report.total_clusters = counts.total_clusters;
        }
        report
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    fn shown(call: &CallProgress) -> (bool, u64, u64) {
        let report = call.report();
        (
            report.planning,
            report.planned_clusters,
            report.total_clusters,
        )
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_shows_its_own_plans_once_they_have_taken_a_second() {
        let call = CallProgress::default();
        let in_the_background = PlanProgress::start(1_000);
        let of_another_call = CallProgress::default()
            .track(async { PlanProgress::start(500) })
            .await;

        let planning = async {
            let first = PlanProgress::start(10);
            first.advance(4);
            in_the_background.advance(1);
            of_another_call.advance(1);
            sleep(SHOW_AFTER / 2).await;
            assert_eq!(shown(&call), (true, 0, 0));

            // The time between two plans does not count.
            drop(first);
            sleep(SHOW_AFTER * 9).await;
            assert_eq!(shown(&call), (false, 0, 0));

            let second = PlanProgress::start(6);
            second.advance(2);
            sleep(SHOW_AFTER / 2).await;
            assert_eq!(shown(&call), (true, 2, 6));

            let overlapping = PlanProgress::start(3);
            overlapping.advance(3);
            drop(overlapping);
            assert_eq!(shown(&call), (true, 5, 9));
        };
        call.clone().track(planning).await;

        assert_eq!(shown(&call), (false, 5, 9));
    }
}
