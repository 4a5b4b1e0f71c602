//! Compares the database with what the hub wrote. What can be rebuilt is rebuilt. For the rest the store refuses all
//! work, by the table's name, until an inspection finds it sound again.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use super::db::{Db, args};
use super::file::DatabaseFile;
use super::mark::{Loss, MarkFile};
use super::tables::{
    self, APPLICANTS, AUDIT, CENSUSES, EVENTS, INVENTORIES, LOOKUPS, ROW_DIGESTS, STATUSES, Table,
};
use super::{Damage, Error, Event, FORMAT, Result, Store, Tx, history, migrate, mirror};

/// What a store and its transactions know of the database's soundness.
pub struct Integrity {
    /// While there is one, no transaction begins.
    damage: Mutex<Option<Damage>>,
    /// A read has met a row that the hub did not write.
    pub suspicion: Notify,
    pub mark: MarkFile,
    /// `None` for PostgreSQL.
    pub file: Option<DatabaseFile>,
}

/// What an inspection has found that can be mended.
#[derive(Default)]
struct Findings {
    to_rebuild: Vec<&'static Table>,
    lacks_checksums: bool,
    lacks_last_commit: bool,
    loss: Option<Loss>,
}

impl Findings {
    fn is_damaged(&self) -> bool {
        !self.to_rebuild.is_empty() || self.lacks_last_commit || self.loss.is_some()
    }
}

impl Integrity {
    pub fn new(mark: MarkFile, file: Option<DatabaseFile>) -> Self {
        Self {
            damage: Mutex::default(),
            suspicion: Notify::new(),
            mark,
            file,
        }
    }

    fn damage(&self) -> MutexGuard<'_, Option<Damage>> {
        self.damage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A file that was lost stays lost, since this process cannot open it anew.
    fn check_file(&self) -> std::result::Result<(), Damage> {
        let mut damage = self.damage();
        if let Some(lost @ Damage::File { .. }) = &*damage {
            return Err(lost.clone());
        }
        self.file
            .as_ref()
            .map_or(Ok(()), DatabaseFile::check)
            .inspect_err(|lost| *damage = Some(lost.clone()))
    }

    pub fn check(&self) -> std::result::Result<(), Damage> {
        self.check_file()?;
        self.damage().clone().map_or(Ok(()), Err)
    }

    /// A commit may move SQLite's log into the file. That must not hide what another process did to the file before it.
    pub async fn commit(&self, db: Db) -> Result<()> {
        let untouched = self.file.as_ref().filter(|file| !file.was_touched());
        let committed = db.commit().await;
        if let Some(file) = untouched {
            file.note_write();
        }
        committed
    }
}

pub async fn table_names(db: &mut Db) -> Result<BTreeSet<String>> {
    let select = if db.is_shared() {
        "SELECT relname::text FROM pg_class WHERE relkind IN ('r', 'p') AND pg_table_is_visible(oid)"
    } else {
        "SELECT name FROM sqlite_master WHERE type = 'table'"
    };
    Ok(db
        .all::<(String,)>(select, args![])
        .await?
        .into_iter()
        .map(|(name,)| name)
        .collect())
}

impl Tx {
    pub(super) async fn check_schema(&mut self) -> Result<()> {
        let present = table_names(&mut self.db).await?;
        if tables::all().all(|table| !present.contains(table.name)) {
            return Err(Damage::Empty.into());
        }
        if present.contains(tables::FORMATS.name) {
            match migrate::check(&mut self.db, FORMAT).await {
                Ok(0) => return Err(migrate::NO_FORMAT.into()),
                Ok(format) if format < FORMAT => return Err(Damage::OlderFormat(format).into()),
                Ok(_) => {}
                Err(Error::TooNew(format)) => return Err(Damage::NewerFormat(format).into()),
                Err(other) => return Err(other),
            }
        }
        match tables::all().find(|table| !present.contains(table.name)) {
            Some(table) => Err(Damage::table(table, "is missing").into()),
            None => Ok(()),
        }
    }

    /// No hub has finished its first start in it, or all that one wrote is gone.
    pub async fn is_blank(&mut self) -> Result<bool> {
        let select = "SELECT CAST(1 AS BIGINT) WHERE EXISTS (SELECT 1 FROM settings) OR EXISTS (SELECT 1 FROM keys)
            OR EXISTS (SELECT 1 FROM operators) OR EXISTS (SELECT 1 FROM clusters) OR EXISTS (SELECT 1 FROM profiles)";
        Ok(self.db.value::<i64>(select, args![]).await?.is_none())
    }

