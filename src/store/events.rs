//! A bounded log for operators. A repeat updates its earlier entry, so nothing that loops can flush the rest.

use super::{Result, Tx};

const MAX_EVENTS: i64 = 10_000;
const TRIM_EVERY: i64 = 100;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub time: i64,
    pub cluster: String,
    pub warning: bool,
    pub reason: String,
    pub message: String,
    pub count: i64,
}

impl Tx {
    /// Returns how often it has now happened.
    pub async fn add_event(&mut self, event: &Event) -> Result<i64> {
        let upsert =
            "INSERT INTO events VALUES ((SELECT COALESCE(MAX(sequence), 0) + 1 FROM events), $1, $2, $3, $4, $5, $6)
                      ON CONFLICT (cluster, reason, message)
                      DO UPDATE SET sequence = excluded.sequence, time = $1, count = events.count + $6
                      RETURNING sequence, count";
        let upsert =
            sqlx::query_as(upsert).bind(event.time).bind(&event.cluster).bind(event.warning).bind(&event.reason);
        let (sequence, count): (i64, i64) =
            upsert.bind(&event.message).bind(event.count).fetch_one(&mut *self.db).await?;
        if sequence % TRIM_EVERY == 0 {
            let trim = "DELETE FROM events WHERE sequence <= (SELECT sequence FROM events ORDER BY sequence DESC LIMIT 1 OFFSET $1)";
            sqlx::query(trim).bind(MAX_EVENTS).execute(&mut *self.db).await?;
        }
        Ok(count)
    }

    /// Oldest first; of every cluster if `cluster` is empty.
    pub async fn events(&mut self, cluster: &str) -> Result<Vec<Event>> {
        let query = "SELECT time, cluster, warning, reason, message, count FROM events WHERE $1 IN ('', cluster) ORDER BY sequence";
        let rows = sqlx::query_as(query).bind(cluster).fetch_all(&mut *self.db).await?;
        let event =
            |(time, cluster, warning, reason, message, count)| Event { time, cluster, warning, reason, message, count };
        Ok(rows.into_iter().map(event).collect())
    }
}
