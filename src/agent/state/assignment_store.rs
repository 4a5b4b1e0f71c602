//! Keeps the assignment in the cluster. An assignment takes effect only once it is stored, and is
//! stored only if it is newer than any that the site is known to have had.

use std::sync::Arc;

use tokio::sync::{Mutex, watch};
use towline_link::wire;
use towline_model::{Assignment, ChartRef, Digest, Release, ReleaseKey, Stamp};

use super::assignment::{Hold, StoredAssignment};
use super::blobs::{Blob, BlobStore};
use super::head::{AssignmentHead, HEAD_SECRET, ImageDelivery};
use super::previewed::MAX_PREVIEWED_BYTES;
use super::unusable::none_if_unusable;
use crate::release::{Error, Ledger, Result, Site};
use crate::status::StatusTable;
use crate::status::site_status::{self, SiteStatus};

/// Reads and writes the stored assignment, and publishes it to the tasks that act on it.
pub struct AssignmentStore {
    site: Arc<Site>,
    blobs: BlobStore,
    statuses: StatusTable,
    /// The only assignment that is acted on.
    current: watch::Sender<Arc<StoredAssignment>>,
    /// The lock is held from reading the head's Secret until writing it back.
    known: Mutex<KnownState>,
}

/// What the agent knows to have been stored, whatever has become of the Secrets since.
#[derive(Default)]
struct KnownState {
    /// `None` if no assignment is stored whole.
    head: Option<AssignmentHead>,
    /// The counter of the newest assignment that this site is known to have had.
    highest_counter: u64,
}

/// The memory of a store, which its successor takes over when the leader starts over.
///
/// The leader starts over because the head was deleted, damaged or replaced by an older copy. That
/// can happen again before the head is read back, and the holds and the versions to roll back to
/// would then be lost.
#[derive(Default)]
pub struct AssignmentSnapshot {
    current: Arc<StoredAssignment>,
    known: KnownState,
}

impl AssignmentStore {
    /// Makes a store that starts from `snapshot`. Call [`Self::restore`] before anything else.
    pub fn new(site: Arc<Site>, statuses: StatusTable, snapshot: AssignmentSnapshot) -> Self {
        Self {
            blobs: BlobStore::new(site.store.clone()),
            site,
            statuses,
            current: watch::Sender::new(snapshot.current),
            known: Mutex::new(snapshot.known),
        }
    }

    /// Gives up the store's memory, for its successor.
    pub fn into_snapshot(self) -> AssignmentSnapshot {
        AssignmentSnapshot {
            current: self.current(),
            known: self.known.into_inner(),
        }
    }

    /// Returns the assignment that is in effect. It is empty if none is stored.
    pub fn current(&self) -> Arc<StoredAssignment> {
        self.current.borrow().clone()
    }

    /// Watches the assignment that is in effect.
    pub fn subscribe(&self) -> watch::Receiver<Arc<StoredAssignment>> {
        self.current.subscribe()
    }

    /// Reads the stored assignment at the start. One that is older than what the ledgers or the
    /// last status speak of is not acted on.
    pub async fn restore(&self) -> Result<()> {
        // An assignment from a snapshot is more reliable than the Secret.
        if self.known.lock().await.head.is_some() {
            return Ok(());
        }

        let store = &self.site.store;
        let (_, head) = AssignmentHead::read(store).await?;
        let last_status = none_if_unusable(site_status::read_last(store).await)?;
        let head_counter = head.as_ref().map_or(0, |head| head.stamp.counter);
        let status_counter = last_status
            .as_ref()
            .map_or(0, |status| status.assignment.counter);
        let ledger_counter = Ledger::highest_generation(store).await?;
        let highest_counter = head_counter.max(status_counter).max(ledger_counter);

        let mut restored = StoredAssignment::default();
        let mut known = KnownState {
            head: None,
            highest_counter,
        };
        if let Some(head) = head
            && head.stamp.counter == highest_counter
        {
            restored.holds = head.holds.clone();
            if let Some(previous) = head.previous {
                restored.previous = self.load(previous).await?.unwrap_or_default().into();
            }
            if let Some(assignment) = self.load(head.assignment).await? {
                restored.assignment = assignment.into();
                known.head = Some(head);
            }
        } else if let Some(status) = last_status {
            restored.holds = holds_shown_in(status);
        }

        if known.head.is_none() && highest_counter > 0 {
            let message = format!(
                "the assignment in the Secret {}/{HEAD_SECRET} is lost, damaged or out of date; \
                 releases stay as they are until the hub or a bundle brings it again",
                self.site.scope.agent_namespace
            );
            self.site.journal_warning("AssignmentLost", &message);
        }
        *self.known.lock().await = known;
        self.current.send_replace(Arc::new(restored));
        Ok(())
    }

