//! Lists the items of releases and plans. An item is a chart's release or one plain object.

use std::collections::BTreeSet;

use towline_model::{Plan, Release, ReleaseContent};

/// The key of a chart's release, or the ids of the objects in a release of `policyRefs`.
pub fn items_of(release: &Release) -> Vec<String> {
    match &release.content {
        ReleaseContent::Chart { .. } => vec![release.key.to_string()],
        ReleaseContent::Objects(objects) => objects.by_id().keys().cloned().collect(),
    }
}

/// Every item that runs under `plan`. That includes the reserved objects.
pub(super) fn running_items(plan: &Plan) -> BTreeSet<String> {
    let assignment = &plan.assignment;
    assignment
        .releases
        .iter()
        .flat_map(items_of)
        .chain(assignment.reserved_objects.iter().cloned())
        .collect()
}

/// An object's id has a space after its kind, and a release's key has none.
pub(super) fn is_object(item: &str) -> bool {
    item.contains(' ')
}
