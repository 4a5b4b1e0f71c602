//! The overview's health map.
//!
//! A square stands for one cluster, or in a large fleet for several that are in the same condition.
//! The map therefore has about the same size at any scale, and one broken cluster among ten
//! thousand still has a square of its own. With the filter's `group_by`, each value of a label gets
//! a row.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use towline_link::wire::v1;

use super::condition::Condition;
use super::context::{CLUSTER_LIST_PATH, OVERVIEW_PATH, PageContext};
use super::filter::Filter;
use super::widgets::{cluster_count, number};

/// Roughly how many squares the map may have.
const MAX_SQUARES: usize = 500;
/// A label that has more values than this is not offered for grouping.
const MAX_LABEL_VALUES: usize = 24;
/// The extra row is for the clusters that lack the label.
const MAX_ROWS: usize = MAX_LABEL_VALUES + 1;
const MAX_LABELS_OFFERED: usize = 8;

/// The clusters that have the same value for the label by which the map is grouped.
struct MapRow<'a> {
    /// This is `None` if they lack the label, or if the map is not grouped.
    label_value: Option<&'a str>,
    /// The worst come first, and those in the same condition are sorted by name.
    clusters: Vec<&'a v1::Cluster>,
}

/// Renders the map of `clusters`, which are sorted by name.
pub fn section(context: &PageContext, clusters: &[&v1::Cluster]) -> Markup {
    let clusters_per_square = clusters.len().div_ceil(MAX_SQUARES).max(1);
    let rows = rows_by_label(clusters, &context.filter.group_by);
    let hidden_count = rows.len().saturating_sub(MAX_ROWS);
    html! {
        section aria-labelledby="map" {
            .heading {
                h2 #map { "Health map" }
                span.quiet {
                    "A square is "
                    @if clusters_per_square == 1 {
                        "one cluster"
                    } @else {
                        "up to " (clusters_per_square) " clusters"
                    }
                    ". Arrow keys move between them."
                }
                (grouping_links(context, clusters))
            }
            .map {
                @for (index, row) in rows.iter().take(MAX_ROWS).enumerate() {
                    (render_row(context, row, index, clusters_per_square))
                }
            }
            @if hidden_count > 0 {
                p.quiet {
                    "The label has " (number(hidden_count)) " more values, which are not shown."
                }
            }
        }
    }
}

fn rows_by_label<'a>(clusters: &[&'a v1::Cluster], label: &str) -> Vec<MapRow<'a>> {
    let mut by_value: BTreeMap<Option<&str>, Vec<&v1::Cluster>> = BTreeMap::new();
    for cluster in clusters {
        let value = cluster.labels.get(label).map(String::as_str);
        by_value.entry(value).or_default().push(cluster);
    }

    let mut rows = Vec::new();
    for (label_value, mut clusters) in by_value {
        clusters.sort_by_key(|cluster| Condition::of(cluster));
        rows.push(MapRow {
            label_value,
            clusters,
        });
    }
    rows
}

fn render_row(
    context: &PageContext,
    row: &MapRow,
    row_index: usize,
    clusters_per_square: usize,
) -> Markup {
    let filter = filter_for_row(&context.filter, row);
    let squares = row
        .clusters
        .chunk_by(|left, right| Condition::of(left) == Condition::of(right))
        .flat_map(|same_condition| same_condition.chunks(clusters_per_square));
    html! {
        .row {
            @if !filter.group_by.is_empty() {
                span.caption {
                    (row.label_value.unwrap_or("(not set)")) " "
                    span.quiet { (number(row.clusters.len())) }
                }
            }
            .squares {
                @for (index, clusters) in squares.enumerate() {
                    // The Tab key stops only at the map's first square. Arrow keys reach the rest.
                    @let tab_index = if row_index == 0 && index == 0 { 0 } else { -1 };
                    (render_square(context, &filter, clusters, tab_index))
                }
            }
        }
    }
}

/// Narrows the page's filter to the clusters of one row.
fn filter_for_row(page_filter: &Filter, row: &MapRow) -> Filter {
    let mut filter = page_filter.persistent();
    let label = &filter.group_by;
    let requirement = match row.label_value {
        Some(value) => format!("{label}={value}"),
        None if label.is_empty() => return filter,
        None => format!("!{label}"),
    };

    if !filter.selector.is_empty() {
        filter.selector.push(',');
    }
    filter.selector.push_str(&requirement);
    filter
}

/// Renders a square as a link. It leads to its cluster's page, or if it stands for several, to the
/// list that starts with them.
fn render_square(
    context: &PageContext,
    row_filter: &Filter,
    clusters: &[&v1::Cluster],
    tab_index: i32,
) -> Markup {
    let condition = Condition::of(clusters[0]);
    let first_name = &clusters[0].name;

    let (url, description) = if let [_, .., last] = clusters {
        let filter = Filter {
            condition: condition.name().to_owned(),
            first_name: first_name.clone(),
            ..row_filter.clone()
        };
        let count = cluster_count(clusters.len());
        let description = format!("{count}, {first_name} to {}", last.name);
        (context.url(CLUSTER_LIST_PATH, &filter), description)
    } else {
        (context.cluster_url(first_name), first_name.clone())
    };

    let title = format!("{}: {description}", condition.name());
    html! {
        a.sign.(condition.name()) href=(url) title=(title) aria-label=(title) tabindex=(tab_index) {
            (condition.symbol())
        }
    }
}

/// Renders the links that choose the label by which the map is grouped.
fn grouping_links(context: &PageContext, clusters: &[&v1::Cluster]) -> Markup {
    html! {
        nav.choices aria-label="Lay the map out by a label" {
            span.quiet { "By" }
            (grouping_link(context, "", "nothing"))
            @for label in labels_to_offer(clusters) { (grouping_link(context, label, label)) }
        }
    }
}

fn grouping_link(context: &PageContext, group_by: &str, text: &str) -> Markup {
    let filter = Filter {
        group_by: group_by.to_owned(),
        ..context.filter.persistent()
    };
    let current = (group_by == context.filter.group_by).then_some("true");
    html! {
        a.label href=(context.url(OVERVIEW_PATH, &filter)) aria-current=[current] { (text) }
    }
}

/// How the clusters use one label.
#[derive(Default)]
struct LabelUsage<'a> {
    cluster_count: usize,
    /// The distinct values. No more are collected once there are too many to offer the label.
    values: BTreeSet<&'a str>,
}

/// Returns the labels that divide the clusters into a readable number of rows, commonest first.
fn labels_to_offer<'a>(clusters: &[&'a v1::Cluster]) -> Vec<&'a str> {
    let mut usage_by_label: BTreeMap<&str, LabelUsage> = BTreeMap::new();
    for (label, value) in clusters.iter().flat_map(|cluster| &cluster.labels) {
        let usage = usage_by_label.entry(label).or_default();
        usage.cluster_count += 1;
        if usage.values.len() <= MAX_LABEL_VALUES {
            usage.values.insert(value);
        }
    }

    usage_by_label.retain(|_, usage| {
        let divides_clusters = usage.values.len() > 1 || usage.cluster_count < clusters.len();
        divides_clusters && usage.values.len() <= MAX_LABEL_VALUES
    });
    let mut labels: Vec<&str> = usage_by_label.keys().copied().collect();
    labels.sort_by_key(|label| Reverse(usage_by_label[label].cluster_count));
    labels.truncate(MAX_LABELS_OFFERED);
    labels
}
