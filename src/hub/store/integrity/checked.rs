//! Reads and writes of the tables that have a checksum.
//!
//! Every write to such a table must go through these methods, which keep its checksum up to date.
//! A checked read returns what the hub wrote, or else an error that names the table.

use std::collections::HashMap;

use futures::TryStreamExt;
use sqlx::AssertSqlSafe;

use super::checksums::{Checksums, RowSum, TableSums, row_digest};
use crate::store::connection::{Record, Value, args};
use crate::store::schema::{OBJECTS, ROW_DIGESTS, Table, all_tables};
use crate::store::{Damage, Error, Result, Tx};

/// Returns the key in `row_digests` that belongs to a row. `row` may be only the row's key.
fn row_digests_key(table: &Table, row: &[Value]) -> Value {
    let digest_of_key = row_digest(table, &row[..table.key_width]);
    format!("{digest_of_key:032x}").into()
}

/// Returns the row of `row_digests` that belongs to a row.
fn row_digests_entry(table: &Table, row: &[Value]) -> Vec<Value> {
    let digest = row_digest(table, row);
    args![row_digests_key(table, row), format!("{digest:032x}")]
}

/// Returns a batched statement that inserts rows or replaces those with the same keys.
fn upsert_statement(table: &Table) -> String {
    let assignments: Vec<String> = table
        .column_names()
        .skip(table.key_width)
        .map(|column| format!("{column} = excluded.{column}"))
        .collect();
    let action = if assignments.is_empty() {
        "NOTHING".to_owned()
    } else {
        format!("UPDATE SET {}", assignments.join(", "))
    };
    format!(
        "INSERT INTO {} ({}) VALUES .. ON CONFLICT ({}) DO {action}",
        table.name,
        table.columns,
        table.key_columns()
    )
}

/// Turns a failure to decode a row into damage to its table, and leaves other errors as they are.
fn decode_error_as_damage(table: &Table, error: Error) -> Error {
    match error {
        Error::Database(sqlx::Error::ColumnDecode { .. }) => {
            table.damage("has a row that cannot be read").into()
        }
        other => other,
    }
}

/// Reading.
impl Tx {
    /// Returns the checksums, including the effect of this transaction's writes so far.
    pub(in crate::store) async fn checksums(&mut self) -> Result<&mut Checksums> {
        let checksums = match self.checksums.take() {
            Some(checksums) => checksums,
            None => Checksums::read(&mut self.db, &self.key).await?,
        };
        Ok(self.checksums.insert(checksums))
    }

    /// Returns the rows that have these keys, in any order and without checking them.
    pub(in crate::store) async fn unchecked_rows(
        &mut self,
        table: &Table,
        keys: Vec<Vec<Value>>,
    ) -> Result<Vec<Record>> {
        // Both databases name the columns of `VALUES` column1, column2 and so on.
        let conditions: Vec<String> = table
            .key_names()
            .zip(1..)
            .map(|(column, number)| format!("{column} = wanted.column{number}"))
            .collect();
        // With a cross join, SQLite looks each key up and does not scan the table.
        let select = format!(
            "SELECT {} FROM (VALUES ..) AS wanted CROSS JOIN {} WHERE {}",
            table.columns,
            table.name,
            conditions.join(" AND ")
        );
        self.db.fetch_batched(&select, keys).await
    }

    /// Returns the row that has this key, without checking it.
    pub(in crate::store) async fn unchecked_row(
        &mut self,
        table: &Table,
        key: Vec<Value>,
    ) -> Result<Option<Record>> {
        Ok(self.unchecked_rows(table, vec![key]).await?.pop())
    }

    /// Returns one row of a table that has row digests. `None` means that the hub wrote no such
    /// row, because a lost row is an error.
    pub(in crate::store) async fn checked_row(
        &mut self,
        table: &Table,
        key: Vec<Value>,
    ) -> Result<Option<Record>> {
        Ok(self
            .checked_rows_by_key(table, vec![key])
            .await?
            .pop()
            .flatten())
    }

    /// Works like [`Self::checked_row`] for each of `keys`, and keeps their order.
    pub(in crate::store) async fn checked_rows_by_key(
        &mut self,
        table: &Table,
        keys: Vec<Vec<Value>>,
    ) -> Result<Vec<Option<Record>>> {
        let key_digests: Vec<u128> = keys.iter().map(|key| row_digest(table, key)).collect();
        let mut rows = HashMap::new();
        for row in self.unchecked_rows(table, keys).await? {
            rows.insert(row_digest(table, &row.0[..table.key_width]), row);
        }
        if self.checksums().await?.sums.is_some() {
            self.check_against_row_digests(table, &key_digests, &rows)
                .await?;
        }
        Ok(key_digests
            .iter()
            .map(|digest| rows.get(digest).cloned())
            .collect())
    }

