//! Puts the objects of an `apply` or a `diff` into a change.

use towline_link::wire::v1::{AppliedObject, SetChoice};
use towline_model::ObjectId;
use towline_model::manifest::{ManifestObject, Manifests};
use towline_model::text::list_at_most;

use super::objects::{self, ApplyOutcome};
use super::{checks, sets};
use crate::error::Result;
use crate::reconciler::Change;
use crate::store::Tx;

const MAX_NAMES_IN_WARNING: usize = 10;

/// What became of one object.
pub struct SavedObject {
    pub id: ObjectId,
    pub outcome: ApplyOutcome,
}

impl SavedObject {
    /// Converts it for the protocol.
    pub fn to_message(&self) -> AppliedObject {
        AppliedObject {
            object: self.id.to_string(),
            outcome: self.outcome.as_str().to_owned(),
        }
    }
}

/// Saves the objects, prunes what `set` no longer has, and checks the result. It adds to
/// `warnings`, and leaves replanning to the caller.
pub async fn save_manifests(
    change: &mut Change,
    manifests: &Manifests,
    set: Option<&SetChoice>,
    warnings: &mut Vec<String>,
) -> Result<Vec<SavedObject>> {
    if let Some(warning) = name_approval_warning(&change.tx, manifests) {
        warnings.push(warning);
    }

    let mut saved = Vec::new();
    for object in &manifests.objects {
        let outcome = objects::save(change, object).await?;
        saved.push(SavedObject {
            id: object.id(),
            outcome,
        });
    }
    if let Some(set) = set {
        let members = manifests.objects.iter().map(ManifestObject::id).collect();
        for id in sets::update(change, set, members, warnings).await? {
            saved.push(SavedObject {
                id,
                outcome: ApplyOutcome::Pruned,
            });
        }
    }

    checks::check_stored_objects(&mut change.tx, manifests, warnings).await?;
    Ok(saved)
}

/// Warns if Cluster manifests have names that sites chose themselves, since they approve those.
fn name_approval_warning(tx: &Tx, manifests: &Manifests) -> Option<String> {
    let mut approved = Vec::new();
    for object in &manifests.objects {
        if let ManifestObject::Cluster(entry) = object
            && let Some(row) = tx.row(&entry.name)
            && row.cluster.attributes.is_name_unapproved
        {
            approved.push(&entry.name);
        }
    }
    if approved.is_empty() {
        return None;
    }
    let names = list_at_most(approved.iter(), MAX_NAMES_IN_WARNING);
    Some(format!(
        "this approves names that sites chose themselves, which can now select Secrets: {names}"
    ))
}
