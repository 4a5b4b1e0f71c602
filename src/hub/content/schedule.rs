//! Decides how long to wait before a chart or a URL is fetched again.

use std::time::Duration;

use towline_link::net::Retry;

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

/// The delays between the fetches of one source.
pub struct RefreshSchedule {
    interval: Duration,
    retry: Retry,
}

impl RefreshSchedule {
    /// `interval` is the time between fetches while they succeed.
    pub fn new(interval: Duration) -> Self {
        let retry = Retry::new(FIRST_RETRY_DELAY, interval.min(MAX_RETRY_DELAY));
        Self { interval, retry }
    }

    /// Returns the interval, and makes the next failure start with a short delay again.
    pub fn delay_after_success(&mut self) -> Duration {
        self.retry.reset();
        self.interval
    }

    /// Returns a delay that doubles with each failure, up to a minute or the interval, with jitter.
    pub fn delay_after_failure(&mut self) -> Duration {
        self.retry.next_delay()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether `delay` is within the jitter of `seconds`, which is half of it either way.
    fn is_about(delay: Duration, seconds: f64) -> bool {
        (0.49..=1.51).contains(&(delay.as_secs_f64() / seconds))
    }

    #[test]
    fn retries_slow_down_to_a_minute_or_the_interval() {
        for (case, interval_seconds, earlier_failures, expected_seconds) in [
            ("the first failure", 300, 0, 1.0),
            ("the fourth failure", 300, 3, 8.0),
            ("a long outage", 300, 20, 60.0),
            ("a long outage with a short interval", 5, 20, 5.0),
        ] {
            let mut schedule = RefreshSchedule::new(Duration::from_secs(interval_seconds));
            for _ in 0..earlier_failures {
                schedule.delay_after_failure();
            }

            let delay = schedule.delay_after_failure();

            assert!(is_about(delay, expected_seconds), "{case}: {delay:?}");
        }
    }

    #[test]
    fn a_success_waits_the_interval_and_resets_the_retries() {
        let interval = Duration::from_secs(300);
        let mut schedule = RefreshSchedule::new(interval);
        for _ in 0..20 {
            schedule.delay_after_failure();
        }

        assert_eq!(schedule.delay_after_success(), interval);
        assert!(is_about(schedule.delay_after_failure(), 1.0));
    }
}
