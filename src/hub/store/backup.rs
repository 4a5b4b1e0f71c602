//! The whole store as lines of JSON, which either database can write and read. Sealed columns stay sealed.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{TryFutureExt, TryStreamExt};
use serde_json::{Value as Json, json};
use sqlx::AssertSqlSafe;
use tokio::sync::mpsc;

use super::db::{Record, Value, args};
use super::tables::{self, Table};
use super::{Error, Result, Tx};

/// The format of the database whose tables and columns a backup has. Later formats have added nothing to it, so the
/// releases of all these can restore it.
pub const BACKUP_FORMAT: usize = 1;
const BATCH_BYTES: usize = 4 << 20;
/// With a reader that has stalled. Its snapshot holds a connection, and makes SQLite's log grow.
const PATIENCE: Duration = Duration::from_secs(300);

fn to_json(value: Value) -> Json {
    match value {
        Value::Int(number) => number.into(),
        Value::Text(text) => text.into(),
        Value::Bytes(bytes) => json!({"base64": BASE64_STANDARD.encode(bytes)}),
    }
}

fn from_json(json: Json) -> Option<Value> {
    match json {
        Json::String(text) => Some(Value::Text(text)),
        Json::Number(number) => number.as_i64().map(Value::Int),
        other => BASE64_STANDARD
            .decode(other["base64"].as_str()?)
            .ok()
            .map(Value::Bytes),
    }
}

fn damaged() -> Error {
    Error::DamagedBackup
}

impl Tx {
    /// A restore takes a backup's rows for the right ones, so damage must not get into one.
    pub async fn verify_for_backup(&mut self) -> Result<()> {
        for table in tables::BACKED_UP {
            if table.is_vital() {
                self.verify_table(table).await?;
            }
        }
        Ok(())
    }

    /// Whether no table that a backup fills has a row.
    pub async fn has_no_rows(&mut self) -> Result<bool> {
        for table in tables::BACKED_UP {
            let select = format!("SELECT CAST(1 AS BIGINT) FROM {} LIMIT 1", table.name);
            if !self
                .db
                .all::<(i64,)>(AssertSqlSafe(select), args![])
                .await?
                .is_empty()
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Each table is a heading and then its rows, and the last line counts all before it.
    pub async fn dump(&mut self, lines: &mpsc::Sender<String>) -> Result<()> {
        let send = |line: Json| {
            lines
                .send_timeout(line.to_string(), PATIENCE)
                .map_err(|_| Error::UnreadBackup)
        };
        let mut count = 0;
        for Table {
            name: table,
            columns,
            ..
        } in tables::BACKED_UP
        {
            let mut rows = self.db.rows::<Record>(
                AssertSqlSafe(format!("SELECT {columns} FROM {table}")),
                args![],
            );
            let mut next = Some(json!({"table": table, "columns": columns}));
            while let Some(line) = next {
                send(line).await?;
                count += 1;
                next = rows
                    .try_next()
                    .await?
                    .map(|Record(values)| values.into_iter().map(to_json).collect());
            }
        }
        send(json!({"lines": count})).await
    }

    /// Into an empty store. An earlier format has fewer tables or columns, and the rest get their defaults.
    /// Every site, operator config and token is then unconfirmed. Gives how many offline sites it has held.
    pub async fn restore(&mut self, lines: &mut mpsc::Receiver<String>) -> Result<usize> {
        let mut insert = String::new();
        let mut rows = Vec::new();
        let mut bytes = 0;
        let mut count = 0;
        loop {
            let line = lines.recv().await.ok_or_else(damaged)?;
            let json: Json = serde_json::from_str(&line).map_err(|_| damaged())?;
            bytes += line.len();
            if !json.is_array() || bytes > BATCH_BYTES {
                self.db.run_many(&insert, std::mem::take(&mut rows)).await?;
                bytes = 0;
            }
            match json {
                Json::Array(values) if !insert.is_empty() => rows.push(
                    values
                        .into_iter()
                        .map(from_json)
                        .collect::<Option<_>>()
                        .ok_or_else(damaged)?,
                ),
                end if end["lines"] == count => break,
                heading => {
                    let columns = heading["columns"].as_str().unwrap_or_default();
                    let fits = |table: &&Table| {
                        heading["table"] == table.name
                            && columns
                                .split(", ")
                                .all(|column| table.column_names().any(|one| one == column))
                    };
                    let table = tables::BACKED_UP
                        .into_iter()
                        .find(fits)
                        .ok_or_else(damaged)?;
                    insert = format!("INSERT INTO {} ({columns}) VALUES ..", table.name);
                }
            }
            count += 1;
        }
        // They counted another database's commits.
        self.db
            .run_script(
                "UPDATE clusters SET version = 0; UPDATE placements SET version = 0; UPDATE statuses SET version = 0"
                    .to_owned(),
            )
            .await?;
        // A hub that has seen this database empty must read it all again.
        self.db
            .run(
                "UPDATE commits SET nonce = $1",
                args![towline_link::trust::random_id()],
            )
            .await?;
        self.compute_checksums().await?;
        self.reset_trust().await?;
        self.hold_offline_sites().await
    }
}