    async fn is_intact(&mut self, table: &Table) -> Result<bool> {
        match self.verify_table(table).await {
            Err(Error::Damaged(Damage::Table { .. })) if !table.is_vital() => Ok(false),
            verified => verified.map(|()| true),
        }
    }

    async fn rebuild(&mut self, table: &Table, now: i64) -> Result<()> {
        let outcome = match table.name {
            name if name == STATUSES.name => {
                // The same receipt can then be acknowledged again.
                self.edit_stored_clusters(|cluster| cluster.receipt = None)
                    .await?;
                "agents report again, and offline sites have no status until a receipt is acknowledged"
            }
            name if name == INVENTORIES.name => {
                self.edit_stored_clusters(|cluster| {
                    cluster.apis_digest.clear();
                    cluster.recipient_digest = None;
                    cluster.receipt = None;
                })
                .await?;
                "agents send theirs again, and offline sites with a receipt"
            }
            name if name == CENSUSES.name => {
                self.edit_stored_clusters(|cluster| {
                    cluster.census_digest = None;
                    cluster.receipt = None;
                })
                .await?;
                "agents send theirs again, and offline sites with a receipt"
            }
            name if name == APPLICANTS.name => "sites that wait for approval ask again",
            name if name == LOOKUPS.name => "repositories are asked again",
            name if name == EVENTS.name => {
                self.db.run("DELETE FROM events", args![]).await?;
                self.skip_event_sequences(now).await?;
                "earlier events are lost"
            }
            name if name == AUDIT.name => "entries before this time may be missing or wrong",
            _ => "it was computed again",
        };
        let message = format!(
            "the table {} did not hold what the hub wrote; {outcome}",
            table.name
        );
        if *table == ROW_DIGESTS {
            self.rebuild_row_digests().await?;
        } else if *table == AUDIT {
            self.accept_table(table).await?;
            self.audit(now, "(hub)", "damage found", &message).await?;
        } else {
            self.clear_table(table).await?;
            if table.has_row_digests() {
                self.rebuild_row_digests().await?;
            }
            // Every hub reads all again and ends its links, so that each agent says all that it has.
            self.subjects |= mirror::RELOAD;
        }
        self.report(now, "TableRebuilt", &message);
        Ok(())
    }

    pub(super) fn report(&mut self, now: i64, reason: &str, message: &str) {
        tracing::warn!("{reason}: {message}");
        self.add_event(Event::new(now, "", true, reason, message));
    }
}

impl Store {
    /// `reads_pages` adds SQLite's own check of the whole file.
    async fn examine(&self, reads_pages: bool) -> Result<Findings> {
        // Before the snapshot, which therefore holds all that the mark knows of.
        let mark = self.integrity.mark.get();
        let mut tx = self.transaction(self.pools.read().await?);
        if tx.db.is_shared() {
            // It must give way to the loading of a dump, and not deadlock with it.
            tx.db
                .run_script("SET LOCAL lock_timeout = '200ms'".to_owned())
                .await?;
        } else {
            tx.db.forget_pages().await?;
            let verdict = if reads_pages {
                tx.db
                    .value::<String>("PRAGMA quick_check(1)", args![])
                    .await?
            } else {
                None
            };
            if let Some(verdict) = verdict.filter(|verdict| verdict != "ok") {
                return Err(Damage::Pages(towline_model::text::one_line(&verdict, 200)).into());
            }
        }
        tx.check_schema().await?;
        if mark.is_some() && tx.is_blank().await? {
            return Err(Damage::Empty.into());
        }
        let mut findings = Findings {
            lacks_checksums: tx.checksums().await?.sums.is_none(),
            ..Findings::default()
        };
        let last_version = mirror::last_commit(&mut tx.db)
            .await?
            .map(|commit| commit.version);
        findings.lacks_last_commit = last_version != Some(tx.checksums().await?.version);
        for table in tables::all() {
            if table.has_checksum() && !tx.is_intact(table).await? {
                findings.to_rebuild.push(table);
            }
        }
        findings.loss = tx.loss_since(mark.as_ref()).await?;
        Ok(findings)
    }

