//! A transaction's state, and how it commits. Its queries are in `tables`.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::OwnedMutexGuard;
use towline_model::Digest;

use super::cache::{CacheCounters, ClusterCache, ClusterEdits};
use super::commit_log::{self, CommitFlags};
use super::connection::{SqlTx, Value};
use super::integrity::{Checksums, HistoryMark, Integrity};
use super::tables::{ChangedDocuments, PendingObjects, UnconfirmedSites};
use super::{DataKey, Error, Event, Result, Store};

/// A transaction, which gives a consistent view of the database. Dropping it without calling
/// [`Tx::commit`] undoes its writes.
pub struct Tx {
    pub(super) db: SqlTx,
    pub(super) key: Arc<DataKey>,
    pub(super) cache: Arc<ClusterCache>,
    pub(super) integrity: Arc<Integrity>,
    /// The tables' checksums. They are `None` until the method of this name first reads them.
    pub(super) checksums: Option<Checksums>,
    /// Whether this transaction edits stored clusters directly. If so, the commit leaves the cache
    /// alone, and the cache later reads the commit as it reads another hub's.
    pub(super) bypasses_cache: bool,
    /// The cache's counters when this transaction began.
    pub(super) counters_at_start: CacheCounters,
    /// The clusters that the commit will write or delete.
    pub(super) cluster_edits: ClusterEdits,
    /// The documents that this transaction has written or deleted.
    pub(super) changed_documents: ChangedDocuments,
    /// The rows that the commit will add to `issued_assignments`.
    pub(super) pending_issued: Vec<Vec<Value>>,
    /// The rows that the commit will write to `objects`.
    pub(super) pending_objects: PendingObjects,
    /// The events that the commit will add.
    pub(super) pending_events: Vec<Event>,
    /// What kinds of thing this transaction has changed so far.
    pub(super) flags: CommitFlags,
    /// The digests of the plans that this transaction has written, so that it writes each once.
    pub(super) written_plans: BTreeSet<Digest>,
    /// The store's write lock, if this transaction owns it. It is the last field so that it is
    /// released only after `db` is dropped.
    pub(super) write_lock: Option<OwnedMutexGuard<()>>,
}

impl Tx {
    /// Wraps `db` without checking for damage and without bringing the cache up to date.
    pub(super) fn unchecked(store: &Store, db: SqlTx) -> Self {
        Self {
            db,
            key: store.key.clone(),
            cache: store.cache.clone(),
            integrity: store.integrity.clone(),
            checksums: None,
            bypasses_cache: false,
            counters_at_start: store.cache.counters(),
            cluster_edits: ClusterEdits::new(),
            changed_documents: ChangedDocuments::new(),
            pending_issued: Vec::new(),
            pending_objects: PendingObjects::new(),
            pending_events: Vec::new(),
            flags: CommitFlags::NONE,
            written_plans: BTreeSet::new(),
            write_lock: None,
        }
    }

    /// Returns a number that changes whenever the planner's inputs do, by which a caller can cache
    /// them. It is `None` once this transaction has changed an input itself.
    pub fn planning_inputs_version(&self) -> Option<u64> {
        if self.flags.has(CommitFlags::PLANNING_INPUTS) {
            None
        } else {
            Some(self.counters_at_start.planning_inputs)
        }
    }

    /// Returns the cache's counters as they were when this transaction began.
    pub fn counters_at_start(&self) -> CacheCounters {
        self.counters_at_start
    }

    /// Records that this transaction changes something, other than a cluster, that plans are made
    /// from.
    pub(super) fn note_inputs_changed(&mut self) {
        self.flags |= CommitFlags::PLANNING_INPUTS;
    }

    /// Makes every hub ask every repository again, once this transaction commits.
    pub fn request_refetch(&mut self) {
        self.flags |= CommitFlags::REFETCH;
    }

    /// Writes the pending changes, commits, and updates the cache.
    ///
    /// The work runs in a task of its own. It therefore finishes even if the caller is cancelled,
    /// and whatever reaches the database also reaches the cache.
    pub async fn commit(self) -> Result<()> {
        tokio::spawn(self.write_and_commit())
            .await
            .unwrap_or(Err(Error::Database(sqlx::Error::PoolClosed)))
    }

    async fn write_and_commit(mut self) -> Result<()> {
        let version = self.checksums().await?.version + 1;
        let flags = self.flags | self.cluster_edit_flags() | CommitFlags::CHECKSUMMED;
        let has_events = !self.pending_events.is_empty();

        let commit = commit_log::append(&mut self.db, version, flags).await?;
        self.write_cluster_edits(version).await?;
        self.write_issued_assignments().await?;
        self.write_pending_objects().await?;
        self.write_events().await?;
        self.write_checksums(version).await?;

        // These two are read now, and take effect in memory only if the commit succeeds.
        let mark = if flags.moves_mark() {
            Some(HistoryMark::read(&mut self.db, version).await?)
        } else {
            None
        };
        let unconfirmed = if flags.has(CommitFlags::CONFIRMATIONS) {
            Some(UnconfirmedSites::read(&mut self.db).await?)
        } else {
            None
        };

        let update_lock = self.cache.update_lock.lock().await;
        self.integrity.commit(self.db).await?;
        if has_events {
            self.cache.note_events_written();
        }
        if !self.bypasses_cache {
            if let Some(unconfirmed) = unconfirmed {
                self.cache.set_unconfirmed(unconfirmed);
            }
            self.cache.apply(self.cluster_edits, &[commit]);
        }
        drop(update_lock);

        if let Some(mark) = mark {
            self.integrity.mark.advance(mark);
            self.integrity.mark.save().await;
        }

        // A commit to a file that has been unlinked is lost when the process ends, so it must not
        // be reported as a success.
        if let Some(file) = &self.integrity.sqlite_file {
            file.check_still_linked()?;
        }
        Ok(())
    }

    async fn write_checksums(&mut self, version: i64) -> Result<()> {
        let sums = self.checksums().await?.sums.take();
        let checksums = Checksums { version, sums };
        checksums.write(&mut self.db, &self.key).await
    }
}
