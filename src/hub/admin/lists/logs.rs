//! The two lists that only grow: the events, and the audit log. In each, the request's `after` is
//! the sequence number up to which entries have been sent, and moves on with every pass.

use towline_link::wire::v1::{
    self, ListAuditRequest, ListAuditResponse, ListEventsRequest, ListEventsResponse,
};

use super::watch::{Items, Listing};
use crate::error::Result;
use crate::event::{self, NO_CLUSTER};
use crate::hub::Hub;
use crate::store::Event;

const MAX_AUDIT_ENTRIES_PER_PASS: i64 = 2_000;

/// The state of one `ListEvents` call.
pub struct EventListing {
    request: ListEventsRequest,
}

impl EventListing {
    pub fn new(request: ListEventsRequest) -> Self {
        Self { request }
    }

    /// Returns a warning for a caller whose position is not among the stored events. If it is past
    /// the newest of them, the list starts over.
    fn warn_of_gap(&mut self, newest_sequence: i64, now: i64) -> Event {
        let after = self.request.after;
        let cause = if after > newest_sequence {
            self.request.after = 0;
            "the hub's database was put back"
        } else {
            "the hub has dropped some, or was restored"
        };
        let message = format!("events after {after} may be missing, since {cause}");
        event::warning(now, NO_CLUSTER, "EventsLost", &message)
    }
}

impl Listing for EventListing {
    type Item = ListEventsResponse;

    fn is_watch(&self) -> bool {
        self.request.watch
    }

    async fn next_pass(&mut self, hub: &Hub) -> Result<Items<Self::Item>> {
        let mut tx = hub.store.read().await?;
        let stored = tx.resumable_sequences().await?;
        let newest_sequence = *stored.end();

        let mut events = Vec::new();
        if self.request.after != 0 && !stored.contains(&self.request.after) {
            let warning = self.warn_of_gap(newest_sequence, hub.clock.now());
            events.push((self.request.after, warning));
        }

        // The limit is only for the first pass.
        let limit = match std::mem::take(&mut self.request.limit) {
            0 => i64::MAX,
            limit => limit.into(),
        };
        // PostgreSQL refuses a text with a NUL in it.
        let cluster = self.request.cluster.replace('\0', " ");
        events.extend(tx.events(&cluster, self.request.after, limit).await?);
        self.request.after = newest_sequence;

        let responses = events
            .into_iter()
            .map(|(sequence, event)| event_response(sequence, event));
        Ok(Box::new(responses))
    }
}

fn event_response(sequence: i64, event: Event) -> ListEventsResponse {
    ListEventsResponse {
        event: Some(v1::Event {
            sequence,
            time: event.time,
            cluster: event.cluster,
            release: event.release,
            warning: event.warning,
            reason: event.reason,
            message: event.message,
            count: event.count as u64,
        }),
    }
}

/// The state of one `ListAudit` call.
pub struct AuditListing {
    request: ListAuditRequest,
}

impl AuditListing {
    pub fn new(request: ListAuditRequest) -> Self {
        Self { request }
    }
}

impl Listing for AuditListing {
    type Item = ListAuditResponse;

    fn is_watch(&self) -> bool {
        self.request.watch
    }

    async fn next_pass(&mut self, hub: &Hub) -> Result<Items<Self::Item>> {
        let request = &mut self.request;
        let mut tx = hub.store.read().await?;
        let entries = tx
            .audit_entries(&request.operator, request.after, MAX_AUDIT_ENTRIES_PER_PASS)
            .await?;
        if let Some(last) = entries.last() {
            request.after = last.sequence;
        }

        let responses = entries.into_iter().map(|entry| ListAuditResponse {
            entry: Some(v1::AuditEntry {
                sequence: entry.sequence,
                time: entry.time,
                operator: entry.operator,
                action: entry.action,
                subject: entry.subject,
            }),
        });
        Ok(Box::new(responses))
    }
}
