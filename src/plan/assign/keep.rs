//! Keeps releases and objects assigned that no profile lists at present, exactly as they were last assigned.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::{
    Plan, Release, ReleaseState, ResourceValues, Sensitive, Values, WaitingRelease,
};

use super::ClusterToPlan;
use super::claims::Claim;

/// The objects that `plan` takes from one profile before another has its turn to take them. They stay with the first
/// meanwhile, so that they are still assigned if the second one's revision is undone.
pub(super) fn objects_on_their_way(
    previous: &Plan,
    plan: &Plan,
    final_claims: &[Claim],
) -> Vec<String> {
    let reserved = BTreeSet::from_iter(&plan.assignment.reserved_objects);
    if reserved.is_empty() {
        return Vec::new();
    }
    // A release that its profile has left running must not be assigned again with only some of its objects.
    let is_managed = |old: &&Release| plan.assignment.keys().any(|key| *key == old.key);
    let objects = previous
        .assignment
        .releases
        .iter()
        .filter(is_managed)
        .flat_map(|old| old.resources().into_keys());
    objects
        .filter(|id| {
            reserved.contains(id) && final_claims.iter().any(|claim| claim.lists_object(id))
        })
        .collect()
}

/// Says why a withdrawn profile still has a release whose objects are only on their way to another profile.
pub(super) fn explain_handovers(claims: &[Claim], plan: &mut Plan) {
    for release in &plan.assignment.releases {
        let is_withdrawn = claims.iter().all(|claim| claim.name != release.profile);
        let standing = plan.standings.get(&release.profile);
        if is_withdrawn
            && standing.is_none_or(|standing| standing.withheld_note(&release.key).is_none())
        {
            plan.waiting.push(WaitingRelease {
                key: release.key.clone(),
                profile: release.profile.clone(),
                chart: release.chart.name.clone(),
                version: release.chart.version.clone(),
                state: ReleaseState::Removing,
                reason: "it is withdrawn, and stays until the profile that now lists its objects has taken them"
                    .to_owned(),
                owner: true,
            });
        }
    }
}

/// Adds `items` to `releases`. Each goes after the listed releases of its profile, so that it holds none of them up.
pub(super) fn keep_assigned(
    subject: &ClusterToPlan,
    items: &BTreeSet<String>,
    releases: &mut Vec<Release>,
) {
    if items.is_empty() {
        return;
    }
    let listed_objects = BTreeSet::from_iter(
        releases
            .iter()
            .flat_map(|release| release.resources().into_keys()),
    );
    for old in &subject.previous.assignment.releases {
        let position = releases.iter().position(|release| release.key == old.key);
        if !old.key.is_resources() {
            if position.is_none() && items.contains(&old.key.to_string()) {
                releases.push(old.clone());
            }
            continue;
        }
        let mut objects = old.resources();
        objects.retain(|id, _| items.contains(id) && !listed_objects.contains(id));
        if objects.is_empty() {
            continue;
        }
        let mut kept = match position {
            Some(position) => with_objects_of(&releases[position], old, objects),
            None => Release {
                values: values_of(objects),
                ..old.clone()
            },
        };
        kept.generation = old.generation;
        if kept != *old {
            kept.generation = subject.next.counter;
        }
        match position {
            Some(position) => releases[position] = kept,
            None => releases.push(kept),
        }
    }
}

/// `objects` are from `old`. They bring along its secret texts, and its wish for their namespaces to be created.
fn with_objects_of(new: &Release, old: &Release, mut objects: BTreeMap<String, String>) -> Release {
    let mut merged = new.clone();
    if old.secrets.is_some() {
        let texts = BTreeSet::from_iter(
            old.secrets
                .iter()
                .chain(&new.secrets)
                .flat_map(Sensitive::expose)
                .cloned(),
        );
        merged.secrets = Some(Sensitive::new(texts.into_iter().collect()));
    }
    let is_needed = |namespace: &&String| {
        objects
            .keys()
            .any(|id| id.contains(&format!(" {namespace}/")))
    };
    let namespaces = old
        .options
        .namespaces
        .iter()
        .filter(is_needed)
        .chain(&new.options.namespaces);
    merged.options.namespaces = BTreeSet::from_iter(namespaces.cloned())
        .into_iter()
        .collect();
    objects.extend(new.resources());
    merged.values = values_of(objects);
    merged
}

fn values_of(objects: BTreeMap<String, String>) -> Values {
    Values::new(serde_json::json!(ResourceValues { objects }).to_string())
}
