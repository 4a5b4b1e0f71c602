//! Finds what one plan takes away that the plan before it did not. An object that passes to another
//! profile is not lost.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use towline_model::{Plan, Release, ReleaseContent, ReleaseKey};

use super::items::{items_of, running_items};
use super::loss::{Loss, LossExtent, LossVerdict};

/// The losses of going from `before` to `after` now. Their verdicts are still to be judged.
pub fn immediate(before: &Plan, after: &Plan) -> Vec<Loss> {
    let mut losses = lost_charts(before, after);
    losses.extend(lost_objects(before, after));
    losses
}

/// The losses of going from `before` to `after` once a rollout or a pause has ended.
pub fn deferred(before: &Plan, after: &Plan) -> Vec<Loss> {
    let mut losses = immediate(before, after);
    for loss in &mut losses {
        loss.is_deferred = true;
    }
    losses
}

/// A chart's release is lost when its removal is first ordered.
fn lost_charts(before: &Plan, after: &Plan) -> Vec<Loss> {
    let old_removals = before.assignment.removals.iter();
    let ordered_before: BTreeSet<&ReleaseKey> = old_removals.map(|removal| &removal.key).collect();

    after
        .assignment
        .removals
        .iter()
        .filter(|removal| !removal.key.is_resources() && !ordered_before.contains(&removal.key))
        .map(|removal| Loss {
            profile: removal.profile.clone(),
            key: removal.key.clone(),
            extent: LossExtent::Release,
            objects: Vec::new(),
            is_deferred: false,
            verdict: LossVerdict::New,
        })
        .collect()
}

fn lost_objects(before: &Plan, after: &Plan) -> Vec<Loss> {
    // Listing the items copies every object's id, and most plans lose none.
    let remaining = LazyCell::new(|| running_items(after));
    let mut losses = Vec::new();

    for old in &before.assignment.releases {
        if !matches!(old.content, ReleaseContent::Objects(_)) {
            continue;
        }
        let Some(extent) = possible_extent(old, before, after) else {
            continue;
        };
        let mut objects = items_of(old);
        objects.retain(|id| !remaining.contains(id));
        if !objects.is_empty() {
            losses.push(Loss {
                profile: old.profile.clone(),
                key: old.key.clone(),
                extent,
                objects,
                is_deferred: false,
                verdict: LossVerdict::New,
            });
        }
    }
    losses
}

/// How the `old` release of plain objects would lose any. `None` if it cannot have lost one.
fn possible_extent(old: &Release, before: &Plan, after: &Plan) -> Option<LossExtent> {
    let Some(new) = after.assignment.release(&old.key) else {
        // Without a removal, the release's profile has left it running.
        let removals = &after.assignment.removals;
        let is_removed = removals.iter().any(|removal| removal.key == old.key);
        return is_removed.then_some(LossExtent::Release);
    };
    if new.content.object_ids().eq(old.content.object_ids()) {
        return None;
    }
    Some(match emptied_source(new, before, after) {
        Some(source) => LossExtent::EmptySource(source.clone()),
        None => LossExtent::Objects,
    })
}

/// The empty source to blame for what `release` has lost. One that was already empty is blamed only
/// if the release has no objects left at all.
fn emptied_source<'a>(release: &Release, before: &Plan, after: &'a Plan) -> Option<&'a String> {
    let empty_now = &after.placements.get(&release.profile)?.empty_sources;
    let last_placement = before.placements.get(&release.profile);
    let was_empty =
        |source: &String| last_placement.is_some_and(|last| last.empty_sources.contains(source));

    if let Some(newly_empty) = empty_now.iter().find(|source| !was_empty(source)) {
        return Some(newly_empty);
    }
    let first = empty_now.first()?;
    let has_no_objects = release.content.object_ids().next().is_none();
    has_no_objects.then_some(first)
}
