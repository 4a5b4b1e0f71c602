//! Reads and writes of the tables that have a checksum. Every write to such a table goes through here, and a read
//! through here gives what the hub wrote, or an error that names the table.

use futures::TryStreamExt;
use sqlx::AssertSqlSafe;

use super::checksums::{self, Checksums, Sums};
use super::db::{Record, Value, args};
use super::tables::{self, OBJECTS, ROW_DIGESTS, Table};
use super::{Damage, Error, Result, Tx};

fn digest_id(table: &Table, row: &[Value]) -> Value {
    format!("{:032x}", checksums::digest(table, &row[..table.key_width])).into()
}

fn digest_row(table: &Table, row: &[Value]) -> Vec<Value> {
    args![
        digest_id(table, row),
        format!("{:032x}", checksums::digest(table, row))
    ]
}

fn upsert(table: &Table) -> String {
    let key = Vec::from_iter(table.key_names()).join(", ");
    let updates = Vec::from_iter(
        table
            .column_names()
            .skip(table.key_width)
            .map(|column| format!("{column} = excluded.{column}")),
    );
    let action = if updates.is_empty() {
        "NOTHING".to_owned()
    } else {
        format!("UPDATE SET {}", updates.join(", "))
    };
    format!(
        "INSERT INTO {} ({}) VALUES .. ON CONFLICT ({key}) DO {action}",
        table.name, table.columns
    )
}

/// Gives the error its table, if it means that the rows cannot be read.
fn in_table(table: &Table, error: Error) -> Error {
    match error {
        Error::Database(sqlx::Error::ColumnDecode { .. }) => {
            Damage::table(table, "has a row that cannot be read").into()
        }
        other => other,
    }
}

impl Tx {
    /// As this transaction has left them so far.
    pub(super) async fn checksums(&mut self) -> Result<&mut Checksums> {
        let checksums = match self.checksums.take() {
            Some(checksums) => checksums,
            None => Checksums::read(&mut self.db, &self.key).await?,
        };
        Ok(self.checksums.insert(checksums))
    }

    /// The rows that have these keys, unchecked.
    pub(super) async fn stored_rows(
        &mut self,
        table: &Table,
        keys: Vec<Vec<Value>>,
    ) -> Result<Vec<Record>> {
        let matches = table
            .key_names()
            .zip(1..)
            .map(|(column, place)| format!("{column} = wanted.column{place}"));
        let matches = Vec::from_iter(matches).join(" AND ");
        // With a cross join, SQLite looks each key up and does not scan the table.
        let select = format!(
            "SELECT {} FROM (VALUES ..) AS wanted CROSS JOIN {} WHERE {matches}",
            table.columns, table.name
        );
        self.db.all_many(&select, keys).await
    }

    /// Adds whole rows, in place of those with the same keys. No two of them may have the same key.
    pub(super) async fn put_rows(&mut self, table: &Table, rows: Vec<Vec<Value>>) -> Result<()> {
        if table.has_row_digests() {
            let digests = Vec::from_iter(rows.iter().map(|row| digest_row(table, row)));
            self.put_and_sum(&ROW_DIGESTS, digests).await?;
        }
        self.put_and_sum(table, rows).await
    }

    pub(super) async fn put_row(&mut self, table: &Table, row: Vec<Value>) -> Result<()> {
        self.put_rows(table, vec![row]).await
    }

    async fn put_and_sum(&mut self, table: &Table, rows: Vec<Vec<Value>>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let keys = Vec::from_iter(rows.iter().map(|row| row[..table.key_width].to_vec()));
        let replaced = self.stored_rows(table, keys).await?;
        if let Some(sums) = &mut self.checksums().await?.sums {
            for Record(row) in &replaced {
                sums.subtract(table, row);
            }
            for row in &rows {
                sums.add(table, row);
            }
        }
        self.db.run_many(&upsert(table), rows).await
    }

    /// Gives how many rows met the condition, which is SQL.
    pub(super) async fn delete_where(
        &mut self,
        table: &Table,
        condition: &str,
        args: Vec<Value>,
    ) -> Result<u64> {
        self.checksums().await?;
        let mut sums = self
            .checksums
            .as_mut()
            .and_then(|checksums| checksums.sums.as_mut());
        let delete = format!(
            "DELETE FROM {} WHERE {condition} RETURNING {}",
            table.name, table.columns
        );
        let mut deleted = self.db.rows::<Record>(AssertSqlSafe(delete), args);
        let mut count = 0;
        let mut digest_ids = Vec::new();
        while let Some(Record(row)) = deleted.try_next().await? {
            count += 1;
            if let Some(sums) = &mut sums {
                sums.subtract(table, &row);
            }
            if table.has_row_digests() {
                digest_ids.push(digest_id(table, &row));
            }
        }
        drop(deleted);
        self.delete_and_sum(&ROW_DIGESTS, digest_ids).await?;
        Ok(count)
    }

    /// For a table whose key is one column.
    pub(super) async fn delete_keys(&mut self, table: &Table, keys: Vec<Value>) -> Result<()> {
        if table.has_row_digests() {
            let digest_ids = Vec::from_iter(
                keys.iter()
                    .map(|key| digest_id(table, std::slice::from_ref(key))),
            );
            self.delete_and_sum(&ROW_DIGESTS, digest_ids).await?;
        }
        self.delete_and_sum(table, keys).await
    }

