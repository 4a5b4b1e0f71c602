//! Protects releases and plain objects that move from one profile to another.
//!
//! The first profile may drop them before the rollout of the second has come to the cluster. They
//! must not be uninstalled in between.

use std::collections::BTreeSet;
use std::sync::Arc;

use towline_model::{Plan, Release, ReleaseKey, WaitingRelease};

use super::claim::Claim;
use super::inputs::ClusterToPlan;
use super::losses::Loss;
use super::objects::object_ids;
use super::obstacle::Obstacle;
use crate::expand::{Expansion, Expansions};
use crate::rollout::ProfileStates;

/// Lets each claim on an old revision reserve the assigned releases that no claim has any more, and
/// that its target revision lists.
pub(super) fn reserve_releases(
    claims: &mut [Claim],
    profiles: &ProfileStates,
    input: &ClusterToPlan,
    expander: &mut dyn Expansions,
) {
    if !claims.iter().any(Claim::is_on_old_revision) {
        return;
    }
    let previous = &input.previous;
    let claimed: BTreeSet<&ReleaseKey> = claims
        .iter()
        .flat_map(|claim| claim.release_keys(previous))
        .collect();
    let unclaimed: Vec<&ReleaseKey> = previous
        .assignment
        .releases
        .iter()
        .map(|release| &release.key)
        .filter(|key| !claimed.contains(key))
        .collect();
    if unclaimed.is_empty() {
        return;
    }

    for claim in claims.iter_mut().filter(|claim| claim.is_on_old_revision()) {
        let Some(target) = expand_target(claim, profiles, input, expander) else {
            continue;
        };
        for entry in &target.entries {
            if unclaimed.contains(&&entry.key) {
                claim.reserved.push(entry.key.clone());
                let expansion = Arc::make_mut(&mut claim.expansion);
                expansion.entries.push(entry.clone());
            }
        }
    }
}

/// The ids of the objects that are in none of `releases` any more, and that the target revision of
/// a claim lists. The agent does not delete those.
pub(super) fn reserved_objects(
    claims: &[Claim],
    profiles: &ProfileStates,
    input: &ClusterToPlan,
    releases: &[Release],
    expander: &mut dyn Expansions,
) -> Vec<String> {
    let old = &input.previous.assignment;
    let mut running = object_ids(&old.releases);
    running.extend(old.reserved_objects.iter().cloned());
    let dropped = &running - &object_ids(releases);
    if dropped.is_empty() {
        return Vec::new();
    }

    let mut reserved = BTreeSet::new();
    for claim in claims {
        if let Some(target) = expand_target(claim, profiles, input, expander) {
            let listed = target.object_ids();
            reserved.extend(listed.filter(|id| dropped.contains(*id)).cloned());
        }
    }
    reserved.into_iter().collect()
}

/// The objects that `plan` takes from one profile before another can take them. They should stay
/// with the first meanwhile, so that they are still assigned if the second's revision is undone.
///
/// `final_claims` are the claims as they will be when every rollout and pause has ended.
pub(super) fn objects_being_handed_over(
    previous: &Plan,
    plan: &Plan,
    final_claims: &[Claim],
) -> Vec<String> {
    let reserved: BTreeSet<&String> = plan.assignment.reserved_objects.iter().collect();
    if reserved.is_empty() {
        return Vec::new();
    }
    // A release that its profile has left running must not be assigned again with only some of its
    // objects.
    let is_still_managed = |old: &&Release| plan.assignment.keys().any(|key| *key == old.key);
    let will_be_taken = |id: &str| final_claims.iter().any(|claim| claim.lists_object(id));

    previous
        .assignment
        .releases
        .iter()
        .filter(is_still_managed)
        .flat_map(|old| old.content.object_ids().cloned())
        .filter(|id| reserved.contains(id) && will_be_taken(id))
        .collect()
}

/// Those of the lost items that a profile lists which has yet to come to the cluster, as a
/// prerequisite does with its dependent's rollout, or a pinned one when it is unpinned. They must
/// not be uninstalled in between.
///
/// `final_claims` are the claims as they will be when every rollout and pause has ended.
pub(super) fn items_of_coming_profiles(
    losses: &[Loss],
    claims: &[Claim],
    final_claims: &[Claim],
) -> BTreeSet<String> {
    let is_coming = |later: &&Claim| {
        let current = claims.iter().find(|claim| claim.profile == later.profile);
        later.is_syncing() && current.is_none_or(|claim| claim.placement.is_pinned)
    };
    let mut items = BTreeSet::new();
    for claim in final_claims.iter().filter(is_coming) {
        for loss in losses {
            let lists_release = !loss.key.is_resources() && claim.expansion.lists(&loss.key);
            let lost = loss.items().into_iter();
            items.extend(lost.filter(|item| lists_release || claim.lists_object(item)));
        }
    }
    items
}

/// Adds a reason to each release that a withdrawn profile has only because its objects are being
/// handed over. The withheld losses must be recorded in `plan` already.
pub(super) fn explain_handovers(claims: &[Claim], plan: &mut Plan) {
    let obstacle = Obstacle::HandingOver;
    for release in &plan.assignment.releases {
        let has_claim = claims.iter().any(|claim| claim.profile == release.profile);
        let is_withheld = plan
            .placements
            .get(&release.profile)
            .is_some_and(|placement| placement.withheld_message(&release.key).is_some());
        if has_claim || is_withheld {
            continue;
        }
        plan.waiting.push(WaitingRelease {
            key: release.key.clone(),
            profile: release.profile.clone(),
            chart: release.content.encoded_chart().name.clone(),
            version: release.content.encoded_chart().version.clone(),
            state: obstacle.state(),
            reason: obstacle.to_string(),
            is_owner: true,
        });
    }
}

/// Expands the target revision of the claim's profile. `None` if the profile is deleted.
fn expand_target(
    claim: &Claim,
    profiles: &ProfileStates,
    input: &ClusterToPlan,
    expander: &mut dyn Expansions,
) -> Option<Arc<Expansion>> {
    let history = &profiles.get(&claim.profile)?.history;
    let target = history.revision(history.target)?;
    let content = target.content.as_ref()?;
    Some(expander.expansion(target.inputs_digest(), content, &input.cluster))
}
