//! The health map. A square stands for one cluster, or in a large fleet for several that fare alike, so the page has
//! about the same size at any scale, and one broken cluster among ten thousand still has a square.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use towline_link::wire::v1;

use super::parts::{self, Condition};
use super::{Filter, View};

const MAX_SQUARES: usize = 500;
const MAX_ROWS: usize = 24;
const MAX_CHOICES: usize = 8;

/// The labels that divide the fleet into a readable number of parts, the commonest first.
fn choices<'a>(clusters: &[&'a v1::Cluster]) -> Vec<&'a str> {
    let mut keys = BTreeMap::<&str, (usize, BTreeSet<&str>)>::new();
    for (key, value) in clusters.iter().flat_map(|cluster| &cluster.labels) {
        let (count, values) = keys.entry(key).or_default();
        *count += 1;
        values.extend((values.len() <= MAX_ROWS).then_some(value.as_str()));
    }
    let divides = |(count, values): &(usize, BTreeSet<&str>)| {
        values.len() <= MAX_ROWS && (values.len() > 1 || *count < clusters.len())
    };
    let mut keys = Vec::from_iter(keys.into_iter().filter(|(_, uses)| divides(uses)));
    keys.sort_by_key(|(_, (count, _))| std::cmp::Reverse(*count));
    keys.into_iter()
        .map(|(key, _)| key)
        .take(MAX_CHOICES)
        .collect()
}

fn squares(
    view: &View,
    filter: &Filter,
    mut clusters: Vec<&v1::Cluster>,
    each: usize,
    is_first: bool,
) -> Markup {
    clusters.sort_by_key(|cluster| Condition::of(cluster));
    let alike = clusters.chunk_by(|left, right| Condition::of(left) == Condition::of(right));
    let square = |(index, members): (usize, &[&v1::Cluster])| {
        let condition = Condition::of(members[0]);
        let first = &members[0].name;
        let (url, title) = match members {
            [.., _, last] => (
                Filter {
                    condition: condition.word(),
                    from: first.clone(),
                    ..filter.clone()
                }
                .url(view, "clusters"),
                format!(
                    "{}: {}, {first} to {}",
                    condition.word(),
                    parts::clusters(members.len()),
                    last.name
                ),
            ),
            _ => (
                format!("{}clusters/{first}", view.root),
                format!("{}: {first}", condition.word()),
            ),
        };
        // The map is one stop for the Tab key, and the arrow keys move within it.
        let stop = if is_first && index == 0 { 0 } else { -1 };
        html! { a.sign.(condition.word()) href=(url) title=(title) aria-label=(title) tabindex=(stop) { (condition.sign()) } }
    };
    html! { .squares { @for one in alike.flat_map(|members| members.chunks(each)).enumerate() { (square(one)) } } }
}

pub fn draw(view: &View, clusters: &[&v1::Cluster]) -> Markup {
    let filter = view.filter.broad();
    let each = clusters.len().div_ceil(MAX_SQUARES).max(1);
    let mut rows = BTreeMap::<Option<&String>, Vec<_>>::new();
    clusters.iter().for_each(|cluster| {
        rows.entry(cluster.labels.get(&filter.group))
            .or_default()
            .push(*cluster)
    });
    let narrowed = |value: Option<&String>| {
        let own = value.map_or_else(
            || format!("!{}", filter.group),
            |value| format!("{}={value}", filter.group),
        );
        let selector = Vec::from_iter(
            [filter.selector.as_str(), &own]
                .into_iter()
                .filter(|part| !["", "!"].contains(part)),
        )
        .join(",");
        Filter {
            selector,
            ..filter.clone()
        }
    };
    let hidden = rows.len().saturating_sub(MAX_ROWS + 1);
    html! {
        section aria-labelledby="map" {
            .heading {
                h2 #map { "Health map" }
                span.quiet { "A square is " @if each == 1 { "one cluster" } @else { "up to " (each) " clusters" } ". Arrow keys move between them." }
                nav.choices aria-label="Lay the map out by a label" {
                    span.quiet { "By" }
                    @for key in [""].into_iter().chain(choices(clusters)) {
                        a.label href=(Filter { group: key.to_owned(), ..filter.clone() }.url(view, "")) aria-current=[(key == filter.group).then_some("true")] {
                            @if key.is_empty() { "nothing" } @else { (key) }
                        }
                    }
                }
            }
            .map {
                @for (index, (value, members)) in rows.into_iter().take(MAX_ROWS + 1).enumerate() {
                    .row {
                        @if !filter.group.is_empty() {
                            span.caption { (value.map_or("(not set)", String::as_str)) " " span.quiet { (parts::number(members.len())) } }
                        }
                        (squares(view, &narrowed(value), members, each, index == 0))
                    }
                }
            }
            @if hidden > 0 { p.quiet { "The label has " (parts::number(hidden)) " more values, which are not shown." } }
        }
    }
}