    /// Fails unless `row_digests` lists exactly `rows` for the keys with these digests.
    async fn check_against_row_digests(
        &mut self,
        table: &Table,
        key_digests: &[u128],
        rows: &HashMap<u128, Record>,
    ) -> Result<()> {
        let listed = self.read_row_digests(key_digests).await?;
        for (key_digest, listed) in key_digests.iter().zip(listed) {
            let finding = match (rows.get(key_digest), listed) {
                (None, None) => continue,
                (Some(row), Some(listed)) if row_digest(table, &row.0) == listed => continue,
                (None, Some(_)) => "lacks a row that the table row_digests lists",
                (Some(_), _) => "has a row that the table row_digests does not list",
            };
            return Err(self.report_damage(table.damage(finding)));
        }
        Ok(())
    }

    /// Returns the digest of the row that the hub last wrote under each of `keys`, in their order.
    /// It does not read the rows.
    pub(in crate::store) async fn listed_row_digests(
        &mut self,
        table: &Table,
        keys: &[Vec<Value>],
    ) -> Result<Vec<Option<u128>>> {
        let key_digests: Vec<u128> = keys.iter().map(|key| row_digest(table, key)).collect();
        self.read_row_digests(&key_digests).await
    }

    async fn read_row_digests(&mut self, key_digests: &[u128]) -> Result<Vec<Option<u128>>> {
        let entry_keys = key_digests
            .iter()
            .map(|digest| args![format!("{digest:032x}")])
            .collect();
        // A garbled digest counts as one that matches no row.
        let parse = |text| u128::from_str_radix(text, 16).unwrap_or_default();
        let entries = self.unchecked_rows(&ROW_DIGESTS, entry_keys).await?;
        let mut listed = HashMap::with_capacity(entries.len());
        for entry in &entries {
            listed.insert(parse(entry.text(0)?), parse(entry.text(1)?));
        }
        let digests = key_digests.iter().map(|key| listed.get(key).copied());
        Ok(digests.collect())
    }

    /// Returns a whole table in the order of its key, after checking it against its checksum.
    pub(in crate::store) async fn checked_rows(&mut self, table: &Table) -> Result<Vec<Record>> {
        let select = format!(
            "SELECT {} FROM {} ORDER BY {}",
            table.columns,
            table.name,
            table.key_columns()
        );
        let rows = self.db.fetch_all(AssertSqlSafe(select), args![]).await?;
        if let Some(sums) = &self.checksums().await?.sums {
            let written = sums.of_table(table);
            sum_of(table, &rows)
                .verify(table, written)
                .map_err(|damage| self.report_damage(damage))?;
        }
        Ok(rows)
    }

    /// Works like [`Self::checked_rows`], for the rows of one kind in the table `objects`.
    pub(in crate::store) async fn checked_objects(&mut self, kind: &str) -> Result<Vec<Record>> {
        let select = format!(
            "SELECT {} FROM objects WHERE kind = $1 ORDER BY kind, id",
            OBJECTS.columns
        );
        let rows = self
            .db
            .fetch_all(AssertSqlSafe(select), args![kind])
            .await?;
        if let Some(sums) = &self.checksums().await?.sums {
            let written = sums.of_object_kind(kind);
            sum_of(&OBJECTS, &rows)
                .verify(&OBJECTS, written)
                .map_err(|damage| self.report_damage(damage))?;
        }
        Ok(rows)
    }

    /// Asks for an inspection, which decides whether the damage can be repaired, and returns the
    /// damage as an error.
    fn report_damage(&self, damage: Damage) -> Error {
        self.integrity.request_inspection();
        damage.into()
    }
}

fn sum_of(table: &Table, rows: &[Record]) -> RowSum {
    let mut sums = TableSums::default();
    for Record(row) in rows {
        sums.add(table, row);
    }
    sums.of_table(table)
}

/// Writing.
impl Tx {
    /// Inserts whole rows, replacing those with the same keys. No two may have the same key.
    pub(in crate::store) async fn put_rows(
        &mut self,
        table: &Table,
        rows: Vec<Vec<Value>>,
    ) -> Result<()> {
        if table.has_row_digests() {
            let entries = rows
                .iter()
                .map(|row| row_digests_entry(table, row))
                .collect();
            self.upsert_and_update_sum(&ROW_DIGESTS, entries).await?;
        }
        self.upsert_and_update_sum(table, rows).await
    }

    /// Inserts one whole row, replacing the one with the same key.
    pub(in crate::store) async fn put_row(&mut self, table: &Table, row: Vec<Value>) -> Result<()> {
        self.put_rows(table, vec![row]).await
    }

    /// Inserts whole rows whose keys are new, into a table that has no row digests. It spares the
    /// search for rows to replace, and fails if there is one.
    pub(in crate::store) async fn insert_rows(
        &mut self,
        table: &Table,
        rows: Vec<Vec<Value>>,
    ) -> Result<()> {
        if let Some(sums) = &mut self.checksums().await?.sums {
            for row in &rows {
                sums.add(table, row);
            }
        }
        let insert = format!("INSERT INTO {} ({}) VALUES ..", table.name, table.columns);
        self.db.execute_batched(&insert, rows).await
    }

