//! Records which revision brought each item to a cluster. An undo takes away only the items that
//! the undone revisions introduced.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use towline_model::{Plan, ProfilePlacement, ReleaseKey};

use super::items::{items_of, running_items};
use crate::assign::inputs::ClusterToPlan;
use crate::rollout::ProfileStates;

/// Notes in `plan` which revision brought each item that did not run before. A note is kept for as
/// long as an undo can go back past that revision.
///
/// Returns the releases for which there is a new note.
pub fn record_introductions(
    input: &ClusterToPlan,
    profiles: &ProfileStates,
    plan: &mut Plan,
) -> BTreeSet<ReleaseKey> {
    let previous = &input.previous;
    // Listing the items copies every object's id, and most plans introduce none.
    let ran_before = LazyCell::new(|| running_items(previous));
    let mut newly_noted = BTreeSet::new();
    for placement in plan.placements.values_mut() {
        placement.introduced_by.clear();
    }

    for release in &plan.assignment.releases {
        let state = profiles.get(&release.profile);
        let Some(oldest_restorable) = state.and_then(|state| state.history.oldest_restorable())
        else {
            continue;
        };
        let Some(last) = previous.placements.get(&release.profile) else {
            continue;
        };
        let Some(placement) = plan.placements.get_mut(&release.profile) else {
            continue;
        };

        let old_release = previous.assignment.release(&release.key);
        let has_same_items = old_release
            .is_some_and(|old| old.content.object_ids().eq(release.content.object_ids()));
        if has_same_items && last.introduced_by.is_empty() {
            continue;
        }
        let may_have_new_items = !has_same_items && may_be_new(&release.key, last, input);

        for item in items_of(release) {
            let noted_revision = last.introduced_by.get(&item).copied();
            let introduced_by = match noted_revision {
                Some(revision) => Some(revision),
                None if may_have_new_items && !ran_before.contains(&item) => placement.revision,
                None => None,
            };
            if let Some(revision) = introduced_by
                && revision > oldest_restorable
            {
                placement.introduced_by.insert(item, revision);
                if noted_revision.is_none() {
                    newly_noted.insert(release.key.clone());
                }
            }
        }
    }
    newly_noted
}

/// Whether the hub can tell that the site does not already run the release without an assignment.
/// `last` is the placement of the release's profile in the previous plan.
fn may_be_new(key: &ReleaseKey, last: &ProfilePlacement, input: &ClusterToPlan) -> bool {
    // When a profile first comes to a cluster, the hub may not know yet what the site runs.
    let is_first_revision = last.revision.is_none();
    let removals = &input.previous.assignment.removals;
    let is_still_installed = removals.iter().any(|removal| removal.key == *key)
        && !input.acknowledged_removals.contains(key);

    !is_first_revision && !is_still_installed && !input.removal_terms.preexisting.contains(key)
}
