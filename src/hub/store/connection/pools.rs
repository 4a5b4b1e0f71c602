//! Connections to SQLite or PostgreSQL.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgListener, PgPool, PgPoolOptions};
use sqlx::sqlite::{
    SqliteConnectOptions, SqliteJournalMode, SqlitePool, SqlitePoolOptions, SqliteSynchronous,
};

use super::db::Db;
use super::{Error, Result};

pub const CHANNEL: &str = "towline";
const READERS: u32 = 8;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Location {
    File(PathBuf),
    Server(Box<PgConnectOptions>),
}

impl FromStr for Location {
    type Err = Error;

    /// The URL is never echoed, since it holds a password.
    fn from_str(url: &str) -> Result<Self> {
        let options = url
            .parse::<PgConnectOptions>()
            .ok()
            .filter(|_| url.starts_with("postgres://") || url.starts_with("postgresql://"));
        options
            .map(|options| Self::Server(Box::new(options.application_name("towline"))))
            .ok_or(Error::BadUrl)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Server(options) => write!(
                f,
                "the database {} on {}:{}",
                options.get_database().unwrap_or(options.get_username()),
                options.get_host(),
                options.get_port()
            ),
        }
    }
}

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
    pub async fn connect(location: &Location) -> Result<Self> {
        match location {
            Location::File(path) => {
                let options = SqliteConnectOptions::new()
                    .filename(path)
                    .create_if_missing(true)
                    .journal_mode(SqliteJournalMode::Wal)
                    .synchronous(SqliteSynchronous::Full)
                    .busy_timeout(Duration::from_secs(30));
                // A change to a large fleet touches more pages than the default cache holds, and than a checkpoint waits for.
                let writing = options
                    .clone()
                    .pragma("cache_size", "-32000")
                    .pragma("wal_autocheckpoint", "10000");
                let writer = SqlitePoolOptions::new()
                    .max_connections(1)
                    .connect_with(writing)
                    .await?;
                let readers = SqlitePoolOptions::new()
                    .max_connections(READERS)
                    .connect_lazy_with(options.read_only(true));
                Ok(Self::Sqlite { readers, writer })
            }
            Location::Server(options) => {
                // A pool would retry for its whole timeout, and then not say why.
                drop(sqlx::ConnectOptions::connect(&**options).await?);
                let pool = |size| {
                    PgPoolOptions::new()
                        .max_connections(size)
                        .acquire_timeout(Duration::from_secs(10))
                        .connect_lazy_with(*options.clone())
                };
                Ok(Self::Postgres {
                    readers: pool(READERS + 1),
                    writer: pool(1),
                })
            }
        }
    }

    pub async fn read(&self) -> Result<Db> {
        Ok(match self {
            Self::Sqlite { readers, .. } => Db::Sqlite(readers.begin().await?),
            Self::Postgres { readers, .. } => Db::Postgres(
                readers
                    .begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
                    .await?,
            ),
        })
    }

    /// One at a time, among all hubs. One that freezes while it has the turn loses it after a minute.
    pub async fn write(&self) -> Result<Db> {
        match self {
            Self::Sqlite { writer, .. } => {
                Ok(Db::Sqlite(writer.begin_with("BEGIN IMMEDIATE").await?))
            }
            Self::Postgres { writer, .. } => {
                let mut db = Db::Postgres(
                    writer
                        .begin_with("BEGIN ISOLATION LEVEL READ COMMITTED")
                        .await?,
                );
                let turn = "SET LOCAL idle_in_transaction_session_timeout = '60s'; SELECT pg_advisory_xact_lock(8390045840745063)";
                db.run_script(turn.to_owned()).await.map(|()| db)
            }
        }
    }

    /// For rows that are one hub's own. On PostgreSQL it waits for no other write.
    pub async fn write_aside(&self) -> Result<Db> {
        match self {
            Self::Sqlite { .. } => self.write().await,
            Self::Postgres { readers, .. } => Ok(Db::Postgres(readers.begin().await?)),
        }
    }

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

/// Says when another hub may have written.
pub struct Signals {
    pub(super) pool: PgPool,
    pub(super) listener: Option<PgListener>,
}

impl Signals {
    /// At a notification, and after a second in any case, since one can be lost.
    pub async fn next(&mut self) {
        let due = tokio::time::Instant::now() + POLL_INTERVAL;
        if self.listener.is_none() {
            let listening = async {
                let mut listener = PgListener::connect_with(&self.pool).await.ok()?;
                listener.listen(CHANNEL).await.ok().map(|()| listener)
            };
            self.listener = tokio::time::timeout_at(due + POLL_INTERVAL, listening)
                .await
                .ok()
                .flatten();
        }
        let Some(listener) = &mut self.listener else {
            return tokio::time::sleep_until(due).await;
        };
        match tokio::time::timeout_at(due, listener.try_recv()).await {
            // One look serves all that have come meanwhile.
            Ok(Ok(Some(_))) => {
                while let Ok(Ok(Some(_))) =
                    tokio::time::timeout(Duration::ZERO, listener.try_recv()).await
                {
                    if tokio::time::Instant::now() > due {
                        break;
                    }
                }
            }
            Ok(_) => self.listener = None,
            Err(_) => {}
        }
    }
}
