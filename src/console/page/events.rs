//! The page of recent events, and the table of events that other pages show too.

use maud::{Markup, html};
use towline_link::wire::v1;

use super::context::{PageContext, PageError};
use super::layout::Page;
use super::widgets::{age, cluster_link, number, table, untrusted_text};

/// How many of the newest events are fetched, and then searched for those that pass the filter.
const EVENTS_FETCHED: u32 = 500;

/// Makes the page of recent events.
pub async fn page(context: &PageContext) -> Result<Page, PageError> {
    let events = recent(context, EVENTS_FETCHED as usize).await?;
    let body = html! {
        h1 { "Recent events" }
        section { (events) }
    };
    Ok(Page::new("Events", body))
}

/// Fetches and renders the newest events. After a search, only those about the selected clusters
/// are shown.
pub async fn recent(context: &PageContext, max_rows: usize) -> Result<Markup, PageError> {
    let mut events = context.client()?.list_events("", 0, EVENTS_FETCHED).await?;
    if context.filter.has_search() {
        let clusters = context.selected_clusters();
        events.retain(|event| {
            clusters
                .binary_search_by(|cluster| cluster.name.cmp(&event.cluster))
                .is_ok()
        });
    }
    Ok(event_table(context, &events, max_rows))
}

/// Renders events, which are given oldest first, with the newest at the top. Consecutive events
/// that say the same about different clusters share a row.
pub fn event_table(context: &PageContext, events: &[v1::Event], max_rows: usize) -> Markup {
    if events.is_empty() {
        return html! { p.quiet { "Nothing has happened lately." } };
    }
    let rows = events
        .chunk_by(|left, right| left.reason == right.reason && left.message == right.message)
        .rev()
        .take(max_rows)
        .filter_map(|similar_events| similar_events.split_last())
        .map(|(newest, others)| event_row(context, newest, others.len()));
    table(&["Age", "Cluster", "Event", "Message"], rows)
}

fn event_row(context: &PageContext, event: &v1::Event, other_cluster_count: usize) -> Markup {
    html! {
        tr {
            td.quiet { (age(event.time)) }
            td.name {
                @if !event.cluster.is_empty() { (cluster_link(context, &event.cluster)) }
                @if other_cluster_count > 0 {
                    span.quiet { " and " (number(other_cluster_count)) " more" }
                }
            }
            td.name {
                @if event.warning { span.sign.Degraded role="img" aria-label="Warning" { "!" } " " }
                (untrusted_text(&event.reason))
                @if event.count > 1 { span.quiet { " " (event.count) " times" } }
            }
            td.text { (untrusted_text(&event.message)) }
        }
    }
}
