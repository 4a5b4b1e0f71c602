//! Makes sure that the hub never acts on a database that is not as it left it.
//!
//! There are three kinds of trouble, each with its own detector:
//!
//! - Rows were added, changed or deleted by something else. `checksums` defines each table's
//!   checksum. `checked_writes` keeps it up to date, `checked_reads` compares reads with it, and
//!   `whole_tables` verifies or recomputes it.
//! - The whole database was replaced by an older copy. `mark` notes the database's progress in a
//!   file outside it, and `history` deals with what was lost.
//! - SQLite's file was deleted or overwritten while it was open. `sqlite_file` watches for that.
//!
//! Start with `inspection`, which runs all of these checks. `repair` then rebuilds what can be
//! rebuilt. For any other damage the store refuses all work, until an inspection finds none.

mod checked_reads;
mod checked_writes;
mod checksums;
mod history;
mod inspection;
mod mark;
mod repair;
mod sqlite_file;
mod versions;
mod whole_tables;

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use super::connection::SqlTx;
use super::{Damage, Result};
pub use checksums::{Checksums, row_digest};
pub use mark::{HistoryMark, MarkFile};
pub use sqlite_file::SqliteFile;
pub use versions::RowsVersion;

/// What a store and its transactions know about the database's soundness.
pub struct Integrity {
    /// While this holds damage, no transaction can begin.
    known_damage: Mutex<Option<Damage>>,
    inspection_requested: Notify,
    pub mark: MarkFile,
    /// This is `None` for PostgreSQL.
    pub sqlite_file: Option<SqliteFile>,
}

impl Integrity {
    pub fn new(mark: MarkFile, sqlite_file: Option<SqliteFile>) -> Self {
        Self {
            known_damage: Mutex::default(),
            inspection_requested: Notify::new(),
            mark,
            sqlite_file,
        }
    }

    fn known_damage(&self) -> MutexGuard<'_, Option<Damage>> {
        self.known_damage
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Brings the next inspection forward, because a query has met something that may be damage.
    pub fn request_inspection(&self) {
        self.inspection_requested.notify_one();
    }

    /// Fails if the database is known to be damaged, or if SQLite's file is lost. It runs no query.
    pub fn check(&self) -> Result<(), Damage> {
        self.check_file_not_lost()?;
        match &*self.known_damage() {
            Some(damage) => Err(damage.clone()),
            None => Ok(()),
        }
    }

    /// Fails if SQLite's file is lost. A lost file stays lost, because this process cannot safely
    /// open another in its place.
    fn check_file_not_lost(&self) -> Result<(), Damage> {
        let mut known_damage = self.known_damage();
        if let Some(lost @ Damage::File { .. }) = &*known_damage {
            return Err(lost.clone());
        }
        if let Some(file) = &self.sqlite_file
            && let Err(lost) = file.check_still_linked()
        {
            *known_damage = Some(lost.clone());
            return Err(lost);
        }
        Ok(())
    }

    /// Commits `db`, and notes that any resulting change to SQLite's file is this process's own.
    pub async fn commit(&self, db: SqlTx) -> Result<()> {
        // A commit may checkpoint SQLite's log into the file. If another process had changed the
        // file before, nothing is noted, since that would hide the other process's change.
        let unmodified_file = self
            .sqlite_file
            .as_ref()
            .filter(|file| !file.was_modified_externally());
        let result = db.commit().await;
        if let Some(file) = unmodified_file {
            file.shrink_log().await;
            file.accept_current_state();
        }
        result
    }
}
