//! The event log, which operators read. It is bounded, and a repeated event updates its earlier
//! entry, so nothing that loops can push the other events out.
//!
//! Each event has a sequence number, by which a reader asks for what came after. No number is used
//! twice, even if the database is put back, so a reader always learns when it has missed events.

use std::collections::BTreeMap;

use sqlx::AssertSqlSafe;
use towline_model::Digest;

use crate::store::connection::{Value, args};
use crate::store::schema::EVENTS;
use crate::store::{Result, Tx};

/// How many events about clusters are kept. As many again are kept about the hub itself, so that a
/// large fleet's connections and disconnections cannot push those out.
const MAX_EVENTS: i64 = 10_000;
/// The log is trimmed whenever its sequence passes a multiple of this.
const TRIM_INTERVAL: i64 = 100;
/// Sequences follow the clock at this rate, which the average rate of events must stay below. It is
/// low enough that a sequence fits a JSON number exactly.
const SEQUENCES_PER_SECOND: i64 = 1_000;
/// The setting that holds the highest sequence of any event that was deleted.
const HIGHEST_DELETED: &str = "events/dropped";
/// The setting that lists the gaps in the sequence, each as the two sequences around it.
const GAPS: &str = "events/skipped";
const MAX_GAPS: usize = 200;

const ID_COLUMN: usize = 0;
const COUNT_COLUMN: usize = 7;

/// Something that happened, for operators to read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    /// When it last happened.
    pub time: i64,
    /// The cluster that it is about, or empty if it is about the hub.
    pub cluster: String,
    pub warning: bool,
    /// One word in the style of a Kubernetes event's reason, such as `Disconnected`.
    pub reason: String,
    pub message: String,
    /// How many times it has happened.
    pub count: i64,
    /// The release that it is about, or empty if it is about none.
    pub release: String,
}

impl Event {
    /// Makes an event that has happened once, and is about no release.
    pub fn new(time: i64, cluster: &str, warning: bool, reason: &str, message: &str) -> Self {
        Self {
            time,
            cluster: cluster.to_owned(),
            warning,
            reason: reason.to_owned(),
            message: message.to_owned(),
            count: 1,
            release: String::new(),
        }
    }

    pub(in crate::store) fn warning(time: i64, cluster: &str, reason: &str, message: &str) -> Self {
        Self::new(time, cluster, true, reason, message)
    }

    /// Returns the event's key in the table. Events with the same key are repeats of each other.
    fn id(&self) -> String {
        let identity = format!("{}\n{}\n{}", self.cluster, self.reason, self.message);
        Digest::of(identity.as_bytes()).short_hex()
    }
}

/// The sequences from which a reader can continue without missing an event.
pub struct ResumableSequences {
    highest_deleted: i64,
    last: i64,
    /// Each gap lies strictly between its two sequences.
    gaps: Vec<(i64, i64)>,
}

impl ResumableSequences {
    /// Returns whether a reader that has seen `sequence` can continue from it. A sequence inside a
    /// gap was given out by a history that is lost, so it cannot.
    pub fn contains(&self, sequence: &i64) -> bool {
        let is_in_gap = self
            .gaps
            .iter()
            .any(|(before, after)| before < sequence && sequence < after);
        (self.highest_deleted..=self.last).contains(sequence) && !is_in_gap
    }

    /// Returns the highest sequence that has been given out.
    pub fn end(&self) -> &i64 {
        &self.last
    }
}

/// An event with its place in the log.
struct NumberedEvent {
    sequence: i64,
    event: Event,
}

impl NumberedEvent {
    fn into_row(self, id: String) -> Vec<Value> {
        let event = self.event;
        args![
            id,
            self.sequence,
            event.time,
            event.cluster,
            event.warning,
            event.reason,
            event.message,
            event.count,
            event.release,
        ]
    }
}

/// Numbers `events` from `first_sequence`, and returns them by id. Of repeated events only the last
/// remains, with the sum of their counts.
fn number_and_merge(events: Vec<Event>, first_sequence: i64) -> BTreeMap<String, NumberedEvent> {
    let mut by_id: BTreeMap<String, NumberedEvent> = BTreeMap::new();
    for (sequence, mut event) in (first_sequence..).zip(events) {
        let id = event.id();
        if let Some(earlier) = by_id.get(&id) {
            event.count = event.count.saturating_add(earlier.event.count);
        }
        by_id.insert(id, NumberedEvent { sequence, event });
    }
    by_id
}

impl Tx {
    /// Adds an event to the log. Queries see it only after the commit.
    pub fn add_event(&mut self, event: Event) {
        self.pending_events.push(event);
    }

    /// Adds a warning about the hub itself, both to the event log and to the process's log.
    pub(in crate::store) fn warn_operators(&mut self, now: i64, reason: &str, message: &str) {
        tracing::warn!("{reason}: {message}");
        self.add_event(Event::warning(now, "", reason, message));
    }

    /// Returns whether the log has an event with the same cluster, reason and message.
    pub async fn has_event(&mut self, event: &Event) -> Result<bool> {
        let select = "SELECT count FROM events WHERE id = $1";
        self.db.exists(select, args![event.id()]).await
    }