    /// Returns `None` if the blob is lost or damaged.
    async fn load(&self, blob: Blob) -> Result<Option<Assignment>> {
        let bytes = self.blobs.read_verified(blob).await?;
        Ok(bytes.and_then(|bytes| wire::decode_assignment(&bytes).ok()))
    }

    /// Stores an assignment from the link or from a bundle, and puts it into effect. Returns
    /// `false` if it was refused because it is not newer.
    ///
    /// `encoded` is `assignment` as the hub encoded it. Without a `delivery`, the last one stays.
    pub async fn accept(
        &self,
        encoded: &[u8],
        assignment: Assignment,
        delivery: Option<ImageDelivery>,
    ) -> Result<bool> {
        let mut known = self.known.lock().await;
        let (secret, found) = AssignmentHead::read(&self.site.store).await?;
        let current = self.current();
        let old_head = known.newest_head(found);

        let old_stamp = old_head.as_ref().map(|head| &head.stamp);
        let newest = newest_stamp(old_stamp, known.highest_counter, &assignment.stamp);
        if !supersedes(&assignment.stamp, &newest) {
            tracing::warn!(
                "refused assignment {}, which is not newer than the stored {}",
                assignment.stamp.counter,
                newest.counter
            );
            if known.head.is_none() {
                self.report_lost_assignment(&current, newest);
            }
            return Ok(false);
        }

        let previous = self.previous_versions(&current, &assignment).await?;
        let assignment_blob = self.blobs.write(encoded).await?;
        let previous_blob = if previous.releases.is_empty() {
            None
        } else {
            Some(self.write_blob(&previous).await?)
        };
        let head = AssignmentHead {
            stamp: assignment.stamp.clone(),
            assignment: assignment_blob,
            previous: previous_blob,
            holds: current.holds.clone(),
            delivery: delivery.or(old_head.and_then(|head| head.delivery)),
        };
        head.write(&self.site.store, secret).await?;
        tracing::info!(
            releases = assignment.releases.len(),
            removals = assignment.removals.len(),
            "stored assignment {}",
            head.stamp.counter
        );

        known.highest_counter = head.stamp.counter;
        known.head = Some(head);
        self.current.send_replace(Arc::new(StoredAssignment {
            assignment: assignment.into(),
            previous: previous.into(),
            holds: current.holds.clone(),
        }));
        Ok(true)
    }

    /// Puts an empty assignment with the stamp of the lost one into effect. The hub was told of no
    /// assignment so far. It has to learn that it is behind, and hold the cluster.
    fn report_lost_assignment(&self, current: &StoredAssignment, stamp: Stamp) {
        let empty = Assignment {
            stamp,
            ..Assignment::default()
        };
        self.current.send_replace(Arc::new(StoredAssignment {
            assignment: Arc::new(empty),
            ..current.clone()
        }));
    }

    async fn write_blob(&self, assignment: &Assignment) -> Result<Blob> {
        let encoded = wire::encode_assignment(assignment);
        self.blobs.write(&encoded).await
    }

