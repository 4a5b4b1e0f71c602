//! A bounded log for operators. A repeat updates its earlier entry, so nothing that loops can flush the rest.

use std::collections::BTreeMap;

use sqlx::AssertSqlSafe;
use towline_model::Digest;

use super::db::{Value, args};
use super::tables::EVENTS;
use super::{Result, Tx};

/// Of those about clusters, and again of the others, which a large fleet's comings and goings must not flush.
const MAX_EVENTS: i64 = 10_000;
const TRIM_EVERY: i64 = 100;
/// On average. With this, a sequence still fits the numbers of JSON.
const MAX_EVENTS_A_SECOND: i64 = 1_000;
/// The setting that holds the highest sequence of all that were dropped.
const DROPPED: &str = "events/dropped";
/// The setting that lists the runs of sequences that were skipped, each as the two sequences around it.
const SKIPPED: &str = "events/skipped";
const MAX_SKIPS: usize = 200;

/// The sequences after which a reader can go on with nothing missing.
pub struct EventSpan {
    dropped: i64,
    last: i64,
    skipped: Vec<(i64, i64)>,
}

impl EventSpan {
    /// One that was skipped here was given out in a history that is lost.
    pub fn contains(&self, sequence: &i64) -> bool {
        (self.dropped..=self.last).contains(sequence)
            && !self
                .skipped
                .iter()
                .any(|(before, after)| before < sequence && sequence < after)
    }

    pub fn end(&self) -> &i64 {
        &self.last
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub time: i64,
    pub cluster: String,
    pub warning: bool,
    pub reason: String,
    pub message: String,
    pub count: i64,
    /// Empty unless it is about one.
    pub release: String,
}

impl Event {
    pub fn new(time: i64, cluster: &str, warning: bool, reason: &str, message: &str) -> Self {
        let [cluster, reason, message] = [cluster, reason, message].map(str::to_owned);
        Self {
            time,
            cluster,
            warning,
            reason,
            message,
            count: 1,
            release: String::new(),
        }
    }

    fn id(&self) -> String {
        Digest::of(
            [&self.cluster, &self.reason, &self.message]
                .map(String::as_str)
                .join("\n")
                .as_bytes(),
        )
        .short()
    }
}

impl Tx {
    pub fn add_event(&mut self, event: Event) {
        self.events.push(event);
    }

    pub async fn has_event(&mut self, event: &Event) -> Result<bool> {
        Ok(self
            .db
            .value::<i64>("SELECT count FROM events WHERE id = $1", args![event.id()])
            .await?
            .is_some())
    }

    pub(super) async fn write_events(&mut self) -> Result<()> {
        if self.events.is_empty() {
            return Ok(());
        }
        let span = self.event_span().await?;
        let before = if self.mirror.has_written_events() {
            span.last
        } else {
            self.skip_to_the_clock(span).await?
        };
        let after = before + self.events.len() as i64;
        let mut merged = BTreeMap::<String, (i64, Event)>::new();
        for (sequence, mut event) in (before + 1..).zip(std::mem::take(&mut self.events)) {
            event.count = event.count.saturating_add(
                merged
                    .get(&event.id())
                    .map_or(0, |(_, earlier)| earlier.count),
            );
            merged.insert(event.id(), (sequence, event));
        }
        let ids = Vec::from_iter(merged.keys().map(|id| args![id]));
        for stored in self.stored_rows(&EVENTS, ids).await? {
            if let Some((_, event)) = merged.get_mut(stored.text(0)?) {
                event.count = event.count.saturating_add(stored.int(7)?);
            }
        }
        let row = |(
            id,
            (
                sequence,
                Event {
                    time,
                    cluster,
                    warning,
                    reason,
                    message,
                    count,
                    release,
                },
            ),
        ): (String, (i64, Event))| {
            args![
                id, sequence, time, cluster, warning, reason, message, count, release
            ]
        };
        let rows = Vec::from_iter(merged.into_iter().map(row));
        self.put_rows(&EVENTS, rows).await?;
        for is_general in [false, true]
            .into_iter()
            .filter(|_| after > MAX_EVENTS && after / TRIM_EVERY > before / TRIM_EVERY)
        {
            let trim = "(cluster = '') = ($1 = 1) AND sequence <=
                        (SELECT sequence FROM events WHERE (cluster = '') = ($1 = 1) ORDER BY sequence DESC LIMIT 1 OFFSET $2)";
            self.drop_events(trim, args![is_general, MAX_EVENTS])
                .await?;
        }
        Ok(())
    }

