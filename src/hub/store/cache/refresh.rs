//! Fills the cache from the database, and keeps it in step with other writers. With PostgreSQL
//! those are other hubs. With SQLite they are commands that work on the data directory.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::TryStreamExt;
use towline_model::{ClusterName, ReleaseKey, ReleaseStatus};

use super::{CacheCounters, ClusterCache, ClusterEdits, read_lock, write_lock};
use crate::store::commit_log::{self, Commit, CommitFlags};
use crate::store::connection::{SqlTx, args};
use crate::store::integrity::{HistoryMark, MarkFile};
use crate::store::records::{Cluster, ClusterPlan, ClusterRow};
use crate::store::schema::COMMITS;
use crate::store::tables::UnconfirmedSites;
use crate::store::{DataKey, Result};

impl ClusterCache {
    /// Replaces everything in the cache. The caller has checked the database for damage.
    pub(in crate::store) async fn load(&self, db: &mut SqlTx, key: &DataKey) -> Result<()> {
        let _update_lock = self.update_lock.lock().await;
        let mut last_commit = commit_log::latest(db)
            .await?
            .ok_or_else(|| COMMITS.damage("is empty"))?;
        // Anything may have changed, whatever the last commit did.
        last_commit.flags = CommitFlags::PLANNING_INPUTS
            | CommitFlags::REFETCH
            | CommitFlags::DOCUMENTS
            | CommitFlags::PARTS_COLLECTED
            | CommitFlags::OUTDATED_PLANS;

        // Every cached cluster is deleted, unless the database has it too.
        let mut edits: ClusterEdits = read_lock(&self.rows)
            .by_name
            .keys()
            .map(|name| (name.clone(), None))
            .collect();
        edits.extend(RowLoader::new(self, None).load(db, key).await?);
        self.read_replica_heartbeats(db).await?;
        self.set_unconfirmed(UnconfirmedSites::read(db).await?);

        // The counter moves before the rows do, so that no link can act on the rows of an older
        // copy of the database without noticing the reload.
        self.counters.send_modify(|counters| counters.reloads += 1);
        self.apply(edits, &[last_commit]);
        self.is_loaded.store(true, Relaxed);
        self.is_stale.store(false, Relaxed);
        Ok(())
    }

    /// Applies the commits that other writers have made, and returns the counters after that. It
    /// returns `None` if the cache is stale and has to be loaded again.
    ///
    /// The first query on `db` runs here, under `update_lock`. The transaction's snapshot is
    /// therefore never older than the cache.
    pub(in crate::store) async fn catch_up(
        &self,
        db: &mut SqlTx,
        key: &DataKey,
        mark: &MarkFile,
    ) -> Result<Option<CacheCounters>> {
        if !self.is_loaded.load(Relaxed) {
            return Ok(Some(self.counters()));
        }
        let _update_lock = self.update_lock.lock().await;
        if self.is_stale() {
            return Ok(None);
        }

        let last_seen = read_lock(&self.rows).last_commit.clone();
        let commits = commit_log::starting_at(db, last_seen.version).await?;
        let Some(new_commits) = commits_to_apply(&commits, &last_seen) else {
            tracing::warn!(
                "the database is not where this hub left it, so all of it is read again"
            );
            self.invalidate();
            return Ok(None);
        };

        let flags = CommitFlags::union_of(new_commits);
        let mut edits = ClusterEdits::new();
        if flags.has(CommitFlags::CLUSTERS) {
            let loader = RowLoader::new(self, Some(last_seen.version));
            edits = loader.load(db, key).await?;
        }
        if flags.has(CommitFlags::CLUSTER_DELETIONS) {
            self.add_deletions(db, &mut edits).await?;
        }
        if flags.has(CommitFlags::CONFIRMATIONS) {
            self.set_unconfirmed(UnconfirmedSites::read(db).await?);
        }
        if flags.moves_mark()
            && let Some(newest) = new_commits.last()
        {
            mark.advance(HistoryMark::read(db, newest.version).await?);
        }
        if db.is_postgres() {
            self.read_replica_heartbeats(db).await?;
        }

        self.apply(edits, new_commits);
        Ok(Some(self.counters()))
    }

    async fn read_replica_heartbeats(&self, db: &mut SqlTx) -> Result<()> {
        let select = "SELECT id, seen FROM replicas";
        let rows: Vec<(String, i64)> = db.fetch_all(select, args![]).await?;
        *write_lock(&self.replica_heartbeats) = rows.into_iter().collect();
        Ok(())
    }
}