    /// Works out the versions to roll back to, for when `next` replaces `current`.
    async fn previous_versions(
        &self,
        current: &StoredAssignment,
        next: &Assignment,
    ) -> Result<Assignment> {
        let mut running = Vec::new();
        for release in current.replaced_by(next) {
            if self.was_applied(release).await? {
                running.push(release);
            }
        }
        Ok(current.previous_after(next, &running))
    }

    /// Returns whether this version of a release is the one that was applied last.
    async fn was_applied(&self, release: &Release) -> Result<bool> {
        let scope = &self.site.scope;
        let found = Ledger::find(&self.site.store, &scope.to_cluster_key(&release.key)).await;
        // A ledger that cannot be used must not hold up the other releases.
        let Some(ledger) = none_if_unusable(found)? else {
            return Ok(false);
        };

        // The ledger describes what was applied with the site's values added, so in that case it
        // cannot be compared with what was assigned.
        let has_site_values =
            scope.is_own_release(&release.key) || !release.content.site_values().is_empty();
        if has_site_values {
            let is_at_rest = ledger.intent.is_none() && ledger.applied.is_some();
            Ok(is_at_rest && self.statuses.has_applied(release))
        } else {
            Ok(ledger.is_last_applied(release))
        }
    }

    /// Stores a hold on a release, or with `None` ends the one that it has.
    pub async fn set_hold(&self, key: &ReleaseKey, hold: Option<Hold>) -> Result<()> {
        let mut known = self.known.lock().await;
        let (secret, found) = AssignmentHead::read(&self.site.store).await?;
        let Some(mut head) = known.newest_head(found) else {
            let action = format!("cannot hold {key}");
            return Err(Error::new(action, "the site has no assignment"));
        };

        head.holds.retain(|hold| hold.key != *key);
        if let Some(hold) = hold {
            head.holds.push(hold);
        }
        head.write(&self.site.store, secret).await?;

        if let Some(known_head) = &mut known.head {
            known_head.holds = head.holds.clone();
        }
        self.current.send_replace(Arc::new(StoredAssignment {
            holds: head.holds,
            ..StoredAssignment::clone(&self.current())
        }));
        Ok(())
    }

    /// Writes the assignment again from memory, if its Secrets are no longer what was stored.
    /// Returns whether the head had been lost, or put back to another assignment.
    pub async fn repair(&self) -> Result<bool> {
        let mut known = self.known.lock().await;
        let Some(mut head) = known.head.clone() else {
            return Ok(false);
        };
        let (secret, found) = AssignmentHead::read(&self.site.store).await?;
        if let Some(found) = &found
            && found.stamp.counter > head.stamp.counter
        {
            // A write of a newer assignment has landed without an answer, and is being repeated.
            return Ok(false);
        }
        let was_rewound = found.as_ref().is_none_or(|found| found.stamp != head.stamp);

        let current = self.current();
        let mut is_damaged = found.as_ref() != Some(&head) || !secret.has_state_labels();
        is_damaged |= self
            .rewrite_if_damaged(&mut head.assignment, &current.assignment)
            .await?;
        if let Some(previous) = &mut head.previous {
            is_damaged |= self.rewrite_if_damaged(previous, &current.previous).await?;
        }

        if is_damaged {
            head.write(&self.site.store, secret).await?;
            known.head = Some(head);
            self.site.report_rebuilt(HEAD_SECRET);
        }
        Ok(was_rewound)
    }

    /// Replaces `blob` by a new copy of `content` if it cannot be read. Returns whether it did.
    async fn rewrite_if_damaged(&self, blob: &mut Blob, content: &Assignment) -> Result<bool> {
        let is_damaged = self.blobs.read_verified(*blob).await?.is_none();
        if is_damaged {
            *blob = self.write_blob(content).await?;
        }
        Ok(is_damaged)
    }

