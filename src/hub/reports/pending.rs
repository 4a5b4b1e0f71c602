//! Gathers an agent's messages between two writes, and bounds what they may hold.

use towline_link::wire::CLOCK_SKEW_WARNING_SECONDS;
use towline_link::wire::v1::{Heartbeat, Hello};
use towline_model::text::one_line;
use towline_model::{
    Census, JournalEntry, MAX_JOURNAL_ENTRIES, MAX_RELEASES_PER_CLUSTER, MAX_STATUS_MESSAGE_BYTES,
    Report,
};

use crate::error::{LinkError, Result};
use crate::store::AgentFacts;

/// This allows for a full cluster, with room for removals and orphans.
const MAX_STATUSES: usize = 4 * MAX_RELEASES_PER_CLUSTER;
const MAX_CAPABILITIES: usize = 64;
/// The limit for a version or the name of a capability.
const MAX_WORD_BYTES: usize = 64;
/// An instance is named after its Pod, and this is the longest name of one.
const MAX_INSTANCE_BYTES: usize = 253;

/// What one agent has said and the hub has not stored yet.
pub struct PendingReport {
    /// What the agent says of itself.
    pub agent: AgentFacts,
    /// The statuses of its releases. Unless the report is `is_complete`, these are only the
    /// changes.
    pub report: Report,
    /// The number of the newest entry in the site's journal when the agent connected.
    pub(super) journal_sequence: u64,
    /// What happened at the site while it was away.
    pub(super) journal: Vec<JournalEntry>,
    /// The public key that the site's bundles are encrypted to, if it was just sent.
    pub(super) bundle_recipient: Option<String>,
    /// The APIs that the cluster serves, if they were just sent.
    pub api_versions: Option<Vec<String>>,
    /// What the site has besides its releases, if that was just sent.
    pub census: Option<Census>,
}

impl PendingReport {
    /// Starts with the complete report of a hello that arrived at `now`.
    pub fn from_hello(hello: Hello, now: i64) -> Result<Self> {
        let capabilities = hello.capabilities.iter().take(MAX_CAPABILITIES);
        let agent = AgentFacts {
            version: one_line(&hello.version, MAX_WORD_BYTES),
            capabilities: capabilities
                .map(|name| one_line(name, MAX_WORD_BYTES))
                .collect(),
            instance: one_line(&hello.instance, MAX_INSTANCE_BYTES),
            kubernetes_version: one_line(&hello.kubernetes_version, MAX_WORD_BYTES),
            skew_seconds: clock_skew(0, hello.time, now),
            ..AgentFacts::default()
        };
        let journal = hello.journal.iter().take(MAX_JOURNAL_ENTRIES);

        let mut pending = Self {
            agent,
            report: empty_complete_report(),
            journal_sequence: hello.sequence,
            journal: journal.map(Into::into).collect(),
            bundle_recipient: (!hello.recipient.is_empty()).then_some(hello.recipient),
            api_versions: None,
            census: None,
        };
        pending.merge(hello.report.unwrap_or_default().try_into()?)?;
        Ok(pending)
    }

    /// Adds a newer report. It fails if the agent has reported too many releases.
    pub fn merge(&mut self, newer: Report) -> Result<()> {
        if newer.is_complete {
            self.report = empty_complete_report();
        }

        let merged = &mut self.report;
        for key in &newer.gone {
            merged.releases.remove(key);
        }
        // A complete report says that a release is gone by leaving it out.
        if !merged.is_complete {
            merged.gone.extend(newer.gone);
        }
        merged.releases.extend(newer.releases);
        merged.stamp = newer.stamp;
        merged.facts = newer.facts;

        Ok(check_status_count(
            merged.releases.len().max(merged.gone.len()),
        )?)
    }

    /// Takes in a heartbeat that arrived at `now`, and returns whether there is anything to store.
    pub fn merge_heartbeat(&mut self, heartbeat: &Heartbeat, now: i64) -> bool {
        let outage = one_line(&heartbeat.outage, MAX_STATUS_MESSAGE_BYTES);
        let skew_seconds = clock_skew(self.agent.skew_seconds, heartbeat.time, now);
        let has_changed = outage != self.agent.outage || skew_seconds != self.agent.skew_seconds;
        self.agent.outage = outage;
        self.agent.skew_seconds = skew_seconds;
        has_changed
    }

    /// Returns all that is to be stored. It keeps only what every later write has to repeat.
    pub fn take(&mut self) -> Self {
        let remainder = Self {
            agent: self.agent.clone(),
            report: Report {
                stamp: self.report.stamp.clone(),
                facts: self.report.facts.clone(),
                ..Report::default()
            },
            journal_sequence: self.journal_sequence,
            journal: Vec::new(),
            bundle_recipient: None,
            api_versions: None,
            census: None,
        };
        std::mem::replace(self, remainder)
    }
}

fn empty_complete_report() -> Report {
    Report {
        is_complete: true,
        ..Report::default()
    }
}

/// Fails if a cluster may not have this many statuses of releases.
pub fn check_status_count(count: usize) -> Result<(), LinkError> {
    if count > MAX_STATUSES {
        return Err(LinkError::TooManyReleases {
            limit: MAX_STATUSES,
        });
    }
    Ok(())
}

/// Returns how many seconds the site's clock is taken to be ahead of the hub's. A skew too small to
/// matter counts as zero. Delays on the way must not cause a write at each heartbeat, so `known`
/// stays unless the new measurement is far from it.
fn clock_skew(known: i64, site_time: i64, now: i64) -> i64 {
    let mut measured = site_time.saturating_sub(now);
    if measured.unsigned_abs() < CLOCK_SKEW_WARNING_SECONDS {
        measured = 0;
    }
    if measured.abs_diff(known) >= CLOCK_SKEW_WARNING_SECONDS {
        measured
    } else {
        known
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skew_is_recorded_only_when_it_moves_by_two_minutes() {
        let now = 1_000_000;
        for (case, known, site_offset, expected) in [
            ("a correct clock", 0, 0, 0),
            ("just under two minutes ahead", 0, 119, 0),
            ("two minutes ahead", 0, 120, 120),
            ("an hour behind", 0, -3_600, -3_600),
            ("a delay on the way", 3_600, 3_570, 3_600),
            ("a clock that drifts further", 3_600, 3_720, 3_720),
            ("a clock that was corrected", 3_600, 5, 0),
        ] {
            assert_eq!(
                clock_skew(known, now + site_offset, now),
                expected,
                "{case}"
            );
        }
    }
}
