//! Timing and waiting, for both the hub and the baseline.

use std::time::{Duration, Instant};

use crate::support::SimulatedFleet;

/// Each change is timed this often, and the median is reported.
pub const ROUNDS: usize = 5;
/// The benchmark fails if any wait takes longer.
pub const TIMEOUT: Duration = Duration::from_secs(600);
/// This is much shorter than the interval of the tests' waits, since these waits are timed.
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// No more agents than this are connecting at once, as when a real fleet is enrolled.
const MAX_CONNECTING: usize = 200;

/// Waits until `is_done` returns true.
#[track_caller]
pub fn wait_until(mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_done() {
        assert!(started.elapsed() < TIMEOUT, "gave up waiting");
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Returns how many seconds `work` takes.
pub fn seconds_for<T>(work: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

/// Calls `add_agent` once for each cluster, and waits until all agents are connected.
pub fn connect_fleet(
    clusters: usize,
    mut add_agent: impl FnMut(&mut SimulatedFleet),
) -> SimulatedFleet {
    let mut fleet = SimulatedFleet::default();
    for added in 0..clusters {
        wait_until(|| fleet.connected_now() + MAX_CONNECTING > added);
        add_agent(&mut fleet);
    }
    wait_until(|| fleet.connected_now() == clusters);
    fleet
}
