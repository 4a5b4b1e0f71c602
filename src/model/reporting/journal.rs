//! The journal: the events at a site that its hub has not heard of yet.

use serde::{Deserialize, Serialize};

use crate::text::one_line;

/// The most entries that a journal holds. Past this, the oldest are dropped.
pub const MAX_JOURNAL_ENTRIES: usize = 200;
/// The length to which an entry's message is cut.
pub const MAX_JOURNAL_MESSAGE_BYTES: usize = 500;

/// One event, with its repeats. The fields follow those of a Kubernetes Event.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JournalEntry {
    /// Orders everything that one site says, whatever its clock does.
    pub sequence: u64,
    /// When the event last happened, in Unix seconds by the site's clock.
    pub time: i64,
    /// Whether the event is a warning, rather than a normal event.
    pub warning: bool,
    /// One word for the type of event, such as `Installed`.
    pub reason: String,
    pub message: String,
    /// How many times an event with this reason and message has happened.
    pub count: u64,
}

/// A bounded list of events, which the agent keeps until the hub has them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Journal {
    /// The last sequence number that was given out.
    pub sequence: u64,
    /// The entries, oldest first.
    pub entries: Vec<JournalEntry>,
}

impl Journal {
    /// Gives out the next sequence number.
    pub fn next_sequence(&mut self) -> u64 {
        self.sequence = self.sequence.saturating_add(1);
        self.sequence
    }

    /// Records an event. A repeat replaces its earlier entry and moves to the end, so that a
    /// failure that loops cannot push the other entries out.
    pub fn add(&mut self, time: i64, warning: bool, reason: &str, message: &str) {
        let message = one_line(message, MAX_JOURNAL_MESSAGE_BYTES);
        let earlier = self
            .entries
            .iter()
            .position(|entry| entry.reason == reason && entry.message == message);
        let earlier_count = match earlier {
            Some(index) => self.entries.remove(index).count,
            None => 0,
        };

        let sequence = self.next_sequence();
        self.entries.push(JournalEntry {
            sequence,
            time,
            warning,
            reason: reason.to_owned(),
            message,
            count: earlier_count + 1,
        });

        let excess = self.entries.len().saturating_sub(MAX_JOURNAL_ENTRIES);
        self.entries.drain(..excess);
    }

    /// Drops the entries up to and including `sequence`, which the hub has acknowledged.
    pub fn forget_through(&mut self, sequence: u64) {
        self.entries.retain(|entry| entry.sequence > sequence);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_journal_is_bounded_and_repeats_take_one_entry() {
        let mut journal = Journal::default();
        for number in 0..=MAX_JOURNAL_ENTRIES {
            journal.add(0, false, "Installed", &number.to_string());
        }
        for time in 0..1_000 {
            journal.add(time, true, "Failed", "again");
        }

        assert_eq!(journal.entries.len(), MAX_JOURNAL_ENTRIES);
        assert_eq!(journal.entries[0].message, "2");
        let repeated = journal.entries.last().unwrap();
        assert_eq!(repeated.count, 1_000);
        assert_eq!(repeated.time, 999);

        journal.forget_through(repeated.sequence - 1);
        assert_eq!(journal.entries.len(), 1);
    }
}
