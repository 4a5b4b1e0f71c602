//! The list of clusters, which is shown a page at a time.

use std::ops::Range;

use maud::{Markup, html};
use towline_link::wire::v1;
use towline_model::BUILT_IN_LABEL_KEYS;

use super::condition::Condition;
use super::context::{CLUSTER_LIST_PATH, PageContext};
use super::filter::Filter;
use super::layout::Page;
use super::problems::problem_of;
use super::widgets::{
    age, cluster_count, cluster_link, label_links, number, table, untrusted_text,
};

const ROWS_PER_PAGE: usize = 100;

/// Makes the page of the list that starts at the filter's `first_name`.
pub fn page(context: &PageContext) -> Page {
    let filter = &context.filter;
    let clusters = context.selected_clusters();
    let start = clusters.partition_point(|cluster| cluster.name < filter.first_name);
    let end = clusters.len().min(start + ROWS_PER_PAGE);

    let headings = ["Name", "Health", "Releases", "Seen", "Labels", "Trouble"];
    let rows = clusters[start..end]
        .iter()
        .map(|cluster| cluster_row(context, cluster));
    let body = html! {
        h1 {
            (cluster_count(clusters.len()))
            @if !filter.condition.is_empty() { span.quiet { " · " (filter.condition) } }
            @if !filter.problem_id.is_empty() { span.quiet { " · with the same trouble" } }
        }
        section {
            (table(&headings, rows))
            (pagination(context, &clusters, start..end))
        }
    };
    Page::new("Clusters", body)
}

fn cluster_row(context: &PageContext, cluster: &v1::Cluster) -> Markup {
    let mut labels = cluster.labels.clone();
    labels.retain(|key, _| !BUILT_IN_LABEL_KEYS.contains(&key.as_str()));
    // A cluster that needs no attention may still say what it is waiting for.
    let message = problem_of(cluster).unwrap_or(&cluster.problem);
    html! {
        tr {
            td.name { (cluster_link(context, &cluster.name)) }
            td { (Condition::of(cluster).badge()) }
            td.quiet { (cluster.healthy_releases) "/" (cluster.releases) }
            td.quiet { @if cluster.connected { "now" } @else { (age(cluster.last_seen)) } }
            td.labels { (label_links(context, &labels)) }
            td.text { (untrusted_text(message)) }
        }
    }
}

/// Renders the links to the pages before and after the one that shows `clusters[shown]`.
fn pagination(context: &PageContext, clusters: &[&v1::Cluster], shown: Range<usize>) -> Markup {
    let url_starting_at = |index: usize| {
        let filter = Filter {
            first_name: clusters[index].name.clone(),
            ..context.filter.clone()
        };
        context.url(CLUSTER_LIST_PATH, &filter)
    };
    html! {
        nav.pages aria-label="Pages of the list" {
            @if shown.start > 0 {
                @let previous_start = shown.start.saturating_sub(ROWS_PER_PAGE);
                a rel="prev" href=(url_starting_at(previous_start)) { "← Previous" }
            }
            @if !shown.is_empty() {
                span.quiet { (number(shown.start + 1)) " to " (number(shown.end)) }
            }
            @if shown.end < clusters.len() {
                a rel="next" href=(url_starting_at(shown.end)) { "Next →" }
            }
        }
    }
}
