//! Puts the Windows that select a cluster into its assignment, and notes on each changed entry what
//! the agent needs to know to tell whether it waits for them.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::{
    AssignedWindow, ChangeTiming, ProfileName, ProfilePlacement, Release, Removal, Window,
    WindowRules,
};

use super::claim::{Claim, ClaimMode, StayReason};
use super::inputs::ClusterToPlan;
use crate::rollout::ProfileStates;

type Placements = BTreeMap<ProfileName, ProfilePlacement>;

/// What one cluster's window rules are made from.
pub(super) struct WindowPlanner<'a> {
    pub windows: &'a [Window],
    pub profiles: &'a ProfileStates,
    pub input: &'a ClusterToPlan,
    pub claims: &'a [Claim<'a>],
}

impl WindowPlanner<'_> {
    /// Returns the rules for the next assignment, and sets the timing of its changed entries.
    /// `placements` must have the profile of each entry.
    pub fn plan(
        &self,
        releases: &mut [Release],
        removals: &mut [Removal],
        placements: &mut Placements,
    ) -> WindowRules {
        let mut profiles: BTreeSet<_> = placements.keys().collect();
        profiles.extend(removals.iter().map(|removal| &removal.profile));
        let rules = self.rules(&profiles);

        let changed = self.input.next_stamp.counter;
        for release in releases.iter_mut().filter(|one| one.generation == changed) {
            release.options.timing = self.timing(&release.profile, &rules, placements);
        }
        for removal in removals.iter_mut().filter(|one| one.generation == changed) {
            removal.options.timing = self.timing(&removal.profile, &rules, placements);
        }

        for (name, placement) in placements {
            // An override also covers what could not be assigned at once, as for want of a chart.
            placement.overrides_used = if placement.fully_assigned {
                self.override_count(name)
            } else {
                self.overrides_before_change(name)
            };
        }
        rules
    }

    fn rules(&self, profiles: &BTreeSet<&ProfileName>) -> WindowRules {
        let labels = &self.input.cluster.labels;
        let selecting = self.windows.iter();
        let mut rules = WindowRules {
            windows: selecting
                .filter(|window| window.spec.cluster_selector.matches(labels))
                .filter_map(|window| self.assign(window, profiles))
                .collect(),
            ..WindowRules::default()
        };
        let lingering = self.lingering_windows(&rules.windows, profiles);
        rules.windows.extend(lingering);
        for &name in profiles {
            if !rules.govern(name) {
                continue;
            }
            let count = self.override_count(name);
            if count > 0 {
                rules.overrides.insert(name.clone(), count);
            }
            if self.is_stopped(name) {
                rules.stopped.insert(name.clone());
            }
        }
        rules
    }

    /// Returns the windows that no longer govern a stopped profile, each for those profiles alone.
    /// They stay until the stop ends, since a change that waits for one would otherwise go ahead.
    fn lingering_windows(
        &self,
        current: &[AssignedWindow],
        profiles: &BTreeSet<&ProfileName>,
    ) -> Vec<AssignedWindow> {
        let mut lingering = Vec::new();
        for old in &self.input.previous.assignment.windows.windows {
            let mut stopped = BTreeSet::new();
            for &name in profiles {
                let mut same_windows = current.iter().filter(|new| new.name == old.name);
                let still_governs = same_windows.any(|new| new.governs(name));
                if old.governs(name) && !still_governs && self.is_stopped(name) {
                    stopped.insert(name.clone());
                }
            }
            if !stopped.is_empty() {
                lingering.push(AssignedWindow {
                    profiles: Some(stopped),
                    ..old.clone()
                });
            }
        }
        lingering
    }

    /// Returns `None` if the window governs none of the cluster's `profiles`.
    fn assign(&self, window: &Window, profiles: &BTreeSet<&ProfileName>) -> Option<AssignedWindow> {
        let mut assigned = window.in_zone(&self.input.controls.time_zone);
        let selector = &window.spec.profile_selector;
        if selector.is_empty() {
            return Some(assigned);
        }

        let mut old_windows = self.input.previous.assignment.windows.windows.iter();
        let old = old_windows.find(|old| old.name == assigned.name);
        let mut governed = BTreeSet::new();
        for &name in profiles {
            let is_governed = match self.profiles.get(name) {
                Some(state) => selector.matches(&state.profile.labels),
                // A deleted profile has no labels, and its removals must still wait.
                None => old.is_some_and(|old| old.governs(name)),
            };
            if is_governed {
                governed.insert(name.clone());
            }
        }
        let governs_any = !governed.is_empty();
        assigned.profiles = Some(governed);
        governs_any.then_some(assigned)
    }

    /// Whether an operator or a failure has stopped the profile's changes on this cluster.
    fn is_stopped(&self, name: &ProfileName) -> bool {
        let Some(claim) = self.claims.iter().find(|claim| claim.profile == *name) else {
            return self.input.controls.is_paused;
        };
        match &claim.mode {
            ClaimMode::Frozen(_) => true,
            ClaimMode::Withdrawn(reason) => !matches!(reason, StayReason::NeededBy(_)),
            _ => {
                let state = self.profiles.get(name);
                claim.is_target && state.is_some_and(|state| state.is_rollout_stopped())
            }
        }
    }

    fn timing(
        &self,
        name: &ProfileName,
        rules: &WindowRules,
        placements: &Placements,
    ) -> ChangeTiming {
        let mut timing = ChangeTiming {
            overrides: self.overrides_before_change(name),
            ..ChangeTiming::default()
        };
        let Some(revision) = placements.get(name).and_then(|one| one.revision) else {
            return timing;
        };
        let last = self.input.previous.placements.get(name);
        // A freeze may come after the undo, and before the site has carried that out.
        timing.is_rollback = last.is_some_and(|last| last.revision > Some(revision));
        // The revision is left out where it can be, so that more clusters share one plan.
        if timing.is_rollback || rules.govern(name) {
            timing.revision = revision;
        }
        timing
    }

    fn override_count(&self, name: &ProfileName) -> u32 {
        let state = self.profiles.get(name);
        state.map_or(0, |state| state.history.window_overrides)
    }

    /// Returns the count of overrides, less the last one if that is for the change being planned.
    fn overrides_before_change(&self, name: &ProfileName) -> u32 {
        let count = self.override_count(name);
        if let Some(state) = self.profiles.get(name)
            && let Some(last) = self.input.previous.placements.get(name)
            && last.overrides_used < count
            && state.history.overridden_revision == state.history.target
            && !self.is_stopped(name)
        {
            return count - 1;
        }
        count
    }
}
