//! The orders to uninstall. Each stays in the assignment until the agent acknowledges it.

use std::collections::BTreeMap;

use towline_model::{
    Feature, ProfileName, ProfilePlacement, Release, ReleaseKey, ReleaseOptions, Removal, checks_of,
};

use super::ClusterToPlan;
use super::claims::{Claim, Mode};

/// Adds a standing for each withdrawn profile that still has some.
pub fn removals(
    subject: &ClusterToPlan,
    claims: &[Claim],
    stays: impl Fn(&ReleaseKey) -> bool,
    standings: &mut BTreeMap<ProfileName, ProfilePlacement>,
) -> Vec<Removal> {
    let ClusterToPlan {
        previous,
        removed,
        orphans,
        next,
        ..
    } = subject;
    let order =
        |key: &ReleaseKey, profile: &ProfileName, options: &ReleaseOptions, independent| Removal {
            key: key.clone(),
            profile: profile.clone(),
            generation: next.counter,
            options: ReleaseOptions {
                after: Vec::new(),
                checks_before: Vec::new(),
                checks_after: Vec::new(),
                ..options.clone()
            },
            independent,
            requires: options.required_capabilities(),
        };
    let uninstalls = claims
        .iter()
        .filter(|claim| claim.mode == Mode::Follows)
        .flat_map(|claim| {
            claim.expansion.uninstalls.iter().map(|(key, options)| {
                let options = ReleaseOptions {
                    service_account: claim.service_account.clone(),
                    ..options.clone()
                };
                (key, (&claim.name, options))
            })
        });
    let uninstalls = BTreeMap::from_iter(uninstalls);
    let is_withdrawn = |profile: &ProfileName| !standings.contains_key(profile);
    let is_left = |release: &Release| {
        is_withdrawn(&release.profile)
            && previous
                .standings
                .get(&release.profile)
                .is_some_and(|standing| standing.leaves)
    };
    let dropped = previous
        .assignment
        .releases
        .iter()
        .rev()
        .filter(|release| !is_left(release) || uninstalls.contains_key(&release.key));
    let mut new = Vec::from_iter(dropped.map(|release| {
        let options = uninstalls
            .get(&release.key)
            .map_or(&release.options, |(_, options)| options);
        order(&release.key, &release.profile, options, release.independent)
    }));
    let is_listed = |key| {
        previous.assignment.release(key).is_some()
            || previous
                .assignment
                .removals
                .iter()
                .any(|removal| removal.key == *key)
    };
    let is_orphan = |key| orphans.contains(key) && !is_listed(key);
    new.extend(
        uninstalls
            .iter()
            .filter(|(key, _)| is_orphan(**key))
            .map(|(key, (profile, options))| order(key, profile, options, true)),
    );
    new.retain(|removal| !stays(&removal.key));
    for (name, standing) in previous
        .standings
        .iter()
        .filter(|(name, _)| is_withdrawn(name))
    {
        add_checks(&mut new, name, standing);
    }

    let is_done = |removal: &Removal| removed.contains(&removal.key);
    let outstanding = previous
        .assignment
        .removals
        .iter()
        .filter(|removal| !is_done(removal) && !stays(&removal.key));
    let mut all = Vec::from_iter(outstanding.cloned().chain(new));
    let going = BTreeMap::from_iter(previous.standings.iter().filter(|(name, _)| {
        is_withdrawn(name) && all.iter().any(|removal| removal.profile == **name)
    }));
    for removal in all
        .iter_mut()
        .filter(|removal| removal.generation == next.counter)
    {
        removal.options.after = dependents(&removal.profile, &previous.standings)
            .filter(|name| going.contains_key(name))
            .map(ToString::to_string)
            .collect();
    }
    let gone = |standing: &ProfilePlacement| ProfilePlacement {
        prerequisites: standing.prerequisites.clone(),
        ..ProfilePlacement::default()
    };
    standings.extend(
        going
            .into_iter()
            .map(|(name, standing)| (name.clone(), gone(standing))),
    );
    all
}

/// Direct or not, since one in between may have nothing to remove.
fn dependents<'a>(
    profile: &ProfileName,
    standings: &'a BTreeMap<ProfileName, ProfilePlacement>,
) -> impl Iterator<Item = &'a ProfileName> {
    let mut found = Vec::new();
    let mut due = vec![profile.clone()];
    while let Some(needed) = due.pop() {
        for (name, _) in standings
            .iter()
            .filter(|(name, standing)| *name != profile && standing.prerequisites.contains(&needed))
        {
            if !found.contains(&name) {
                found.push(name);
                due.push(name.clone());
            }
        }
    }
    found.into_iter()
}

/// They gate the start and the end of a whole profile's removal.
fn add_checks(removals: &mut [Removal], profile: &ProfileName, standing: &ProfilePlacement) {
    for feature in [Feature::Helm, Feature::Resources] {
        let before = checks_of(feature, &standing.pre_delete_checks);
        let after = checks_of(feature, &standing.post_delete_checks);
        let belongs = |removal: &&mut Removal| {
            removal.profile == *profile
                && removal.key.is_resources() == (feature == Feature::Resources)
        };
        let mut own = Vec::from_iter(removals.iter_mut().filter(belongs));
        own.iter_mut()
            .for_each(|removal| removal.independent &= before.is_empty() && after.is_empty());
        if let Some(first) = own.first_mut() {
            first.options.checks_before = before;
        }
        if let Some(last) = own.last_mut() {
            last.options.checks_after = after;
        }
    }
}
