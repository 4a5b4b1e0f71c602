//! The time by which one wait must end. As in Helm, each hook and each wait gets the whole timeout.

use std::time::Duration;

use tokio::time::Instant;
use towline_model::ReleaseOptions;

/// However short the timeout is, a wait gets this long, so that it can look once.
const MIN_WAIT: Duration = Duration::from_secs(2);

/// Gives each wait of an operation its deadline. It never reads the clock itself.
pub struct WaitDeadline {
    timeout: Duration,
}

impl WaitDeadline {
    /// Takes the profile's timeout.
    pub fn new(options: &ReleaseOptions) -> Self {
        Self {
            timeout: options.timeout(),
        }
    }

    /// Returns when a wait that begins at `now` has to give up.
    pub fn for_wait_from(&self, now: Instant) -> Instant {
        now + self.timeout.max(MIN_WAIT)
    }

    /// Returns the end of a sentence about a wait that gave up: "within the timeout of 300 s".
    pub fn within_timeout(&self) -> String {
        format!("within the timeout of {} s", self.timeout.as_secs())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_wait_gets_the_whole_timeout_and_can_look_once() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        // The columns are the timeout, the start of the wait and its end.
        let cases = [
            ("the first wait", 60, 0, 60),
            ("a later wait", 60, 90, 150),
            ("a very short timeout", 1, 90, 92),
        ];
        for (case, timeout_seconds, now, expected) in cases {
            let deadline = WaitDeadline::new(&ReleaseOptions {
                timeout_seconds,
                ..ReleaseOptions::default()
            });
            assert_eq!(deadline.for_wait_from(at(now)), at(expected), "{case}");
        }
    }
}
