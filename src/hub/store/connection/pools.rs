//! Connection pools, and the ways to begin a transaction.

use std::path::Path;
use std::time::Duration;

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgPool, PgPoolOptions};
use sqlx::sqlite::{
    SqliteConnectOptions, SqliteJournalMode, SqlitePool, SqlitePoolOptions, SqliteSynchronous,
};

use super::location::DatabaseLocation;
use super::sql_tx::SqlTx;
use crate::store::Result;

const MAX_READERS: u32 = 8;
const SQLITE_BUSY_TIMEOUT: Duration = Duration::from_secs(30);
const POSTGRES_ACQUIRE_TIMEOUT: Duration = Duration::from_secs(10);

/// Takes the lock that lets one hub write at a time. A hub that freezes while it holds the lock
/// loses it after a minute. The lock's number is arbitrary, but every release must use the same.
const POSTGRES_LOCK_WRITERS: &str = "SET LOCAL idle_in_transaction_session_timeout = '60s'; \
    SELECT pg_advisory_xact_lock(8390045840745063)";

/// A pool of readers, and a pool that holds the one connection for writing.
#[derive(Clone)]
pub enum Pools {
    Sqlite {
        readers: SqlitePool,
        writer: SqlitePool,
    },
    Postgres {
        readers: PgPool,
        writer: PgPool,
    },
}

impl Pools {
    /// Connects, and creates SQLite's file if it is missing.
    pub async fn connect(location: &DatabaseLocation) -> Result<Self> {
        match location {
            DatabaseLocation::Sqlite(path) => Self::connect_sqlite(path).await,
            DatabaseLocation::Postgres(options) => Self::connect_postgres(options).await,
        }
    }

    async fn connect_sqlite(path: &Path) -> Result<Self> {
        let options = SqliteConnectOptions::new()
            .filename(path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(SQLITE_BUSY_TIMEOUT);
        // A change to a large fleet touches more pages than the default cache holds, and more than
        // would start a checkpoint by default. A negative cache size is in KiB.
        let writer_options = options
            .clone()
            .pragma("cache_size", "-32000")
            .pragma("wal_autocheckpoint", "10000");

        let writer = SqlitePoolOptions::new()
            .max_connections(1)
            .connect_with(writer_options)
            .await?;
        let readers = SqlitePoolOptions::new()
            .max_connections(MAX_READERS)
            .connect_lazy_with(options.read_only(true));
        Ok(Self::Sqlite { readers, writer })
    }

    async fn connect_postgres(options: &PgConnectOptions) -> Result<Self> {
        // One connection is tried directly, because a pool would retry for its whole timeout and
        // then not say why it failed.
        drop(options.connect().await?);

        let pool_of = |size| {
            PgPoolOptions::new()
                .max_connections(size)
                .acquire_timeout(POSTGRES_ACQUIRE_TIMEOUT)
                .connect_lazy_with(options.clone())
        };
        Ok(Self::Postgres {
            // The extra connection listens for notifications.
            readers: pool_of(MAX_READERS + 1),
            writer: pool_of(1),
        })
    }

    /// Begins a read-only transaction. Its first query fixes the snapshot that it sees.
    pub async fn begin_read(&self) -> Result<SqlTx> {
        match self {
            Self::Sqlite { readers, .. } => Ok(SqlTx::Sqlite(readers.begin().await?)),
            Self::Postgres { readers, .. } => {
                let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
                Ok(SqlTx::Postgres(readers.begin_with(begin).await?))
            }
        }
    }

    /// Begins a transaction that can write. Only one of these runs at a time, among all hubs.
    pub async fn begin_write(&self) -> Result<SqlTx> {
        match self {
            Self::Sqlite { writer, .. } => {
                Ok(SqlTx::Sqlite(writer.begin_with("BEGIN IMMEDIATE").await?))
            }
            Self::Postgres { writer, .. } => {
                let begin = "BEGIN ISOLATION LEVEL READ COMMITTED";
                let mut db = SqlTx::Postgres(writer.begin_with(begin).await?);
                db.execute_script(POSTGRES_LOCK_WRITERS).await?;
                Ok(db)
            }
        }
    }

    /// Begins a transaction for rows that belong to one hub. On PostgreSQL it waits for no other
    /// writer.
    pub async fn begin_concurrent_write(&self) -> Result<SqlTx> {
        match self {
            Self::Sqlite { .. } => self.begin_write().await,
            Self::Postgres { readers, .. } => Ok(SqlTx::Postgres(readers.begin().await?)),
        }
    }

    /// Waits for the running transactions to end, and closes every connection.
    pub async fn close(&self) {
        match self {
            Self::Sqlite { readers, writer } => {
                readers.close().await;
                writer.close().await;
            }
            Self::Postgres { readers, writer } => {
                readers.close().await;
                writer.close().await;
            }
        }
    }
}