    /// Examines the database, and stops or resumes all work by the result.
    async fn judge(&self, reads_pages: bool) -> Result<Findings> {
        self.integrity.check_file()?;
        let examined = self.examine(reads_pages).await;
        self.integrity.check_file()?;
        match &examined {
            Ok(_) => *self.integrity.damage() = None,
            Err(Error::Damaged(damage)) => {
                *self.integrity.damage() = Some(damage.clone());
                self.mirror.invalidate();
            }
            Err(_) => {}
        }
        examined
    }

    /// The caller has this store's turn to write. Another hub may have mended the same, so each finding is checked again.
    async fn mend(&self, findings: Findings) -> Result<()> {
        self.check_file_in_turn().await?;
        let now = jiff::Timestamp::now().as_second();
        let mut tx = self.transaction(self.pools.write().await?);
        tx.bypasses_mirror = true;
        let mut has_changes = findings.lacks_last_commit;
        if tx.checksums().await?.sums.is_none() {
            tx.compute_checksums().await?;
            has_changes = true;
        }
        // The digests come first, since rebuilding other tables reads rows by them.
        for table in findings.to_rebuild.into_iter().rev() {
            if !tx.is_intact(table).await? {
                tx.rebuild(table, now).await?;
                has_changes = true;
            }
        }
        let mark = self.integrity.mark.get();
        if let (Some(loss), Some(mark)) = (tx.loss_since(mark.as_ref()).await?, &mark) {
            tx.answer_loss(loss, mark, now).await?;
            has_changes = true;
        } else if !tx.is_blank().await? {
            let version = tx.checksums().await?.version;
            self.integrity
                .mark
                .set(history::present_mark(&mut tx.db, version).await?);
        }
        if has_changes {
            tx.commit().await?;
        }
        self.save_mark().await;
        Ok(())
    }

    /// The caller has this store's turn to write.
    pub(super) async fn reload(&self) -> Result<()> {
        self.mirror.invalidate();
        self.mend(self.judge(true).await?).await?;
        self.mirror
            .load(&mut self.pools.read().await?, &self.key)
            .await
    }

    /// Checks and mends the database for a command that works beside the hub, and so needs no fleet in memory.
    pub async fn recover(&self) -> Result<()> {
        let _turn = self.queue.lock().await;
        self.mend(self.judge(true).await?).await
    }

    /// Reads every table from one snapshot, and holds up no write unless there is something to mend.
    pub async fn inspect(&self) -> Result<()> {
        let findings = self.judge(self.damage().is_some()).await?;
        if findings.is_damaged() || findings.lacks_checksums {
            let _turn = self.queue.lock().await;
            self.mend(findings).await?;
        }
        Ok(())
    }

    /// Why no transaction can begin.
    pub fn damage(&self) -> Option<Damage> {
        self.integrity.check().err()
    }

    /// Returns when a read has met damage, which the next inspection should not wait to judge.
    pub async fn await_suspicion(&self) {
        self.integrity.suspicion.notified().await;
    }

    /// Fails if SQLite's file was deleted, replaced or overwritten. The caller has this store's turn to write.
    pub(super) async fn check_file_in_turn(&self) -> Result<()> {
        self.integrity.check_file()?;
        let Some(file) = self
            .integrity
            .file
            .as_ref()
            .filter(|file| file.was_touched())
        else {
            return Ok(());
        };
        let was_sound = self.damage().is_none();
        match self.examine(true).await {
            // Damage that was known before is no sign of another file.
            Err(Error::Damaged(_)) if !was_sound => {}
            Ok(findings) if !findings.is_damaged() => {
                self.pools.write().await?.forget_pages().await?
            }
            Ok(_) | Err(Error::Damaged(_)) => *self.integrity.damage() = Some(file.overwritten()),
            Err(other) => return Err(other),
        }
        file.note_write();
        Ok(self.integrity.check_file()?)
    }

    pub async fn check_file(&self) -> Result<()> {
        if self.integrity.file.is_none() {
            return Ok(());
        }
        let _turn = self.queue.lock().await;
        self.check_file_in_turn().await
    }

    /// After SQLite's file was deleted or replaced, saves what this process can still read of it.
    pub async fn rescue(&self) -> Option<PathBuf> {
        self.integrity.file.as_ref()?.rescue().await
    }

    pub async fn save_mark(&self) {
        self.integrity.mark.save().await;
    }
}
