//! Compares the whole database with what the hub wrote, and stops or resumes the store's work by
//! the result.

use std::path::PathBuf;

use towline_model::text::one_line;

use super::repair::RepairsNeeded;
use crate::store::connection::{SqlTx, args};
use crate::store::schema::migrate::{FORMAT, FORMAT_UNKNOWN, read_format};
use crate::store::schema::{FORMATS, all_tables};
use crate::store::{Damage, Error, Result, Store, Tx, commit_log};

const MAX_SQLITE_MESSAGE_BYTES: usize = 200;

/// How much an inspection reads.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Depth {
    /// It reads every table that has a checksum.
    Tables,
    /// It also runs SQLite's own check of every page in the file.
    TablesAndPages,
}

impl Store {
    /// Inspects the database, and repairs what can be repaired. It reads from one snapshot, and
    /// holds up no writer unless there is something to repair.
    pub async fn inspect(&self) -> Result<()> {
        let depth = if self.damage().is_some() {
            Depth::TablesAndPages
        } else {
            Depth::Tables
        };
        let repairs = self.examine_and_record(depth).await?;
        if repairs.is_for_damage() || repairs.lacks_checksums {
            let _write_lock = self.write_lock.lock().await;
            self.repair(repairs).await?;
        }
        Ok(())
    }

    /// Inspects and repairs the database without loading the cache. This is for commands that work
    /// on the database beside the hub.
    pub async fn inspect_and_repair(&self) -> Result<()> {
        let _write_lock = self.write_lock.lock().await;
        self.recover_locked().await
    }

    /// Inspects the database in full, and repairs it. The caller holds the write lock.
    pub(in crate::store) async fn recover_locked(&self) -> Result<()> {
        let repairs = self.examine_and_record(Depth::TablesAndPages).await?;
        self.repair(repairs).await
    }

    /// Returns the damage that keeps transactions from beginning, if there is any.
    pub fn damage(&self) -> Option<Damage> {
        self.integrity.check().err()
    }

    /// Waits until a query has met something that may be damage, and an inspection is urgent.
    pub async fn inspection_requested(&self) {
        self.integrity.inspection_requested.notified().await;
    }

    /// Returns whether the database holds neither a hub nor the remains of one. It fails if a table
    /// is missing.
    pub async fn is_blank(&self) -> Result<bool> {
        let mut tx = Tx::unchecked(self, self.pools.begin_read().await?);
        check_schema(&mut tx.db).await?;
        tx.is_blank().await
    }

    /// Fails if SQLite's file was deleted, replaced or overwritten. It also empties a large log
    /// that a reader still needed at the last commit.
    pub async fn check_sqlite_file(&self) -> Result<()> {
        let Some(file) = &self.integrity.sqlite_file else {
            return Ok(());
        };
        let _write_lock = self.write_lock.lock().await;
        self.check_file_locked().await?;
        if file.has_large_log() {
            file.shrink_log().await;
            file.accept_current_state();
        }
        Ok(())
    }

    /// Fails if SQLite's file was deleted, replaced or overwritten. The caller holds the write
    /// lock.
    pub(in crate::store) async fn check_file_locked(&self) -> Result<()> {
        self.integrity.check_file_not_lost()?;
        let Some(file) = &self.integrity.sqlite_file else {
            return Ok(());
        };
        if !file.was_modified_externally() {
            return Ok(());
        }

        // Another process wrote to the file. Only its content can tell whether that was harmless.
        let was_damaged = self.damage().is_some();
        match self.examine(Depth::TablesAndPages).await {
            // Damage that was known before is no sign that this is another file.
            Err(Error::Damaged(_)) if was_damaged => {}
            Ok(repairs) if !repairs.is_for_damage() => {
                let mut writer = self.pools.begin_write().await?;
                writer.clear_page_cache().await?;
            }
            Ok(_) | Err(Error::Damaged(_)) => {
                *self.integrity.known_damage() = Some(file.overwritten());
            }
            Err(other) => return Err(other),
        }
        file.accept_current_state();
        Ok(self.integrity.check_file_not_lost()?)
    }

    /// Saves what this process can still read of an SQLite file that was deleted or replaced.
    /// Returns the path of the copy, if one could be made.
    pub async fn rescue_sqlite_file(&self) -> Option<PathBuf> {
        self.integrity.sqlite_file.as_ref()?.rescue().await
    }