    /// Returns the names of the Secrets that hold the assignment.
    pub async fn secret_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        if let Some(head) = &self.known.lock().await.head {
            names.extend(head.assignment_blobs().flat_map(Blob::chunk_names));
        }
        names.push(HEAD_SECRET.to_owned());
        names
    }

    /// Stores a chart that came with a preview, in place of older ones if there are too many.
    pub async fn keep_previewed_chart(&self, chart: &ChartRef, archive: &[u8]) -> Result<()> {
        if archive.len() > MAX_PREVIEWED_BYTES || Digest::of(archive) != chart.digest {
            return Ok(());
        }
        let current = self.current();
        let used = current
            .all_versions()
            .map(|release| release.content.encoded_chart().digest);
        self.blobs
            .write_previewed(chart, archive, used.collect())
            .await
    }

    /// Deletes the blobs that neither the head nor any version of a release refers to, except the
    /// charts of recent previews.
    pub async fn delete_unused_blobs(&self) -> Result<()> {
        let known = self.known.lock().await;
        let current = self.current();
        let charts = current
            .all_versions()
            .map(|release| release.content.encoded_chart().digest);

        let (_, found) = AssignmentHead::read(&self.site.store).await?;
        match found {
            Some(head) if known.head.as_ref() == Some(&head) => {
                let used = charts.chain(head.referenced_digests());
                self.blobs.keep_only(used).await
            }
            None if known.highest_counter == 0 => self.blobs.keep_only(charts).await,
            // While the assignment is lost, its charts are kept for when it comes again.
            _ => Ok(()),
        }
    }
}

impl KnownState {
    /// Returns the newer of the head that was `found` in the cluster and the one in memory. Of two
    /// with the same counter, the one in memory counts.
    fn newest_head(&self, found: Option<AssignmentHead>) -> Option<AssignmentHead> {
        let heads = found.into_iter().chain(self.head.clone());
        heads.max_by_key(|head| head.stamp.counter)
    }
}

/// Recovers the holds from a status, when the head that listed them is lost. The previous versions
/// are lost with it, so a release that was rolled back is now only left alone.
fn holds_shown_in(status: SiteStatus) -> Vec<Hold> {
    let releases = status.releases.into_iter();
    releases
        .filter(|(_, release)| release.held)
        .map(|(key, _)| Hold {
            key,
            rolled_back: false,
        })
        .collect()
}

/// Returns the stamp of the newest assignment that the site has had, to compare `offered` with.
fn newest_stamp(head: Option<&Stamp>, highest_counter: u64, offered: &Stamp) -> Stamp {
    match head {
        Some(head) if head.counter >= highest_counter => head.clone(),
        // The id was lost with the head, so an offer with the same counter is taken to be that one.
        _ if offered.counter == highest_counter => offered.clone(),
        _ => Stamp {
            counter: highest_counter,
            id: String::new(),
        },
    }
}

/// Returns whether `offered` may replace `stored`. The same assignment may, since the write that
/// stored it may never have been confirmed.
fn supersedes(offered: &Stamp, stored: &Stamp) -> bool {
    offered.counter > stored.counter || offered == stored
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(counter: u64, id: &str) -> Stamp {
        Stamp {
            counter,
            id: id.to_owned(),
        }
    }

    #[test]
    fn assignments_only_move_forward() {
        const HIGHEST_COUNTER: u64 = 5;
        let intact = Some(&stamp(5, "a"));
        let put_back = Some(&stamp(3, "z"));
        for (case, head, offered, is_accepted) in [
            ("a newer one", intact, stamp(6, "b"), true),
            ("the same again", intact, stamp(5, "a"), true),
            ("another with that counter", intact, stamp(5, "b"), false),
            ("an older one", intact, stamp(4, "a"), false),
            ("the lost one again", None, stamp(5, "b"), true),
            ("older than the lost one", None, stamp(4, "a"), false),
            (
                "only newer than an old head",
                put_back,
                stamp(4, "a"),
                false,
            ),
        ] {
            let newest = newest_stamp(head, HIGHEST_COUNTER, &offered);
            assert_eq!(supersedes(&offered, &newest), is_accepted, "{case}");
        }
    }
}
