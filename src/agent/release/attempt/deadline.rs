//! The time by which an install, upgrade, rollback or uninstall must end.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;
use towline_model::ReleaseOptions;

use crate::release::concurrency::lock;

/// Even a wait that begins after the deadline gets this long, so that it can look once.
const MIN_WAIT: Duration = Duration::from_secs(2);

/// One deadline for all waits of an operation. It never reads the clock itself.
pub struct OperationDeadline {
    timeout: Duration,
    /// The timeout as the profile gives it, for messages.
    timeout_seconds: u64,
    expires_at: Mutex<Instant>,
}

impl OperationDeadline {
    /// Starts the profile's timeout at `now`.
    pub fn new(options: &ReleaseOptions, now: Instant) -> Self {
        Self {
            timeout: options.timeout(),
            timeout_seconds: options.timeout_seconds,
            expires_at: Mutex::new(now + options.timeout()),
        }
    }

    /// Starts the whole timeout again at `now`.
    pub fn restart(&self, now: Instant) {
        *lock(&self.expires_at) = now + self.timeout;
    }

    /// Gives back time that must not count against the operation.
    pub fn extend(&self, time: Duration) {
        *lock(&self.expires_at) += time;
    }

    /// Returns when a wait that begins at `now` has to give up.
    pub fn for_wait_from(&self, now: Instant) -> Instant {
        let expires_at = *lock(&self.expires_at);
        expires_at.max(now + MIN_WAIT)
    }

    /// Returns the end of a sentence about a wait that gave up: "within the timeout of 300 s".
    pub fn within_timeout(&self) -> String {
        format!("within the timeout of {} s", self.timeout_seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_share_one_deadline_and_each_can_look_once() {
        let options = ReleaseOptions {
            timeout_seconds: 60,
            ..ReleaseOptions::default()
        };
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        // The columns are the restart, the extension, the start of the wait and its end.
        let cases = [
            ("the first wait", None, 0, 0, 60),
            ("a later wait", None, 0, 40, 60),
            ("a wait after the deadline", None, 0, 90, 92),
            ("time was given back", None, 30, 40, 90),
            ("a rollback starts afresh", Some(70), 0, 70, 130),
        ];
        for (case, restarted_at, extension, now, expected) in cases {
            let deadline = OperationDeadline::new(&options, start);
            if let Some(seconds) = restarted_at {
                deadline.restart(at(seconds));
            }
            deadline.extend(Duration::from_secs(extension));
            assert_eq!(deadline.for_wait_from(at(now)), at(expected), "{case}");
        }
    }
}
