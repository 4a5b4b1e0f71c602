//! Reads of the tables that have a checksum. A checked read returns what the hub wrote, or else an
//! error that names the table.

use std::collections::HashMap;

use sqlx::AssertSqlSafe;

use super::checksums::{Checksums, RowSum, TableSums, row_digest};
use crate::store::connection::{Record, Value, args};
use crate::store::schema::{OBJECTS, ROW_DIGESTS, Table};
use crate::store::{Damage, Error, Result, Tx};

/// Turns a failure to decode a row into damage to its table, and leaves other errors as they are.
pub(super) fn decode_error_as_damage(table: &Table, error: Error) -> Error {
    match error {
        Error::Database(sqlx::Error::ColumnDecode { .. }) => {
            table.damage("has a row that cannot be read").into()
        }
        other => other,
    }
}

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
    pub(super) fn report_damage(&self, damage: Damage) -> Error {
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
