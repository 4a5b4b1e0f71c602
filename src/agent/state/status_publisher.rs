//! Writes the site's status to its Secret, whenever it has changed.

use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Mutex;
use towline_link::trust::JoinToken;
use towline_link::wire;
use towline_model::text::one_line;
use towline_model::{ClusterName, Journal, MAX_STATUS_MESSAGE_BYTES, ReleaseStatus};

use super::key_store::KeyStore;
use super::unusable::none_if_unusable;
use crate::release::{Result, Site, StateKind};
use crate::retry::retry_forever;
use crate::status::site_status::{self, STATUS_SECRET, SiteStatus};
use crate::status::{Conditions, StatusTable};

/// The pause after a change, so that changes which come together go into one write.
const DEBOUNCE: Duration = Duration::from_secs(1);
/// The room for all messages and logs together, so that the largest site's status fits a Secret.
const MESSAGE_BUDGET_BYTES: usize = 200_000;
/// The journal's sequence numbers are reserved in blocks of this size, so that the count need not
/// be stored at each step.
const SEQUENCE_BLOCK: u64 = 1_000_000;

/// Takes up the journal where the last leader left it.
pub async fn restore_journal(site: &Site) -> Result<()> {
    if let Some(status) = none_if_unusable(site_status::read_last(&site.store).await)? {
        site.journal.send_replace(Journal {
            sequence: status.sequence,
            entries: status.journal,
        });
    }
    Ok(())
}

/// The task that writes the status Secret. Other tasks use it to bring that up to date at once.
pub struct StatusPublisher<'a> {
    pub site: &'a Site,
    pub statuses: &'a StatusTable,
    pub conditions: &'a Conditions,
    pub keys: &'a KeyStore,
    pub cluster: &'a ClusterName,
    /// The join token that the agent was started with.
    pub token: Option<&'a JoinToken>,
    /// When this agent took the Lease.
    pub term_start: Option<Timestamp>,
    pub has_image_store: bool,
    /// The status that was written last. The lock is held during a write.
    pub published: Mutex<Option<SiteStatus>>,
}

impl StatusPublisher<'_> {
    /// Runs until it is cancelled.
    pub async fn run(&self) {
        let mut statuses = self.statuses.subscribe();
        let mut objects = self.site.monitor.subscribe();
        let mut link = self.conditions.link.subscribe();
        let mut storage_problem = self.conditions.storage_problem.subscribe();
        let mut keys = self.keys.subscribe();
        let mut journal = self.site.journal.subscribe();
        loop {
            retry_forever(|| self.publish()).await;
            tokio::select! {
                _ = statuses.changed() => {}
                _ = objects.changed() => {}
                _ = link.changed() => {}
                _ = storage_problem.changed() => {}
                _ = keys.changed() => {}
                _ = journal.changed() => {}
            }
            tokio::time::sleep(DEBOUNCE).await;
        }
    }

    /// Writes the status now, unless it is the same as the last one.
    pub async fn publish(&self) -> Result<()> {
        let mut published = self.published.lock().await;
        if *published == Some(self.current_status()) {
            return Ok(());
        }

        let store = &self.site.store;
        let mut secret = store.metadata_for_write(STATUS_SECRET).await?;
        // The status may have changed again during that call.
        let status = self.current_status();
        store.write(StateKind::Status, &mut secret, &status).await?;
        *published = Some(status);
        Ok(())
    }

    /// Writes the status again if the Secret is no longer what was published.
    pub async fn repair(&self) -> Result<()> {
        let mut published = self.published.lock().await;
        let store = &self.site.store;
        let (secret, found) = store
            .read_unless_damaged::<SiteStatus>(STATUS_SECRET)
            .await?;
        if found != *published || !secret.has_state_labels() {
            *published = None;
        }
        drop(published);
        self.publish().await
    }

    /// Returns the status as it would be written now.
    pub fn current_status(&self) -> SiteStatus {
        let keys = self.keys.current();
        let link = self.conditions.link.borrow().clone();
        let storage_problem = self.conditions.storage_problem.borrow().clone();
        let mut journal = self.site.journal.borrow().clone();
        let report = self.statuses.report();

        // While the link is up, the hub hears of every event anyway, and no enrolment is pending.
        let mut enrolling_with = self.token;
        if link.connected {
            journal.entries.clear();
            enrolling_with = None;
        }

        let share = MESSAGE_BUDGET_BYTES / report.releases.len().max(1);
        let max_bytes = share.min(MAX_STATUS_MESSAGE_BYTES);
        let releases = report
            .releases
            .into_iter()
            .map(|(key, status)| (key, shorten(status, max_bytes)))
            .collect();
        SiteStatus {
            cluster: self.cluster.clone(),
            version: wire::VERSION.to_owned(),
            instance: self.site.scope.instance.clone(),
            term_start: self.term_start,
            link,
            key_fingerprint: keys.fingerprint(enrolling_with),
            bundle_key: keys.bundle_key,
            recipient: keys.recipient(),
            storage_problem: storage_problem.unwrap_or_default(),
            has_image_store: self.has_image_store,
            assignment: report.stamp,
            releases,
            journal: journal.entries,
            sequence: next_sequence_block(journal.sequence),
        }
    }
}

/// Drops the findings, and cuts the message and the log to `max_bytes` together. The log gets the
/// room that the message leaves, and keeps its end.
fn shorten(status: ReleaseStatus, max_bytes: usize) -> ReleaseStatus {
    let message = one_line(&status.message, max_bytes);
    let log_bytes = max_bytes.saturating_sub(message.len());
    let excess = status.log.len().saturating_sub(log_bytes);
    let log_start = status.log.ceil_char_boundary(excess);
    ReleaseStatus {
        message,
        log: status.log[log_start..].to_owned(),
        unhealthy_objects: Vec::new(),
        ..status
    }
}

/// Returns the first sequence number of the block after the one that `sequence` is in.
fn next_sequence_block(sequence: u64) -> u64 {
    (sequence / SEQUENCE_BLOCK + 1).saturating_mul(SEQUENCE_BLOCK)
}
