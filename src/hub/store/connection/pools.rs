//! Connection pools, and the ways to begin a transaction.

use std::path::Path;
use std::time::Duration;

use sqlx::sqlite::{
    SqliteConnectOptions, SqliteJournalMode, SqlitePool, SqlitePoolOptions, SqliteSynchronous,
};

use super::location::DatabaseLocation;
use super::postgres::PostgresPool;
use super::sql_tx::SqlTx;
use crate::store::Result;

const MAX_READERS: u32 = 8;
const SQLITE_BUSY_TIMEOUT: Duration = Duration::from_secs(30);
/// SQLite's write-ahead log is emptied after a commit that leaves it larger than this.
pub const MAX_LOG_BYTES: u64 = 4 << 20;
/// SQLite reuses its log once that has this many pages of 4 KiB. This is far enough below
/// [`MAX_LOG_BYTES`] that small commits never make the file shrink and grow again.
const CHECKPOINT_PAGES: u64 = 500;
/// How many rows the writer's thread may read ahead. With a whole batch, it never has to wait.
const WRITER_ROW_BUFFER: usize = 512;

/// The connections for reading, and the one for writing.
#[derive(Clone)]
pub enum Pools {
    Sqlite {
        readers: SqlitePool,
        writer: SqlitePool,
    },
    Postgres(PostgresPool),
}

impl Pools {
    /// Opens SQLite's file, and creates it if it is missing. PostgreSQL is dialled only when a
    /// transaction begins.
    pub async fn connect(location: &DatabaseLocation) -> Result<Self> {
        match location {
            DatabaseLocation::Sqlite(path) => Self::connect_sqlite(path).await,
            DatabaseLocation::Postgres(url) => Ok(Self::Postgres(PostgresPool::new(url.clone()))),
        }
    }

    async fn connect_sqlite(path: &Path) -> Result<Self> {
        let options = SqliteConnectOptions::new()
            .filename(path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(SQLITE_BUSY_TIMEOUT);
        // A change to a large fleet touches more pages than the default cache holds. A negative
        // cache size is in KiB.
        let writer_options = options
            .clone()
            .row_buffer_size(WRITER_ROW_BUFFER)
            .pragma("cache_size", "-32000")
            .pragma("wal_autocheckpoint", CHECKPOINT_PAGES.to_string())
            .pragma("journal_size_limit", MAX_LOG_BYTES.to_string());

        let writer = SqlitePoolOptions::new()
            .max_connections(1)
            .connect_with(writer_options)
            .await?;
        let readers = SqlitePoolOptions::new()
            .max_connections(MAX_READERS)
            .connect_lazy_with(options.read_only(true));
        Ok(Self::Sqlite { readers, writer })
    }

    /// Begins a read-only transaction. Its first query fixes the snapshot that it sees.
    pub async fn begin_read(&self) -> Result<SqlTx> {
        match self {
            Self::Sqlite { readers, .. } => Ok(SqlTx::Sqlite(readers.begin().await?)),
            Self::Postgres(pool) => Ok(SqlTx::Postgres(pool.begin_read().await?)),
        }
    }

    /// Begins a transaction that can write. Only one of these runs at a time, among all hubs.
    pub async fn begin_write(&self) -> Result<SqlTx> {
        match self {
            Self::Sqlite { writer, .. } => {
                Ok(SqlTx::Sqlite(writer.begin_with("BEGIN IMMEDIATE").await?))
            }
            Self::Postgres(pool) => Ok(SqlTx::Postgres(pool.begin_write().await?)),
        }
    }

    /// Begins a transaction for rows that belong to one hub. On PostgreSQL it waits for no other
    /// writer.
    pub async fn begin_concurrent_write(&self) -> Result<SqlTx> {
        match self {
            Self::Sqlite { .. } => self.begin_write().await,
            Self::Postgres(pool) => Ok(SqlTx::Postgres(pool.begin_concurrent_write().await?)),
        }
    }

    /// Waits for the running transactions to end, and closes every connection.
    pub async fn close(&self) {
        match self {
            Self::Sqlite { readers, writer } => {
                readers.close().await;
                writer.close().await;
            }
            Self::Postgres(pool) => pool.close().await,
        }
    }
}
