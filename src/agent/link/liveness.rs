//! Decides whether a connection is still alive, and what the hub can be assumed to have heard. The
//! caller passes in the time.

use std::time::Duration;

use tokio::time::Instant;
use towline_link::wire;

use super::error::Disconnect;

const MIN_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);

/// Takes the interval between heartbeats from the hub's welcome, within a limit.
pub fn heartbeat_interval(millis: u32) -> Duration {
    Duration::from_millis(millis.into()).max(MIN_HEARTBEAT_INTERVAL)
}

/// Measures for how long nothing has come from the hub.
pub struct SilenceTimer {
    limit: Duration,
    last_heard: Instant,
}

impl SilenceTimer {
    /// Starts the timer on a connection that was welcomed `now`.
    pub fn new(heartbeat_interval: Duration, now: Instant) -> Self {
        Self {
            limit: wire::silence_limit(heartbeat_interval),
            last_heard: now,
        }
    }

    /// Returns when to call [`Self::check`], unless a message comes first.
    pub fn deadline(&self) -> Instant {
        self.last_heard + self.limit
    }

    /// Records that a message has come.
    pub fn note_message(&mut self, now: Instant) {
        self.last_heard = now;
    }

    /// Fails if the connection has to be given up. A chart that is arriving counts as a sign of
    /// life, since on a slow link the heartbeats queue behind it.
    pub fn check(&mut self, now: Instant, has_chart_data: bool) -> Result<(), Disconnect> {
        if has_chart_data {
            self.last_heard = now;
        }
        if now < self.deadline() {
            Ok(())
        } else {
            Err(Disconnect::Silent(self.limit))
        }
    }
}

/// Works out how much of the journal the site may forget.
///
/// The hub does not acknowledge events. But what had happened by its last heartbeat but one has
/// reached it in reports.
#[derive(Default)]
pub struct JournalDelivery {
    /// The journal's sequence number at the heartbeat before the last.
    delivered: u64,
    /// The journal's sequence number at the last heartbeat.
    in_flight: u64,
}

impl JournalDelivery {
    /// Returns the sequence number up to which the journal may be forgotten at the next heartbeat.
    pub fn delivered(&self) -> u64 {
        self.delivered
    }

    /// Records a heartbeat from the hub, at which the journal had reached `sequence`.
    pub fn note_heartbeat(&mut self, sequence: u64) {
        self.delivered = self.in_flight;
        self.in_flight = sequence;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_is_dead_after_two_and_a_half_silent_intervals() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        // The outcome is the second of the next check, or `None` for a dead connection.
        for (case, last_message, now, has_chart_data, expected) in [
            ("two heartbeats are missing", 0, 24, false, Some(25)),
            ("the limit is reached", 0, 25, false, None),
            ("a message came meanwhile", 20, 25, false, Some(45)),
            ("silent again after a message", 20, 45, false, None),
            ("a chart is in the way", 0, 25, true, Some(50)),
        ] {
            let mut timer = SilenceTimer::new(Duration::from_secs(10), start);
            timer.note_message(at(last_message));

            let outcome = timer.check(at(now), has_chart_data);

            let next_check = outcome.ok().map(|()| timer.deadline());
            assert_eq!(next_check, expected.map(at), "{case}");
        }
    }

    #[test]
    fn an_event_is_forgotten_two_heartbeats_later() {
        let mut delivery = JournalDelivery::default();
        for (heartbeat, sequence, expected_forgotten) in [
            ("first", 10, 0),
            ("second", 20, 0),
            ("third", 30, 10),
            ("fourth", 30, 20),
        ] {
            assert_eq!(delivery.delivered(), expected_forgotten, "{heartbeat}");
            delivery.note_heartbeat(sequence);
        }
    }
}
