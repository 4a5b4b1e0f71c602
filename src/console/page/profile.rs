//! The page of one profile, with its rollout.

use maud::{Markup, html};
use towline_link::client::call;
use towline_link::wire::v1::{
    self, GetRolloutRequest, GetRolloutResponse, ListReleasesRequest, StageProgress,
};
use towline_model::Labels;

use super::condition::Condition;
use super::context::{PageContext, PageError};
use super::details::{facts_section, tree_section};
use super::layout::Page;
use super::widgets::{age, number, progress, table, untrusted_text};
use crate::facts::profile_facts;
use crate::tree;

/// Asks the hub about a profile, and makes its page. A profile that was deleted has a page for as
/// long as any of its releases remains.
pub async fn page(context: &PageContext, name: &str) -> Result<Page, PageError> {
    let mut client = context.client()?;
    let releases_request = ListReleasesRequest {
        profile: name.to_owned(),
        ..Default::default()
    };
    let releases = client.list_releases(releases_request).await?;
    let tree = tree::of_profile(name, &releases);
    let releases_section = tree_section(context, "How its releases fare", &tree);

    let Some(profile) = context.fleet.profiles.get(name) else {
        if releases.is_empty() {
            return Err(PageError::NotFound);
        }
        let body = html! {
            h1 { (name) }
            p { "The hub has no such profile, and these of its releases remain." }
            (releases_section)
        };
        return Ok(Page::new(name, body));
    };

    let rollout_request = GetRolloutRequest {
        profile: name.to_owned(),
    };
    let rollout = call(client.admin().get_rollout(rollout_request)).await?;
    let facts = profile_facts(v1::Profile::clone(profile));
    // A label's link leads to the clusters that have it, so a profile's labels are not linked.
    let linked_labels = Labels::new();
    let body = html! {
        h1 { span.quiet { "Profile " } (name) }
        (facts_section(context, &facts, &linked_labels))
        (rollout_section(&rollout))
        (releases_section)
    };
    Ok(Page::new(name, body))
}

fn rollout_section(rollout: &GetRolloutResponse) -> Markup {
    let condition = match rollout.phase.as_str() {
        "Complete" => Condition::Healthy,
        "Failed" | "Undone" => Condition::Degraded,
        _ => Condition::Progressing,
    };
    let stage_headings = [
        "Stage", "Done", "Soaking", "Updating", "Failed", "Waiting", "Away",
    ];
    html! {
        section {
            .heading {
                h2 { "Rollout of revision " (rollout.revision) }
                (condition.badge_with_text(&rollout.phase))
                span.quiet { (untrusted_text(&rollout.message)) }
            }
            (table(&stage_headings, rollout.stages.iter().map(stage_row)))
            details data-name="troubles" hidden[rollout.troubles.is_empty()] {
                summary { "What it waits for" }
                ul {
                    @for problem in &rollout.troubles { li { (untrusted_text(problem)) } }
                }
            }
            details data-name="history" {
                summary { "Revisions" }
                (revisions_table(rollout))
            }
        }
    }
}

fn stage_row(stage: &StageProgress) -> Markup {
    let segments = [
        (Condition::Healthy, stage.done),
        (Condition::Progressing, stage.soaking + stage.updating),
        (Condition::Degraded, stage.failed),
    ];
    html! {
        tr {
            td.name { (stage.name) }
            td.name { (progress(stage.done, stage.total, &segments)) }
            @for count in [stage.soaking, stage.updating, stage.failed, stage.waiting, stage.away] {
                td { (number(count as usize)) }
            }
        }
    }
}

/// Renders the profile's revisions, newest first.
fn revisions_table(rollout: &GetRolloutResponse) -> Markup {
    let rows = rollout.history.iter().rev().map(|revision| {
        html! {
            tr {
                td { (revision.number) }
                td.quiet { (age(revision.created)) }
                td { (revision.outcome) }
                td { (number(revision.clusters as usize)) }
                td.text { (untrusted_text(&revision.cause)) }
            }
        }
    });
    table(&["Revision", "Age", "Outcome", "Clusters", "Cause"], rows)
}