    /// Examines the database. Damage that cannot be repaired stops all transactions, and finding
    /// none lets them begin again.
    async fn examine_and_record(&self, depth: Depth) -> Result<RepairsNeeded> {
        self.integrity.check_file_not_lost()?;
        let result = self.examine(depth).await;
        self.integrity.check_file_not_lost()?;

        match &result {
            Ok(_) => *self.integrity.known_damage() = None,
            Err(Error::Damaged(damage)) => {
                *self.integrity.known_damage() = Some(damage.clone());
                self.cache.invalidate();
            }
            // A failed query says nothing about the database's content.
            Err(_) => {}
        }
        result
    }

    /// Returns what needs repair, or fails with damage that cannot be repaired. It changes nothing.
    async fn examine(&self, depth: Depth) -> Result<RepairsNeeded> {
        // The mark is read before the snapshot is taken, so a sound snapshot has all that it notes.
        let mark = self.integrity.mark.get();
        let mut tx = Tx::unchecked(self, self.pools.begin_read().await?);

        if tx.db.is_postgres() {
            // An inspection must give way to the loading of a dump, and not deadlock with it.
            tx.db
                .execute_script("SET LOCAL lock_timeout = '200ms'")
                .await?;
        } else {
            tx.db.clear_page_cache().await?;
            if depth == Depth::TablesAndPages {
                check_sqlite_pages(&mut tx.db).await?;
            }
        }
        check_schema(&mut tx.db).await?;
        if mark.is_some() && tx.is_blank().await? {
            return Err(Damage::Empty.into());
        }

        let checksums = tx.checksums().await?;
        let lacks_checksums = checksums.sums.is_none();
        let checksums_version = checksums.version;
        let lacks_last_commit = commit_log::latest(&mut tx.db)
            .await?
            .is_none_or(|commit| commit.version != checksums_version);

        let mut tables_to_rebuild = Vec::new();
        for table in all_tables() {
            if table.has_checksum() && tx.needs_rebuild(table).await? {
                tables_to_rebuild.push(table);
            }
        }

        let has_lost_history = match &mark {
            Some(mark) => tx.history_lost_since(mark).await?.is_some(),
            None => false,
        };
        Ok(RepairsNeeded {
            tables_to_rebuild,
            lacks_checksums,
            lacks_last_commit,
            has_lost_history,
        })
    }
}

impl Tx {
    /// Returns whether no hub has finished its first start in this database, or everything that one
    /// wrote is gone.
    pub async fn is_blank(&mut self) -> Result<bool> {
        let select = "SELECT CAST(1 AS BIGINT)
            WHERE EXISTS (SELECT 1 FROM settings)
               OR EXISTS (SELECT 1 FROM keys)
               OR EXISTS (SELECT 1 FROM operators)
               OR EXISTS (SELECT 1 FROM clusters)
               OR EXISTS (SELECT 1 FROM profiles)";
        let has_content = self.db.exists(select, args![]).await?;
        Ok(!has_content)
    }
}

async fn check_sqlite_pages(db: &mut SqlTx) -> Result<()> {
    let answer = db
        .fetch_scalar::<String>("PRAGMA quick_check(1)", args![])
        .await?;
    match answer {
        Some(problem) if problem != "ok" => {
            Err(Damage::CorruptSqliteFile(one_line(&problem, MAX_SQLITE_MESSAGE_BYTES)).into())
        }
        _ => Ok(()),
    }
}

/// Fails unless the database has every table, in a format that this hub can use.
async fn check_schema(db: &mut SqlTx) -> Result<()> {
    let existing = db.table_names().await?;
    if !all_tables().any(|table| existing.contains(table.name)) {
        return Err(Damage::Empty.into());
    }

    // The format is checked first, because an older format explains a missing table.
    if existing.contains(FORMATS.name) {
        match read_format(db, FORMAT).await {
            Ok(0) => return Err(FORMAT_UNKNOWN.into()),
            Ok(format) if format < FORMAT => return Err(Damage::OlderFormat(format).into()),
            Ok(_) => {}
            Err(Error::FormatTooNew(format)) => return Err(Damage::NewerFormat(format).into()),
            Err(other) => return Err(other),
        }
    }

    match all_tables().find(|table| !existing.contains(table.name)) {
        Some(table) => Err(table.damage("is missing").into()),
        None => Ok(()),
    }
}
