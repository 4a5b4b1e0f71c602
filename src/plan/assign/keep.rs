//! Keeps releases and plain objects that no profile lists at present, exactly as they were last
//! assigned.

use std::collections::BTreeSet;

use towline_model::{PlainObjects, Release, ReleaseContent, Sensitive};

use super::inputs::ClusterToPlan;
use super::objects::object_ids;

/// Adds `items`, which are keys of releases and ids of objects, from the previous plan to
/// `releases`. Each goes after the listed releases of its profile, so that it delays none of them.
pub(super) fn keep_items(
    input: &ClusterToPlan,
    items: &BTreeSet<String>,
    releases: &mut Vec<Release>,
) {
    if items.is_empty() {
        return;
    }
    let listed_objects = object_ids(releases);

    for old in &input.previous.assignment.releases {
        match &old.content {
            ReleaseContent::Objects(objects) => {
                let kept =
                    objects.filtered(|id, _| items.contains(id) && !listed_objects.contains(id));
                if !kept.by_id().is_empty() {
                    keep_objects(old, kept, input.next_stamp.counter, releases);
                }
            }
            ReleaseContent::Chart { .. } => {
                let is_listed = releases.iter().any(|release| release.key == old.key);
                if !is_listed && items.contains(&old.key.to_string()) {
                    releases.push(old.clone());
                }
            }
        }
    }
}

/// Puts `objects` of the `old` release into its new version, or into a copy of `old` if there is
/// none. The result gets `new_generation` unless it is the same as `old`.
fn keep_objects(
    old: &Release,
    objects: PlainObjects,
    new_generation: u64,
    releases: &mut Vec<Release>,
) {
    let kept = match releases.iter_mut().find(|release| release.key == old.key) {
        Some(new) => {
            merge_objects(new, old, &objects);
            new
        }
        None => releases.push_mut(Release {
            content: ReleaseContent::Objects(objects),
            ..old.clone()
        }),
    };

    kept.generation = old.generation;
    if kept != old {
        kept.generation = new_generation;
    }
}

/// Adds `objects` of `old` to `new`. They bring along the secret texts of `old`, and its request to
/// create their namespaces.
fn merge_objects(new: &mut Release, old: &Release, objects: &PlainObjects) {
    if let Some(old_secrets) = &old.secrets {
        let mut texts: BTreeSet<String> = old_secrets.expose().iter().cloned().collect();
        if let Some(new_secrets) = &new.secrets {
            texts.extend(new_secrets.expose().iter().cloned());
        }
        new.secrets = Some(Sensitive::new(texts.into_iter().collect()));
    }

    let mut namespaces: BTreeSet<String> = new.options.namespaces.iter().cloned().collect();
    for namespace in &old.options.namespaces {
        // An object's id has the form `KIND NAMESPACE/NAME`.
        let part_of_id = format!(" {namespace}/");
        if objects.by_id().keys().any(|id| id.contains(&part_of_id)) {
            namespaces.insert(namespace.clone());
        }
    }
    new.options.namespaces = namespaces.into_iter().collect();

    if let ReleaseContent::Objects(listed) = &mut new.content {
        let mut merged = objects.by_id().clone();
        merged.extend(listed.by_id().clone());
        *listed = listed.with_objects(merged);
    }
}
