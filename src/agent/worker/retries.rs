//! Decides what a worker does after a failure. Nothing here does I/O or reads a clock.
//!
//! [`RetrySchedule`] spaces out the attempts on a release. A failing check of a profile (`gates`),
//! a failed drift check or repair (`maintain`) and a panic (`supervisor`) can also make a worker
//! wait, but each of them has a backoff of its own, and none counts towards giving up.

use std::time::Duration;

use tokio::time::Instant;
use towline_link::net::Retry;
use towline_model::ReleaseState;

/// A running release's own webhook may be down only for a moment, and it may enforce a policy. So
/// it is deleted only after this many failures in a row.
const FAILURES_BEFORE_DELETING_WEBHOOK: u32 = 5;

/// Returns the backoff for failed attempts that were not undone, and for failed drift checks and
/// repairs. Jitter can make a delay half as long again as the longest one given here.
pub fn quick_backoff() -> Retry {
    Retry::new(Duration::from_secs(1), Duration::from_secs(30))
}

/// What a failed attempt did to the cluster.
#[derive(Debug, Clone, Copy)]
pub enum FailureEffect {
    /// Whatever it changed is still in place.
    LeftInPlace,
    /// It changed the cluster and was rolled back, which disturbed the workload twice.
    Undone,
}

/// What follows a failed attempt.
#[derive(Debug, PartialEq, Eq)]
pub enum NextAttempt {
    /// The next attempt is due after this delay, which includes its jitter.
    After(Duration),
    /// There is no attempt until the release or its SiteSecrets change. This holds the number of
    /// failures that led to giving up.
    GiveUp(u32),
}

/// Counts a worker's failures since its last success, and spaces out its attempts.
pub struct RetrySchedule {
    /// The profile's `maxConsecutiveFailures`. Zero means that there is no limit.
    max_failures: u32,
    failures: u32,
    /// The backoff after an attempt whose changes were left in place.
    quick: Retry,
    /// The backoff after an attempt that was undone. It is slower, since each such attempt
    /// disturbs the workload.
    slow: Retry,
}

impl RetrySchedule {
    /// Makes the schedule of a worker that has not failed yet.
    pub fn new(max_failures: u32) -> Self {
        Self {
            max_failures,
            failures: 0,
            quick: quick_backoff(),
            slow: Retry::new(Duration::from_secs(5), Duration::from_secs(300)),
        }
    }

    /// Returns how many attempts in a row have failed.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Resets the count of failures and both backoffs, after an attempt has succeeded.
    pub fn note_success(&mut self) {
        *self = Self::new(self.max_failures);
    }

    /// Counts a failure. Call [`Self::next_attempt`] afterwards.
    pub fn note_failure(&mut self) {
        self.failures = self.failures.saturating_add(1);
    }

    /// Decides when to try again. After giving up, the count of failures starts from zero.
    pub fn next_attempt(&mut self, effect: FailureEffect) -> NextAttempt {
        if self.max_failures > 0 && self.failures >= self.max_failures {
            return NextAttempt::GiveUp(std::mem::take(&mut self.failures));
        }
        NextAttempt::After(match effect {
            FailureEffect::LeftInPlace => self.quick.next_delay(),
            FailureEffect::Undone => self.slow.next_delay(),
        })
    }
}

/// What a release was doing when its own webhook could not be called.
#[derive(Debug, Clone, Copy)]
pub enum BlockedOperation {
    FirstInstall,
    Upgrade,
    Removal,
}

/// Returns whether to delete a release's own webhook, which cannot be called and would block every
/// retry.
pub fn should_delete_webhook(operation: BlockedOperation, failures: u32) -> bool {
    match operation {
        BlockedOperation::FirstInstall | BlockedOperation::Removal => true,
        BlockedOperation::Upgrade => failures >= FAILURES_BEFORE_DELETING_WEBHOOK,
    }
}

/// Returns the state to show while a profile's check fails: `waiting` until the deadline, and
/// `Failed` from then on.
pub fn state_of_failing_check(
    now: Instant,
    deadline: Instant,
    waiting: ReleaseState,
) -> ReleaseState {
    if now < deadline {
        waiting
    } else {
        ReleaseState::Failed
    }
}

#[cfg(test)]
mod tests {
    use super::FailureEffect::{LeftInPlace, Undone};
    use super::*;

    /// Returns what follows the last of `count` more failures.
    fn fail(schedule: &mut RetrySchedule, count: u32, effect: FailureEffect) -> NextAttempt {
        let attempts = (0..count).map(|_| {
            schedule.note_failure();
            schedule.next_attempt(effect)
        });
        attempts.collect::<Vec<_>>().pop().unwrap()
    }

    /// The backoff's jitter is up to half the delay, either way.
    fn is_about(next: &NextAttempt, seconds: f64) -> bool {
        let range = seconds * 0.49..=seconds * 1.51;
        matches!(next, NextAttempt::After(delay) if range.contains(&delay.as_secs_f64()))
    }

    #[test]
    fn attempts_come_further_apart_and_more_so_if_they_are_undone() {
        for (case, failures, effect, expected_seconds) in [
            ("the first failure", 1, LeftInPlace, 1.0),
            ("the third failure", 3, LeftInPlace, 4.0),
            ("very many failures", 100, LeftInPlace, 30.0),
            ("the first rollback", 1, Undone, 5.0),
            ("very many rollbacks", 100, Undone, 300.0),
        ] {
            let next = fail(&mut RetrySchedule::new(0), failures, effect);
            assert!(is_about(&next, expected_seconds), "{case}: {next:?}");
        }
    }

    #[test]
    fn a_worker_gives_up_only_at_its_profiles_limit() {
        for (case, max_failures, failures, gives_up) in [
            ("no limit", 0, 1_000, false),
            ("under the limit", 3, 2, false),
            ("at the limit", 3, 3, true),
            ("the first failure after giving up", 3, 4, false),
            ("at the limit again", 3, 6, true),
        ] {
            let next = fail(&mut RetrySchedule::new(max_failures), failures, LeftInPlace);
            let has_given_up = next == NextAttempt::GiveUp(max_failures);
            assert_eq!(has_given_up, gives_up, "{case}");
        }
    }

    #[test]
    fn a_success_resets_the_count_and_the_backoff() {
        let mut schedule = RetrySchedule::new(10);
        fail(&mut schedule, 9, LeftInPlace);
        schedule.note_success();
        assert!(is_about(&fail(&mut schedule, 1, LeftInPlace), 1.0));
    }

    #[test]
    fn the_webhook_of_a_running_release_gets_time_to_come_back() {
        for (case, operation, failures, expected) in [
            ("it never ran", BlockedOperation::FirstInstall, 1, true),
            ("it is going anyway", BlockedOperation::Removal, 1, true),
            ("it may come back", BlockedOperation::Upgrade, 4, false),
            ("it has not come back", BlockedOperation::Upgrade, 5, true),
        ] {
            let deletes = should_delete_webhook(operation, failures);
            assert_eq!(deletes, expected, "{case}");
        }
    }

    #[test]
    fn a_failing_check_fails_the_release_at_its_timeout() {
        let start = Instant::now();
        let deadline = start + Duration::from_secs(300);
        for (case, second, expected) in [
            ("before the timeout", 299, ReleaseState::Pending),
            ("at the timeout", 300, ReleaseState::Failed),
        ] {
            let now = start + Duration::from_secs(second);
            let state = state_of_failing_check(now, deadline, ReleaseState::Pending);
            assert_eq!(state, expected, "{case}");
        }
    }
}
