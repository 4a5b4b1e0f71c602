//! Tells a database that has been lost from one that is new. A hub that started afresh over a lost
//! database would know none of its sites, so it refuses to.

use std::fmt::Display;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::anyhow;
use towline_model::text::format_age;

use super::files::{
    ADMIN_CONFIG_FILE, DATABASE_FILE, FIRST_START_FILE, KEYS_IN_USE_FILE, MARK_FILE,
    POSTGRESQL_MARKER_FILE, WAL_FILE,
};
use super::key_files::KeyFiles;

/// Each of these files shows that a hub has run in the directory.
const TRACES_OF_USE: [&str; 6] = [
    MARK_FILE,
    ADMIN_CONFIG_FILE,
    KEYS_IN_USE_FILE,
    POSTGRESQL_MARKER_FILE,
    WAL_FILE,
    DATABASE_FILE,
];
/// A replica whose keys come from a Secret keeps no trace of its own. Keys that are older than this
/// are taken to have been used.
const MAX_UNUSED_KEY_AGE_SECONDS: i64 = 7 * 86_400;

/// The way in which a database has no content.
#[derive(Clone, Copy)]
pub enum Absence {
    Missing,
    Empty,
}

/// Returns how the SQLite file is absent, or `None` if it has content. SQLite must not open an
/// absent file: it would make a new database of it, and drop its log.
pub fn sqlite_file_absence(path: &Path) -> Option<Absence> {
    match fs::metadata(path.join(DATABASE_FILE)) {
        Ok(file) if file.len() == 0 => Some(Absence::Empty),
        Err(error) if error.kind() == ErrorKind::NotFound => Some(Absence::Missing),
        _ => None,
    }
}

/// Evidence, in words, that a hub has run with a data directory before.
pub struct EarlierUse(String);

impl EarlierUse {
    /// Looks for evidence in the directory. Returns `None` on a first start.
    pub fn find(path: &Path, now: i64) -> Option<Self> {
        if path.join(FIRST_START_FILE).exists() {
            return None;
        }
        for name in TRACES_OF_USE {
            let trace = path.join(name);
            if trace.exists() {
                return Some(Self(format!(
                    "{} shows that a hub has run here",
                    trace.display()
                )));
            }
        }

        let key_age = now - KeyFiles::read(path).ok()?.created()?;
        if key_age <= MAX_UNUSED_KEY_AGE_SECONDS {
            return None;
        }
        Some(Self(format!(
            "the keys are {} old",
            format_age(key_age as u64)
        )))
    }

    /// Returns the error that says that `database` has been lost, and what can be done.
    pub fn lost_database_error(&self, database: impl Display, absence: Absence) -> anyhow::Error {
        let state = match absence {
            Absence::Missing => "missing",
            Absence::Empty => "empty",
        };
        anyhow!(
            "{database} is {state}, but {}; put the database back, or run `towline restore` with \
             a backup; to start afresh, use an empty data directory with new keys, or keep these \
             with `towline hub accept-loss`",
            self.0
        )
    }
}
