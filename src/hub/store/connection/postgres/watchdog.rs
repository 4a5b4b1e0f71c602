//! Ends a call that will never be answered, and lets a slow one go on.
//!
//! A machine that freezes or vanishes closes no socket, so silence alone says little: the call may
//! just as well be waiting for another hub's lock. The watchdog therefore asks the server, over a
//! new connection, what has become of the transaction.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use sqlx::PgConnection;
use tokio::time::{sleep, timeout};

use super::begin::{Backend, Begun, TransactionKind, close_soon, connect_and_begin};
use super::error::PostgresError;
use super::search::Primary;
use crate::store::Result;

/// A call is given up after this time, even if the server says that it is still at work on it.
pub const MAX_CALL_DURATION: Duration = Duration::from_secs(180);
/// The time of silence before each question to the server.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// A transaction also looks idle while a large statement is on its way to the server.
const MAX_IDLE_PROBES: u32 = 3;

/// What the server says of a transaction whose call is not answered.
enum Finding {
    /// It is at work on the call, or cannot tell.
    Working,
    /// It waits for the hub, so the call or its answer is lost, or still on its way.
    Idle,
    /// The transaction is gone, or the server is silent, demoted or another one.
    Lost,
}

/// Watches the calls of one transaction.
pub struct Watchdog {
    pub(super) primary: Arc<Primary>,
    pub(super) backend: Backend,
}

impl Watchdog {
    /// Waits for `call`, for as long as an answer can still come.
    pub async fn wait_for<T>(&self, call: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
        // Nothing more is sent to a server that has been replaced, least of all a commit.
        if !self.primary.retired.is_cancelled() {
            tokio::select! {
                biased;
                answer = call => return Ok(answer?),
                () = self.wait_until_hopeless() => {}
            }
        }
        Err(PostgresError::Abandoned(self.primary.name.clone()).into())
    }

    /// The future is boxed so that it is compiled once, and not for each type of call.
    fn wait_until_hopeless(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let retired = &self.primary.retired;
            let probing = timeout(MAX_CALL_DURATION, self.probe_until_lost());
            retired.run_until_cancelled(probing).await;
            // The other connections have most likely met the same fate. Their transactions queue
            // for the same locks, and would otherwise find that out one after the other.
            retired.cancel();
        })
    }

    async fn probe_until_lost(&self) {
        let mut idle_probes = 0;
        while idle_probes < MAX_IDLE_PROBES {
            sleep(PROBE_INTERVAL).await;
            match Box::pin(self.probe()).await {
                Finding::Working => idle_probes = 0,
                Finding::Idle => idle_probes += 1,
                Finding::Lost => return,
            }
        }
    }

    async fn probe(&self) -> Finding {
        let limit = self.primary.connect_timeout;
        let connecting = connect_and_begin(&self.primary.options, TransactionKind::Snapshot, limit);
        let Begun {
            mut connection,
            backend,
        } = match connecting.await {
            Ok((begun, _)) => begun,
            // A server that has no room for another client is still alive.
            Err(problem) if problem.is_lack_of_room() => return Finding::Working,
            Err(_) => return Finding::Lost,
        };
        if backend.server_start != self.backend.server_start {
            return Finding::Lost;
        }

        let state = timeout(limit, self.read_state(&mut connection)).await;
        close_soon(connection);
        match state {
            Ok(Ok(Some(state))) if state.starts_with("idle") => Finding::Idle,
            Ok(Ok(Some(_)) | Err(sqlx::Error::Database(_))) => Finding::Working,
            Ok(Ok(None) | Err(_)) | Err(_) => Finding::Lost,
        }
    }

    /// Returns the state of the watched transaction, or `None` if the server no longer has it.
    async fn read_state(&self, connection: &mut PgConnection) -> sqlx::Result<Option<String>> {
        // The start is null just after a commit, and on a server that tracks no activity.
        let select = "SELECT COALESCE(state, '') FROM pg_stat_activity WHERE pid = $1 \
            AND COALESCE(extract(epoch FROM xact_start)::text, $2) = $2";
        let state = sqlx::query_scalar(select)
            .bind(self.backend.pid)
            .bind(&self.backend.transaction_start)
            .persistent(false)
            .fetch_optional(&mut *connection)
            .await?;
        sqlx::raw_sql("COMMIT").execute(connection).await?;
        Ok(state)
    }
}
