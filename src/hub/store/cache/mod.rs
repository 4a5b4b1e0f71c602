//! The in-memory copy of every cluster's row.
//!
//! The cache is only ever a copy, and changes only when a commit does. This hub's own commits are
//! applied to it directly. `refresh` reads those of other writers at the start of each transaction,
//! and `plans` keeps the plans that clusters share. `parts` keeps their latest payloads.

mod bounded;
mod deletions;
mod parts;
mod plans;
mod refresh;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use tokio::sync::{Mutex, watch};
use towline_model::{ClusterName, Digest};

use super::commit_log::{Commit, CommitFlags};
use super::records::ClusterRow;
use super::tables::UnconfirmedSites;
use parts::PartCache;
use plans::PlanCache;
pub use plans::shape_label;

/// New rows by cluster name. `None` deletes the cluster.
pub type ClusterEdits = BTreeMap<ClusterName, Option<Arc<ClusterRow>>>;

type LinkListener = Box<dyn Fn(&ClusterName) + Send + Sync>;

/// Counters that go up as the cache changes. A task compares one with its earlier value to learn
/// whether it has work to do. They belong to this process, and are not stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CacheCounters {
    /// This goes up whenever the cache takes in one or more commits.
    pub commits: u64,
    /// This goes up when something that plans are made from, other than a cluster, has changed.
    pub planning_inputs: u64,
    /// This goes up when repositories should be asked again.
    pub refetches: u64,
    /// This goes up when a document that templates can read has changed.
    pub documents: u64,
    /// This goes up when unused parts have been deleted.
    pub part_collections: u64,
    /// This goes up when a cluster has been left to be planned in the background.
    pub outdated_plans: u64,
    /// This goes up when the whole cache is loaded. The database may then have been put back to an
    /// earlier state, so nothing that was concluded from it before still holds.
    pub reloads: u64,
}

#[derive(Default)]
struct CachedRows {
    by_name: BTreeMap<ClusterName, Arc<ClusterRow>>,
    /// The newest commit that the rows reflect.
    last_commit: Commit,
}

/// Every cluster's row as of the last commit that this hub has seen, with a few other facts that
/// are needed too often to query.
#[derive(Default)]
pub struct ClusterCache {
    rows: RwLock<CachedRows>,
    /// Whether the cache has ever been loaded. Commands that need no clusters never load it.
    is_loaded: AtomicBool,
    is_stale: AtomicBool,
    has_written_events: AtomicBool,
    unconfirmed: RwLock<UnconfirmedSites>,
    replica_heartbeats: RwLock<BTreeMap<String, i64>>,
    /// This is held while a commit is made or read, so that commits are applied once and in order.
    pub(super) update_lock: Mutex<()>,
    pub(super) plans: PlanCache,
    pub(super) parts: PartCache,
    counters: watch::Sender<CacheCounters>,
    link_listener: OnceLock<LinkListener>,
}

fn read_lock<T>(lock: &RwLock<T>) -> RwLockReadGuard<'_, T> {
    lock.read().unwrap_or_else(PoisonError::into_inner)
}

fn write_lock<T>(lock: &RwLock<T>) -> RwLockWriteGuard<'_, T> {
    lock.write().unwrap_or_else(PoisonError::into_inner)
}

impl ClusterCache {
    /// Returns a cluster's committed row.
    pub fn row(&self, name: &ClusterName) -> Option<Arc<ClusterRow>> {
        read_lock(&self.rows).by_name.get(name).cloned()
    }

    /// Returns every cluster's committed row, sorted by name.
    pub fn rows(&self) -> Vec<Arc<ClusterRow>> {
        read_lock(&self.rows).by_name.values().cloned().collect()
    }

    /// Returns the first `limit` committed rows whose names sort after `after`, in that order.
    pub fn rows_after(&self, after: &str, limit: usize) -> Vec<Arc<ClusterRow>> {
        // Text that is no cluster's name, such as the empty one, can only be skipped to.
        let start = after
            .parse::<ClusterName>()
            .map_or(Bound::Unbounded, Bound::Excluded);
        let rows = read_lock(&self.rows);
        rows.by_name
            .range((start, Bound::Unbounded))
            .skip_while(|(name, _)| name.as_str() <= after)
            .take(limit)
            .map(|(_, row)| row.clone())
            .collect()
    }

