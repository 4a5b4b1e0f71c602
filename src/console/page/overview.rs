//! The first page: what is broken, where, and what is changing.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{Markup, html};
use towline_link::wire::v1;

use super::clusters::{chosen, trouble, trouble_id};
use super::parts::{self, Condition};
use super::{Filter, View, map};
use crate::tree::reason_in;

const TROUBLES_SHOWN: usize = 8;
const EVENTS_SHOWN: usize = 5;
/// How many of the newest are searched for those that the filter lets through.
const EVENTS_READ: u32 = 500;

fn totals(view: &View, clusters: &[&v1::Cluster]) -> Markup {
    html! {
        nav.totals aria-label="Clusters by health" {
            @for condition in Condition::ALL {
                @let count = clusters.iter().filter(|cluster| Condition::of(cluster) == condition).count();
                a.none[count == 0] href=(Filter { condition: condition.word(), ..view.filter.broad() }.url(view, "clusters")) {
                    strong { (parts::number(count)) } " " (condition.badge(&condition.word()))
                }
            }
        }
    }
}

fn troubles(view: &View, clusters: &[&v1::Cluster]) -> Markup {
    let mut alike = BTreeMap::<String, Vec<&v1::Cluster>>::new();
    for (id, cluster) in clusters
        .iter()
        .filter_map(|cluster| Some((trouble_id(cluster)?, *cluster)))
    {
        alike.entry(id).or_default().push(cluster);
    }
    let mut alike = Vec::from_iter(alike);
    alike.sort_by_key(|(_, members)| (Condition::of(members[0]), Reverse(members.len())));
    let row = |(id, members): &(String, Vec<&v1::Cluster>)| {
        let message = trouble(members[0]).unwrap_or_default();
        let condition = Condition::of(members[0]);
        html! {
            tr {
                td.name {
                    @if let [only] = members[..] { (parts::link(view, "clusters", &only.name)) } @else {
                        a href=(Filter { trouble: id.clone(), ..view.filter.broad() }.url(view, "clusters")) { (parts::clusters(members.len())) }
                    }
                }
                td { (condition.badge(&reason_in(&message).unwrap_or_else(|| condition.word()))) }
                td.text { (parts::foreign(&message)) }
            }
        }
    };
    html! {
        section aria-labelledby="troubles" {
            h2 #troubles { "What needs a look" }
            @if alike.is_empty() { p.quiet { "Nothing." } } @else {
                (parts::table(&["Where", "Reason", "Message"], html! { @for group in alike.iter().take(TROUBLES_SHOWN) { (row(group)) } }))
            }
            @if alike.len() > TROUBLES_SHOWN {
                p.quiet { "And " (parts::number(alike.len() - TROUBLES_SHOWN)) " others. The totals above lead to them." }
            }
        }
    }
}

fn profiles(view: &View) -> Markup {
    let mut profiles = Vec::from_iter(view.fleet.profiles.values());
    profiles.sort_by_key(|profile| {
        (
            profile.failed + profile.degraded == 0,
            !profile.rolling,
            profile.healthy + profile.unreachable >= profile.matched,
        )
    });
    let row = |profile: &v1::Profile| {
        let v1::Profile {
            matched,
            healthy,
            failed,
            degraded,
            unreachable,
            ..
        } = *profile;
        let unknown = unreachable.min(matched.saturating_sub(healthy + failed + degraded));
        let shares = [
            (Condition::Healthy, healthy),
            (Condition::Degraded, failed + degraded),
            (Condition::Unknown, unknown),
        ];
        html! {
            tr {
                td.name { (parts::link(view, "profiles", &profile.name)) }
                td.name { (parts::bar(matched, &shares)) " " (parts::number(healthy as usize)) span.quiet { " of " (parts::number(matched as usize)) } }
                @for count in [degraded, failed, unreachable] { td.quiet[count == 0] { (parts::number(count as usize)) } }
                td.name {
                    (profile.revision)
                    @if profile.rolling { " " (Condition::Progressing.badge(&format!("spreading, on {}", parts::number(profile.applied as usize)))) }
                }
                td.text { (parts::foreign(&profile.message)) }
            }
        }
    };
    html! {
        section aria-labelledby="profiles" {
            .heading { h2 #profiles { "Profiles" } @if view.filter.narrows() { span.quiet { "Counted over the whole fleet." } } }
            @if profiles.is_empty() { p.quiet { "There are none yet. Add one with " code { "towline apply -f FILE" } "." } } @else {
                (parts::table(&["Name", "Healthy", "Degraded", "Failed", "Unreachable", "Revision", "Message"], html! { @for profile in profiles { (row(profile)) } }))
            }
        }
    }
}

async fn recent(view: &View, limit: usize) -> anyhow::Result<Markup> {
    let mut events = view.client()?.events("", 0, EVENTS_READ).await?;
    let clusters = chosen(view);
    let is_chosen = |name: &String| {
        clusters
            .binary_search_by(|cluster| cluster.name.cmp(name))
            .is_ok()
    };
    events.retain(|event| !view.filter.narrows() || is_chosen(&event.cluster));
    Ok(parts::events(view, &events, limit))
}

pub async fn all_events(view: &View) -> anyhow::Result<Markup> {
    let events = recent(view, EVENTS_READ as usize).await?;
    Ok(html! { h1 { "Recent events" } section { (events) } })
}

pub async fn fleet(view: &View) -> Markup {
    let events = recent(view, EVENTS_SHOWN)
        .await
        .unwrap_or_else(|error| html! { p.quiet { (error) } });
    let clusters = chosen(view);
    let total = view.fleet.clusters.len();
    html! {
        h1 {
            (parts::clusters(clusters.len()))
            @if view.filter.narrows() { span.quiet { " of " (parts::number(total)) " " } a.label href=(view.root) { "Show all" } }
        }
        @if total == 0 {
            section { p { "No site has enrolled yet. " code { "towline token create" } " prints how to add one." } }
        } @else {
            (totals(view, &clusters))
            (map::draw(view, &clusters))
            (troubles(view, &clusters))
        }
        (profiles(view))
        section aria-labelledby="events" { h2 #events { "Recent events" } (events) }
    }
}
