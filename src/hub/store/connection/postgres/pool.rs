//! Lends connections to the primary server, and finds the next one after a failover.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use sqlx::PgConnection;
use tokio::sync::{Mutex as AsyncMutex, Semaphore};
use tokio::time::{Instant, sleep, timeout};
use towline_link::trust::random;

use super::begin::{Backend, Begun, TransactionKind, begin, close, close_soon};
use super::error::{HostProblem, PostgresError};
use super::search::{Primary, find_primary};
use super::transaction::{OpenTransaction, PostgresTx};
use super::url::PostgresUrl;
use super::watchdog::Watchdog;
use crate::store::Result;

/// How many transactions may run beside the one that has the write lock.
const MAX_CONCURRENT: u32 = 8;
/// How long a transaction waits for one of the others to end.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);
/// Transactions wait for an outage to end until it is this old, so that a quick failover fails no
/// command and ends no link. After that they fail at once, so that no queue builds up.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(10);
const SEARCH_INTERVAL: Duration = Duration::from_millis(250);

const DIRECT_LIFETIME: Duration = Duration::from_secs(600);
/// With session pooling, each open connection occupies one of the pooler's own, of which PgBouncer
/// has 20 by default for all replicas together. So the hub keeps only a few, and not for long.
const POOLED_LIFETIME: Duration = Duration::from_secs(30);
const MAX_POOLED_IDLE: usize = 3;

/// Takes the lock that lets one hub write at a time. A hub that freezes while it holds the lock
/// loses it after a minute. The lock's number is arbitrary, but every release must use the same.
const LOCK_WRITERS: &str = "SET LOCAL idle_in_transaction_session_timeout = '60s'; \
    SELECT pg_advisory_xact_lock(8390045840745063)";

/// A handle to the pool. Its clones share the connections.
#[derive(Clone)]
pub struct PostgresPool(Arc<Shared>);

struct Shared {
    url: PostgresUrl,
    writer_slot: Arc<Semaphore>,
    concurrent_slots: Arc<Semaphore>,
    state: Mutex<PoolState>,
    /// This is locked during a search, so that all who wait meanwhile share its failure.
    outage: AsyncMutex<Option<Outage>>,
}

#[derive(Default)]
struct PoolState {
    /// The server that was found last.
    primary: Option<Arc<Primary>>,
    /// The one that was used last is at the end, so that those which are not needed expire.
    idle: Vec<IdleConnection>,
    /// The last transaction that asked for the write lock, until it is known to have ended.
    last_writer: Option<Backend>,
}

/// A connection that is between two transactions.
pub(super) struct IdleConnection {
    pub connection: PgConnection,
    pub primary: Arc<Primary>,
    pub expires: Instant,
}

/// A connection on which a transaction has begun.
struct LentConnection {
    begun: Begun,
    primary: Arc<Primary>,
    expires: Instant,
}

/// An unbroken series of failed searches.
#[derive(Clone)]
struct Outage {
    began: Instant,
    last_search_ended: Instant,
    error: PostgresError,
}

impl PostgresPool {
    /// Makes a pool, which connects when the first transaction begins.
    pub fn new(url: PostgresUrl) -> Self {
        Self(Arc::new(Shared {
            url,
            writer_slot: Arc::new(Semaphore::new(1)),
            concurrent_slots: Arc::new(Semaphore::new(MAX_CONCURRENT as usize)),
            state: Mutex::default(),
            outage: AsyncMutex::default(),
        }))
    }

    fn state(&self) -> MutexGuard<'_, PoolState> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the server in use, or `None` while there is none.
    pub fn primary(&self) -> Option<Arc<Primary>> {
        let primary = self.state().primary.clone();
        primary.filter(|primary| !primary.retired.is_cancelled())
    }

    /// Begins a read-only transaction. Its first query fixes the snapshot that it sees.
    pub async fn begin_read(&self) -> Result<PostgresTx> {
        let beginning = self.begin(&self.0.concurrent_slots, TransactionKind::Snapshot);
        Ok(PostgresTx::new(beginning.await?))
    }

    /// Begins a transaction that can write, without the write lock.
    pub async fn begin_concurrent_write(&self) -> Result<PostgresTx> {
        let beginning = self.begin(&self.0.concurrent_slots, TransactionKind::Write);
        Ok(PostgresTx::new(beginning.await?))
    }

    /// Begins a transaction, and takes the write lock.
    pub async fn begin_write(&self) -> Result<PostgresTx> {
        let beginning = self.begin(&self.0.writer_slot, TransactionKind::Write);
        let open = beginning.await?;
        let backend = open.watchdog.backend.clone();
        let abandoned = self.state().last_writer.replace(backend);
        let mut tx = PostgresTx::new(open);

        // If the network lost this hub's last writer, the server still holds the lock for it.
        if let Some(abandoned) = abandoned {
            let terminate = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
                WHERE pid = $1 AND extract(epoch FROM xact_start)::text = $2";
            let query = sqlx::query(terminate)
                .bind(abandoned.pid)
                .bind(abandoned.transaction_start);
            tx.execute(query).await?;
        }
        tx.execute_script(LOCK_WRITERS).await?;
        Ok(tx)
    }

    /// Waits for the running transactions to end, and closes every connection.
    pub async fn close(&self) {
        let _writer = self.0.writer_slot.acquire().await;
        let _others = self.0.concurrent_slots.acquire_many(MAX_CONCURRENT).await;
        self.0.writer_slot.close();
        self.0.concurrent_slots.close();

        let idle = std::mem::take(&mut self.state().idle);
        join_all(idle.into_iter().map(|idle| close(idle.connection))).await;
    }

