//! Assertions on text, and assertions that wait for a condition to come true.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use super::Outcome;

/// How long any wait may take. Only a test that is about to fail waits this long.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(150);

/// The pause between polls starts at this, and doubles up to [`LONGEST_POLL_INTERVAL`]. Most polls
/// start a process, which takes CPU time from the programs under test.
const FIRST_POLL_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_POLL_INTERVAL: Duration = Duration::from_millis(800);

/// Calls `observe` until `is_expected` accepts its result, and returns that result. On a timeout it
/// panics and prints the last result.
#[track_caller]
pub fn eventually<T: Debug>(mut observe: impl FnMut() -> T, is_expected: impl Fn(&T) -> bool) -> T {
    let started = Instant::now();
    let mut interval = FIRST_POLL_INTERVAL;
    loop {
        let observed = observe();
        if is_expected(&observed) {
            return observed;
        }
        assert!(
            started.elapsed() < WAIT_TIMEOUT,
            "gave up waiting; last saw {observed:#?}"
        );
        std::thread::sleep(interval);
        interval = LONGEST_POLL_INTERVAL.min(interval * 2);
    }
}

/// Calls `observe` until it returns `expected`.
#[track_caller]
pub fn eventually_eq<T: Debug + PartialEq<E>, E>(observe: impl FnMut() -> T, expected: E) {
    eventually(observe, |observed| *observed == expected);
}

/// Calls `observe` until the text that it returns contains `part`.
#[track_caller]
pub fn eventually_contains(observe: impl FnMut() -> String, part: &str) {
    eventually(observe, |text| text.contains(part));
}

/// Repeats a command until it exits with 0, and returns its standard output.
#[track_caller]
pub fn eventually_succeeds(run_command: impl FnMut() -> Outcome) -> String {
    eventually(run_command, |outcome| outcome.code == Some(0)).stdout
}

/// Asserts that `part` occurs in `text`, and prints both if it does not.
#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Asserts that `part` does not occur in `text`, and prints both if it does.
#[track_caller]
pub fn assert_not_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(!text.contains(part), "{part:?} is in:\n{text}");
}
