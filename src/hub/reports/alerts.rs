//! Turns changes in a site's health into events. The ups and downs of an ordinary upgrade are none.

use towline_model::text::one_line;
use towline_model::{MAX_JOURNAL_MESSAGE_BYTES, ReleaseKey, ReleaseState, ReleaseStatus};

use super::change::event;
use crate::store::{Event, Row};

/// Of one report, so that one site cannot flush the log.
const MAX_EVENTS: usize = 50;

pub fn between(before: &Row, after: &Row) -> Vec<Event> {
    let name = after.cluster.name.as_str();
    let outage = &after.cluster.agent.outage;
    let of_release = |(key, status): (&ReleaseKey, &ReleaseStatus)| {
        let earlier = before
            .statuses
            .get(key)
            .and_then(|earlier| earlier.past.trouble);
        let trouble = status.past.trouble;
        if trouble == earlier || status.state == ReleaseState::Removed {
            return None;
        }
        let (reason, cause) = match trouble {
            Some(trouble) => (format!("{trouble:?}"), format!(": {}", status.message)),
            None => ("Healthy".to_owned(), " again".to_owned()),
        };
        let message = format!(
            "release {key} of profile {} is {reason}{cause}",
            status.profile
        );
        let made = event(
            name,
            trouble.is_some(),
            &reason,
            &one_line(&message, MAX_JOURNAL_MESSAGE_BYTES),
        );
        Some(Event {
            release: key.to_string(),
            ..made
        })
    };
    let of_agent = match (before.cluster.agent.outage.is_empty(), outage.is_empty()) {
        (true, false) => Some(event(name, true, "Outage", outage)),
        (false, true) => Some(event(
            name,
            false,
            "OutageEnded",
            "the agent can use its API server again",
        )),
        _ => None,
    };
    after
        .statuses
        .iter()
        .filter_map(of_release)
        .take(MAX_EVENTS)
        .chain(of_agent)
        .collect()
}
