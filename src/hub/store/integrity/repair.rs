//! Repairs what an inspection has found, and lets an admin accept damage that cannot be repaired.

use super::checksums::Checksums;
use super::mark::HistoryMark;
use crate::store::commit_log::{self, CommitFlags};
use crate::store::connection::args;
use crate::store::schema::migrate::create_missing_tables;
use crate::store::schema::{
    APPLICANTS, AUDIT, CENSUSES, EVENTS, INVENTORIES, LOOKUPS, ROW_DIGESTS, STATUSES, Table,
};
use crate::store::{Damage, Error, Result, Store, Tx};

/// The problems that an inspection found and that the store can repair by itself.
pub struct RepairsNeeded {
    /// The rebuildable tables that do not match their checksums, in the schema's order.
    pub tables_to_rebuild: Vec<&'static Table>,
    /// Whether the last commit came from a release that keeps no checksums. That is not damage.
    pub lacks_checksums: bool,
    /// Whether the commit log lacks the commit that wrote the checksums.
    pub lacks_last_commit: bool,
    /// Whether the database is an older copy.
    pub has_lost_history: bool,
}

impl RepairsNeeded {
    /// Returns whether any of the problems is damage.
    pub fn is_for_damage(&self) -> bool {
        !self.tables_to_rebuild.is_empty() || self.lacks_last_commit || self.has_lost_history
    }
}

impl Store {
    /// Makes the repairs in one transaction. The caller holds the write lock.
    ///
    /// Another hub may have made the same repairs since the inspection, so each problem is checked
    /// again first.
    pub(super) async fn repair(&self, repairs: RepairsNeeded) -> Result<()> {
        self.check_file_locked().await?;
        let now = jiff::Timestamp::now().as_second();
        let mut tx = Tx::unchecked(self, self.pools.begin_write().await?);
        tx.bypasses_cache = true;

        // Any commit, even an empty one, brings the commit log and the checksums back in step.
        let mut needs_commit = repairs.lacks_last_commit;
        if tx.checksums().await?.sums.is_none() {
            tx.recompute_all_checksums().await?;
            needs_commit = true;
        }

        // The reverse order puts `row_digests` first. Rebuilding the others reads rows through it.
        for table in repairs.tables_to_rebuild.into_iter().rev() {
            if tx.needs_rebuild(table).await? {
                tx.rebuild(table, now).await?;
                needs_commit = true;
            }
        }

        if let Some(mark) = self.integrity.mark.get()
            && let Some(loss) = tx.history_lost_since(&mark).await?
        {
            tx.handle_lost_history(loss, &mark, now).await?;
            needs_commit = true;
        } else if !tx.is_blank().await? {
            let version = tx.checksums().await?.version;
            let mark = HistoryMark::read(&mut tx.db, version).await?;
            self.integrity.mark.set(mark);
        }

        if needs_commit {
            tx.commit().await?;
        }
        self.save_history_mark().await;
        Ok(())
    }

    /// Begins a transaction that accepts the rows that it finds as the right ones, whatever the
    /// checksums and the history mark say. A missing table counts as empty.
    pub async fn write_unverified(&self) -> Result<Tx> {
        let write_lock = self.write_lock.clone().lock_owned().await;
        let mut tx = Tx::unchecked(self, self.pools.begin_write().await?);
        tx.write_lock = Some(write_lock);
        tx.bypasses_cache = true;
        create_missing_tables(&mut tx.db).await?;

        // Any of the three records of the last commit may be damaged, so the highest one counts.
        let log_version = commit_log::latest(&mut tx.db)
            .await?
            .map_or(0, |commit| commit.version);
        let checksums_version = match Checksums::read(&mut tx.db, &self.key).await {
            Ok(checksums) => checksums.version,
            Err(Error::Damaged(_)) => 0,
            Err(other) => return Err(other),
        };
        let mark_version = self.integrity.mark.get().map_or(0, |mark| mark.commit);

        tx.checksums = Some(Checksums {
            version: log_version.max(checksums_version).max(mark_version),
            sums: None,
        });
        tx.recompute_all_checksums().await?;
        Ok(tx)
    }
}

impl Tx {
    /// Returns whether a rebuildable table does not match its checksum. For a vital table a
    /// mismatch is an error.
    pub(super) async fn needs_rebuild(&mut self, table: &Table) -> Result<bool> {
        match self.verify_table(table).await {
            Ok(()) => Ok(false),
            Err(Error::Damaged(Damage::Table { .. })) if !table.is_vital() => Ok(true),
            Err(other) => Err(other),
        }
    }

    /// Makes a damaged table match its checksum again, which for most tables means emptying it, and
    /// tells the operators.
    async fn rebuild(&mut self, table: &Table, now: i64) -> Result<()> {
        let message = format!(
            "the table {} did not hold what the hub wrote; {}",
            table.name,
            consequence_of_rebuilding(table)
        );

        match *table {
            ROW_DIGESTS => self.rebuild_row_digests().await?,
            // What is left of the audit log is worth more than an empty one.
            AUDIT => {
                self.recompute_checksum(table).await?;
                self.add_audit_entry(now, "(hub)", "damage found", &message)
                    .await?;
            }
            _ => {
                self.prepare_to_clear(table, now).await?;
                self.clear_table(table).await?;
                if table.has_row_digests() {
                    self.rebuild_row_digests().await?;
                }
                // A reload ends every hub's links, so each agent reconnects and reports in full.
                self.flags |= CommitFlags::RELOAD;
            }
        }
        self.warn_operators(now, "TableRebuilt", &message);
        Ok(())
    }

    /// Resets whatever refers to the rows of a table that is about to be emptied. Forgetting a
    /// cluster's last receipt lets the same receipt be acknowledged again, to refill the table.
    async fn prepare_to_clear(&mut self, table: &Table, now: i64) -> Result<()> {
        match *table {
            STATUSES => {
                self.edit_stored_clusters(|cluster| cluster.receipt = None)
                    .await
            }
            INVENTORIES => {
                self.edit_stored_clusters(|cluster| {
                    cluster.apis_digest.clear();
                    cluster.recipient_digest = None;
                    cluster.receipt = None;
                })
                .await
            }
            CENSUSES => {
                self.edit_stored_clusters(|cluster| {
                    cluster.census_digest = None;
                    cluster.receipt = None;
                })
                .await
            }
            EVENTS => {
                // The damaged rows go first, so that their sequences do not decide the next one.
                self.db.execute("DELETE FROM events", args![]).await?;
                self.skip_event_sequences(now).await
            }
            _ => Ok(()),
        }
    }
}

/// Tells an operator what follows from rebuilding a table.
fn consequence_of_rebuilding(table: &Table) -> &'static str {
    match *table {
        STATUSES => {
            "agents report again, and offline sites have no status until a receipt is acknowledged"
        }
        INVENTORIES | CENSUSES => "agents send theirs again, and offline sites with a receipt",
        APPLICANTS => "sites that wait for approval ask again",
        LOOKUPS => "repositories are asked again",
        EVENTS => "earlier events are lost",
        AUDIT => "entries before this time may be missing or wrong",
        _ => "it was computed again",
    }
}