    /// Inserts those rows whose keys are not taken, into a table that has no row digests and whose
    /// key is one column of text. No two may have the same key.
    pub(in crate::store) async fn insert_missing_rows(
        &mut self,
        table: &Table,
        rows: Vec<Vec<Value>>,
    ) -> Result<()> {
        let insert = format!(
            "INSERT INTO {} ({}) VALUES .. ON CONFLICT DO NOTHING RETURNING {}",
            table.name,
            table.columns,
            table.key_columns()
        );
        let inserted = self.db.fetch_batched(&insert, rows.clone()).await?;
        let keys: Result<std::collections::HashSet<&str>> =
            inserted.iter().map(|row| row.text(0)).collect();
        let keys = keys?;
        if let Some(sums) = &mut self.checksums().await?.sums {
            for row in &rows {
                if matches!(&row[0], Value::Text(key) if keys.contains(key.as_str())) {
                    sums.add(table, row);
                }
            }
        }
        Ok(())
    }

    async fn upsert_and_update_sum(
        &mut self,
        table: &Table,
        mut rows: Vec<Vec<Value>>,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }

        // In the order of the index, one row after another falls on the same page.
        rows.sort_by(|a, b| a[..table.key_width].cmp(&b[..table.key_width]));
        let keys = rows
            .iter()
            .map(|row| row[..table.key_width].to_vec())
            .collect();
        let replaced = self.unchecked_rows(table, keys).await?;
        if let Some(sums) = &mut self.checksums().await?.sums {
            for Record(row) in &replaced {
                sums.subtract(table, row);
            }
            for row in &rows {
                sums.add(table, row);
            }
        }
        self.db
            .execute_batched(&upsert_statement(table), rows)
            .await
    }

    /// Deletes the rows that meet an SQL condition, and returns how many there were.
    pub(in crate::store) async fn delete_where(
        &mut self,
        table: &Table,
        condition: &'static str,
        args: Vec<Value>,
    ) -> Result<u64> {
        // The checksums are loaded first, because the stream below keeps the connection busy.
        self.checksums().await?;
        let mut sums = self
            .checksums
            .as_mut()
            .and_then(|checksums| checksums.sums.as_mut());

        let delete = format!(
            "DELETE FROM {} WHERE {condition} RETURNING {}",
            table.name, table.columns
        );
        let mut deleted = self.db.fetch::<Record>(AssertSqlSafe(delete), args);
        let mut count = 0;
        let mut digest_keys = Vec::new();
        while let Some(Record(row)) = deleted.try_next().await? {
            count += 1;
            if let Some(sums) = &mut sums {
                sums.subtract(table, &row);
            }
            if table.has_row_digests() {
                digest_keys.push(row_digests_key(table, &row));
            }
        }
        drop(deleted);

        self.delete_and_update_sum(&ROW_DIGESTS, digest_keys)
            .await?;
        Ok(count)
    }

    /// Deletes the rows that have these keys, from a table whose key is one column.
    pub(in crate::store) async fn delete_keys(
        &mut self,
        table: &Table,
        keys: Vec<Value>,
    ) -> Result<()> {
        if table.has_row_digests() {
            let digest_keys = keys
                .iter()
                .map(|key| row_digests_key(table, std::slice::from_ref(key)))
                .collect();
            self.delete_and_update_sum(&ROW_DIGESTS, digest_keys)
                .await?;
        }
        self.delete_and_update_sum(table, keys).await
    }

    /// Deletes the rows of one kind that have these ids from the table `objects`, and returns them.
    pub(in crate::store) async fn delete_object_rows(
        &mut self,
        kind: &'static str,
        ids: Vec<Value>,
    ) -> Result<Vec<Record>> {
        let condition = format!("kind = '{kind}' AND id IN (VALUES ..)");
        let deleted = self.delete_batched(&OBJECTS, &condition, ids).await?;
        let digest_keys = deleted
            .iter()
            .map(|row| row_digests_key(&OBJECTS, &row.0))
            .collect();
        self.delete_and_update_sum(&ROW_DIGESTS, digest_keys)
            .await?;
        Ok(deleted)
    }

    async fn delete_and_update_sum(&mut self, table: &Table, keys: Vec<Value>) -> Result<()> {
        let condition = format!("{} IN (VALUES ..)", table.key_columns());
        self.delete_batched(table, &condition, keys).await?;
        Ok(())
    }

    /// Deletes the rows that meet a batched condition for any of `values`, and returns them.
    async fn delete_batched(
        &mut self,
        table: &Table,
        condition: &str,
        mut values: Vec<Value>,
    ) -> Result<Vec<Record>> {
        if values.is_empty() {
            return Ok(Vec::new());
        }

        let delete = format!(
            "DELETE FROM {} WHERE {condition} RETURNING {}",
            table.name, table.columns
        );
        values.sort();
        let rows = values.into_iter().map(|value| vec![value]).collect();
        let deleted = self.db.fetch_batched(&delete, rows).await?;
        if let Some(sums) = &mut self.checksums().await?.sums {
            for Record(row) in &deleted {
                sums.subtract(table, row);
            }
        }
        Ok(deleted)
    }
}

/// Verifying and recomputing whole tables.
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

    /// Fails with [`Error::Damaged`] if the table does not match its checksum.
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
