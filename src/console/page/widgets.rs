//! The small pieces of HTML that several pages use.

use maud::{Markup, html};
use towline_model::Labels;

use super::condition::Condition;
use super::context::{OVERVIEW_PATH, PageContext};
use super::filter::Filter;
use crate::display::{escape_control_characters, since, timestamp};

/// Formats a number with commas between its thousands.
pub fn number(count: usize) -> String {
    if count < 1_000 {
        count.to_string()
    } else {
        format!("{},{:03}", number(count / 1_000), count % 1_000)
    }
}

/// Formats a number of clusters, such as `1 cluster` or `1,200 clusters`.
pub fn cluster_count(count: usize) -> String {
    let noun = if count == 1 { "cluster" } else { "clusters" };
    format!("{} {noun}", number(count))
}

/// Renders text from a site or a chart. Besides maud's escaping of HTML, its control characters are
/// spelt out, and it is isolated so that it cannot change the direction of the text around it.
pub fn untrusted_text(text: &str) -> Markup {
    html! { bdi { (escape_control_characters(text)) } }
}

/// Renders how long ago a time was, with the exact time as a tooltip. It renders nothing for 0.
pub fn age(unix_seconds: i64) -> Markup {
    html! {
        @if let Some(time) = timestamp(unix_seconds) {
            time datetime=(time) title=(time) { (since(unix_seconds)) }
        }
    }
}

/// Renders a cluster's name as a link to its page.
pub fn cluster_link(context: &PageContext, name: &str) -> Markup {
    html! { a href=(context.cluster_url(name)) { (name) } }
}

/// Renders a profile's name as a link to its page.
pub fn profile_link(context: &PageContext, name: &str) -> Markup {
    html! { a href=(context.profile_url(name)) { (name) } }
}

/// Renders each label as a link to the overview of the clusters that have it.
pub fn label_links(context: &PageContext, labels: &Labels) -> Markup {
    html! {
        @for (key, value) in labels {
            @let filter = Filter { selector: format!("{key}={value}"), ..Filter::default() };
            a.label href=(context.url(OVERVIEW_PATH, &filter)) { (filter.selector) } " "
        }
    }
}

/// Renders a table that scrolls sideways if it is too wide. Each of `rows` is a `tr` element.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Markup>) -> Markup {
    html! {
        .scroll {
            table {
                thead {
                    tr {
                        @for heading in headings { th scope="col" { (heading) } }
                    }
                }
                tbody {
                    @for row in rows { (row) }
                }
            }
        }
    }
}

/// Renders a bar with a coloured segment for each of `segments`, and then "DONE of TOTAL". The
/// segments' counts must add up to at most `total`.
pub fn progress(done: u32, total: u32, segments: &[(Condition, u32)]) -> Markup {
    let mut rectangles = Vec::new();
    let mut start = 0;
    for (condition, count) in segments {
        rectangles.push(html! { rect.(condition.name()) x=(start) width=(count) height="1" {} });
        start += count;
    }

    let view_box = format!("0 0 {} 1", total.max(1));
    html! {
        svg.bar viewBox=(view_box) preserveAspectRatio="none" aria-hidden="true" {
            @for rectangle in rectangles { (rectangle) }
        }
        " " (number(done as usize))
        span.quiet { " of " (number(total as usize)) }
    }
}
