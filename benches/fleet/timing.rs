//! Timing and waiting, for both the hub and the baseline.

use std::time::{Duration, Instant};

/// The benchmark fails if any wait takes longer.
pub const TIMEOUT: Duration = Duration::from_secs(1_800);
/// This is much shorter than the interval of the tests' waits, since these waits are timed.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Waits until `is_done` returns true. Each pause is at least as long as the check before it, so
/// that a costly check leaves the hub time for its work.
#[track_caller]
pub fn wait_until(mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    loop {
        let check_started = Instant::now();
        if is_done() {
            return;
        }
        assert!(started.elapsed() < TIMEOUT, "gave up waiting");
        std::thread::sleep(POLL_INTERVAL.max(check_started.elapsed()));
    }
}

/// Returns how many seconds `work` takes.
pub fn seconds_for<T>(work: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}
