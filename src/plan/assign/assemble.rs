//! Puts a whole plan together from the claims on a cluster, and stamps it if it has changed.

use std::collections::BTreeSet;

use towline_model::{
    Assignment, Classification, HealthRuleBody, Plan, Release, ReleaseKey, Removal, Window,
    WindowRules,
};

use super::builder::PlanBuilder;
use super::claim::{Claim, withdrawn_placement};
use super::handover::reserved_objects;
use super::inputs::ClusterToPlan;
use super::keep::keep_items;
use super::owners::Owners;
use super::removals::plan_removals;
use super::windows::WindowPlanner;
use crate::catalog::Catalog;
use crate::expand::Expansions;
use crate::rollout::ProfileStates;

/// Everything that one cluster's plan is made from.
pub(super) struct Assembler<'a> {
    pub input: &'a ClusterToPlan,
    pub claims: &'a [Claim<'a>],
    pub profiles: &'a ProfileStates,
    pub catalog: &'a Catalog,
    pub windows: &'a [Window],
    /// The HealthRules that the assignment is to carry.
    pub rules: &'a [HealthRuleBody],
    /// The Classifiers' questions that the assignment is to carry.
    pub classifications: &'a [Classification],
}

impl Assembler<'_> {
    /// Makes the plan. The releases and objects in `kept_items`, named by key or id, stay assigned
    /// even if no claim has them.
    pub fn assemble(&self, kept_items: &BTreeSet<String>, expander: &mut dyn Expansions) -> Plan {
        let input = self.input;
        let previous = &input.previous;

        let owners = Owners::settle(self.claims, previous);
        let mut builder =
            PlanBuilder::new(previous, &owners, self.catalog, input.next_stamp.counter);
        for claim in self.claims {
            builder.add(claim);
        }
        let mut parts = builder.finish();
        keep_items(input, kept_items, &mut parts.releases);

        // These releases are assigned only for the sake of `kept_items`.
        let unclaimed: Vec<&Release> = parts
            .releases
            .iter()
            .filter(|release| !owners.is_claimed(&release.key))
            .collect();
        let withdrawn_profiles: Vec<_> = unclaimed
            .iter()
            .map(|release| &release.profile)
            .filter(|profile| !parts.placements.contains_key(*profile))
            .collect();

        let stays = |key: &ReleaseKey| {
            owners.is_claimed(key)
                || kept_items.contains(&key.to_string())
                || unclaimed.iter().any(|release| release.key == *key)
        };
        let mut removals = plan_removals(input, self.claims, stays, &mut parts.placements);
        for profile in withdrawn_profiles {
            let placement = withdrawn_placement(profile, previous);
            parts.placements.insert(profile.clone(), placement);
        }

        let window_planner = WindowPlanner {
            windows: self.windows,
            profiles: self.profiles,
            input,
            claims: self.claims,
        };
        let windows =
            window_planner.plan(&mut parts.releases, &mut removals, &mut parts.placements);

        let reserved =
            reserved_objects(self.claims, self.profiles, input, &parts.releases, expander);
        Plan {
            assignment: self.stamped_assignment(parts.releases, removals, reserved, windows),
            waiting: parts.waiting,
            placements: parts.placements,
            requests: parts.requests,
        }
    }

    /// Makes the assignment. It keeps its old stamp unless something in it has changed.
    fn stamped_assignment(
        &self,
        releases: Vec<Release>,
        removals: Vec<Removal>,
        reserved_objects: Vec<String>,
        windows: WindowRules,
    ) -> Assignment {
        let old = &self.input.previous.assignment;
        let next_stamp = &self.input.next_stamp;
        let rules_generation = if self.rules == old.rules {
            old.rules_generation
        } else {
            next_stamp.counter
        };
        // A remedy was decided for one version of a release, and must not reach the next.
        let is_unchanged = |key: &ReleaseKey| match old.release(key) {
            Some(release) => releases.contains(release),
            None => removals
                .iter()
                .any(|removal| removal.key == *key && old.removals.contains(removal)),
        };
        let mut remedies = old.remedies.clone();
        remedies.retain(|assigned| is_unchanged(&assigned.key));

        let mut assignment = Assignment {
            stamp: old.stamp.clone(),
            releases,
            removals,
            rules: self.rules.to_vec(),
            rules_generation,
            classifications: self.classifications.to_vec(),
            reserved_objects,
            undone_items: old.undone_items.clone(),
            remedies,
            windows,
        };

        // Even a cluster with nothing to run gets a first assignment, so that it has a stamp.
        let is_first = old.stamp.counter == 0;
        if is_first || assignment != *old {
            assignment.stamp = next_stamp.clone();
        }
        assignment
    }
}
