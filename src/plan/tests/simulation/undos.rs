//! Checks that no undo takes away what ran before the undone revision.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use towline_model::{Plan, ProfileName};

use super::events::RevisionId;
use crate::tests::fixtures::assigned_items;
use crate::tests::fleet::Fleet;

/// A set of items for each site, in the order of the fleet's sites.
type ItemsBySite = Vec<BTreeSet<String>>;

/// Remembers what each site ran before each revision.
#[derive(Default)]
pub struct UndoChecker {
    /// For each revision, the items that have been assigned without a break since before it began.
    older_items: BTreeMap<RevisionId, ItemsBySite>,
}

impl UndoChecker {
    /// Forgets a deleted profile, whose revision numbers may be used again.
    pub fn forget(&mut self, deleted: &ProfileName) {
        self.older_items.retain(|(name, _), _| name != deleted);
    }

    /// Checks the undos of the last event, and clears the fleet's list of them. Returns how many
    /// items stayed although no profile lists them.
    pub fn check(
        &mut self,
        fleet: &mut Fleet,
        targets_before: &BTreeMap<ProfileName, u64>,
        plans_before: &[Arc<Plan>],
    ) -> u64 {
        self.note_new_revisions(fleet, plans_before);

        let undos = std::mem::take(&mut fleet.undos);
        let undone = self.older_items_of_undone(fleet, targets_before);
        let mut survivors = 0;
        if !undone.is_empty() {
            for undo in undos {
                for (site, (before, after)) in undo.before.iter().zip(&undo.after).enumerate() {
                    survivors += check_site(site, before, after, &undone);
                }
            }
        }

        self.forget_unassigned_items(fleet, plans_before);
        survivors
    }

    fn note_new_revisions(&mut self, fleet: &Fleet, plans_before: &[Arc<Plan>]) {
        for (name, state) in &fleet.profiles {
            self.older_items
                .entry((name.clone(), state.history.target))
                .or_insert_with(|| plans_before.iter().map(|p| assigned_items(p)).collect());
        }
    }

    /// For each profile that the event took back, what is older than its first undone revision.
    fn older_items_of_undone(
        &self,
        fleet: &Fleet,
        targets_before: &BTreeMap<ProfileName, u64>,
    ) -> Vec<&ItemsBySite> {
        let mut undone = Vec::new();
        for (name, state) in &fleet.profiles {
            let target = state.history.target;
            let went_back = targets_before.get(name).is_some_and(|old| *old > target);
            if went_back && let Some(items) = self.older_items.get(&(name.clone(), target + 1)) {
                undone.push(items);
            }
        }
        undone
    }

    fn forget_unassigned_items(&mut self, fleet: &Fleet, plans_before: &[Arc<Plan>]) {
        for (index, (site, before)) in fleet.sites.iter().zip(plans_before).enumerate() {
            // A site that was not planned again cannot have lost an item.
            if Arc::ptr_eq(&site.plan, before) {
                continue;
            }
            let assigned = assigned_items(&site.plan);
            for items_by_site in self.older_items.values_mut() {
                if let Some(items) = items_by_site.get_mut(index) {
                    items.retain(|item| assigned.contains(item));
                }
            }
        }
    }
}

/// Checks one undo on the site with the index `site`. Returns how many items were withheld.
fn check_site(site: usize, before: &Plan, after: &Plan, undone: &[&ItemsBySite]) -> u64 {
    let remaining = assigned_items(after);
    let mut survivors = 0;
    for item in assigned_items(before) {
        let is_older = undone
            .iter()
            .all(|older| older.get(site).is_some_and(|items| items.contains(&item)));
        // An earlier change may have ordered a removal that was only waiting for its rollout.
        if !is_older || is_due_for_removal(before, &item) {
            continue;
        }

        assert!(remaining.contains(&item), "an undo takes away {item}");
        let will_go = is_due_for_removal(after, &item);
        assert!(!will_go, "an undo will take away {item}");

        let mut placements = after.placements.values();
        if placements.any(|placement| placement.withheld_removals.contains_key(&item)) {
            survivors += 1;
        }
    }
    survivors
}

fn is_due_for_removal(plan: &Plan, item: &str) -> bool {
    let mut placements = plan.placements.values();
    placements.any(|placement| placement.accepted_removals.contains(item))
}
