//! Turns changes in a site's health into events. The ups and downs of an ordinary upgrade make
//! none.

use towline_model::text::one_line;
use towline_model::{MAX_JOURNAL_MESSAGE_BYTES, ReleaseKey, ReleaseState, ReleaseStatus, Report};

use crate::event;
use crate::store::{Cluster, ClusterRow, Event};

/// The limit for one report, so that one site cannot push all other events out of the log.
const MAX_RELEASE_EVENTS: usize = 50;

/// Returns the events for what `report` has changed between two states of a cluster's row.
pub fn health_events(old: &ClusterRow, new: &ClusterRow, report: &Report, now: i64) -> Vec<Event> {
    let mut events: Vec<_> = report
        .releases
        .keys()
        .filter_map(|key| release_event(old, key, new.statuses.get(key)?, now))
        .take(MAX_RELEASE_EVENTS)
        .collect();
    if let Some(event) = outage_event(&old.cluster, &new.cluster, now) {
        events.push(event);
    }
    events
}

/// Returns an event if the release has got into trouble, into other trouble, or out of it.
fn release_event(
    old: &ClusterRow,
    key: &ReleaseKey,
    status: &ReleaseStatus,
    now: i64,
) -> Option<Event> {
    let old_trouble = old.statuses.get(key).and_then(|old| old.history.fault);
    let trouble = status.history.fault;
    if trouble == old_trouble || status.state == ReleaseState::Removed {
        return None;
    }

    let (reason, detail) = match trouble {
        Some(trouble) => (format!("{trouble:?}"), format!(": {}", status.message)),
        None => ("Healthy".to_owned(), " again".to_owned()),
    };
    let message = format!(
        "release {key} of profile {} is {reason}{detail}",
        status.profile
    );
    let message = one_line(&message, MAX_JOURNAL_MESSAGE_BYTES);

    let cluster = old.cluster.name.as_str();
    let mut event = Event::new(now, cluster, trouble.is_some(), &reason, &message);
    event.release = key.to_string();
    Some(event)
}

/// Returns an event if the agent has lost its API server, or has it back.
fn outage_event(old: &Cluster, new: &Cluster, now: i64) -> Option<Event> {
    let cluster = new.name.as_str();
    let had_outage = !old.agent.outage.is_empty();
    let has_outage = !new.agent.outage.is_empty();
    if has_outage && !had_outage {
        Some(event::warning(now, cluster, "Outage", &new.agent.outage))
    } else if had_outage && !has_outage {
        let message = "the agent can use its API server again";
        Some(event::normal(now, cluster, "OutageEnded", message))
    } else {
        None
    }
}
