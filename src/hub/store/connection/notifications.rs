//! PostgreSQL's `NOTIFY` and `LISTEN`, by which a hub learns promptly that another has written.

use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::{PgListener, PgPoolOptions};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::postgres::{PostgresPool, Primary};
use super::sql_tx::SqlTx;
use super::value::args;
use crate::store::Result;

const CHANNEL: &str = "towline";
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Behind a pooler the hub does not listen, and polls more often instead. With transaction pooling,
/// `LISTEN` would stay in a session that goes to another client next.
const POOLED_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A connection that only listens cannot tell when a firewall has forgotten it, so it is replaced.
const SUBSCRIPTION_LIFETIME: Duration = Duration::from_secs(300);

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
    pool: PostgresPool,
    /// This is `None` before the first wait, and after the connection has failed.
    subscription: Option<Subscription>,
}

/// A connection that listens to one server.
struct Subscription {
    listener: PgListener,
    primary: Arc<Primary>,
    expires: Instant,
}

impl WriteListener {
    pub(in crate::store) fn new(pool: PostgresPool) -> Self {
        Self {
            pool,
            subscription: None,
        }
    }

    /// Waits for a notification. It returns after about a second even without one, because a
    /// notification can be lost.
    pub async fn wait(&mut self) {
        let now = Instant::now();
        let deadline = now + POLL_INTERVAL;
        self.subscription
            .take_if(|old| old.expires <= now || old.primary.retired.is_cancelled());

        let Some(subscription) = &mut self.subscription else {
            return self.subscribe_or_pause(deadline).await;
        };
        let listener = &mut subscription.listener;
        match timeout_at(deadline, listener.try_recv()).await {
            Ok(Ok(Some(_notification))) => discard_queued(listener, deadline).await,
            // The connection is lost, and the next call makes a new one.
            Ok(Ok(None) | Err(_)) => self.subscription = None,
            Err(_elapsed) => {}
        }
    }

    /// Returns as soon as it listens, since a notification may have been missed until then.
    async fn subscribe_or_pause(&mut self, deadline: Instant) {
        let Some(primary) = self.pool.primary() else {
            return sleep_until(deadline).await;
        };
        if primary.is_pooled {
            return sleep(POOLED_POLL_INTERVAL).await;
        }
        let Ok(Ok(listener)) = timeout_at(deadline + POLL_INTERVAL, listen(&primary)).await else {
            return sleep_until(deadline).await;
        };
        self.subscription = Some(Subscription {
            listener,
            primary,
            expires: Instant::now() + SUBSCRIPTION_LIFETIME,
        });
    }
}

async fn listen(primary: &Primary) -> sqlx::Result<PgListener> {
    // sqlx's listener takes its connection only from a pool of sqlx's own.
    let pool = PgPoolOptions::new()
        .max_connections(1)
        .idle_timeout(None)
        .max_lifetime(None)
        .connect_lazy_with(primary.options.clone());
    let mut listener = PgListener::connect_with(&pool).await?;
    listener.eager_reconnect(false);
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
