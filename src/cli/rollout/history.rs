//! `towline rollout history` lists the revisions of a profile.

use serde_json::{Value, json};
use towline_console::display::{since, timestamp};
use towline_link::wire::v1::{GetRolloutResponse, Revision};

use crate::cli::output::{DocumentFormat, print, print_document, table};

/// Prints the revisions as a document, or as a table if there is no `format`.
pub fn print_history(
    rollout: &GetRolloutResponse,
    format: Option<DocumentFormat>,
) -> anyhow::Result<()> {
    let revisions = rollout.history.iter();
    if let Some(format) = format {
        let items: Vec<_> = revisions.map(|one| revision_json(one, rollout)).collect();
        return print_document(&json!({"items": items}), format);
    }

    let headings = [
        "REVISION", "AGE", "OUTCOME", "CLUSTERS", "AUTHOR", "CAUSE", "ENDING",
    ];
    let rows = revisions.map(|one| revision_row(one, rollout));
    print(table(&headings, rows))
}

fn revision_json(revision: &Revision, rollout: &GetRolloutResponse) -> Value {
    json!({
        "revision": revision.number,
        "current": revision.number == rollout.revision,
        "created": timestamp(revision.created),
        "cause": revision.cause,
        "author": revision.author,
        "outcome": revision.outcome,
        "ended": timestamp(revision.ended),
        "ending": revision.ending,
        "clusters": revision.clusters,
    })
}

fn revision_row(revision: &Revision, rollout: &GetRolloutResponse) -> Vec<String> {
    let mut number = revision.number.to_string();
    if revision.number == rollout.revision {
        number += " (current)";
    }
    vec![
        number,
        since(revision.created),
        revision.outcome.clone(),
        revision.clusters.to_string(),
        revision.author.clone(),
        revision.cause.clone(),
        revision.ending.clone(),
    ]
}
