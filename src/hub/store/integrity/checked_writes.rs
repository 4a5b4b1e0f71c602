//! Writes to the tables that have a checksum. Every write to such a table must go through these
//! methods, which keep its checksum up to date.

use futures::TryStreamExt;
use sqlx::AssertSqlSafe;

use super::checksums::row_digest;
use crate::store::connection::{Record, Value, args};
use crate::store::schema::{OBJECTS, ROW_DIGESTS, Table};
use crate::store::{Result, Tx};

/// Returns the key in `row_digests` that belongs to a row. `row` may be only the row's key.
fn row_digests_key(table: &Table, row: &[Value]) -> Value {
    let digest_of_key = row_digest(table, &row[..table.key_width]);
    format!("{digest_of_key:032x}").into()
}

/// Returns the row of `row_digests` that belongs to a row.
pub(super) fn row_digests_entry(table: &Table, row: &[Value]) -> Vec<Value> {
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

    pub(super) async fn upsert_and_update_sum(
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
