//! Checks that nothing has two owners, that nothing is removed without cause, and that every site
//! ends up with exactly what its profiles list.

use std::collections::BTreeSet;
use std::sync::Arc;

use towline_model::{ChartEntry, HelmChart, Plan, ProfileName, ReleaseKey};

use super::PROFILE_NAMES;
use crate::tests::fleet::{Fleet, Site};

/// Checks every site after an event. Returns how many releases have left an assignment.
pub fn check(fleet: &Fleet, plans_before: &[Arc<Plan>]) -> u64 {
    let mut removals = 0;
    for (site, before) in fleet.sites.iter().zip(plans_before) {
        check_single_owners(&site.plan);

        for old in &before.assignment.releases {
            let key = &old.key;
            if site.plan.assignment.release(key).is_some() {
                continue;
            }
            assert!(!site.controls.is_paused, "{key} went from a paused cluster");
            let is_listed = listed_releases(fleet, site).contains(key);
            assert!(!is_listed, "{key} went although a profile lists it");
            removals += 1;
        }
    }
    removals
}

/// Checks that every site has exactly what its profiles list, once nothing is in the way any more.
pub fn check_converged(fleet: &Fleet) {
    for site in &fleet.sites {
        let plan = &site.plan;
        let listed = listed_releases(fleet, site);

        // A deleted profile may still have releases, for the sake of a profile that depends on it.
        let mut present = BTreeSet::new();
        for release in &plan.assignment.releases {
            if fleet.profiles.contains_key(&release.profile) {
                present.insert(release.key.clone());
            }
        }
        for waiting in &plan.waiting {
            if fleet.profiles.contains_key(&waiting.profile) {
                present.insert(waiting.key.clone());
            }
        }

        // Objects stay in their old release while the profile that now lists them is held up.
        let mut waiting_keys = plan.waiting.iter().map(|waiting| &waiting.key);
        if waiting_keys.any(|key| key.is_resources() && listed.contains(key)) {
            present.retain(|key| !key.is_resources() || listed.contains(key));
        }

        assert_eq!(present, listed);
        assert_eq!(plan.assignment.removals, []);
    }
}

fn check_single_owners(plan: &Plan) {
    let mut keys = BTreeSet::new();
    for key in plan.assignment.keys() {
        assert!(keys.insert(key), "the release {key} has two owners");
    }

    let mut ids = BTreeSet::new();
    for release in &plan.assignment.releases {
        for id in release.content.object_ids().cloned() {
            assert!(ids.insert(id), "an object has two owners");
        }
    }
}

/// The releases that are listed by the profiles which apply to `site`.
fn listed_releases(fleet: &Fleet, site: &Site) -> BTreeSet<ReleaseKey> {
    let mut keys = BTreeSet::new();
    for name in applying_profiles(fleet, site) {
        let Some(state) = fleet.profiles.get(&name) else {
            continue;
        };
        let spec = &state.profile.spec;
        let charts = spec.helm_charts.iter().filter_map(ChartEntry::as_plain);
        keys.extend(charts.map(HelmChart::release_key));
        if !spec.policy_refs.is_empty() {
            keys.insert(ReleaseKey::for_resources(&name));
        }
    }
    keys
}

/// The profiles that apply to `site`, worked out without the planner's code.
fn applying_profiles(fleet: &Fleet, site: &Site) -> BTreeSet<ProfileName> {
    let mut names = BTreeSet::new();
    for (name, state) in &fleet.profiles {
        let selector = &state.profile.spec.cluster_selector;
        if selector.matches(&site.cluster.labels) {
            names.insert(name.clone());
        }
    }

    // Dependents come after their prerequisites in the list, so one pass backwards finds them all.
    for name in PROFILE_NAMES.iter().rev() {
        let name: ProfileName = name.parse().unwrap();
        if names.contains(&name) {
            names.extend(prerequisites(fleet, site, &name));
        }
    }
    names
}

fn prerequisites(fleet: &Fleet, site: &Site, name: &ProfileName) -> Vec<ProfileName> {
    if let Some(state) = fleet.profiles.get(name) {
        return state.profile.prerequisites().collect();
    }
    // The profile is deleted. If it is kept for a dependent, only the plan knows what it needed.
    let removals = &site.plan.assignment.removals;
    let is_being_removed = removals.iter().any(|removal| removal.profile == *name);
    match site.plan.placements.get(name) {
        Some(placement) if !is_being_removed => placement.prerequisites.clone(),
        _ => Vec::new(),
    }
}
