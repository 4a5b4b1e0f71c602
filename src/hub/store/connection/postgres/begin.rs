//! Begins a transaction, and learns in the same round trip which server it is on.
//!
//! Each transaction asks again. A server can be demoted while its connections stay open, and a
//! pooler can put each transaction of one connection on another server.

use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Row};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::error::HostProblem;
use super::url::APPLICATION_NAME;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// What a transaction may do. Neither kind says `READ WRITE`, which would override a server that
/// was made read-only on purpose.
#[derive(Clone, Copy)]
pub enum TransactionKind {
    /// It only reads, from the snapshot that its first query takes.
    Snapshot,
    Write,
}

/// Names one transaction on one server.
#[derive(Clone)]
pub struct Backend {
    /// When the server started, which tells it from any other.
    pub server_start: String,
    /// The process that runs the transaction.
    pub pid: i64,
    /// When the transaction began, which tells it from the later ones of that process.
    pub transaction_start: String,
}

/// A connection on which a transaction has just begun.
pub struct Begun {
    pub connection: PgConnection,
    pub backend: Backend,
}

/// Connects and begins a transaction. It also returns whether a pooler is in between.
pub async fn connect_and_begin(
    options: &PgConnectOptions,
    kind: TransactionKind,
    limit: Duration,
) -> Result<(Begun, bool), HostProblem> {
    // sqlx sends these three settings as it logs in. A pooler logs in by itself, and so the server
    // has them from another source.
    let is_pooled = format!(
        "(SELECT COUNT(*) < 3 FROM pg_settings WHERE source = 'client' AND (name, setting) IN \
         (('application_name', '{APPLICATION_NAME}'), ('DateStyle', 'ISO, MDY'), \
         ('TimeZone', 'UTC')))"
    );
    let connecting = async { check_and_begin(options.connect().await?, kind, &is_pooled).await };
    let outcome = timeout(limit, connecting).await;
    outcome.unwrap_or(Err(HostProblem::Silent(limit)))
}

/// Begins a transaction on a connection that has been used before.
pub async fn begin(
    connection: PgConnection,
    kind: TransactionKind,
    limit: Duration,
) -> Result<Begun, HostProblem> {
    match timeout(limit, check_and_begin(connection, kind, "false")).await {
        Ok(outcome) => outcome.map(|(begun, _)| begun),
        Err(_elapsed) => Err(HostProblem::Silent(limit)),
    }
}

/// Fails unless the server accepts writes. Even a read needs that, since a standby may lag. It also
/// returns the value of the SQL `condition`.
async fn check_and_begin(
    mut connection: PgConnection,
    kind: TransactionKind,
    condition: &str,
) -> Result<(Begun, bool), HostProblem> {
    let mode = match kind {
        TransactionKind::Snapshot => "REPEATABLE READ READ ONLY",
        TransactionKind::Write => "READ COMMITTED",
    };
    // The question has a transaction of its own, so that it does not fix the caller's snapshot. As
    // both are in one message, they run in the same process, and count as begun at the same time.
    let script = format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; \
         SELECT current_setting('transaction_read_only') = 'on', \
           extract(epoch FROM pg_postmaster_start_time())::text, \
           pg_backend_pid()::bigint, extract(epoch FROM now())::text, {condition}; \
         COMMIT; \
         BEGIN ISOLATION LEVEL {mode}"
    );
    let mut rows = sqlx::raw_sql(AssertSqlSafe(script))
        .fetch_all(&mut connection)
        .await?;
    let row = rows.pop().ok_or(sqlx::Error::RowNotFound)?;

    let is_read_only: bool = row.try_get(0)?;
    if is_read_only {
        // When a client leaves inside a transaction, PgBouncer closes its own connection too. It
        // would otherwise keep offering that one for up to an hour after the failover.
        close_soon(connection);
        return Err(HostProblem::ReadOnly);
    }
    let backend = Backend {
        server_start: row.try_get(1)?,
        pid: row.try_get(2)?,
        transaction_start: row.try_get(3)?,
    };
    Ok((
        Begun {
            connection,
            backend,
        },
        row.try_get(4)?,
    ))
}

/// Says goodbye to the server, so that it logs no lost client.
pub async fn close(connection: PgConnection) {
    _ = timeout(CLOSE_TIMEOUT, connection.close()).await;
}

/// Does as [`close`], in the background.
pub fn close_soon(connection: PgConnection) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(close(connection));
    }
}
