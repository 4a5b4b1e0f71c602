//! What happened at a site while its hub could not hear of it.

use serde::{Deserialize, Serialize};

use super::text::one_line;

/// Past this, the oldest are dropped.
pub const MAX_JOURNAL_ENTRIES: usize = 200;
pub const MAX_JOURNAL_MESSAGE_BYTES: usize = 500;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JournalEntry {
    /// Orders all that one site says, whatever its clock does.
    pub sequence: u64,
    /// By the site's clock, of the last time that it happened.
    pub time: i64,
    pub warning: bool,
    pub reason: String,
    pub message: String,
    pub count: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Journal {
    /// The last one that was given out.
    pub sequence: u64,
    /// Oldest first.
    pub entries: Vec<JournalEntry>,
}

impl Journal {
    pub fn next_sequence(&mut self) -> u64 {
        self.sequence = self.sequence.saturating_add(1);
        self.sequence
    }

    /// A repeat moves its first entry to the end, so that nothing that loops can flush the rest.
    pub fn add(&mut self, time: i64, warning: bool, reason: &str, message: &str) {
        let message = one_line(message, MAX_JOURNAL_MESSAGE_BYTES);
        let earlier = self
            .entries
            .iter()
            .position(|entry| entry.reason == reason && entry.message == message);
        let count = earlier.map_or(0, |at| self.entries.remove(at).count) + 1;
        let sequence = self.next_sequence();
        self.entries.push(JournalEntry {
            sequence,
            time,
            warning,
            reason: reason.to_owned(),
            message,
            count,
        });
        self.entries
            .drain(..self.entries.len().saturating_sub(MAX_JOURNAL_ENTRIES));
    }

    pub fn forget_through(&mut self, sequence: u64) {
        self.entries.retain(|entry| entry.sequence > sequence);
    }
}

#[test]
fn it_is_bounded_and_a_repeat_pushes_nothing_out() {
    let mut journal = Journal::default();
    (0..=MAX_JOURNAL_ENTRIES)
        .for_each(|number| journal.add(0, false, "Installed", &number.to_string()));
    (0..1_000).for_each(|time| journal.add(time, true, "Failed", "again"));
    let first = &journal.entries[0];
    let last = journal.entries.last().unwrap();
    assert_eq!(
        (
            journal.entries.len(),
            first.message.as_str(),
            last.count,
            last.time
        ),
        (MAX_JOURNAL_ENTRIES, "2", 1_000, 999)
    );
    journal.forget_through(last.sequence - 1);
    assert_eq!(journal.entries.len(), 1);
}