    /// Returns the newest `limit` events after the sequence `after`, oldest first and each with its
    /// sequence. Unless `cluster` is empty, it returns only that cluster's events.
    pub async fn events(
        &mut self,
        cluster: &str,
        after: i64,
        limit: i64,
    ) -> Result<Vec<(i64, Event)>> {
        type Columns = (i64, i64, String, i64, String, String, i64, String);
        let select = "SELECT sequence, time, cluster, warning, reason, message, count, release_key \
            FROM events WHERE sequence > $2 AND $1 IN ('', cluster) \
            ORDER BY sequence DESC LIMIT $3";
        let newest_first: Vec<Columns> = self
            .db
            .fetch_all(select, args![cluster, after, limit])
            .await?;

        let mut events = Vec::with_capacity(newest_first.len());
        for columns in newest_first.into_iter().rev() {
            let (sequence, time, cluster, warning, reason, message, count, release) = columns;
            let event = Event {
                time,
                cluster,
                warning: warning != 0,
                reason,
                message,
                count,
                release,
            };
            events.push((sequence, event));
        }
        Ok(events)
    }

    /// Returns the sequences from which a reader can continue.
    pub async fn resumable_sequences(&mut self) -> Result<ResumableSequences> {
        let highest_deleted = self
            .setting(HIGHEST_DELETED)
            .await?
            .and_then(|text| text.parse().ok())
            .unwrap_or(0);
        let select = "SELECT COALESCE(MAX(sequence), 0) FROM events";
        let highest_stored = self.db.fetch_int(select, args![]).await?;
        let gaps = match self.setting(GAPS).await? {
            Some(json) => serde_json::from_str(&json)?,
            None => Vec::new(),
        };
        Ok(ResumableSequences {
            highest_deleted,
            last: highest_stored.max(highest_deleted),
            gaps,
        })
    }

    /// Moves the sequence past every number that can have been given out by `now`.
    ///
    /// This is for a restore. The hub that was lost gave out later sequences than the backup has,
    /// and a reader that holds one of them must learn that it has missed events.
    pub async fn skip_event_sequences(&mut self, now: i64) -> Result<()> {
        let last = self.resumable_sequences().await?.last;
        // `now` is rounded down, so sequences may have been given out up to a second past it.
        let clock_sequence = (now + 1) * SEQUENCES_PER_SECOND;
        let highest = last.saturating_add(1).max(clock_sequence);
        self.set_setting(HIGHEST_DELETED, &highest.to_string())
            .await
    }

    /// Writes this transaction's events, as a step of its commit.
    pub(in crate::store) async fn write_events(&mut self) -> Result<()> {
        if self.pending_events.is_empty() {
            return Ok(());
        }

        let span = self.resumable_sequences().await?;
        let last_before = if self.cache.has_written_events() {
            span.last
        } else {
            self.advance_sequence_to_clock(span).await?
        };
        let events = std::mem::take(&mut self.pending_events);
        let last_after = last_before + events.len() as i64;

        let mut by_id = number_and_merge(events, last_before + 1);
        self.add_stored_counts(&mut by_id).await?;
        let rows = by_id
            .into_iter()
            .map(|(id, event)| event.into_row(id))
            .collect();
        self.put_rows(&EVENTS, rows).await?;

        let is_trim_due = last_after / TRIM_INTERVAL > last_before / TRIM_INTERVAL;
        if is_trim_due && last_after > MAX_EVENTS {
            self.trim_events().await?;
        }
        Ok(())
    }

    /// Returns the sequence to count on from, before this process writes its first event.
    ///
    /// A hub cannot tell that its whole data directory is an old copy. So each run counts on from
    /// the clock, past all that an earlier run can have given out, and records the gap it leaves.
    async fn advance_sequence_to_clock(&mut self, span: ResumableSequences) -> Result<i64> {
        let now_millis = jiff::Timestamp::now().as_millisecond();
        let clock_sequence = now_millis * SEQUENCES_PER_SECOND / 1_000;
        if clock_sequence <= span.last {
            return Ok(span.last);
        }

        let mut gaps = span.gaps;
        gaps.push((span.last, clock_sequence + 1));
        let newest_gaps = &gaps[gaps.len().saturating_sub(MAX_GAPS)..];
        self.set_setting(GAPS, &serde_json::to_string(newest_gaps)?)
            .await?;
        Ok(clock_sequence)
    }

    /// Adds to each event's count that of the stored event which it repeats.
    async fn add_stored_counts(
        &mut self,
        by_id: &mut BTreeMap<String, NumberedEvent>,
    ) -> Result<()> {
        let ids = by_id.keys().map(|id| args![id]).collect();
        for stored in self.unchecked_rows(&EVENTS, ids).await? {
            if let Some(repeat) = by_id.get_mut(stored.text(ID_COLUMN)?) {
                repeat.event.count = repeat.event.count.saturating_add(stored.int(COUNT_COLUMN)?);
            }
        }
        Ok(())
    }

    /// Deletes all but the newest events about clusters, and all but the newest about the hub.
    async fn trim_events(&mut self) -> Result<()> {
        let is_excess = "(cluster = '') = ($1 = 1) AND sequence <= (
            SELECT sequence FROM events WHERE (cluster = '') = ($1 = 1)
            ORDER BY sequence DESC LIMIT 1 OFFSET $2)";
        for is_about_hub in [false, true] {
            self.delete_events_where(is_excess, args![is_about_hub, MAX_EVENTS])
                .await?;
        }
        Ok(())
    }

    /// Deletes the events that meet an SQL condition, and records the highest sequence among them.
    pub(in crate::store) async fn delete_events_where(
        &mut self,
        condition: &'static str,
        args: Vec<Value>,
    ) -> Result<()> {
        let highest_before = self.resumable_sequences().await?.highest_deleted;
        let select = format!("SELECT COALESCE(MAX(sequence), 0) FROM events WHERE {condition}");
        let highest = self
            .db
            .fetch_int(AssertSqlSafe(select), args.clone())
            .await?;

        self.delete_where(&EVENTS, condition, args).await?;
        if highest > highest_before {
            self.set_setting(HIGHEST_DELETED, &highest.to_string())
                .await?;
        }
        Ok(())
    }
}