    /// Returns the number of clusters.
    pub fn cluster_count(&self) -> usize {
        read_lock(&self.rows).by_name.len()
    }

    /// Returns the time of each hub's last heartbeat in Unix seconds, by replica id.
    pub fn replica_heartbeats(&self) -> RwLockReadGuard<'_, BTreeMap<String, i64>> {
        read_lock(&self.replica_heartbeats)
    }

    /// Returns a receiver that sees each change of the counters.
    pub fn subscribe(&self) -> watch::Receiver<CacheCounters> {
        self.counters.subscribe()
    }

    /// Returns the counters' present values.
    pub fn counters(&self) -> CacheCounters {
        *self.counters.borrow()
    }

    /// Registers the function to call for each cluster whose link may have to act on a change, such
    /// as a new assignment. Only the first call has an effect.
    pub fn set_link_listener(&self, listener: impl Fn(&ClusterName) + Send + Sync + 'static) {
        _ = self.link_listener.set(Box::new(listener));
    }

    /// Returns whether the site with this key was unconfirmed when the last transaction began.
    pub fn is_unconfirmed(&self, key: Digest) -> bool {
        read_lock(&self.unconfirmed).keys.contains(&key)
    }

    /// Returns whether the hub was restored and no site has been confirmed since.
    pub fn awaits_confirmation(&self) -> bool {
        read_lock(&self.unconfirmed).is_none_confirmed
    }

    pub(super) fn set_unconfirmed(&self, sites: UnconfirmedSites) {
        *write_lock(&self.unconfirmed) = sites;
    }

    /// Returns whether this hub has written an event since the cache was last invalidated.
    pub(super) fn has_written_events(&self) -> bool {
        self.has_written_events.load(Relaxed)
    }

    pub(super) fn note_events_written(&self) {
        self.has_written_events.store(true, Relaxed);
    }

    /// Returns whether the cache must be loaded again before any transaction may use it.
    pub fn is_stale(&self) -> bool {
        self.is_stale.load(Relaxed)
    }

    /// Makes the next transaction check the database and load the cache again.
    pub(super) fn invalidate(&self) {
        if self.is_loaded.load(Relaxed) {
            self.is_stale.store(true, Relaxed);
        }
        self.has_written_events.store(false, Relaxed);
    }

    /// Applies the `edits` that `commits` made, and tells the subscribers and the listener. The
    /// caller holds `update_lock`.
    pub(super) fn apply(&self, edits: ClusterEdits, commits: &[Commit]) {
        let Some(last_commit) = commits.last() else {
            return;
        };

        let mut links_to_wake = Vec::new();
        // The old rows are collected so that they are freed after the lock is released.
        let mut old_rows = Vec::new();
        let mut rows = write_lock(&self.rows);
        for (name, new) in edits {
            let old = match &new {
                Some(row) => rows.by_name.insert(name.clone(), row.clone()),
                None => rows.by_name.remove(&name),
            };
            let affects_link = match (&old, &new) {
                (Some(old), Some(new)) => new.affects_link(old),
                _ => true,
            };
            if affects_link {
                links_to_wake.push(name);
            }
            old_rows.push(old);
        }
        rows.last_commit = last_commit.clone();
        drop(rows);

        let flags = CommitFlags::union_of(commits);
        self.counters.send_modify(|counters| {
            counters.commits += 1;
            for (flag, counter) in [
                (CommitFlags::PLANNING_INPUTS, &mut counters.planning_inputs),
                (CommitFlags::REFETCH, &mut counters.refetches),
                (CommitFlags::DOCUMENTS, &mut counters.documents),
                (CommitFlags::PARTS_COLLECTED, &mut counters.part_collections),
                (CommitFlags::OUTDATED_PLANS, &mut counters.outdated_plans),
            ] {
                *counter += u64::from(flags.has(flag));
            }
        });
        if let Some(listener) = self.link_listener.get() {
            for name in &links_to_wake {
                listener(name);
            }
        }
    }
}
