//! Which profiles are for a cluster, and why.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::{ClusterRef, Plan, Profile, ProfileName, StopMatching};

use super::{Loss, LossExtent, LossVerdict, Planner};
use crate::expand::{NameOrigin, TargetCluster};

fn is_named(profile: &Profile, place: &TargetCluster) -> bool {
    let is_confined = profile.name.as_str().contains('/');
    let names = |one: &ClusterRef| {
        one.name == place.name.as_str()
            && (is_confined || ["", place.namespace.as_str()].contains(&one.namespace.as_str()))
    };
    profile.spec.cluster_refs.iter().any(names)
}

/// Whether the profile itself asks for the cluster.
pub(super) fn is_for(profile: &Profile, place: &TargetCluster) -> bool {
    profile
        .name
        .namespace()
        .is_none_or(|own| own == place.namespace)
        && (is_named(profile, place) || is_selected(profile, place))
}

fn is_selected(profile: &Profile, place: &TargetCluster) -> bool {
    let selector = &profile.spec.cluster_selector;
    !selector.is_empty() && selector.matches(&place.labels)
}

/// Whether the profile asks for the cluster only by a name that the site chose itself.
pub(super) fn is_for_by_chosen_name(profile: &Profile, place: &TargetCluster) -> bool {
    place.naming != NameOrigin::Approved
        && is_named(profile, place)
        && !is_selected(profile, place)
        && is_for(profile, place)
}

/// The same, with the reason.
fn selects(profile: &Profile, place: &TargetCluster) -> Result<String, String> {
    let spec = &profile.spec;
    let own = profile.name.namespace();
    if let Some(own) = own.as_ref().filter(|own| **own != place.namespace) {
        return Err(format!(
            "it is a Profile of the namespace {own}, and the cluster is in {}",
            place.namespace
        ));
    }
    match spec.cluster_selector.first_miss(&place.labels) {
        _ if is_named(profile, place) => Ok("its clusterRefs name the cluster".to_owned()),
        _ if let Some(other) = spec
            .cluster_refs
            .iter()
            .find(|one| one.name == place.name.as_str() && spec.cluster_selector.is_empty()) =>
        {
            Err(format!(
                "its clusterRefs look in the namespace {}, and the cluster is in {}",
                other.namespace, place.namespace
            ))
        }
        _ if spec.cluster_selector.is_empty() => {
            Err("it has no clusterSelector, and no clusterRefs name the cluster".to_owned())
        }
        None => Ok(format!("its selector {} matches", spec.cluster_selector)),
        Some((wanted, key)) => Err(match place.labels.get(&key) {
            Some(value) => {
                format!("its selector needs {wanted}, and the cluster has {key}={value}")
            }
            None => format!("its selector needs {wanted}, and the cluster has no label {key}"),
        }),
    }
}

/// A profile that is for a cluster, or that one of those needs. The second sort may not exist.
pub(super) struct Target {
    pub name: ProfileName,
    /// Empty for the first sort.
    pub reason: String,
}

impl Planner {
    /// Each after its prerequisites. One that may change nothing stays, whatever its selector says.
    pub(super) fn targets(&self, place: &TargetCluster, previous: &Plan) -> Vec<Target> {
        let stays = |profile: &Profile| {
            let has_releases = previous
                .assignment
                .releases
                .iter()
                .any(|release| release.profile == profile.name);
            profile.stands_still()
                && (has_releases || !self.prerequisites(&profile.name, previous).is_empty())
        };
        let mut reasons = BTreeMap::new();
        for profile in self.courses.values().map(|course| &course.profile) {
            reasons.extend(
                (is_for(profile, place) || stays(profile))
                    .then(|| (profile.name.clone(), String::new())),
            );
        }
        let mut due = Vec::from_iter(reasons.keys().rev().map(|name| (name.clone(), false)));
        let mut targets = Vec::new();
        let mut seen = BTreeSet::new();
        while let Some((name, is_ready)) = due.pop() {
            if is_ready {
                targets.push(Target {
                    reason: reasons[&name].clone(),
                    name,
                });
            } else if seen.insert(name.clone()) {
                due.push((name.clone(), true));
                for needed in self.prerequisites(&name, previous) {
                    reasons
                        .entry(needed.clone())
                        .or_insert_with(|| format!("profile {name} depends on it"));
                    due.push((needed, false));
                }
            }
        }
        targets
    }

