//! What all pages share. Every text passes through maud, which escapes it.

use maud::{DOCTYPE, Markup, html};
use towline_link::wire::v1;
use towline_model::{Health, Labels};

use super::View;
use crate::display::{harmless, since, timestamp};

/// How something fares, worst first. Each has a sign and a word, as well as a colour.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    Degraded,
    Unknown,
    Progressing,
    Offline,
    Healthy,
}

impl From<Health> for Condition {
    fn from(health: Health) -> Self {
        match health {
            Health::Healthy => Self::Healthy,
            Health::Progressing | Health::Suspended => Self::Progressing,
            Health::Missing | Health::Degraded => Self::Degraded,
            Health::Unknown => Self::Unknown,
        }
    }
}

impl Condition {
    pub const ALL: [Self; 5] = [
        Self::Degraded,
        Self::Unknown,
        Self::Progressing,
        Self::Offline,
        Self::Healthy,
    ];

    pub fn of(cluster: &v1::Cluster) -> Self {
        if cluster.offline && !cluster.connected {
            Self::Offline
        } else {
            Health::from(cluster.health()).into()
        }
    }

    pub fn word(self) -> String {
        format!("{self:?}")
    }

    pub fn sign(self) -> &'static str {
        match self {
            Self::Degraded => "×",
            Self::Unknown => "?",
            Self::Progressing => "»",
            Self::Offline => "–",
            Self::Healthy => "✓",
        }
    }

    pub fn badge(self, text: &str) -> Markup {
        html! { span.badge { span.sign.(self.word()) aria-hidden="true" { (self.sign()) } " " (text) } }
    }
}

/// With a comma between thousands.
pub fn number(count: usize) -> String {
    if count < 1_000 {
        count.to_string()
    } else {
        format!("{},{:03}", number(count / 1_000), count % 1_000)
    }
}

pub fn clusters(count: usize) -> String {
    format!(
        "{} cluster{}",
        number(count),
        if count == 1 { "" } else { "s" }
    )
}

/// Text from a site or a chart.
pub fn foreign(text: &str) -> Markup {
    html! { bdi { (harmless(text)) } }
}

pub fn age(seconds: i64) -> Markup {
    html! { @if let Some(time) = timestamp(seconds) { time datetime=(time) title=(time) { (since(seconds)) } } }
}

pub fn link(view: &View, kind: &str, name: &str) -> Markup {
    html! { a href={ (view.root) (kind) "/" (name) } { (name) } }
}

/// Each leads to the clusters that have it.
pub fn labels(view: &View, labels: &Labels) -> Markup {
    html! {
        @for (key, value) in labels {
            @let label = format!("{key}={value}");
            a.label href=(super::Filter { selector: label.clone(), ..Default::default() }.url(view, "")) { (label) } " "
        }
    }
}

pub fn table(headings: &[&str], rows: Markup) -> Markup {
    html! { .scroll { table { thead { tr { @for heading in headings { th scope="col" { (heading) } } } } tbody { (rows) } } } }
}

/// The parts add up to at most `total`.
pub fn bar(total: u32, parts: &[(Condition, u32)]) -> Markup {
    let spans = parts.iter().scan(0, |end, (condition, count)| {
        *end += count;
        Some((condition, *end - count, count))
    });
    html! {
        svg.bar viewBox={ "0 0 " (total.max(1)) " 1" } preserveAspectRatio="none" aria-hidden="true" {
            @for (condition, start, count) in spans { rect.(condition.word()) x=(start) width=(count) height="1" {} }
        }
    }
}

/// Newest first. What has happened on several clusters in a row takes one of the `lines`.
pub fn events(view: &View, events: &[v1::Event], lines: usize) -> Markup {
    let alike = events
        .chunk_by(|left, right| (&left.reason, &left.message) == (&right.reason, &right.message));
    let rows = html! {
        @for (event, others) in alike.rev().take(lines).filter_map(<[_]>::split_last) {
            tr {
                td.quiet { (age(event.time)) }
                td.name {
                    @if !event.cluster.is_empty() { (link(view, "clusters", &event.cluster)) }
                    @if !others.is_empty() { span.quiet { " and " (number(others.len())) " more" } }
                }
                td.name {
                    @if event.warning { span.sign.Degraded role="img" aria-label="Warning" { "!" } " " }
                    (foreign(&event.reason))
                    @if event.count > 1 { span.quiet { " " (event.count) " times" } }
                }
                td.text { (foreign(&event.message)) }
            }
        }
    };
    html! { @if events.is_empty() { p.quiet { "Nothing has happened lately." } } @else { (table(&["Age", "Cluster", "Event", "Message"], rows)) } }
}

pub fn notice(title: &str, text: &str) -> (String, Markup) {
    (
        title.to_owned(),
        html! { h1 { (title) } p { (foreign(text)) } },
    )
}

pub fn frame(view: &View, path: &str, title: &str, body: &Markup) -> Markup {
    let View {
        root,
        fleet,
        filter,
    } = view;
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · towline" }
                link rel="stylesheet" href={ (root) "page.css" };
                link rel="icon" href={ (root) "icon.svg" };
                script type="module" src={ (root) "page.js" } {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header {
                    a.brand href=(root) { img src={ (root) "icon.svg" } alt=""; "towline" }
                    nav aria-label="Pages" {
                        @for (page, name) in [("", "Fleet"), ("clusters", "Clusters"), ("events", "Events")] {
                            a href=(filter.broad().url(view, page)) aria-current=[(page == path).then_some("page")] { (name) }
                        }
                    }
                    form role="search" action={ (root) @if path == "clusters" { "clusters" } } {
                        label { "Labels " input #selector name="l" value=(filter.selector) placeholder="env=prod, ring in (a,b)" aria-keyshortcuts="/" spellcheck="false"; }
                        label { "Name " input.short name="name" value=(filter.name) spellcheck="false"; }
                        @if !filter.group.is_empty() { input type="hidden" name="by" value=(filter.group); }
                        button { "Filter" }
                    }
                    span #live role="status" {}
                }
                main #main tabindex="-1" {
                    div role="alert" {
                        @if !fleet.problem.is_empty() { p.alert { "The hub cannot be reached, so this may be out of date: " (foreign(&fleet.problem)) } }
                        @if let Err(error) = filter.parsed() { p.alert { "The label filter is wrong: " (foreign(&error.0)) } }
                    }
                    (body)
                }
            }
        }
    }
}