    /// The future is boxed because it is large, and is part of every caller's.
    fn begin<'a>(
        &'a self,
        slots: &'a Arc<Semaphore>,
        kind: TransactionKind,
    ) -> BoxFuture<'a, Result<OpenTransaction>> {
        Box::pin(async move {
            let permit = timeout(QUEUE_TIMEOUT, slots.clone().acquire_owned())
                .await
                .map_err(|_| sqlx::Error::PoolTimedOut)?
                .map_err(|_| sqlx::Error::PoolClosed)?;
            let lent = self.wait_for_connection(kind).await?;
            Ok(OpenTransaction {
                connection: lent.begun.connection,
                expires: lent.expires,
                watchdog: Watchdog {
                    primary: lent.primary,
                    backend: lent.begun.backend,
                },
                unfinished_calls: 0,
                pool: self.clone(),
                _permit: permit,
            })
        })
    }

    async fn wait_for_connection(
        &self,
        kind: TransactionKind,
    ) -> Result<LentConnection, PostgresError> {
        loop {
            if let Some(lent) = self.begin_on_idle_connection(kind).await {
                return Ok(lent);
            }
            let outage = match self.begin_on_new_connection(kind).await {
                Ok(lent) => return Ok(lent),
                Err(outage) => outage,
            };
            if !outage.error.is_temporary() || outage.began.elapsed() >= OUTAGE_PATIENCE {
                return Err(outage.error);
            }
            sleep(SEARCH_INTERVAL).await;
        }
    }

    async fn begin_on_idle_connection(&self, kind: TransactionKind) -> Option<LentConnection> {
        while let Some(idle) = self.take_idle() {
            let primary = idle.primary;
            let beginning = begin(idle.connection, kind, primary.connect_timeout);
            let outcome = primary.retired.run_until_cancelled(beginning).await;
            match outcome {
                Some(Ok(begun)) if begun.backend.server_start == primary.server_start => {
                    return Some(LentConnection {
                        begun,
                        primary,
                        expires: idle.expires,
                    });
                }
                // Each of the others would take just as long to fail.
                Some(Err(HostProblem::Silent(_))) => self.state().idle.clear(),
                _ => {}
            }
        }
        None
    }

    /// Searches for the primary server, unless a search has only just failed.
    async fn begin_on_new_connection(
        &self,
        kind: TransactionKind,
    ) -> Result<LentConnection, Outage> {
        let mut outage = self.0.outage.lock().await;
        let mut began = Instant::now();
        if let Some(outage) = &*outage {
            let since_last_search = outage.last_search_ended.elapsed();
            if since_last_search < SEARCH_INTERVAL {
                return Err(outage.clone());
            }
            if since_last_search < OUTAGE_PATIENCE {
                began = outage.began;
            }
        }

        match find_primary(&self.0.url, self.first_host(), kind).await {
            Ok((found, begun)) => {
                *outage = None;
                let lifetime = if found.is_pooled {
                    POOLED_LIFETIME
                } else {
                    DIRECT_LIFETIME
                };
                Ok(LentConnection {
                    begun,
                    primary: self.adopt(found),
                    expires: Instant::now() + lifetime,
                })
            }
            Err(error) => {
                let failure = Outage {
                    began,
                    last_search_ended: Instant::now(),
                    error,
                };
                *outage = Some(failure.clone());
                Err(failure)
            }
        }
    }

    /// The hub stays with its host for as long as that accepts writes. An earlier primary that
    /// comes back and does not know that it was replaced thus gets none of them.
    fn first_host(&self) -> usize {
        let url = &self.0.url;
        match &self.state().primary {
            Some(primary) => primary.host_index,
            None if url.is_load_balanced => usize::from_ne_bytes(random()) % url.hosts.len(),
            None => 0,
        }
    }

    /// Makes `found` the server in use, and ends every call to the one before.
    fn adopt(&self, found: Primary) -> Arc<Primary> {
        let mut state = self.state();
        if let Some(previous) = &state.primary {
            if previous.is_same_as(&found) {
                return previous.clone();
            }
            previous.retired.cancel();
            tracing::info!(
                "the hub has connected to PostgreSQL again, at {}",
                found.name
            );
        }
        state.primary.insert(Arc::new(found)).clone()
    }

    /// Returns the connection that was used last, and closes those that are of no more use.
    fn take_idle(&self) -> Option<IdleConnection> {
        let now = Instant::now();
        let is_useless =
            |idle: &mut IdleConnection| idle.expires <= now || idle.primary.retired.is_cancelled();
        let mut state = self.state();
        for useless in state.idle.extract_if(.., is_useless) {
            close_soon(useless.connection);
        }
        state.idle.pop()
    }

    /// Takes back a connection whose transaction has ended.
    pub(super) fn keep(&self, idle: IdleConnection) {
        let mut state = self.state();
        if idle.primary.is_pooled && state.idle.len() >= MAX_POOLED_IDLE {
            close_soon(idle.connection);
        } else {
            state.idle.push(idle);
        }
    }

    /// Notes that the server has confirmed the end of a transaction.
    pub(super) fn note_ended(&self, ended: &Backend) {
        self.state().last_writer.take_if(|writer| {
            writer.pid == ended.pid && writer.transaction_start == ended.transaction_start
        });
    }
}
