//! A transaction on PostgreSQL, each of whose calls is watched.

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Executor, PgConnection, Postgres};
use tokio::runtime::Handle;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::pool::{IdleConnection, PostgresPool};
use super::watchdog::Watchdog;
use crate::store::Result;

type PgQuery = Query<'static, Postgres, PgArguments>;

/// A transaction. Dropping it rolls it back.
pub struct PostgresTx {
    /// This is `None` only once the transaction is ending.
    open: Option<Box<OpenTransaction>>,
}

/// A connection that is lent for one transaction.
pub(super) struct OpenTransaction {
    pub connection: PgConnection,
    /// When the connection is to be closed, and no longer used again.
    pub expires: Instant,
    pub watchdog: Watchdog,
    /// How many calls have failed, been cancelled or not ended yet. After any of those, the
    /// connection's state is not known.
    pub unfinished_calls: usize,
    pub pool: PostgresPool,
    pub _permit: OwnedSemaphorePermit,
}

impl OpenTransaction {
    async fn execute_script(&mut self, sql: &str) -> Result<()> {
        let script = sqlx::raw_sql(AssertSqlSafe(sql.to_owned()));
        self.unfinished_calls += 1;
        let call = self.connection.execute(script);
        self.watchdog.wait_for(call).await?;
        self.unfinished_calls -= 1;
        Ok(())
    }

    /// Behind a pooler, a named statement would stay in a session that goes to another client next.
    /// An unnamed one costs a round trip more, since it is prepared each time.
    fn choose_preparation(&self, query: PgQuery) -> PgQuery {
        if self.watchdog.primary.is_pooled {
            query.persistent(false)
        } else {
            query
        }
    }

    /// Runs `COMMIT` or `ROLLBACK`, and hands the connection back.
    async fn end(mut self: Box<Self>, statement: &str) -> Result<()> {
        self.execute_script(statement).await?;
        self.pool.note_ended(&self.watchdog.backend);
        self.pool.keep(IdleConnection {
            connection: self.connection,
            primary: self.watchdog.primary,
            expires: self.expires,
        });
        Ok(())
    }
}

impl PostgresTx {
    pub(super) fn new(open: OpenTransaction) -> Self {
        Self {
            open: Some(Box::new(open)),
        }
    }

    fn open(&mut self) -> sqlx::Result<&mut OpenTransaction> {
        self.open.as_deref_mut().ok_or(sqlx::Error::PoolClosed)
    }

    /// Runs one statement, and returns how many rows it changed.
    pub async fn execute(&mut self, query: PgQuery) -> Result<u64> {
        let open = self.open()?;
        let query = open.choose_preparation(query);
        open.unfinished_calls += 1;
        let call = open.connection.execute(query);
        let outcome = open.watchdog.wait_for(call).await?;
        open.unfinished_calls -= 1;
        Ok(outcome.rows_affected())
    }

    /// Runs statements that are separated by semicolons.
    pub async fn execute_script(&mut self, sql: &str) -> Result<()> {
        self.open()?.execute_script(sql).await
    }

    /// Streams a query's rows. Only the time spent waiting for the next row counts as silence.
    pub fn fetch(&mut self, query: PgQuery) -> BoxStream<'_, Result<PgRow>> {
        let open = match self.open() {
            Ok(open) => open,
            Err(error) => return stream::iter([Err(error.into())]).boxed(),
        };
        let query = open.choose_preparation(query);
        open.unfinished_calls += 1;
        let watchdog = &open.watchdog;
        let state = (open.connection.fetch(query), &mut open.unfinished_calls);
        let rows = stream::try_unfold(state, move |(mut rows, unfinished_calls)| async move {
            let Some(row) = watchdog.wait_for(rows.try_next()).await? else {
                *unfinished_calls -= 1;
                return Ok(None);
            };
            Ok(Some((row, (rows, unfinished_calls))))
        });
        rows.boxed()
    }

    /// Commits the transaction. After an error, it is not known whether it was stored.
    pub async fn commit(mut self) -> Result<()> {
        let open = self.open.take().ok_or(sqlx::Error::PoolClosed)?;
        open.end("COMMIT").await
    }
}

impl Drop for PostgresTx {
    fn drop(&mut self) {
        // In every other case the connection is closed, which rolls the transaction back too.
        if let Some(open) = self.open.take()
            && open.unfinished_calls == 0
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(open.end("ROLLBACK"));
        }
    }
}
