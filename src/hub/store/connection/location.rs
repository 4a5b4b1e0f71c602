//! Where the database is.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::postgres::PostgresUrl;
use crate::store::{Error, Result};

/// The database to open. It is displayed without any password.
#[derive(Clone)]
pub enum DatabaseLocation {
    /// An SQLite file.
    Sqlite(PathBuf),
    /// A PostgreSQL database, which several hubs can share.
    Postgres(PostgresUrl),
}

impl FromStr for DatabaseLocation {
    type Err = Error;

    /// Parses a PostgreSQL URL. The error never quotes the URL, because that holds a password.
    fn from_str(url: &str) -> Result<Self> {
        let url = PostgresUrl::parse(url, |name| std::env::var(name).ok());
        Ok(Self::Postgres(url.map_err(Error::BadUrl)?))
    }
}

impl fmt::Display for DatabaseLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(url) => url.fmt(f),
        }
    }
}
