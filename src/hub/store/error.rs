//! The store's errors, including the ways in which the database can be damaged.

use std::fmt;
use std::path::PathBuf;

use sqlx::error::DatabaseError;
use sqlx::sqlite::SqliteError;

use super::connection::{PostgresError, UrlError};

const SQLITE_CORRUPT: i32 = 11;
const SQLITE_NOTADB: i32 = 26;
/// The low byte of one of SQLite's extended result codes is its primary code.
const SQLITE_PRIMARY_CODE_MASK: i32 = 0xff;

const RESTORE_ADVICE: &str =
    "put a sound copy of the whole database back, or run `towline restore` with a backup";

/// The result of an operation of the store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation of the store failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A connection or a query failed. Trying again later may work.
    #[error("the hub's database failed: {0}")]
    Database(sqlx::Error),
    /// No PostgreSQL server can be used at present.
    #[error("the hub's database failed: {0}")]
    Postgres(PostgresError),
    /// The database has this format, which is too new to open.
    #[error(
        "the database has format {0} by its table formats, which a newer towline wrote and this \
         one cannot use; run that version, or restore a backup"
    )]
    FormatTooNew(i64),
    #[error(
        "--database-url must be of the form \
         postgres://USER:PASSWORD@HOST:PORT[,HOST:PORT...]/DATABASE: {0}"
    )]
    BadUrl(UrlError),
    #[error("cannot copy the database before migrating it: {0}")]
    CopyBeforeMigration(std::io::Error),
    /// The backup that is being restored is not valid. The caller puts its name before the message.
    #[error("it is damaged or cut short")]
    DamagedBackup,
    #[error("a backup was given up, because its reader left or took nothing for five minutes")]
    BackupNotRead,
    /// A row cannot be decoded. The text says where and not why, because a parser's message could
    /// quote secret values.
    #[error("the hub's database holds a row that cannot be read ({0})")]
    Unreadable(String),
    /// The row with this label cannot be decrypted.
    #[error("cannot decrypt {0}: keys/data.key is not the key that this database was written with")]
    WrongKey(String),
    #[error(transparent)]
    Damaged(#[from] Damage),
    /// The credential of this kind and name may have been revoked in history that was lost.
    #[error(
        "the {0} {1} is not confirmed since the hub was restored; if it was not revoked, an admin \
         at the hub runs `towline hub confirm {0}/{1}`, or `--all`"
    )]
    Unconfirmed(CredentialKind, String),
}

impl Error {
    /// Returns whether the database is out of reach, which says nothing about its content.
    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::Database(_) | Self::Postgres(_))
    }
}

impl From<PostgresError> for Error {
    fn from(error: PostgresError) -> Self {
        Self::Postgres(error)
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match sqlite_corruption(&error) {
            Some(damage) => Self::Damaged(damage),
            None => Self::Database(error),
        }
    }
}

/// Returns the damage, if the error is SQLite's report of a corrupt file.
fn sqlite_corruption(error: &sqlx::Error) -> Option<Damage> {
    let cause: &SqliteError = error.as_database_error()?.try_downcast_ref()?;
    let extended_code: i32 = cause.code()?.parse().ok()?;
    match extended_code & SQLITE_PRIMARY_CODE_MASK {
        SQLITE_CORRUPT | SQLITE_NOTADB => {
            Some(Damage::CorruptSqliteFile(cause.message().to_owned()))
        }
        _ => None,
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(format!("JSON, column {}", error.column()))
    }
}

impl From<towline_model::Invalid> for Error {
    fn from(error: towline_model::Invalid) -> Self {
        Self::Unreadable(error.0)
    }
}

/// A way in which the database differs from how the hub left it. Each message gives the remedy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    /// A table does not hold what the hub wrote. `finding` completes the sentence "the table X …".
    #[error(
        "the hub's database is damaged: the table {table} {finding}; {RESTORE_ADVICE}; \
         with neither, `towline hub accept-loss` goes on with what is left"
    )]
    Table {
        table: &'static str,
        finding: String,
    },
    /// The database's format is unknown, so not even `accept-loss` can work with it.
    #[error("the hub's database is damaged: the table {table} {finding}; {RESTORE_ADVICE}")]
    Schema {
        table: &'static str,
        finding: &'static str,
    },
    /// SQLite says that its file is corrupt, with this message.
    #[error("the hub's database, hub.db, is damaged: {0}; {RESTORE_ADVICE}")]
    CorruptSqliteFile(String),
    /// The database was replaced by one of this older format while the hub ran.
    #[error(
        "the hub's database was put back to format {0}, by its table formats; \
         start the hub again, to migrate it"
    )]
    OlderFormat(usize),
    /// A newer hub migrated the database to this format while this hub ran.
    #[error(
        "the hub's database now has format {0}, by its table formats, \
         and only a newer towline can use that"
    )]
    NewerFormat(i64),
    /// Everything that the hub wrote is gone.
    #[error(
        "the hub's database is empty, though it has held this hub; {RESTORE_ADVICE}; \
         to start afresh with the same keys, run `towline hub accept-loss`"
    )]
    Empty,
    /// One of SQLite's files is lost. `action` says what was done to it, such as "deleted".
    #[error("{} was {action} while the hub had it open", path.display())]
    File { path: PathBuf, action: &'static str },
}

/// The kinds of credential that an admin has to confirm after a restore.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CredentialKind {
    /// A site's key.
    Cluster,
    /// An operator config.
    Operator,
    /// A join token.
    Token,
}

/// These names are also stored, in the ids of the table `unconfirmed`.
impl fmt::Display for CredentialKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cluster => "cluster",
            Self::Operator => "operator",
            Self::Token => "token",
        })
    }
}
