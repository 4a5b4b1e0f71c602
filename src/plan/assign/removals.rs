//! Makes the orders to uninstall. Each stays in the assignment until the agent acknowledges it.

use std::collections::BTreeMap;

use towline_model::{
    Plan, ProfileFeature, ProfileName, ProfilePlacement, ReleaseKey, ReleaseOptions, Removal,
    checks_for_feature,
};

use super::claim::Claim;
use super::inputs::ClusterToPlan;

type Placements = BTreeMap<ProfileName, ProfilePlacement>;

/// Returns the removals of the next assignment: those that are not yet acknowledged, then the new
/// ones. No release is removed for which `stays` holds.
///
/// `placements` must hold exactly the profiles that have a claim. A placement is added to it for
/// each withdrawn profile that still has removals.
pub(super) fn plan_removals(
    input: &ClusterToPlan,
    claims: &[Claim],
    stays: impl Fn(&ReleaseKey) -> bool,
    placements: &mut Placements,
) -> Vec<Removal> {
    let previous = &input.previous;
    let withdrawn: BTreeMap<&ProfileName, &ProfilePlacement> = previous
        .placements
        .iter()
        .filter(|(profile, _)| !placements.contains_key(*profile))
        .collect();

    let mut new_removals = new_removals(input, claims, &withdrawn, &stays);
    for (profile, placement) in &withdrawn {
        add_delete_checks(&mut new_removals, profile, placement);
    }

    let mut removals: Vec<Removal> = previous
        .assignment
        .removals
        .iter()
        .filter(|removal| {
            !input.acknowledged_removals.contains(&removal.key) && !stays(&removal.key)
        })
        .cloned()
        .collect();
    removals.extend(new_removals);

    let mut being_removed = withdrawn;
    being_removed.retain(|profile, _| removals.iter().any(|removal| removal.profile == **profile));

    // A prerequisite is uninstalled only after the dependents that are being uninstalled too.
    for removal in &mut removals {
        if removal.generation == input.next_stamp.counter {
            removal.options.after = dependents(&removal.profile, &previous.placements)
                .into_iter()
                .filter(|dependent| being_removed.contains_key(dependent))
                .map(ToString::to_string)
                .collect();
        }
    }

    // Later plans need only the prerequisites, to put further removals in order.
    for (profile, last) in being_removed {
        let placement = ProfilePlacement {
            prerequisites: last.prerequisites.clone(),
            ..ProfilePlacement::default()
        };
        placements.insert(profile.clone(), placement);
    }
    removals
}

/// An entry of `helmCharts` whose action is `Uninstall`.
struct UninstallEntry<'a> {
    profile: &'a ProfileName,
    options: ReleaseOptions,
}

/// Orders the removal of the assigned releases that do not stay, last first, and then that of the
/// orphans which an `Uninstall` entry names.
fn new_removals(
    input: &ClusterToPlan,
    claims: &[Claim],
    withdrawn: &BTreeMap<&ProfileName, &ProfilePlacement>,
    stays: &impl Fn(&ReleaseKey) -> bool,
) -> Vec<Removal> {
    let previous = &input.previous;
    let generation = input.next_stamp.counter;
    let uninstalls = uninstall_entries(claims);
    let mut removals = Vec::new();

    for release in previous.assignment.releases.iter().rev() {
        let uninstall = uninstalls.get(&release.key);
        // `LeavePolicies` leaves the releases of a withdrawn profile running, with no order at all.
        let is_left_running = withdrawn
            .get(&release.profile)
            .is_some_and(|placement| placement.leaves_releases);
        if stays(&release.key) || (is_left_running && uninstall.is_none()) {
            continue;
        }
        let options = uninstall.map_or(&release.options, |entry| &entry.options);
        removals.push(Removal {
            independent: release.independent,
            ..independent_removal(&release.key, &release.profile, options, generation)
        });
    }

    for (key, entry) in uninstalls {
        if input.orphans.contains(key) && !is_in_assignment(key, previous) && !stays(key) {
            let removal = independent_removal(key, entry.profile, &entry.options, generation);
            removals.push(removal);
        }
    }
    removals
}

fn uninstall_entries<'a>(claims: &'a [Claim]) -> BTreeMap<&'a ReleaseKey, UninstallEntry<'a>> {
    let mut entries = BTreeMap::new();
    for claim in claims.iter().filter(|claim| claim.is_syncing()) {
        for (key, options) in &claim.expansion.uninstalls {
            let entry = UninstallEntry {
                profile: &claim.profile,
                options: ReleaseOptions {
                    service_account: claim.service_account.clone(),
                    ..options.clone()
                },
            };
            entries.insert(key, entry);
        }
    }
    entries
}

/// A removal that waits for nothing. The order and the checks of the install are dropped from
/// `options`.
fn independent_removal(
    key: &ReleaseKey,
    profile: &ProfileName,
    options: &ReleaseOptions,
    generation: u64,
) -> Removal {
    Removal {
        key: key.clone(),
        profile: profile.clone(),
        generation,
        options: ReleaseOptions {
            after: Vec::new(),
            checks_before: Vec::new(),
            checks_after: Vec::new(),
            checked_state: String::new(),
            ..options.clone()
        },
        independent: true,
        requires: options.required_capabilities(),
    }
}

fn is_in_assignment(key: &ReleaseKey, plan: &Plan) -> bool {
    plan.assignment.keys().any(|listed| listed == key)
}

/// The profiles that depend on `profile`. Indirect ones count too, since a profile in between may
/// have nothing to remove.
fn dependents<'a>(profile: &'a ProfileName, placements: &'a Placements) -> Vec<&'a ProfileName> {
    let mut found = Vec::new();
    let mut stack = vec![profile];
    while let Some(prerequisite) = stack.pop() {
        for (name, placement) in placements {
            let is_dependent = name != profile && placement.prerequisites.contains(prerequisite);
            if is_dependent && !found.contains(&name) {
                found.push(name);
                stack.push(name);
            }
        }
    }
    found
}

/// Gives a withdrawn profile's `preDeleteChecks` to its first removal, and its `postDeleteChecks`
/// to its last. Charts and plain manifests each have their own checks.
fn add_delete_checks(
    removals: &mut [Removal],
    profile: &ProfileName,
    placement: &ProfilePlacement,
) {
    for feature in [ProfileFeature::Helm, ProfileFeature::Resources] {
        let checks_before = checks_for_feature(feature, &placement.pre_delete_checks);
        let checks_after = checks_for_feature(feature, &placement.post_delete_checks);
        if checks_before.is_empty() && checks_after.is_empty() {
            continue;
        }

        let mut of_feature: Vec<&mut Removal> = removals
            .iter_mut()
            .filter(|removal| removal.profile == *profile)
            .filter(|removal| removal.key.is_resources() == (feature == ProfileFeature::Resources))
            .collect();
        // The checks gate the whole profile only if its removals run one after another.
        for removal in &mut of_feature {
            removal.independent = false;
        }
        if let Some(first) = of_feature.first_mut() {
            first.options.checks_before = checks_before;
        }
        if let Some(last) = of_feature.last_mut() {
            last.options.checks_after = checks_after;
        }
    }
}
