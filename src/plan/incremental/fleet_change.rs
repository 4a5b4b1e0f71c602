//! Compares two states of the fleet, to find the clusters whose plans can differ between them.

use std::collections::BTreeSet;

use towline_model::{Plan, ProfileName, Revision, RevisionHistory};

use crate::assign::Selection;
use crate::expand::TargetCluster;
use crate::{Planner, ProfileState};

/// How one [`Planner`] differs from an earlier one. It leaves out which clusters a rollout has
/// started, since the caller knows those.
#[derive(Default)]
pub struct FleetChange {
    /// The HealthRules, the Classifiers' questions or the Windows differ.
    is_for_all: bool,
    has_other_catalog: bool,
    /// The profiles that are new, different or gone.
    profiles: BTreeSet<ProfileName>,
}

impl Planner {
    /// Returns how this differs from `old`.
    pub fn change_since(&self, old: &Self) -> FleetChange {
        if std::ptr::eq(self, old) {
            return FleetChange::default();
        }
        let has_changed =
            |name: &&ProfileName| match (self.profiles.get(*name), old.profiles.get(*name)) {
                (Some(new), Some(old)) => !plans_alike(new, old),
                _ => true,
            };
        let names = self.profiles.keys().chain(old.profiles.keys());
        FleetChange {
            is_for_all: self.rules != old.rules
                || self.classifications != old.classifications
                || self.windows != old.windows,
            has_other_catalog: self.catalog != old.catalog,
            profiles: names.filter(has_changed).cloned().collect(),
        }
    }
}

impl FleetChange {
    /// Whether the profile is new, different or gone.
    pub fn includes(&self, profile: &ProfileName) -> bool {
        self.profiles.contains(profile)
    }

    pub fn is_empty(&self) -> bool {
        !self.is_for_all && !self.has_other_catalog && self.profiles.is_empty()
    }

    /// Whether the change can alter `plan`, of which an outline will do. `planner` is the new one.
    /// `cluster` is called only if the plan alone does not decide.
    pub fn affects(
        &self,
        planner: &Planner,
        plan: &Plan,
        cluster: impl FnOnce() -> TargetCluster,
    ) -> bool {
        // Every other release has its chart from its revision's pins.
        let reads_catalog = !plan.waiting.is_empty() || !plan.requests.is_empty();
        if self.is_for_all || (self.has_other_catalog && reads_catalog) {
            return true;
        }
        if self.profiles.is_empty() {
            return false;
        }
        let mut named = plan
            .placements
            .iter()
            .flat_map(|(name, placement)| std::iter::once(name).chain(&placement.prerequisites));
        if named.any(|name| self.profiles.contains(name)) {
            return true;
        }
        let cluster = cluster();
        let mut states = self
            .profiles
            .iter()
            .filter_map(|name| planner.profiles.get(name));
        states.any(|state| Selection::of(&state.profile).selects(&cluster))
    }
}

fn plans_alike(new: &ProfileState, old: &ProfileState) -> bool {
    new.profile == old.profile
        && new.policy == old.policy
        && planning_facts(&new.history) == planning_facts(&old.history)
}

/// Returns what plans read of a history. The times and causes of revisions are not among that.
fn planning_facts(history: &RevisionHistory) -> impl PartialEq {
    let revisions = history.revisions.iter().map(
        |Revision {
             number,
             outcome,
             content,
             targeting,
             ..
         }| (number, outcome, content, targeting),
    );
    let progress = history.progress.as_ref().map(|progress| {
        let is_halted = progress.halt_reason.is_some();
        (
            &progress.passed_stages,
            &progress.approved_stages,
            is_halted,
            &progress.lost_rollout,
        )
    });
    let put_back = history.late.keys();
    let put_back = put_back.filter_map(|name| Some((name, history.put_back_revision(name)?)));
    (
        history.target,
        history.window_overrides,
        put_back.collect::<Vec<_>>(),
        history.paused,
        progress,
        revisions.collect::<Vec<_>>(),
    )
}
