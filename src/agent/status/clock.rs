//! What the agent knows of whether its clock is right. Windows go by that clock.

use std::time::Instant;

use jiff::Timestamp;
use tokio::sync::watch;
use towline_link::wire::CLOCK_SKEW_WARNING_SECONDS;
use towline_model::text::format_age;

/// Compares the site's clock with the hub's, as last heard. All clones of it share what was heard.
#[derive(Clone, Default)]
pub struct ClockCheck(watch::Sender<Option<HubTime>>);

#[derive(Clone, Copy)]
struct HubTime {
    /// In Unix seconds.
    time: i64,
    /// The monotonic clock at that time, so that a correction of the wall clock ends the problem.
    noted: Instant,
    /// Whether the time is a bundle's, which may have travelled for weeks.
    is_lower_bound: bool,
}

impl ClockCheck {
    /// Notes what the hub's clock shows now.
    pub fn note_hub_time(&self, time: i64) {
        self.note(time, false);
    }

    /// Notes when a bundle was made, unless the hub has told its time over a link.
    pub fn note_bundle_time(&self, time: i64) {
        let known = *self.0.borrow();
        if known.is_none_or(|known| known.is_lower_bound) {
            self.note(time, true);
        }
    }

    fn note(&self, time: i64, is_lower_bound: bool) {
        self.0.send_replace(Some(HubTime {
            time,
            noted: Instant::now(),
            is_lower_bound,
        }));
    }

    /// Says how the clock is wrong, or returns `None` if it is not known to be.
    pub fn problem(&self) -> Option<String> {
        let known = (*self.0.borrow())?;
        let elapsed = known.noted.elapsed().as_secs();
        let hub_now = known.time.saturating_add_unsigned(elapsed);
        let ahead = Timestamp::now().as_second().saturating_sub(hub_now);
        describe_skew(ahead, known.is_lower_bound)
    }
}

fn describe_skew(seconds_ahead: i64, is_lower_bound: bool) -> Option<String> {
    let seconds = seconds_ahead.unsigned_abs();
    let amount = format_age(seconds);
    let skew = match (seconds_ahead > 0, is_lower_bound) {
        _ if seconds < CLOCK_SKEW_WARNING_SECONDS => return None,
        (true, true) => return None,
        (true, false) => format!("{amount} ahead of"),
        (false, true) => format!("at least {amount} behind"),
        (false, false) => format!("{amount} behind"),
    };
    Some(format!("the site's clock is {skew} the hub's"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_shows_only_a_clock_that_is_behind() {
        for (seconds_ahead, is_from_bundle, expected) in [
            (119, false, None),
            (600, false, Some("10m ahead of")),
            (-600, false, Some("10m behind")),
            (600, true, None),
            (-600, true, Some("at least 10m behind")),
        ] {
            let expected = expected.map(|skew| format!("the site's clock is {skew} the hub's"));
            assert_eq!(describe_skew(seconds_ahead, is_from_bundle), expected);
        }
    }
}