/// Returns the commits after `last_seen`, which should be the first of `commits`. It returns `None`
/// if the database no longer has that commit, or if a later one asks for a reload.
fn commits_to_apply<'a>(commits: &'a [Commit], last_seen: &Commit) -> Option<&'a [Commit]> {
    let (first, later) = commits.split_first()?;
    if first.nonce != last_seen.nonce || CommitFlags::union_of(later).has(CommitFlags::RELOAD) {
        return None;
    }
    Some(later)
}

/// Joins the tables `clusters`, `placements` and `statuses` into rows.
struct RowLoader<'a> {
    cache: &'a ClusterCache,
    /// With a version, only what later commits wrote is read, and is laid over the cached rows.
    /// With `None`, everything is read and the cached rows are ignored.
    since_version: Option<i64>,
    rows: BTreeMap<ClusterName, ClusterRow>,
}

impl<'a> RowLoader<'a> {
    fn new(cache: &'a ClusterCache, since_version: Option<i64>) -> Self {
        Self {
            cache,
            since_version,
            rows: BTreeMap::new(),
        }
    }

    async fn load(mut self, db: &mut SqlTx, key: &DataKey) -> Result<ClusterEdits> {
        // Restored rows have version 0, so reading everything has to start below that.
        let after_version = self.since_version.unwrap_or(-1);
        self.load_clusters(db, after_version).await?;
        self.load_plans(db, key, after_version).await?;
        self.load_statuses(db, after_version).await?;

        let rows = self.rows.into_iter();
        Ok(rows
            .map(|(name, row)| (name, Some(Arc::new(row))))
            .collect())
    }

    /// Returns the row to update, which starts as a copy of the cached one. It returns `None` for a
    /// cluster that is not known.
    fn row_mut(&mut self, name: ClusterName) -> Option<&mut ClusterRow> {
        match self.rows.entry(name) {
            Entry::Occupied(entry) => Some(entry.into_mut()),
            Entry::Vacant(_) if self.since_version.is_none() => None,
            Entry::Vacant(entry) => {
                let cached = self.cache.row(entry.key())?;
                Some(entry.insert(ClusterRow::clone(&cached)))
            }
        }
    }

    async fn load_clusters(&mut self, db: &mut SqlTx, after_version: i64) -> Result<()> {
        let select = "SELECT body FROM clusters WHERE version > $1";
        let mut stored = db.fetch::<(String,)>(select, args![after_version]);
        while let Some((body,)) = stored.try_next().await? {
            let cluster: Arc<Cluster> = serde_json::from_str(&body)?;
            if let Some(row) = self.row_mut(cluster.name.clone()) {
                row.cluster = cluster;
            } else {
                self.rows
                    .insert(cluster.name.clone(), ClusterRow::new(cluster));
            }
        }
        Ok(())
    }

    async fn load_plans(
        &mut self,
        db: &mut SqlTx,
        key: &DataKey,
        after_version: i64,
    ) -> Result<()> {
        // These rows cannot be streamed, because reading a shared plan needs the connection.
        let select = "SELECT cluster, shape, body FROM placements WHERE version > $1";
        let stored: Vec<(String, String, String)> =
            db.fetch_all(select, args![after_version]).await?;
        for (name, digest, body) in stored {
            let shared_plan = self.cache.plans.shared(db, key, digest.parse()?).await?;
            let mut cluster_plan: ClusterPlan = serde_json::from_str(&body)?;
            cluster_plan.shared = shared_plan;
            if let Some(row) = self.row_mut(name.parse()?) {
                row.plan = Arc::new(cluster_plan);
            }
        }
        Ok(())
    }

    async fn load_statuses(&mut self, db: &mut SqlTx, after_version: i64) -> Result<()> {
        let select = "SELECT cluster, namespace, name, body FROM statuses WHERE version > $1";
        let mut stored = db.fetch::<(String, String, String, String)>(select, args![after_version]);
        while let Some((cluster, namespace, name, body)) = stored.try_next().await? {
            let release = ReleaseKey::parse(&namespace, &name)?;
            // An empty body says that the status was deleted.
            let status: Option<ReleaseStatus> = if body.is_empty() {
                None
            } else {
                Some(serde_json::from_str(&body)?)
            };
            let Some(row) = self.row_mut(cluster.parse()?) else {
                continue;
            };

            let statuses = Arc::make_mut(&mut row.statuses);
            match status {
                Some(status) => statuses.insert(release, status),
                None => statuses.remove(&release),
            }
        }
        Ok(())
    }
}
