//! Dumps and restores the store as lines of JSON, which either database can write and read. Sealed
//! columns stay sealed.
//!
//! Each table is a heading followed by its rows, and the last line counts the lines before it:
//!
//! ```text
//! {"columns":"name, sealed","table":"keys"}
//! ["key/bundle",{"base64":"AQID"}]
//! {"lines":2}
//! ```

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::TryStreamExt;
use serde_json::{Value as Json, json};
use sqlx::AssertSqlSafe;
use tokio::sync::mpsc;
use towline_link::trust::random_id;

use super::connection::{Record, Value, args};
use super::schema::BACKED_UP;
use super::{Error, Result, Tx};

/// A restore inserts its rows whenever it has read this much.
const RESTORE_BATCH_BYTES: usize = 4 << 20;
/// How long a dump waits for a reader that has stalled. Meanwhile its snapshot takes up a
/// connection and makes SQLite's log grow.
const SEND_TIMEOUT: Duration = Duration::from_secs(300);

impl Tx {
    /// Fails if a vital table is damaged. A restore accepts a backup's rows as the right ones, so
    /// damage must not get into a backup.
    pub async fn verify_for_backup(&mut self) -> Result<()> {
        for table in BACKED_UP {
            if table.is_vital() {
                self.verify_table(table).await?;
            }
        }
        Ok(())
    }

    /// Returns whether every table that a restore fills is empty.
    pub async fn has_no_rows(&mut self) -> Result<bool> {
        for table in BACKED_UP {
            let select = format!("SELECT CAST(1 AS BIGINT) FROM {} LIMIT 1", table.name);
            if self.db.exists(AssertSqlSafe(select), args![]).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Sends every line of a backup to `lines`.
    pub async fn dump_backup(&mut self, lines: &mpsc::Sender<String>) -> Result<()> {
        let mut line_count = 0;
        for table in BACKED_UP {
            let heading = json!({"table": table.name, "columns": table.columns});
            send_line(lines, heading).await?;
            line_count += 1;

            let select = format!("SELECT {} FROM {}", table.columns, table.name);
            let mut rows = self.db.fetch::<Record>(AssertSqlSafe(select), args![]);
            while let Some(Record(values)) = rows.try_next().await? {
                send_line(lines, values.into_iter().map(value_to_json).collect()).await?;
                line_count += 1;
            }
        }
        send_line(lines, json!({"lines": line_count})).await
    }

    /// Restores a backup into an empty store, and returns how many offline sites it has held. Every
    /// site, operator config and token is unconfirmed afterwards.
    ///
    /// A backup of an earlier format may lack tables or columns, which then get their defaults.
    pub async fn restore_backup(&mut self, lines: &mut mpsc::Receiver<String>) -> Result<usize> {
        self.insert_backup_rows(lines).await?;

        // The rows' versions counted the commits of another database.
        let reset_versions = "UPDATE clusters SET version = 0; \
            UPDATE placements SET version = 0; \
            UPDATE statuses SET version = 0";
        self.db.execute_script(reset_versions).await?;
        // A new nonce makes any hub that has seen this database empty reload its cache.
        self.db
            .execute("UPDATE commits SET nonce = $1", args![random_id()])
            .await?;

        self.recompute_all_checksums().await?;
        self.reset_trust().await?;
        self.hold_offline_sites().await
    }

    async fn insert_backup_rows(&mut self, lines: &mut mpsc::Receiver<String>) -> Result<()> {
        // The statement for the table whose heading came last.
        let mut insert: Option<String> = None;
        let mut batch = Vec::new();
        let mut batch_bytes = 0;
        let mut line_count = 0;
        loop {
            let line = lines.recv().await.ok_or(Error::DamagedBackup)?;
            let json: Json = serde_json::from_str(&line).map_err(|_| Error::DamagedBackup)?;

            batch_bytes += line.len();
            let ends_table = !json.is_array();
            if ends_table || batch_bytes > RESTORE_BATCH_BYTES {
                if let Some(insert) = &insert {
                    let rows = std::mem::take(&mut batch);
                    self.db.execute_batched(insert, rows).await?;
                }
                batch_bytes = 0;
            }

            match json {
                Json::Array(values) if insert.is_some() => batch.push(row_from_json(values)?),
                last_line if last_line["lines"] == line_count => return Ok(()),
                heading => insert = Some(insert_statement(&heading)?),
            }
            line_count += 1;
        }
    }
}

async fn send_line(lines: &mpsc::Sender<String>, line: Json) -> Result<()> {
    lines
        .send_timeout(line.to_string(), SEND_TIMEOUT)
        .await
        .map_err(|_| Error::BackupNotRead)
}

/// Returns the batched statement for the rows under a heading. The heading's text goes into SQL, so
/// it is accepted only if it names a table that is backed up, and only columns of that table.
fn insert_statement(heading: &Json) -> Result<String> {
    let table = BACKED_UP
        .into_iter()
        .find(|table| heading["table"] == table.name)
        .ok_or(Error::DamagedBackup)?;
    let columns = heading["columns"].as_str().unwrap_or_default();
    for column in columns.split(", ") {
        if !table.column_names().any(|known| known == column) {
            return Err(Error::DamagedBackup);
        }
    }
    Ok(format!("INSERT INTO {} ({columns}) VALUES ..", table.name))
}

fn row_from_json(values: Vec<Json>) -> Result<Vec<Value>> {
    values
        .into_iter()
        .map(|json| value_from_json(json).ok_or(Error::DamagedBackup))
        .collect()
}

fn value_to_json(value: Value) -> Json {
    match value {
        Value::Int(number) => number.into(),
        Value::Text(text) => text.into(),
        Value::Bytes(bytes) => json!({"base64": BASE64_STANDARD.encode(bytes)}),
    }
}

fn value_from_json(json: Json) -> Option<Value> {
    match json {
        Json::Number(number) => number.as_i64().map(Value::Int),
        Json::String(text) => Some(Value::Text(text)),
        other => {
            let encoded = other["base64"].as_str()?;
            BASE64_STANDARD.decode(encoded).ok().map(Value::Bytes)
        }
    }
}
