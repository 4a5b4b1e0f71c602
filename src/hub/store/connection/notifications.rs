//! PostgreSQL's `NOTIFY` and `LISTEN`, by which a hub learns promptly that another has written.

use std::time::Duration;

use sqlx::postgres::{PgListener, PgPool};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::sql_tx::SqlTx;
use super::value::args;
use crate::store::Result;

const CHANNEL: &str = "towline";
const POLL_INTERVAL: Duration = Duration::from_secs(1);

impl SqlTx {
    /// Wakes every hub's listener when this transaction commits. On SQLite it does nothing.
    pub async fn notify_other_hubs(&mut self) -> Result<()> {
        if self.is_postgres() {
            self.execute("SELECT pg_notify($1, '')", args![CHANNEL])
                .await?;
        }
        Ok(())
    }
}

/// Tells a hub when another hub may have written to the database.
pub struct WriteListener {
    pool: PgPool,
    /// This is `None` before the first wait, and after the connection has failed.
    listener: Option<PgListener>,
}

impl WriteListener {
    pub(in crate::store) fn new(pool: PgPool) -> Self {
        Self {
            pool,
            listener: None,
        }
    }

    /// Waits for a notification. It returns after about a second even without one, because a
    /// notification can be lost.
    pub async fn wait(&mut self) {
        let deadline = Instant::now() + POLL_INTERVAL;
        if self.listener.is_none()
            && let Ok(Ok(listener)) = timeout_at(deadline + POLL_INTERVAL, listen(&self.pool)).await
        {
            self.listener = Some(listener);
        }
        let Some(listener) = &mut self.listener else {
            sleep_until(deadline).await;
            return;
        };

        match timeout_at(deadline, listener.try_recv()).await {
            Ok(Ok(Some(_notification))) => discard_queued(listener, deadline).await,
            // The connection is lost, and the next call makes a new one.
            Ok(Ok(None) | Err(_)) => self.listener = None,
            Err(_elapsed) => {}
        }
    }
}

async fn listen(pool: &PgPool) -> sqlx::Result<PgListener> {
    let mut listener = PgListener::connect_with(pool).await?;
    listener.listen(CHANNEL).await?;
    Ok(listener)
}

/// Drops the notifications that have already arrived, since one read of the database serves all.
async fn discard_queued(listener: &mut PgListener, deadline: Instant) {
    while let Ok(Ok(Some(_notification))) = timeout(Duration::ZERO, listener.try_recv()).await {
        if Instant::now() > deadline {
            break;
        }
    }
}
