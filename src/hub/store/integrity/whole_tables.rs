//! Verifies and recomputes the checksums of whole tables.

use futures::TryStreamExt;
use sqlx::AssertSqlSafe;

use super::checked_reads::decode_error_as_damage;
use super::checked_writes::row_digests_entry;
use super::checksums::TableSums;
use crate::store::connection::{Record, Value, args};
use crate::store::schema::{ROW_DIGESTS, Table, all_tables};
use crate::store::{Result, Tx};

impl Tx {
    /// Streams a whole table through `visit`, and returns the sums of the rows that it found.
    async fn scan(
        &mut self,
        table: &Table,
        mut visit: impl FnMut(&[Value]) + Send,
    ) -> Result<TableSums> {
        let select = format!("SELECT {} FROM {}", table.columns, table.name);
        let mut rows = self
            .db
            .fetch::<Record>(AssertSqlSafe(select), args![])
            .map_err(|error| decode_error_as_damage(table, error));

        let mut sums = TableSums::default();
        while let Some(Record(row)) = rows.try_next().await? {
            sums.add(table, &row);
            visit(&row);
            // Hashing a large table must not keep other tasks from this thread.
            tokio::task::coop::consume_budget().await;
        }
        Ok(sums)
    }

    /// Fails with `Error::Damaged` if the table does not match its checksum.
    pub(in crate::store) async fn verify_table(&mut self, table: &Table) -> Result<()> {
        let Some(sums) = &self.checksums().await?.sums else {
            return Ok(());
        };
        let written = sums.of_table(table);
        let found = self.scan(table, |_| {}).await?.of_table(table);
        Ok(found.verify(table, written)?)
    }

    /// Accepts a table's present rows as the right ones, by computing its checksum from them.
    pub(super) async fn recompute_checksum(&mut self, table: &Table) -> Result<()> {
        let found = self.scan(table, |_| {}).await?;
        if let Some(sums) = &mut self.checksums().await?.sums {
            sums.replace_table(table, found);
        }
        Ok(())
    }

    /// Accepts the present rows of all tables as the right ones.
    pub(in crate::store) async fn recompute_all_checksums(&mut self) -> Result<()> {
        self.checksums().await?.sums = Some(TableSums::default());
        for table in all_tables() {
            if table.has_checksum() {
                self.recompute_checksum(table).await?;
            }
        }
        self.rebuild_row_digests().await
    }

    /// Deletes all of a table's rows without reading them, so it works even if they are unreadable.
    /// It leaves their entries in `row_digests`.
    pub(super) async fn clear_table(&mut self, table: &Table) -> Result<()> {
        let delete = format!("DELETE FROM {}", table.name);
        self.db.execute(AssertSqlSafe(delete), args![]).await?;
        self.recompute_checksum(table).await
    }

    /// Fills `row_digests` anew from the present rows of the tables that it covers.
    pub(super) async fn rebuild_row_digests(&mut self) -> Result<()> {
        self.clear_table(&ROW_DIGESTS).await?;
        for table in all_tables() {
            if table.has_row_digests() {
                let mut entries = Vec::new();
                self.scan(table, |row| entries.push(row_digests_entry(table, row)))
                    .await?;
                self.upsert_and_update_sum(&ROW_DIGESTS, entries).await?;
            }
        }
        Ok(())
    }
}
