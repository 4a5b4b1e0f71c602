//! Decides whether a request is repeated, and when.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::StatusCode;
use towline_link::net::Retry;

const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(4);
const MAX_RETRIES: u32 = 4;
/// A server that names a time expects to be back by then, so it gets more attempts.
const MAX_RETRIES_WHEN_INVITED: u32 = 10;
/// This keeps `Retry-After: 0` from causing a burst.
const SHORTEST_DELAY: Duration = Duration::from_millis(50);
/// A request waits no longer than this in all. If the server asks for more, it fails at once.
const MAX_TOTAL_DELAY: Duration = Duration::from_secs(120);

/// Returns whether the same request may well succeed a moment later.
pub fn is_transient(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500 | 502 | 503 | 504)
}

/// The delays between the attempts at one request.
pub struct RetrySchedule {
    backoff: Retry,
    retries: u32,
    total_delay: Duration,
}

impl Default for RetrySchedule {
    fn default() -> Self {
        Self {
            backoff: Retry::new(FIRST_DELAY, LONGEST_DELAY),
            retries: 0,
            total_delay: Duration::ZERO,
        }
    }
}

impl RetrySchedule {
    /// Counts a failure. Returns how long to wait before the next attempt, or `None` to give up.
    pub fn next_delay(&mut self, retry_after: Option<Duration>) -> Option<Duration> {
        let (delay, max_retries) = match retry_after {
            Some(asked) => (asked.max(SHORTEST_DELAY), MAX_RETRIES_WHEN_INVITED),
            None => (self.backoff.next_delay(), MAX_RETRIES),
        };
        self.retries += 1;
        self.total_delay = self.total_delay.saturating_add(delay);
        (self.retries <= max_retries && self.total_delay <= MAX_TOTAL_DELAY).then_some(delay)
    }
}

/// Parses `Retry-After`, which is seconds or a date. A date is measured from the response's own
/// `Date` if there is one, because a site's clock may be far off.
pub(super) fn parse_retry_after(
    value: &str,
    server_date: Option<&str>,
    now: Timestamp,
) -> Option<Duration> {
    let value = value.trim();
    if let Ok(seconds) = value.parse::<f64>() {
        let is_valid = seconds >= 0.0;
        return is_valid.then(|| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    }

    let parse_date = |text: &str| DateTimeParser::new().parse_timestamp(text).ok();
    let now = server_date.and_then(parse_date).unwrap_or(now);
    let wait = parse_date(value)?.duration_since(now);
    Some(wait.try_into().unwrap_or(Duration::ZERO))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        const DATE: &str = "Wed, 21 Oct 2015 07:28:00 GMT";
        let now = "2015-10-21T07:27:50Z".parse().unwrap();
        for (value, server_date, expected_seconds) in [
            ("3", None, Some(3)),
            (" 2.5", None, Some(2)),
            ("99999999999999999999999", None, Some(u64::MAX)),
            (DATE, None, Some(10)),
            (DATE, Some("Wed, 21 Oct 2015 07:27:58 GMT"), Some(2)),
            (DATE, Some("Wed, 21 Oct 2015 08:00:00 GMT"), Some(0)),
            ("-1", None, None),
            ("NaN", None, None),
            ("soon", None, None),
        ] {
            let wait = parse_retry_after(value, server_date, now);
            assert_eq!(wait.map(|wait| wait.as_secs()), expected_seconds, "{value}");
        }
    }

    #[test]
    fn retries_are_limited_in_number_and_in_time() {
        for (case, retry_after, expected_retries) in [
            ("no time is named", None, 4),
            ("a second each time", Some(1), 10),
            ("a minute each time", Some(60), 2),
            ("an hour", Some(3_600), 0),
            ("for ever", Some(u64::MAX), 0),
        ] {
            let mut schedule = RetrySchedule::default();
            let retry_after = retry_after.map(Duration::from_secs);
            let delays = std::iter::from_fn(|| schedule.next_delay(retry_after));
            assert_eq!(delays.count(), expected_retries, "{case}");
        }
    }
}
