//! The page of one cluster.

use maud::{Markup, html};
use towline_link::wire::v1;

use super::condition::Condition;
use super::context::{PageContext, PageError};
use super::details::{facts_section, tree_section};
use super::events::event_table;
use super::layout::Page;
use super::widgets::{profile_link, table, untrusted_text};
use crate::facts::{cluster_facts, cluster_tree};

const EVENTS_SHOWN: u32 = 20;

/// Asks the hub about a cluster, and makes its page.
pub async fn page(context: &PageContext, name: &str) -> Result<Page, PageError> {
    let mut client = context.client()?;
    let site = client.list_clusters_with_applicants(name, "").await?.pop();
    let cluster = site.ok_or(PageError::NotFound)?.cluster;
    let tree = cluster_tree(&mut client, &cluster).await?;
    let events = client.list_events(name, 0, EVENTS_SHOWN).await?;

    let profile_rows = cluster
        .profiles
        .iter()
        .map(|verdict| profile_row(context, verdict));
    let body = html! {
        h1 { (name) " " (Condition::of(&cluster).badge()) }
        (facts_section(context, &cluster_facts(&cluster), &cluster.labels))
        (tree_section(context, "What runs there", &tree))
        section {
            h2 { "Which profiles apply" }
            (table(&["Profile", "Applies", "Revision", "Why"], profile_rows))
        }
        section {
            h2 { "Events" }
            (event_table(context, &events, events.len()))
        }
    };
    Ok(Page::new(name, body))
}

/// Renders whether one profile applies to the cluster, and why.
fn profile_row(context: &PageContext, verdict: &v1::ProfileVerdict) -> Markup {
    html! {
        tr {
            td.name { (profile_link(context, &verdict.profile)) }
            td { @if verdict.applies { "yes" } @else { span.quiet { "no" } } }
            td { @if verdict.revision > 0 { (verdict.revision) } }
            td.text {
                (untrusted_text(&verdict.reason))
                @if !verdict.behind.is_empty() { "; " (untrusted_text(&verdict.behind)) }
            }
        }
    }
}
