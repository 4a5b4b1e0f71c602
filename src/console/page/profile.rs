//! The pages of one cluster and of one profile.

use maud::{Markup, html};
use towline_link::client::answer;
use towline_link::wire::v1::{
    self, GetRolloutRequest, GetRolloutResponse, ListReleasesRequest, StageProgress,
};

use super::View;
use super::parts::{self, Condition};
use crate::facts::{Facts, cluster_facts, cluster_tree, profile_facts};
use crate::tree::{self, Branch, Subject};

const EVENTS_SHOWN: u32 = 20;
const CLUSTERS_LINKED: usize = 30;
const GROUPS_SHOWN: usize = 100;

fn facts(view: &View, facts: Facts, labels: &towline_model::Labels) -> Markup {
    html! {
        section { dl {
            @for (name, value) in facts.iter().filter(|(name, value)| *name != "Name" && value != "<none>") {
                div.wide[value.len() > 40 || *name == "Labels"] {
                    dt { (name) }
                    dd { @if *name == "Labels" && !labels.is_empty() { (parts::labels(view, labels)) } @else { (parts::foreign(value)) } }
                }
            }
        } }
    }
}

fn branch(view: &View, own: &Branch) -> Markup {
    let has_more = !own.children.is_empty() || matches!(own.subject, Subject::Clusters(_));
    let line = html! {
        span.what { (parts::foreign(&own.name)) }
        (Condition::from(own.health).badge(&own.reason))
        span.quiet { (parts::age(own.since)) }
        span.text { (parts::foreign(&if own.is_quiet() { own.summary() } else { own.message.clone() })) }
    };
    html! {
        @if has_more {
            details open[!own.is_quiet()] data-name=(own.name) {
                summary.line { (line) }
                .below {
                    @for child in own.children.iter().take(GROUPS_SHOWN) { (branch(view, child)) }
                    @if own.children.len() > GROUPS_SHOWN { p.quiet { "And " (parts::number(own.children.len() - GROUPS_SHOWN)) " more." } }
                    @match &own.subject {
                        Subject::Profile(name) => p.links { "On all clusters: " (parts::link(view, "profiles", name)) },
                        Subject::Clusters(names) => p.links {
                            @for name in names.iter().take(CLUSTERS_LINKED) { (parts::link(view, "clusters", name)) " " }
                            @if names.len() > CLUSTERS_LINKED { span.quiet { "and " (parts::number(names.len() - CLUSTERS_LINKED)) " more" } }
                        },
                        Subject::Other => {},
                    }
                }
            }
        } @else { .line { (line) } }
    }
}

fn branches(view: &View, title: &str, root: &Branch) -> Markup {
    html! {
        section.tree {
            h2 { (title) }
            @if root.children.is_empty() { p.quiet { "There is nothing here yet." } }
            @for child in &root.children { (branch(view, child)) }
        }
    }
}

pub async fn cluster(view: &View, name: &str) -> anyhow::Result<Option<Markup>> {
    let mut client = view.client()?;
    let Some(cluster) = client.sites(name, "").await?.pop().map(|site| site.cluster) else {
        return Ok(None);
    };
    let tree = cluster_tree(&mut client, &cluster).await?;
    let events = client.events(name, 0, EVENTS_SHOWN).await?;
    let verdicts = html! {
        @for v1::ProfileVerdict { profile, applies, reason, revision, behind } in &cluster.profiles {
            tr {
                td.name { (parts::link(view, "profiles", profile)) }
                td { @if *applies { "yes" } @else { span.quiet { "no" } } }
                td { @if *revision > 0 { (revision) } }
                td.text { (parts::foreign(reason)) @if !behind.is_empty() { "; " (parts::foreign(behind)) } }
            }
        }
    };
    let condition = Condition::of(&cluster);
    Ok(Some(html! {
        h1 { (name) " " (condition.badge(&condition.word())) }
        (facts(view, cluster_facts(&cluster), &cluster.labels))
        (branches(view, "What runs there", &tree))
        section { h2 { "Which profiles apply" } (parts::table(&["Profile", "Applies", "Revision", "Why"], verdicts)) }
        section { h2 { "Events" } (parts::events(view, &events, events.len())) }
    }))
}

fn rollout(
    GetRolloutResponse {
        revision,
        phase,
        message,
        stages,
        troubles,
        history,
        ..
    }: &GetRolloutResponse,
) -> Markup {
    let condition = match phase.as_str() {
        "Complete" => Condition::Healthy,
        "Failed" | "Undone" => Condition::Degraded,
        _ => Condition::Progressing,
    };
    let stages = html! {
        @for StageProgress { name, total, done, soaking, updating, failed, waiting, away } in stages {
            @let shares = [(Condition::Healthy, *done), (Condition::Progressing, soaking + updating), (Condition::Degraded, *failed)];
            tr {
                td.name { (name) }
                td.name { (parts::bar(*total, &shares)) " " (parts::number(*done as usize)) span.quiet { " of " (parts::number(*total as usize)) } }
                @for count in [soaking, updating, failed, waiting, away] { td { (parts::number(*count as usize)) } }
            }
        }
    };
    let history = html! {
        @for old in history.iter().rev() {
            tr { td { (old.number) } td.quiet { (parts::age(old.created)) } td { (old.outcome) } td { (parts::number(old.clusters as usize)) } td.text { (parts::foreign(&old.cause)) } }
        }
    };
    html! {
        section {
            .heading { h2 { "Rollout of revision " (revision) } (condition.badge(phase)) span.quiet { (parts::foreign(message)) } }
            (parts::table(&["Stage", "Done", "Soaking", "Updating", "Failed", "Waiting", "Away"], stages))
            details data-name="troubles" hidden[troubles.is_empty()] {
                summary { "What it waits for" }
                ul { @for trouble in troubles { li { (parts::foreign(trouble)) } } }
            }
            details data-name="history" { summary { "Revisions" } (parts::table(&["Revision", "Age", "Outcome", "Clusters", "Cause"], history)) }
        }
    }
}

pub async fn profile(view: &View, name: &str) -> anyhow::Result<Option<Markup>> {
    let mut client = view.client()?;
    let profile = view.fleet.profiles.get(name);
    let releases = client
        .releases(ListReleasesRequest {
            profile: name.to_owned(),
            ..Default::default()
        })
        .await?;
    let tree = branches(
        view,
        "How its releases fare",
        &tree::of_profile(name, &releases),
    );
    let Some(profile) = profile else {
        return Ok((!releases.is_empty()).then(
            || html! { h1 { (name) } p { "The hub has no such profile, and these of its releases remain." } (tree) },
        ));
    };
    let progress = answer(client.0.get_rollout(GetRolloutRequest {
        profile: name.to_owned(),
    }))
    .await?;
    Ok(Some(html! {
        h1 { span.quiet { "Profile " } (name) }
        (facts(view, profile_facts(v1::Profile::clone(profile)), &[].into()))
        (rollout(&progress))
        (tree)
    }))
}
