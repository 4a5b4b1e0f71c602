//! Finds the profiles that apply to a cluster: those that select it, and all that they depend on.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::{Plan, ProfileName};

use super::inputs::PlanningHorizon;
use super::selection::Selection;
use crate::expand::TargetCluster;
use crate::rollout::{ProfileState, ProfileStates, RevisionChoice};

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

/// How the profiles treat one cluster. Each goes by the targeting of the revision that is due there.
pub(super) struct Targets<'a> {
    pub profiles: &'a ProfileStates,
    pub cluster: &'a TargetCluster,
    pub previous: &'a Plan,
    pub horizon: &'a PlanningHorizon,
    pub pinned: &'a BTreeSet<ProfileName>,
}

impl Targets<'_> {
    /// The profiles that apply, in the order of their names, except that each comes after its
    /// prerequisites.
    pub fn list(&self) -> Vec<TargetProfile> {
        let mut needed_by: BTreeMap<ProfileName, Option<ProfileName>> = BTreeMap::new();
        // A pinned profile may have been deleted.
        for name in self.profiles.keys().chain(self.pinned) {
            let state = self.profiles.get(name);
            let is_selected = state.is_some_and(|one| self.selection(one).selects(self.cluster));
            // A profile that changes nothing stays, whatever its selector says.
            if is_selected || (self.is_frozen(name) && self.is_in_use(name)) {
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
                    for prerequisite in self.prerequisites(&name) {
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

    /// The revision of a profile that the cluster is due.
    pub fn choose_revision(&self, state: &ProfileState) -> RevisionChoice {
        if *self.horizon != PlanningHorizon::Now {
            return RevisionChoice::target(&state.history);
        }
        let last = self.previous.placements.get(&state.profile.name);
        state.revision_for(self.cluster, last.and_then(|last| last.revision))
    }

    /// The targeting of a profile that holds for the cluster.
    pub fn selection<'s>(&self, state: &'s ProfileState) -> Selection<'s> {
        let current = Selection::of(&state.profile);
        let due = state.selection_at(self.choose_revision(state).revision);
        // An old selector keeps a cluster until its turn comes, and takes on no other.
        let last = self.previous.placements.get(&state.profile.name);
        let is_placed = last.is_some_and(|last| last.revision.is_some());
        if is_placed && due.selects(self.cluster) {
            due
        } else {
            due.with_clusters_of(current)
        }
    }

    /// Whether the profile is pinned here, paused or a dry run.
    fn is_frozen(&self, name: &ProfileName) -> bool {
        let state = self.profiles.get(name);
        self.pinned.contains(name) || state.is_some_and(|one| one.profile.is_paused_or_dry_run())
    }

    /// The direct prerequisites of a profile. One that is frozen or deleted has those that it had
    /// in the previous plan.
    pub fn prerequisites(&self, name: &ProfileName) -> Vec<ProfileName> {
        let placements = &self.previous.placements;
        if let Some(state) = self.profiles.get(name)
            && !self.is_frozen(name)
        {
            let mut prerequisites = self.selection(state).prerequisites();
            // A profile that waits for its first revision brings nothing along before its turn.
            if self.choose_revision(state).revision.is_none() {
                prerequisites.retain(|name| placements.get(name).is_some_and(|last| last.matched));
            }
            return prerequisites;
        }
        let Some(placement) = placements.get(name) else {
            return Vec::new();
        };

        // A profile that is being uninstalled lists its prerequisites only to order the removals.
        let removals = &self.previous.assignment.removals;
        let is_being_uninstalled = !placement.matched
            && !placement.fully_assigned
            && removals.iter().any(|removal| removal.profile == *name);
        if is_being_uninstalled {
            return Vec::new();
        }
        placement.prerequisites.clone()
    }

    /// Whether anything on the cluster is there for this profile's sake: a release or a
    /// prerequisite.
    pub fn is_in_use(&self, name: &ProfileName) -> bool {
        has_releases(name, self.previous) || !self.prerequisites(name).is_empty()
    }

    /// The profiles that the cluster would not get, directly or as prerequisites, had its site
    /// chosen another name. There are none once the name is approved.
    pub fn reached_by_chosen_name(&self) -> BTreeSet<ProfileName> {
        let by_name = self.with_prerequisites(|one| one.selects_by_chosen_name(self.cluster));
        if by_name.is_empty() {
            return by_name;
        }
        let by_labels = self.with_prerequisites(|one| one.selects_by_labels(self.cluster));
        &by_name - &by_labels
    }

    /// The profiles for which `is_wanted` holds, and all that they depend on, directly or not.
    fn with_prerequisites(&self, is_wanted: impl Fn(Selection) -> bool) -> BTreeSet<ProfileName> {
        let mut stack: Vec<ProfileName> = self
            .profiles
            .iter()
            .filter(|(_, state)| is_wanted(self.selection(state)))
            .map(|(name, _)| name.clone())
            .collect();
        let mut found = BTreeSet::new();
        while let Some(name) = stack.pop() {
            if found.insert(name.clone()) {
                stack.extend(self.prerequisites(&name));
            }
        }
        found
    }
}

/// Whether the `previous` plan assigns any release of the profile.
pub(super) fn has_releases(name: &ProfileName, previous: &Plan) -> bool {
    let releases = &previous.assignment.releases;
    releases.iter().any(|release| release.profile == *name)
}
