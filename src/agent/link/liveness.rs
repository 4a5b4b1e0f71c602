//! Says how often to send heartbeats, and what the hub can be assumed to have heard.

use std::time::Duration;

const MIN_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);

/// Takes the interval between heartbeats from the hub's welcome, within a limit.
pub fn heartbeat_interval(millis: u32) -> Duration {
    Duration::from_millis(millis.into()).max(MIN_HEARTBEAT_INTERVAL)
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
