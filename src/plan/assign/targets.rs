//! Finds the profiles that apply to a cluster: those that select it, and all that they depend on.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::{Plan, Profile, ProfileName};

use super::selection::{selects, selects_by_chosen_name, selects_by_labels};
use crate::expand::TargetCluster;
use crate::rollout::ProfileStates;

/// A profile that applies to a cluster.
pub(super) struct TargetProfile {
    pub name: ProfileName,
    /// A profile that depends on this one, if that is the only reason why this one applies. Such a
    /// prerequisite may not exist.
    pub needed_by: Option<ProfileName>,
}

/// A step of the depth-first walk over `dependsOn`.
enum DependencyStep {
    /// Schedules the profile's prerequisites, unless that was done before.
    Visit(ProfileName),
    /// Lists the profile, whose prerequisites have all been listed.
    List(ProfileName),
}

/// The profiles that apply to `cluster`, in the order of their names, except that each comes after
/// its prerequisites.
pub(super) fn target_profiles(
    profiles: &ProfileStates,
    cluster: &TargetCluster,
    previous: &Plan,
) -> Vec<TargetProfile> {
    let mut needed_by: BTreeMap<ProfileName, Option<ProfileName>> = BTreeMap::new();
    for (name, state) in profiles {
        // A paused or `DryRun` profile changes nothing, so it stays whatever its selector says.
        let stays = || state.profile.is_paused_or_dry_run() && is_in_use(profiles, name, previous);
        if selects(&state.profile, cluster) || stays() {
            needed_by.insert(name.clone(), None);
        }
    }

    let selected = needed_by.keys().rev().cloned();
    let mut stack: Vec<_> = selected.map(DependencyStep::Visit).collect();
    let mut visited = BTreeSet::new();
    let mut targets = Vec::new();
    while let Some(step) = stack.pop() {
        match step {
            DependencyStep::Visit(name) => {
                if !visited.insert(name.clone()) {
                    continue;
                }
                stack.push(DependencyStep::List(name.clone()));
                for prerequisite in prerequisites(profiles, &name, previous) {
                    needed_by
                        .entry(prerequisite.clone())
                        .or_insert_with(|| Some(name.clone()));
                    stack.push(DependencyStep::Visit(prerequisite));
                }
            }
            DependencyStep::List(name) => targets.push(TargetProfile {
                needed_by: needed_by[&name].clone(),
                name,
            }),
        }
    }
    targets
}

/// The direct prerequisites of a profile. One that is paused, a dry run or deleted has those that
/// it had in the `previous` plan.
pub(super) fn prerequisites(
    profiles: &ProfileStates,
    name: &ProfileName,
    previous: &Plan,
) -> Vec<ProfileName> {
    if let Some(state) = profiles.get(name)
        && !state.profile.is_paused_or_dry_run()
    {
        return state.profile.prerequisites().collect();
    }
    let Some(placement) = previous.placements.get(name) else {
        return Vec::new();
    };

    // A profile that is being uninstalled lists its prerequisites only to order the removals.
    let removals = &previous.assignment.removals;
    let is_being_uninstalled = !placement.matched
        && !placement.fully_assigned
        && removals.iter().any(|removal| removal.profile == *name);
    if is_being_uninstalled {
        return Vec::new();
    }
    placement.prerequisites.clone()
}

/// Whether the `previous` plan assigns any release of the profile.
pub(super) fn has_releases(name: &ProfileName, previous: &Plan) -> bool {
    let releases = &previous.assignment.releases;
    releases.iter().any(|release| release.profile == *name)
}

/// Whether anything on the cluster is there for this profile's sake: a release or a prerequisite.
pub(super) fn is_in_use(profiles: &ProfileStates, name: &ProfileName, previous: &Plan) -> bool {
    has_releases(name, previous) || !prerequisites(profiles, name, previous).is_empty()
}

/// The profiles that a cluster would not get, directly or as prerequisites, had its site chosen
/// another name. There are none once the name is approved.
pub(super) fn reached_by_chosen_name(
    profiles: &ProfileStates,
    cluster: &TargetCluster,
    previous: &Plan,
) -> BTreeSet<ProfileName> {
    let by_name = with_prerequisites(profiles, previous, |profile| {
        selects_by_chosen_name(profile, cluster)
    });
    if by_name.is_empty() {
        return by_name;
    }
    let by_labels = with_prerequisites(profiles, previous, |profile| {
        selects_by_labels(profile, cluster)
    });
    &by_name - &by_labels
}

/// The profiles for which `is_wanted` holds, and all that they depend on, directly or not.
fn with_prerequisites(
    profiles: &ProfileStates,
    previous: &Plan,
    is_wanted: impl Fn(&Profile) -> bool,
) -> BTreeSet<ProfileName> {
    let mut stack: Vec<ProfileName> = profiles
        .iter()
        .filter(|(_, state)| is_wanted(&state.profile))
        .map(|(name, _)| name.clone())
        .collect();
    let mut found = BTreeSet::new();
    while let Some(name) = stack.pop() {
        if found.insert(name.clone()) {
            stack.extend(prerequisites(profiles, &name, previous));
        }
    }
    found
}
