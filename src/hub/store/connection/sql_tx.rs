//! One transaction on either database. Statements are written once, in the SQL that both speak.

use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{
    AssertSqlSafe, FromRow, Postgres, Row, SqlSafeStr, Sqlite, Transaction, Type, ValueRef,
};

use super::{Error, Result};

/// A few sizes of statement serve any number of rows, so that all stay prepared.
const BATCHES: [usize; 4] = [256, 32, 4, 1];

/// No column is ever null.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    Int(i64),
    Text(String),
    Bytes(Vec<u8>),
}

macro_rules! into_value {
    ($($type:ty => $variant:ident),*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

into_value!(i64 => Int, bool => Int, &str => Text, &String => Text, String => Text, towline_model::Digest => Text, Vec<u8> => Bytes, &[u8] => Bytes);

macro_rules! args {
    ($($value:expr),* $(,)?) => { vec![$($crate::store::db::Value::from($value)),*] };
}
pub(super) use args;

/// A row of any table.
pub struct Record(pub Vec<Value>);

impl Record {
    pub fn int(&self, column: usize) -> Result<i64> {
        match self.0.get(column) {
            Some(Value::Int(number)) => Ok(*number),
            _ => Err(wrong_type(column)),
        }
    }

    pub fn text(&self, column: usize) -> Result<&str> {
        match self.0.get(column) {
            Some(Value::Text(text)) => Ok(text),
            _ => Err(wrong_type(column)),
        }
    }

    /// The last column, which is where every table has its sealed content.
    pub fn into_sealed(mut self) -> Result<Vec<u8>> {
        match self.0.pop() {
            Some(Value::Bytes(bytes)) => Ok(bytes),
            _ => Err(wrong_type(self.0.len())),
        }
    }
}

fn wrong_type(column: usize) -> Error {
    Error::Unreadable(format!("the type of column {}", column + 1))
}

macro_rules! read_record {
    ($($row:ty => $database:ty),*) => {$(
        impl FromRow<'_, $row> for Record {
            fn from_row(row: &$row) -> sqlx::Result<Self> {
                let value = |at: usize| {
                    let raw = row.try_get_raw(at)?;
                    let kind = raw.type_info();
                    if <i64 as Type<$database>>::compatible(&kind) {
                        row.try_get(at).map(Value::Int)
                    } else if <String as Type<$database>>::compatible(&kind) {
                        row.try_get(at).map(Value::Text)
                    } else {
                        row.try_get(at).map(Value::Bytes)
                    }
                };
                (0..row.len()).map(value).collect::<sqlx::Result<_>>().map(Self)
            }
        }
    )*};
}

read_record!(SqliteRow => Sqlite, PgRow => Postgres);

pub trait Columns:
    for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin + 'static
{
}
impl<T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin + 'static>
    Columns for T
{
}

pub enum Db {
    Sqlite(Transaction<'static, Sqlite>),
    Postgres(Transaction<'static, Postgres>),
}

/// The same code for each kind of transaction.
macro_rules! either {
    ($db:expr, $tx:ident => $code:expr) => {
        match $db {
            Db::Sqlite($tx) => $code,
            Db::Postgres($tx) => $code,
        }
    };
}

macro_rules! bound {
    ($query:expr, $args:expr) => {
        $args.into_iter().fold($query, |query, value| match value {
            Value::Int(number) => query.bind(number),
            Value::Text(text) => query.bind(text),
            Value::Bytes(bytes) => query.bind(bytes),
        })
    };
}

impl Db {
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    /// Gives how many rows it changed.
    pub async fn run(&mut self, sql: impl SqlSafeStr, args: Vec<Value>) -> Result<u64> {
        Ok(
            either!(self, tx => bound!(sqlx::query(sql), args).execute(&mut **tx).await?.rows_affected()),
        )
    }

    pub async fn run_script(&mut self, sql: String) -> Result<()> {
        Ok(
            either!(self, tx => sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut **tx).await.map(drop))?,
        )
    }

    pub fn rows<T: Columns>(
        &mut self,
        sql: impl SqlSafeStr,
        args: Vec<Value>,
    ) -> BoxStream<'_, Result<T>> {
        either!(self, tx => bound!(sqlx::query_as(sql), args).fetch(&mut **tx).err_into().boxed())
    }

    pub async fn all<T: Columns>(
        &mut self,
        sql: impl SqlSafeStr,
        args: Vec<Value>,
    ) -> Result<Vec<T>> {
        self.rows(sql, args).try_collect().await
    }

    /// The one column of the first row.
    pub async fn value<T>(&mut self, sql: &'static str, args: Vec<Value>) -> Result<Option<T>>
    where
        (T,): Columns,
    {
        Ok(self
            .all::<(T,)>(sql, args)
            .await?
            .pop()
            .map(|(value,)| value))
    }

    /// `sql` has `VALUES ..` where the rows go. No two of them may have the same key.
    pub async fn run_many(&mut self, sql: &str, rows: Vec<Vec<Value>>) -> Result<()> {
        self.all_many(sql, rows).await.map(drop)
    }

    /// As `run_many`, for a statement that gives rows.
    pub async fn all_many(&mut self, sql: &str, rows: Vec<Vec<Value>>) -> Result<Vec<Record>> {
        let width = rows.first().map_or(0, Vec::len);
        let mut rows = rows.into_iter();
        let mut found = Vec::new();
        while let Some(count) = BATCHES.into_iter().find(|count| *count <= rows.len()) {
            // SQLite finds a numbered parameter by searching all of them.
            let mark = |at: usize| {
                if self.is_shared() {
                    format!("${}", at + 1)
                } else {
                    "?".to_owned()
                }
            };
            let tuples = Vec::from_iter((0..count).map(|row| {
                format!(
                    "({})",
                    Vec::from_iter((row * width..(row + 1) * width).map(mark)).join(",")
                )
            }));
            let statement = sql.replace("VALUES ..", &format!("VALUES {}", tuples.join(",")));
            let args = rows.by_ref().take(count).flatten().collect();
            found.extend(self.all::<Record>(AssertSqlSafe(statement), args).await?);
        }
        Ok(found)
    }

    /// For SQLite: makes this connection read the file again, and not the pages that it remembers.
    pub async fn forget_pages(&mut self) -> Result<()> {
        self.run("PRAGMA shrink_memory", args![]).await.map(drop)
    }

    pub async fn commit(self) -> Result<()> {
        Ok(either!(self, tx => tx.commit().await)?)
    }
}
