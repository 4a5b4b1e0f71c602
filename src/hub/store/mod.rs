//! The hub's database, in SQLite or PostgreSQL.
//!
//! Start with [`Store::read`] and [`Store::write`], which begin a transaction, a [`Tx`]. The
//! queries are methods of that type, and are grouped by subject in `tables`. The store promises
//! three things:
//!
//! - A failed query is an error, never an empty result.
//! - Writers take turns, among all the hubs that share the database. Each hub keeps every cluster
//!   in memory and brings that cache up to date before each transaction, so work on a large fleet
//!   reads almost nothing and writes in batches.
//! - A row that the hub did not write, or a row that is lost, is never taken for the truth.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `connection` | pools, and one SQL interface over both databases |
//! | `schema` | the list of tables, and the migrations |
//! | `records` | what is stored about a cluster, as plain data |
//! | `tables` | the queries, with a file for each subject |
//! | `transaction`, `commit_log` | committing, and the record of what each commit changed |
//! | `cache` | the clusters and plans that are kept in memory |
//! | `integrity` | finding and repairing damage, and noticing an older copy of the database |
//! | `encryption` | the encryption of the `sealed` columns |
//! | `backup`, `garbage` | dumping and restoring, and deleting what is no longer needed |
//!
//! To add a table, write a migration in `schema/migrations`, describe the table in `schema`, and
//! put its queries in `tables`. If it has a checksum, write to it only through
//! `integrity::checked_writes`. A new field of a cluster needs no migration; `records` lists the
//! steps.

mod backup;
mod cache;
mod commit_log;
mod connection;
mod encryption;
mod error;
mod garbage;
mod integrity;
mod records;
mod schema;
mod tables;
mod transaction;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::Mutex;

pub use cache::{CacheCounters, ClusterCache};
pub use connection::{DatabaseLocation, WriteListener};
use connection::{Pools, SqlTx};
pub use encryption::DataKey;
pub use error::{CredentialKind, Damage, Error, Result};
pub use integrity::RowsVersion;
use integrity::{Integrity, MarkFile, SqliteFile};
pub use records::{
    AcknowledgedReceipt, AgentFacts, CloneSighting, Cluster, ClusterAttributes, ClusterPlan,
    ClusterRow, LinkOwner, SharedPlan,
};
pub use schema::migrate::FORMAT;
use schema::migrate::{MIGRATIONS, migrate};
pub use tables::{
    Applicant, ApplySet, AuditEntry, ChangedDocuments, Dictionaries, Difference, Event, ImagePins,
    LayerComparison, NewPart, NewShape, ObjectComparison, PushedImage, RevisionId, SiteInventory,
    StoredImage, StoredObject, StoredToken, TokenState, UnconfirmedCredential, document_label,
    document_name,
};
pub use transaction::Tx;

/// How long a reader that must reload the cache waits for the write lock. The wait has a limit
/// because the reader's own task may be holding that lock.
const RELOAD_LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// A handle to the database. Its clones share the connections and the cache.
#[derive(Clone)]
pub struct Store {
    pools: Pools,
    /// This hub's writers queue here, in order and without a time limit. The writers of different
    /// hubs are kept apart by the database.
    write_lock: Arc<Mutex<()>>,
    key: Arc<DataKey>,
    integrity: Arc<Integrity>,
    /// The in-memory copy of every cluster, which can be read without a transaction.
    pub cache: Arc<ClusterCache>,
}

impl Store {
    /// Connects to the database and migrates it to this version's format.
    ///
    /// `mark_path` names the file by which the store recognises an older copy of the database.
    pub async fn open(
        location: &DatabaseLocation,
        key: DataKey,
        mark_path: Option<&Path>,
    ) -> Result<Self> {
        let pools = Pools::connect(location).await?;
        migrate(&pools, location, MIGRATIONS).await?;

        let sqlite_file = match location {
            DatabaseLocation::Sqlite(path) => Some(SqliteFile::watch(path).await?),
            DatabaseLocation::Postgres(_) => None,
        };
        let integrity = Integrity::new(MarkFile::open(mark_path), sqlite_file);
        Ok(Self {
            pools,
            write_lock: Arc::default(),
            key: Arc::new(key),
            integrity: Arc::new(integrity),
            cache: Arc::default(),
        })
    }

    /// Checks and repairs the database, and reads every cluster into the cache. Until this is
    /// called, transactions see no clusters.
    pub async fn load_cache(&self) -> Result<()> {
        let _write_lock = self.write_lock.lock().await;
        self.reload().await
    }

    /// Begins a read-only transaction. It fails while the database is known to be damaged.
    ///
    /// This future and that of [`Self::write`] are boxed, which spares the compiler from analysing
    /// them again in each of their many callers.
    pub fn read(&self) -> BoxFuture<'_, Result<Tx>> {
        Box::pin(async move {
            loop {
                self.integrity.check()?;
                if let Some(tx) = self.try_begin(self.pools.begin_read().await?).await? {
                    return Ok(tx);
                }

                let _write_lock = tokio::time::timeout(RELOAD_LOCK_TIMEOUT, self.write_lock.lock())
                    .await
                    .map_err(|_| Error::Database(sqlx::Error::PoolTimedOut))?;
                // The lock's previous holder may have reloaded the cache already, or found damage.
                self.integrity.check()?;
                if self.cache.is_stale() {
                    Box::pin(self.reload()).await?;
                }
            }
        })
    }

    /// Waits for all earlier writers, and begins a transaction that can write. It fails while the
    /// database is known to be damaged.
    pub fn write(&self) -> BoxFuture<'_, Result<Tx>> {
        Box::pin(async move {
            let write_lock = self.write_lock.clone().lock_owned().await;
            Box::pin(self.check_file_locked()).await?;
            loop {
                self.integrity.check()?;
                if let Some(mut tx) = self.try_begin(self.pools.begin_write().await?).await? {
                    tx.write_lock = Some(write_lock);
                    return Ok(tx);
                }
                Box::pin(self.reload()).await?;
            }
        })
    }

    /// Saves the history mark and closes every connection.
    pub async fn close(&self) {
        self.save_history_mark().await;
        if let Some(file) = &self.integrity.sqlite_file {
            file.close().await;
        }
        self.pools.close().await;
    }

    /// Brings the cache up to date and wraps `db` in a transaction. Returns `None` if the cache
    /// cannot follow the database's commits, and has to be reloaded first.
    async fn try_begin(&self, mut db: SqlTx) -> Result<Option<Tx>> {
        let counters = self
            .cache
            .catch_up(&mut db, &self.key, &self.integrity.mark)
            .await
            // The database may only be unreachable, but its tables may also be gone.
            .inspect_err(|_| self.integrity.request_inspection())?;
        let Some(counters) = counters else {
            return Ok(None);
        };

        let mut tx = Tx::unchecked(self, db);
        tx.counters_at_start = counters;
        Ok(Some(tx))
    }

    /// Checks and repairs the database, and fills the cache anew. The caller holds the write lock.
    async fn reload(&self) -> Result<()> {
        self.cache.invalidate();
        self.recover_locked().await?;
        self.split_earlier_plans().await?;
        let mut db = self.pools.begin_read().await?;
        self.cache.load(&mut db, &self.key).await
    }
}

#[cfg(test)]
mod tests;
