//! The delays between attempts at something that must succeed in the end.

use std::time::Duration;

use backoff::backoff::Backoff;
use backoff::{ExponentialBackoff, ExponentialBackoffBuilder};

/// An exponential backoff that never gives up.
///
/// Each delay is random, between half and one and a half times its nominal length, so that a fleet
/// which lost its hub at one moment does not come back at one moment.
pub struct Retry(ExponentialBackoff);

impl Retry {
    /// The nominal delay starts at `first`, and doubles until it reaches `longest`.
    pub fn new(first: Duration, longest: Duration) -> Self {
        let backoff = ExponentialBackoffBuilder::new()
            .with_initial_interval(first)
            .with_max_interval(longest)
            .with_multiplier(2.0)
            .with_randomization_factor(0.5)
            .with_max_elapsed_time(None)
            .build();
        Self(backoff)
    }

    /// Counts one failure, and returns how long to wait before the next attempt.
    pub fn next_delay(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval)
    }

    /// Counts one failure, and sleeps until the next attempt is due.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }

    /// Starts again from the first delay, as after a success.
    pub fn reset(&mut self) {
        self.0.reset();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// The delays are random, so each test draws them this often.
    const SAMPLES: usize = 200;

    fn retry_in_seconds(first: u64, longest: u64) -> Retry {
        Retry::new(Duration::from_secs(first), Duration::from_secs(longest))
    }

    fn assert_near_nominal(delay: Duration, nominal_seconds: u64, case: &str) {
        let nominal = Duration::from_secs(nominal_seconds);
        // The crate draws from a range that is one nanosecond longer.
        let bounds = nominal / 2..=nominal * 3 / 2 + Duration::from_nanos(1);
        assert!(bounds.contains(&delay), "{case}: {delay:?} for {nominal:?}");
    }

    #[test]
    fn delays_double_up_to_the_longest_and_stay_within_half_of_that() {
        for (case, first, longest, nominal_delays) in [
            ("the longest is a doubling", 1, 8, [1, 2, 4, 8, 8, 8]),
            ("the longest cuts a doubling", 1, 10, [1, 2, 4, 8, 10, 10]),
            ("the first is the longest", 5, 5, [5; 6]),
        ] {
            for _ in 0..SAMPLES {
                let mut retry = retry_in_seconds(first, longest);
                for nominal in nominal_delays {
                    assert_near_nominal(retry.next_delay(), nominal, case);
                }
            }
        }
    }

    #[test]
    fn a_reset_starts_again_from_the_first_delay() {
        for (case, failures) in [("no failure", 0), ("a few", 3), ("very many", 10_000)] {
            let mut retry = retry_in_seconds(1, 60);
            for _ in 0..failures {
                retry.next_delay();
            }

            retry.reset();
            assert_near_nominal(retry.next_delay(), 1, case);
            assert_near_nominal(retry.next_delay(), 2, case);
        }
    }

    #[test]
    fn callers_that_fail_together_do_not_retry_together() {
        let first_delays: BTreeSet<Duration> = (0..SAMPLES)
            .map(|_| retry_in_seconds(1, 60).next_delay())
            .collect();
        assert!(first_delays.len() > SAMPLES / 2);
    }

    #[tokio::test(start_paused = true)]
    async fn waiting_sleeps_for_the_next_delay() {
        let mut retry = retry_in_seconds(100, 1_000);
        for nominal in [100, 200] {
            let start = tokio::time::Instant::now();
            retry.wait().await;
            // The timer rounds up to a millisecond, so only whole seconds are compared.
            let slept = Duration::from_secs(start.elapsed().as_secs());
            assert_near_nominal(slept, nominal, "a sleep");
        }
    }
}
