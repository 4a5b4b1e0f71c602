//! One SQL transaction on either database. Statements are written once, in the SQL that both
//! understand.

use std::collections::BTreeSet;

use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use sqlx::{AssertSqlSafe, FromRow, SqlSafeStr, Sqlite, Transaction};

use super::postgres::PostgresTx;
use super::value::{FromEitherRow, Record, Value, args};
use crate::store::Result;

/// How many rows one batched statement can take, largest first. With so few sizes, all the
/// statements stay in the cache of prepared statements, whatever the number of rows.
const BATCH_SIZES: [usize; 4] = [256, 32, 4, 1];
/// The text in a batched statement that is replaced by the rows' parameters.
const ROWS_PLACEHOLDER: &str = "VALUES ..";

/// A bare transaction, which knows nothing of checksums, encryption or the cache.
pub enum SqlTx {
    Sqlite(Transaction<'static, Sqlite>),
    Postgres(PostgresTx),
}

/// Binds each of `$args` to the query, in order.
macro_rules! bind_all {
    ($query:expr, $args:expr) => {
        $args.into_iter().fold($query, |query, value| match value {
            Value::Int(number) => query.bind(number),
            Value::Text(text) => query.bind(text),
            Value::Bytes(bytes) => query.bind(bytes),
        })
    };
}

impl SqlTx {
    /// Returns whether this is PostgreSQL, which other hubs may be using too.
    pub fn is_postgres(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    /// Runs one statement, and returns how many rows it changed.
    pub async fn execute(&mut self, sql: impl SqlSafeStr, args: Vec<Value>) -> Result<u64> {
        match self {
            Self::Sqlite(tx) => {
                let query = bind_all!(sqlx::query(sql), args);
                Ok(query.execute(&mut **tx).await?.rows_affected())
            }
            Self::Postgres(tx) => tx.execute(bind_all!(sqlx::query(sql), args)).await,
        }
    }

    /// Runs statements that are separated by semicolons. They must hold no untrusted text.
    pub async fn execute_script(&mut self, sql: &str) -> Result<()> {
        match self {
            Self::Sqlite(tx) => {
                let script = sqlx::raw_sql(AssertSqlSafe(sql.to_owned()));
                script.execute(&mut **tx).await?;
                Ok(())
            }
            Self::Postgres(tx) => tx.execute_script(sql).await,
        }
    }

    /// Streams a query's rows, for results that may be too large to hold at once.
    pub fn fetch<T: FromEitherRow>(
        &mut self,
        sql: impl SqlSafeStr,
        args: Vec<Value>,
    ) -> BoxStream<'_, Result<T>> {
        match self {
            Self::Sqlite(tx) => {
                let query = bind_all!(sqlx::query_as(sql), args);
                query.fetch(&mut **tx).err_into().boxed()
            }
            Self::Postgres(tx) => {
                let rows = tx.fetch(bind_all!(sqlx::query(sql), args));
                rows.map(|row| Ok(FromRow::from_row(&row?)?)).boxed()
            }
        }
    }

    /// Returns all of a query's rows.
    pub async fn fetch_all<T: FromEitherRow>(
        &mut self,
        sql: impl SqlSafeStr,
        args: Vec<Value>,
    ) -> Result<Vec<T>> {
        self.fetch(sql, args).try_collect().await
    }

    /// Returns the row of a query that gives at most one.
    pub async fn fetch_optional<T: FromEitherRow>(
        &mut self,
        sql: impl SqlSafeStr,
        args: Vec<Value>,
    ) -> Result<Option<T>> {
        Ok(self.fetch_all(sql, args).await?.pop())
    }

    /// Returns the value of a query that gives one column and at most one row.
    pub async fn fetch_scalar<T>(
        &mut self,
        sql: impl SqlSafeStr,
        args: Vec<Value>,
    ) -> Result<Option<T>>
    where
        (T,): FromEitherRow,
    {
        let row: Option<(T,)> = self.fetch_optional(sql, args).await?;
        Ok(row.map(|(value,)| value))
    }

    /// Returns the result of an aggregate such as `COUNT(*)`, or 0 if the query gives no row.
    pub async fn fetch_int(&mut self, sql: impl SqlSafeStr, args: Vec<Value>) -> Result<i64> {
        Ok(self.fetch_scalar::<i64>(sql, args).await?.unwrap_or(0))
    }

    /// Returns whether a query for one integer column gives a row.
    pub async fn exists(&mut self, sql: impl SqlSafeStr, args: Vec<Value>) -> Result<bool> {
        Ok(self.fetch_scalar::<i64>(sql, args).await?.is_some())
    }

    /// Runs a statement for many rows, in batches. `sql` has `VALUES ..` where the rows go. No two
    /// rows may have the same key.
    pub async fn execute_batched(&mut self, sql: &str, rows: Vec<Vec<Value>>) -> Result<()> {
        self.fetch_batched(sql, rows).await?;
        Ok(())
    }

    /// Works like [`Self::execute_batched`], and returns the rows that the statement gives.
    pub async fn fetch_batched(&mut self, sql: &str, rows: Vec<Vec<Value>>) -> Result<Vec<Record>> {
        let column_count = rows.first().map_or(0, Vec::len);
        let mut remaining = rows.into_iter();
        let mut results = Vec::new();
        while let Some(size) = BATCH_SIZES
            .into_iter()
            .find(|size| *size <= remaining.len())
        {
            let statement = sql.replace(ROWS_PLACEHOLDER, &self.values_clause(size, column_count));
            let args = remaining.by_ref().take(size).flatten().collect();
            let records: Vec<Record> = self.fetch_all(AssertSqlSafe(statement), args).await?;
            results.extend(records);
        }
        Ok(results)
    }

    /// Returns a clause such as `VALUES ($1,$2),($3,$4)`.
    fn values_clause(&self, row_count: usize, column_count: usize) -> String {
        let mut tuples = Vec::with_capacity(row_count);
        for row in 0..row_count {
            let parameters: Vec<String> = (1..=column_count)
                .map(|column| self.parameter(row * column_count + column))
                .collect();
            tuples.push(format!("({})", parameters.join(",")));
        }
        format!("VALUES {}", tuples.join(","))
    }

    fn parameter(&self, number: usize) -> String {
        if self.is_postgres() {
            format!("${number}")
        } else {
            // SQLite finds a numbered parameter by searching all of them, which is slow for many.
            "?".to_owned()
        }
    }

    /// Returns the names of the tables that exist.
    pub async fn table_names(&mut self) -> Result<BTreeSet<String>> {
        let select = if self.is_postgres() {
            "SELECT relname::text FROM pg_class \
             WHERE relkind IN ('r', 'p') AND pg_table_is_visible(oid)"
        } else {
            "SELECT name FROM sqlite_master WHERE type = 'table'"
        };
        let rows: Vec<(String,)> = self.fetch_all(select, args![]).await?;
        Ok(rows.into_iter().map(|(name,)| name).collect())
    }

    /// Empties this connection's page cache, so that it reads the file again. It works only on
    /// SQLite.
    pub async fn clear_page_cache(&mut self) -> Result<()> {
        self.execute("PRAGMA shrink_memory", args![]).await?;
        Ok(())
    }

    /// Commits the transaction. Dropping it instead rolls it back.
    pub async fn commit(self) -> Result<()> {
        match self {
            Self::Sqlite(tx) => Ok(tx.commit().await?),
            Self::Postgres(tx) => tx.commit().await,
        }
    }
}
