//! The first page, which shows what is broken, where it is, and what is changing.

use maud::{Markup, html};
use towline_link::wire::v1;

use super::condition::Condition;
use super::context::{CLUSTER_LIST_PATH, PageContext};
use super::filter::Filter;
use super::layout::Page;
use super::problems::{ProblemGroup, group_by_problem};
use super::widgets::{
    cluster_count, cluster_link, number, profile_link, progress, table, untrusted_text,
};
use super::{events, health_map};

const MAX_PROBLEM_ROWS: usize = 8;
const MAX_EVENT_ROWS: usize = 5;

/// Makes the overview. Only its events need the hub, so it still works while that is unreachable.
pub async fn page(context: &PageContext) -> Page {
    let recent_events = match events::recent(context, MAX_EVENT_ROWS).await {
        Ok(event_table) => event_table,
        Err(error) => html! { p.quiet { (error) } },
    };
    let clusters = context.selected_clusters();
    let fleet_size = context.fleet.clusters.len();

    let body = html! {
        h1 {
            (cluster_count(clusters.len()))
            @if context.filter.has_search() {
                span.quiet { " of " (number(fleet_size)) " " }
                a.label href=(context.root) { "Show all" }
            }
        }
        @if fleet_size == 0 {
            section {
                p {
                    "No site has enrolled yet. "
                    code { "towline token create" }
                    " prints how to add one."
                }
            }
        } @else {
            (totals(context, &clusters))
            (health_map::section(context, &clusters))
            (problems_section(context, &clusters))
        }
        (profiles_section(context))
        section aria-labelledby="events" {
            h2 #events { "Recent events" }
            (recent_events)
        }
    };
    Page::new("Fleet", body)
}

/// Renders the number of clusters in each condition, as links to their lists.
fn totals(context: &PageContext, clusters: &[&v1::Cluster]) -> Markup {
    html! {
        nav.totals aria-label="Clusters by health" {
            @for condition in Condition::ALL { (total(context, clusters, condition)) }
        }
    }
}

fn total(context: &PageContext, clusters: &[&v1::Cluster], condition: Condition) -> Markup {
    let count = clusters
        .iter()
        .filter(|cluster| Condition::of(cluster) == condition)
        .count();
    let filter = Filter {
        condition: condition.name().to_owned(),
        ..context.filter.persistent()
    };
    html! {
        a.none[count == 0] href=(context.url(CLUSTER_LIST_PATH, &filter)) {
            strong { (number(count)) } " " (condition.badge())
        }
    }
}

fn problems_section(context: &PageContext, clusters: &[&v1::Cluster]) -> Markup {
    let groups = group_by_problem(clusters);
    let hidden_count = groups.len().saturating_sub(MAX_PROBLEM_ROWS);
    let rows = groups
        .iter()
        .take(MAX_PROBLEM_ROWS)
        .map(|group| problem_row(context, group));
    html! {
        section aria-labelledby="troubles" {
            h2 #troubles { "What needs a look" }
            @if groups.is_empty() {
                p.quiet { "Nothing." }
            } @else {
                (table(&["Where", "Reason", "Message"], rows))
            }
            @if hidden_count > 0 {
                p.quiet { "And " (number(hidden_count)) " others. The totals above lead to them." }
            }
        }
    }
}

fn problem_row(context: &PageContext, group: &ProblemGroup) -> Markup {
    let condition = group.condition();
    let reason = group.failure_reason().unwrap_or(condition.name());
    let filter = Filter {
        problem_id: group.id.clone(),
        ..context.filter.persistent()
    };
    html! {
        tr {
            td.name {
                @if let [only] = group.clusters.as_slice() {
                    (cluster_link(context, &only.name))
                } @else {
                    a href=(context.url(CLUSTER_LIST_PATH, &filter)) {
                        (cluster_count(group.clusters.len()))
                    }
                }
            }
            td { (condition.badge_with_text(reason)) }
            td.text { (untrusted_text(group.message())) }
        }
    }
}

fn profiles_section(context: &PageContext) -> Markup {
    let mut profiles: Vec<_> = context.fleet.profiles.values().collect();
    // Failing profiles come first, then those in a rollout, and then any that are not yet healthy.
    profiles.sort_by_key(|profile| {
        let is_failing = profile.failed + profile.degraded > 0;
        let is_unsettled = profile.healthy + profile.unreachable < profile.matched;
        std::cmp::Reverse((is_failing, profile.rolling, is_unsettled))
    });

    let headings = [
        "Name",
        "Healthy",
        "Degraded",
        "Failed",
        "Unreachable",
        "Revision",
        "Message",
    ];
    let rows = profiles.iter().map(|profile| profile_row(context, profile));
    html! {
        section aria-labelledby="profiles" {
            .heading {
                h2 #profiles { "Profiles" }
                @if context.filter.has_search() { span.quiet { "Counted over the whole fleet." } }
            }
            @if profiles.is_empty() {
                p.quiet { "There are none yet. Add one with " code { "towline apply -f FILE" } "." }
            } @else {
                (table(&headings, rows))
            }
        }
    }
}

fn profile_row(context: &PageContext, profile: &v1::Profile) -> Markup {
    let failing = profile.failed + profile.degraded;
    // The counts can overlap, so the last segment gets at most the room that the others leave.
    let remaining = profile.matched.saturating_sub(profile.healthy + failing);
    let segments = [
        (Condition::Healthy, profile.healthy),
        (Condition::Degraded, failing),
        (Condition::Unknown, profile.unreachable.min(remaining)),
    ];
    html! {
        tr {
            td.name { (profile_link(context, &profile.name)) }
            td.name { (progress(profile.healthy, profile.matched, &segments)) }
            @for count in [profile.degraded, profile.failed, profile.unreachable] {
                td.quiet[count == 0] { (number(count as usize)) }
            }
            td.name {
                (profile.revision)
                @if profile.rolling {
                    @let text = format!("spreading, on {}", number(profile.applied as usize));
                    " " (Condition::Progressing.badge_with_text(&text))
                }
            }
            td.text { (untrusted_text(&profile.message)) }
        }
    }
}
