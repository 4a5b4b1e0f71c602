//! One SQL transaction on either database. Statements are written once, in the SQL that both
//! understand.

use std::collections::BTreeSet;

use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use sqlx::{AssertSqlSafe, FromRow, SqlSafeStr, Sqlite, Transaction};

use super::postgres::PostgresTx;
use super::value::{FromEitherRow, Value, args};
use crate::store::Result;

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
