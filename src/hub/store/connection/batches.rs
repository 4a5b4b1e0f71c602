//! Runs one statement for many rows.
//!
//! SQLite gets a parameter for each value. PostgreSQL gets an array for each column, because every
//! statement costs it a round trip, and may cost it a scan of a table that it believes to be small.

use futures::TryStreamExt;
use sqlx::{AssertSqlSafe, FromRow};

use super::postgres::PostgresTx;
use super::sql_tx::SqlTx;
use super::value::{Record, Value};
use crate::store::{Error, Result};

/// The text in a batched statement that is replaced by the rows' parameters.
const ROWS_PLACEHOLDER: &str = "VALUES ..";
/// How many rows a statement with a parameter for each value can take, largest first. With so few
/// sizes, all the statements stay in the cache of prepared statements.
const BATCH_SIZES: [usize; 4] = [256, 32, 4, 1];
/// For fewer rows than this, planning a statement with arrays costs more than it saves.
const MIN_ARRAY_ROWS: usize = 8;
const MAX_ARRAY_ROWS: usize = 10_000;
/// A statement takes no further row once its arrays hold this much.
const MAX_ARRAY_BYTES: usize = 8 << 20;

impl SqlTx {
    /// Runs a statement for many rows, in batches. `sql` has `VALUES ..` where the rows go, and
    /// their columns are named `column1`, `column2` and so on. No two rows may have the same key.
    pub async fn execute_batched(&mut self, sql: &str, rows: Vec<Vec<Value>>) -> Result<()> {
        self.fetch_batched(sql, rows).await?;
        Ok(())
    }

    /// Works like [`Self::execute_batched`], and returns the rows that the statement gives.
    pub async fn fetch_batched(&mut self, sql: &str, rows: Vec<Vec<Value>>) -> Result<Vec<Record>> {
        if let Self::Postgres(tx) = self
            && rows.len() >= MIN_ARRAY_ROWS
        {
            return fetch_with_arrays(tx, sql, rows).await;
        }

        let column_count = rows.first().map_or(0, Vec::len);
        let mut remaining = rows.into_iter();
        let mut results = Vec::new();
        for size in BATCH_SIZES {
            if remaining.len() < size {
                continue;
            }
            let statement = sql.replace(ROWS_PLACEHOLDER, &self.values_clause(size, column_count));
            while remaining.len() >= size {
                let args = remaining.by_ref().take(size).flatten().collect();
                let statement = AssertSqlSafe(statement.clone());
                results.extend(self.fetch_all::<Record>(statement, args).await?);
            }
        }
        Ok(results)
    }

    /// Returns a clause such as `VALUES ($1,$2),($3,$4)`.
    fn values_clause(&self, row_count: usize, column_count: usize) -> String {
        let tuples: Vec<String> = if self.is_postgres() {
            let tuple = |row| numbered("$", row * column_count + 1, column_count);
            (0..row_count).map(tuple).collect()
        } else {
            // SQLite finds a numbered parameter by searching all of them, which is slow for many.
            vec![vec!["?"; column_count].join(","); row_count]
        };
        format!("VALUES ({})", tuples.join("),("))
    }
}

/// Returns a list such as `$3,$4`.
fn numbered(prefix: &str, first: usize, count: usize) -> String {
    let numbers = first..first + count;
    let names: Vec<_> = numbers.map(|number| format!("{prefix}{number}")).collect();
    names.join(",")
}

async fn fetch_with_arrays(
    tx: &mut PostgresTx,
    sql: &str,
    rows: Vec<Vec<Value>>,
) -> Result<Vec<Record>> {
    let column_count = rows.first().map_or(0, Vec::len);
    let select = format!(
        "SELECT * FROM unnest({}) AS batch ({})",
        numbered("$", 1, column_count),
        numbered("column", 1, column_count)
    );
    let statement = sql.replace(ROWS_PLACEHOLDER, &select);

    let mut remaining = rows.into_iter();
    let mut results = Vec::new();
    while remaining.len() > 0 {
        // A plan that was kept from when the table was empty would be very slow for a large batch.
        let mut query = sqlx::query(AssertSqlSafe(statement.clone())).persistent(false);
        for column in take_columns(&mut remaining)? {
            query = match column {
                Column::Ints(numbers) => query.bind(numbers),
                Column::Texts(texts) => query.bind(texts),
                Column::Bytes(blobs) => query.bind(blobs),
            };
        }
        let mut found = tx.fetch(query);
        while let Some(row) = found.try_next().await? {
            results.push(Record::from_row(&row)?);
        }
    }
    Ok(results)
}

/// One column of a batch of rows.
enum Column {
    Ints(Vec<i64>),
    Texts(Vec<String>),
    Bytes(Vec<Vec<u8>>),
}

impl Column {
    fn of_same_type(value: &Value) -> Self {
        match value {
            Value::Int(_) => Self::Ints(Vec::new()),
            Value::Text(_) => Self::Texts(Vec::new()),
            Value::Bytes(_) => Self::Bytes(Vec::new()),
        }
    }

    fn push(&mut self, value: Value) -> Result<()> {
        match (self, value) {
            (Self::Ints(numbers), Value::Int(number)) => numbers.push(number),
            (Self::Texts(texts), Value::Text(text)) => texts.push(text),
            (Self::Bytes(blobs), Value::Bytes(bytes)) => blobs.push(bytes),
            _ => return Err(Error::Unreadable("a column of mixed types".to_owned())),
        }
        Ok(())
    }
}

/// Takes as many rows as one statement may have, and returns them by column.
fn take_columns(rows: &mut impl Iterator<Item = Vec<Value>>) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    let mut total_bytes = 0;
    for row in rows.take(MAX_ARRAY_ROWS) {
        if columns.is_empty() {
            columns = row.iter().map(Column::of_same_type).collect();
        }
        for (column, value) in columns.iter_mut().zip(row) {
            total_bytes += match &value {
                Value::Int(number) => size_of_val(number),
                Value::Text(text) => text.len(),
                Value::Bytes(bytes) => bytes.len(),
            };
            column.push(value)?;
        }
        if total_bytes >= MAX_ARRAY_BYTES {
            break;
        }
    }
    Ok(columns)
}