    /// A hub cannot tell that its whole data directory is an old copy. So each run counts on from the clock, past all
    /// that an earlier run can have given out, and notes what it has skipped. Gives the sequence to count on from.
    async fn skip_to_the_clock(&mut self, mut span: EventSpan) -> Result<i64> {
        let clock = jiff::Timestamp::now().as_millisecond() * MAX_EVENTS_A_SECOND / 1_000;
        if clock <= span.last {
            return Ok(span.last);
        }
        span.skipped.push((span.last, clock + 1));
        let kept = &span.skipped[span.skipped.len().saturating_sub(MAX_SKIPS)..];
        self.set_setting(SKIPPED, &serde_json::to_string(kept)?)
            .await?;
        Ok(clock)
    }

    pub(super) async fn drop_events(&mut self, condition: &str, args: Vec<Value>) -> Result<()> {
        let before = self.event_span().await?.dropped;
        let select = format!("SELECT COALESCE(MAX(sequence), 0) FROM events WHERE {condition}");
        let (last,) = self
            .db
            .all::<(i64,)>(AssertSqlSafe(select), args.clone())
            .await?
            .pop()
            .unwrap_or_default();
        self.delete_where(&EVENTS, condition, args).await?;
        if last > before {
            self.set_setting(DROPPED, &last.to_string()).await?;
        }
        Ok(())
    }

    /// For a restore. The hub that was lost gave out later sequences, and a reader that has one must learn of the gap.
    pub async fn skip_event_sequences(&mut self, now: i64) -> Result<()> {
        let last = self.event_span().await?.last;
        // `now` is rounded down, and sequences follow the clock.
        let clock = (now + 1) * MAX_EVENTS_A_SECOND;
        self.set_setting(DROPPED, &last.saturating_add(1).max(clock).to_string())
            .await
    }

    /// No sequence is given twice.
    pub async fn event_span(&mut self) -> Result<EventSpan> {
        let dropped = self
            .setting(DROPPED)
            .await?
            .and_then(|text| text.parse().ok())
            .unwrap_or(0);
        let last = self
            .db
            .value::<i64>("SELECT COALESCE(MAX(sequence), 0) FROM events", args![])
            .await?
            .unwrap_or(0);
        let skipped = self
            .setting(SKIPPED)
            .await?
            .as_deref()
            .map(serde_json::from_str)
            .transpose()?
            .unwrap_or_default();
        Ok(EventSpan {
            dropped,
            last: last.max(dropped),
            skipped,
        })
    }

    /// The newest `limit`, oldest first, each with its place in the log; of every cluster if `cluster` is empty.
    pub async fn events(
        &mut self,
        cluster: &str,
        after: i64,
        limit: i64,
    ) -> Result<Vec<(i64, Event)>> {
        type Columns = (i64, i64, String, i64, String, String, i64, String);
        let sql = "SELECT sequence, time, cluster, warning, reason, message, count, release_key FROM events
            WHERE sequence > $2 AND $1 IN ('', cluster) ORDER BY sequence DESC LIMIT $3";
        let event =
            |(sequence, time, cluster, warning, reason, message, count, release): Columns| {
                (
                    sequence,
                    Event {
                        time,
                        cluster,
                        warning: warning != 0,
                        reason,
                        message,
                        count,
                        release,
                    },
                )
            };
        Ok(self
            .db
            .all(sql, args![cluster, after, limit])
            .await?
            .into_iter()
            .rev()
            .map(event)
            .collect())
    }
}