    /// What a cluster that moves from `before` to `after` will lose once its paused and `DryRun` profiles go on.
    pub fn losses_behind_pauses(
        &self,
        before: &TargetCluster,
        after: &TargetCluster,
        plan: &Plan,
    ) -> Vec<Loss> {
        let is_left = |profile: &Profile| {
            profile.stands_still()
                && profile.spec.stop_matching_behavior != StopMatching::LeavePolicies
                && is_for(profile, before)
                && !is_for(profile, after)
        };
        let mut losses = Vec::new();
        for release in &plan.assignment.releases {
            if self
                .courses
                .get(&release.profile)
                .is_some_and(|course| is_left(&course.profile))
            {
                losses.push(Loss {
                    profile: release.profile.clone(),
                    key: release.key.clone(),
                    extent: LossExtent::Release,
                    objects: release.resources().into_keys().collect(),
                    is_deferred: true,
                    verdict: LossVerdict::New,
                });
            }
        }
        losses
    }

    /// The profiles that a cluster would not get, directly or as prerequisites, had its site chosen another name.
    pub(super) fn reached_by_chosen_name(
        &self,
        place: &TargetCluster,
        previous: &Plan,
    ) -> BTreeSet<ProfileName> {
        let profiles = || self.courses.values().map(|course| &course.profile);
        let by_name =
            Vec::from_iter(profiles().filter(|profile| is_for_by_chosen_name(profile, place)));
        if by_name.is_empty() {
            return BTreeSet::new();
        }
        let by_labels =
            profiles().filter(|profile| is_for(profile, place) && is_selected(profile, place));
        &self.with_prerequisites(by_name, previous)
            - &self.with_prerequisites(by_labels.collect(), previous)
    }

    fn with_prerequisites(
        &self,
        profiles: Vec<&Profile>,
        previous: &Plan,
    ) -> BTreeSet<ProfileName> {
        let mut due = Vec::from_iter(profiles.into_iter().map(|profile| profile.name.clone()));
        let mut found = BTreeSet::new();
        while let Some(name) = due.pop() {
            if found.insert(name.clone()) {
                due.extend(self.prerequisites(&name, previous));
            }
        }
        found
    }

    /// One that may change nothing, or is deleted, has those that it had.
    pub(super) fn prerequisites(&self, name: &ProfileName, previous: &Plan) -> Vec<ProfileName> {
        let is_going = || {
            previous
                .assignment
                .removals
                .iter()
                .any(|removal| removal.profile == *name)
        };
        match self
            .courses
            .get(name)
            .filter(|course| !course.profile.stands_still())
        {
            Some(course) => course.profile.prerequisites().collect(),
            None => previous
                .standings
                .get(name)
                .filter(|standing| standing.matched || standing.complete || !is_going())
                .map(|standing| standing.prerequisites.clone())
                .unwrap_or_default(),
        }
    }

    /// For every profile, why it applies to the cluster or why it does not.
    pub fn explain(&self, place: &TargetCluster) -> BTreeMap<ProfileName, Result<String, String>> {
        let mut verdicts = BTreeMap::from_iter(
            self.courses
                .iter()
                .map(|(name, course)| (name.clone(), selects(&course.profile, place))),
        );
        for Target { name, reason } in self
            .targets(place, &Plan::default())
            .into_iter()
            .filter(|target| !target.reason.is_empty())
        {
            let verdict = if self.courses.contains_key(&name) {
                Ok(reason)
            } else {
                Err(format!("{reason}, and it does not exist"))
            };
            verdicts.insert(name, verdict);
        }
        verdicts
    }
}