    async fn delete_and_sum(&mut self, table: &Table, keys: Vec<Value>) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let key = String::from_iter(table.key_names());
        let delete = format!(
            "DELETE FROM {} WHERE {key} IN (VALUES ..) RETURNING {}",
            table.name, table.columns
        );
        let keys = Vec::from_iter(keys.into_iter().map(|key| vec![key]));
        let deleted = self.db.all_many(&delete, keys).await?;
        if let Some(sums) = &mut self.checksums().await?.sums {
            for Record(row) in &deleted {
                sums.subtract(table, row);
            }
        }
        Ok(())
    }

    /// Also brings the next inspection forward, which decides whether the damage can be mended.
    fn suspect(&self, damage: Damage) -> Error {
        self.integrity.suspicion.notify_one();
        damage.into()
    }

    /// For a table that has row digests. `None` means that the hub has written no such row, and not that one was lost.
    pub(super) async fn checked_row(
        &mut self,
        table: &Table,
        key: Vec<Value>,
    ) -> Result<Option<Record>> {
        let id = digest_id(table, &key);
        let row = self.stored_rows(table, vec![key]).await?.pop();
        if self.checksums().await?.sums.is_none() {
            return Ok(row);
        }
        let written = self.stored_rows(&ROW_DIGESTS, vec![vec![id]]).await?.pop();
        let finding = match (&row, written) {
            (None, None) => return Ok(None),
            (Some(Record(found)), Some(Record(written))) if digest_row(table, found) == written => {
                return Ok(row);
            }
            (None, Some(_)) => "lacks a row that the table row_digests lists",
            (Some(_), _) => "has a row that the table row_digests does not list",
        };
        Err(self.suspect(Damage::table(table, finding)))
    }

    /// The whole table, in the order of its key. With a `kind`, the rows of `objects` that are of that kind.
    pub(super) async fn checked_rows(
        &mut self,
        table: &Table,
        kind: Option<&str>,
    ) -> Result<Vec<Record>> {
        let condition = if kind.is_some() {
            "WHERE kind = $1"
        } else {
            ""
        };
        let order = Vec::from_iter(table.key_names()).join(", ");
        let select = format!(
            "SELECT {} FROM {} {condition} ORDER BY {order}",
            table.columns, table.name
        );
        let rows: Vec<Record> = self
            .db
            .all(AssertSqlSafe(select), Vec::from_iter(kind.map(Value::from)))
            .await?;
        let written = match (&self.checksums().await?.sums, kind) {
            (None, _) => return Ok(rows),
            (Some(sums), None) => sums.of_table(table),
            (Some(sums), Some(kind)) => sums.of_kind(kind),
        };
        debug_assert!(kind.is_none() || table.name == OBJECTS.name);
        let mut found = Sums::default();
        for Record(row) in &rows {
            found.add(table, row);
        }
        found
            .of_table(table)
            .expect(table, written)
            .map_err(|damage| self.suspect(damage))?;
        Ok(rows)
    }

    /// Reads the whole table, and gives its sums. `visit` sees each row.
    async fn scan(
        &mut self,
        table: &Table,
        mut visit: impl FnMut(&[Value]) + Send,
    ) -> Result<Sums> {
        let select = format!("SELECT {} FROM {}", table.columns, table.name);
        let mut rows = self.db.rows::<Record>(AssertSqlSafe(select), args![]);
        let mut found = Sums::default();
        while let Some(Record(row)) = rows
            .try_next()
            .await
            .map_err(|error| in_table(table, error))?
        {
            found.add(table, &row);
            visit(&row);
            tokio::task::coop::consume_budget().await;
        }
        Ok(found)
    }

    /// Fails with [`Error::Damaged`] if the table does not match its checksum.
    pub(super) async fn verify_table(&mut self, table: &Table) -> Result<()> {
        let Some(written) = self
            .checksums()
            .await?
            .sums
            .as_ref()
            .map(|sums| sums.of_table(table))
        else {
            return Ok(());
        };
        Ok(self
            .scan(table, |_| {})
            .await?
            .of_table(table)
            .expect(table, written)?)
    }

    /// Takes the table's present rows for the right ones.
    pub(super) async fn accept_table(&mut self, table: &Table) -> Result<()> {
        let found = self.scan(table, |_| {}).await?;
        if let Some(sums) = &mut self.checksums().await?.sums {
            sums.replace(table, found);
        }
        Ok(())
    }

    /// It reads no row, so it also works on those that cannot be read.
    pub(super) async fn clear_table(&mut self, table: &Table) -> Result<()> {
        self.db
            .run(
                AssertSqlSafe(format!("DELETE FROM {}", table.name)),
                args![],
            )
            .await?;
        self.accept_table(table).await
    }

    pub(super) async fn rebuild_row_digests(&mut self) -> Result<()> {
        self.clear_table(&ROW_DIGESTS).await?;
        for table in tables::all() {
            if table.has_row_digests() {
                let mut digests = Vec::new();
                self.scan(table, |row| digests.push(digest_row(table, row)))
                    .await?;
                self.put_and_sum(&ROW_DIGESTS, digests).await?;
            }
        }
        Ok(())
    }

    /// Takes the present rows of all tables for the right ones.
    pub(super) async fn compute_checksums(&mut self) -> Result<()> {
        self.checksums().await?.sums = Some(Sums::default());
        for table in tables::all() {
            if table.has_checksum() {
                self.accept_table(table).await?;
            }
        }
        self.rebuild_row_digests().await
    }
}
