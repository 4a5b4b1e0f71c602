//! The values that go into statements and come out of queries.

use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{FromRow, Postgres, Row, Sqlite, Type, ValueRef};
use towline_model::Digest;

use crate::store::{Error, Result};

/// The value of one column. No column is ever null, and a boolean is stored as 0 or 1.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Int(i64),
    Text(String),
    Bytes(Vec<u8>),
}

macro_rules! impl_into_value {
    ($($type:ty => $variant:ident,)*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

impl_into_value! {
    i64 => Int,
    bool => Int,
    &str => Text,
    &String => Text,
    String => Text,
    Digest => Text,
    Vec<u8> => Bytes,
    &[u8] => Bytes,
}

/// Makes a `Vec<Value>`, for a statement's arguments or for a row, from values of mixed types.
macro_rules! args {
    ($($value:expr),* $(,)?) => {
        vec![$($crate::store::connection::Value::from($value)),*]
    };
}
pub(in crate::store) use args;

/// A row of any table. Its columns count from 0, in the order in which `schema` lists them.
#[derive(Clone)]
pub struct Record(pub Vec<Value>);

impl Record {
    /// Returns a column that must hold an integer.
    pub fn int(&self, column: usize) -> Result<i64> {
        match self.0.get(column) {
            Some(Value::Int(number)) => Ok(*number),
            _ => Err(wrong_type(column)),
        }
    }

    /// Returns a column that must hold text.
    pub fn text(&self, column: usize) -> Result<&str> {
        match self.0.get(column) {
            Some(Value::Text(text)) => Ok(text),
            _ => Err(wrong_type(column)),
        }
    }

    /// Returns the column `sealed`, which is the last in every table that has one.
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

/// Lets sqlx decode a [`Record`], by the type that the database gives for each value.
macro_rules! impl_from_row {
    ($row:ty, $database:ty) => {
        impl FromRow<'_, $row> for Record {
            fn from_row(row: &$row) -> sqlx::Result<Self> {
                let mut values = Vec::with_capacity(row.len());
                for column in 0..row.len() {
                    let raw = row.try_get_raw(column)?;
                    let sql_type = raw.type_info();
                    let value = if <i64 as Type<$database>>::compatible(&sql_type) {
                        Value::Int(row.try_get(column)?)
                    } else if <String as Type<$database>>::compatible(&sql_type) {
                        Value::Text(row.try_get(column)?)
                    } else {
                        Value::Bytes(row.try_get(column)?)
                    };
                    values.push(value);
                }
                Ok(Self(values))
            }
        }
    };
}

impl_from_row!(SqliteRow, Sqlite);
impl_from_row!(PgRow, Postgres);

/// A type that a row of either database can be decoded into: a [`Record`], or a tuple of columns.
pub trait FromEitherRow:
    for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin + 'static
{
}

impl<T> FromEitherRow for T where
    T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin + 'static
{
}
