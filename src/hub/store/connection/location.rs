//! Where the database is.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use sqlx::postgres::PgConnectOptions;

use crate::store::{Error, Result};

/// The database to open. It is displayed without any password.
#[derive(Clone)]
pub enum DatabaseLocation {
    /// An SQLite file.
    Sqlite(PathBuf),
    /// A PostgreSQL server, which several hubs can share.
    Postgres(Box<PgConnectOptions>),
}

impl FromStr for DatabaseLocation {
    type Err = Error;

    /// Parses a PostgreSQL URL. The error never quotes the URL, because that holds a password.
    fn from_str(url: &str) -> Result<Self> {
        let options: PgConnectOptions = url.parse().map_err(|_| Error::BadUrl)?;
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(Error::BadUrl);
        }
        Ok(Self::Postgres(Box::new(
            options.application_name("towline"),
        )))
    }
}

impl fmt::Display for DatabaseLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(options) => write!(
                f,
                "the database {} on {}:{}",
                options.get_database().unwrap_or(options.get_username()),
                options.get_host(),
                options.get_port()
            ),
        }
    }
}
