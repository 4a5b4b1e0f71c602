//! Finds the releases and plain objects that pass to another profile without that profile's stages.
//! The hub refuses a change that would take them out of a Rollout in this way.

use std::collections::BTreeMap;

use towline_model::{Plan, ProfileName, Release};

use super::claim::Claim;
use super::losses::items_of;
use crate::rollout::ProfileStates;

/// Something that passes from one profile to another, now or once a rollout or a pause has ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UnstagedMove {
    /// The key of a release, or the id of a plain object.
    pub item: String,
    pub from: ProfileName,
    pub to: ProfileName,
}

/// A cluster's plans at three moments.
pub(super) struct PlanSequence<'a> {
    pub previous: &'a Plan,
    pub next: &'a Plan,
    /// The plan once every rollout and pause has ended.
    pub last: &'a Plan,
}

/// Returns one example for each pair of profiles. `claims` are those of the next plan.
pub(super) fn unstaged_moves(
    plans: &PlanSequence,
    claims: &[Claim],
    profiles: &ProfileStates,
) -> Vec<UnstagedMove> {
    let mut moves: Vec<UnstagedMove> = Vec::new();
    // Listing the items copies every object's id, and in most plans nothing moves.
    let [before, after] = [plans.previous, plans.last].map(|plan| &plan.assignment.releases);
    if before.iter().zip(after).all(have_same_items) && before.len() == after.len() {
        return moves;
    }

    let last_holders = holders(plans.last);
    for (item, old) in holders(plans.previous) {
        let Some(new) = last_holders.get(&item) else {
            continue;
        };
        let is_known = |one: &UnstagedMove| one.from == old.profile && one.to == new.profile;
        if new.profile == old.profile || moves.iter().any(is_known) {
            continue;
        }

        let taker = profiles.get(&new.profile);
        let is_rolling = taker.is_some_and(|state| state.history.progress.is_some());
        // An old revision that lists the item too does not wait for the rollout.
        let is_taken_early = claims.iter().any(|claim| {
            claim.profile == new.profile
                && claim.is_on_old_revision()
                && claim.rollout_wait_of(&new.key).is_none()
                && holds(plans.next, &new.profile, &item)
        });
        if !is_rolling || is_taken_early {
            moves.push(UnstagedMove {
                item,
                from: old.profile.clone(),
                to: new.profile.clone(),
            });
        }
    }
    moves
}

fn have_same_items((old, new): (&Release, &Release)) -> bool {
    old.key == new.key
        && old.profile == new.profile
        && old.content.object_ids().eq(new.content.object_ids())
}

/// Returns the release that holds each item of the plan.
fn holders(plan: &Plan) -> BTreeMap<String, &Release> {
    let mut holders = BTreeMap::new();
    for release in &plan.assignment.releases {
        holders.extend(items_of(release).into_iter().map(|item| (item, release)));
    }
    holders
}

fn holds(plan: &Plan, profile: &ProfileName, item: &str) -> bool {
    let releases = plan.assignment.releases.iter();
    releases
        .filter(|release| release.profile == *profile)
        .flat_map(items_of)
        .any(|held| held == item)
}
