//! The result of planning, for all the clusters that share it and for one of them.
//!
//! Generations differ from cluster to cluster, and would keep results from being shared. So the
//! planner is shown every generation as [`UNCHANGED`], and marks what it changes as [`CHANGED`].

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use towline_model::{Assignment, ReleaseKey};

use super::shape::{Fingerprint, PartId, Particulars};
use crate::{Loss, UnstagedMove};

const UNCHANGED: u64 = 1;
pub(super) const CHANGED: u64 = 2;

/// One cluster's next plan.
pub struct PlannedCluster<S> {
    pub outcome: Arc<Outcome<S>>,
    pub particulars: Particulars,
}

/// A new shape, and how it differs from the previous one. `S` is the caller's name for a shape.
pub struct Outcome<S> {
    pub shape: S,
    /// As in [`PlanResult`](crate::PlanResult).
    pub losses: Vec<Loss>,
    /// As in [`PlanResult`](crate::PlanResult).
    pub introduced_releases: BTreeSet<ReleaseKey>,
    /// As in [`PlanResult`](crate::PlanResult).
    pub unstaged_moves: Vec<UnstagedMove>,
    pub changes: AssignmentChanges,
    /// Whether planning the cluster again would change nothing. If not, the caller should do so,
    /// because no later change is sure to.
    pub is_settled: bool,
    pub(super) recipe: ParticularsRecipe,
}

/// Which of an assignment's numbers must move on.
pub struct AssignmentChanges {
    pub needs_new_stamp: bool,
    pub has_new_rules: bool,
    /// For each release and removal, its index in the previous assignment if it is unchanged.
    previous_indexes: Vec<Option<usize>>,
}

/// Resets a generation to [`UNCHANGED`], and returns whether the planner had marked it.
fn take_change_mark(generation: &mut u64) -> bool {
    std::mem::replace(generation, UNCHANGED) == CHANGED
}

impl AssignmentChanges {
    /// Reads the planner's marks, and takes them out of `new`.
    pub(super) fn take(previous: &Assignment, new: &mut Assignment) -> Self {
        let marks: Vec<bool> = new.generations_mut().map(take_change_mark).collect();
        let needs_new_stamp = take_change_mark(&mut new.stamp.counter);
        let has_new_rules = take_change_mark(&mut new.rules_generation);

        let index_by_key: HashMap<_, _> = previous.keys().zip(0..).collect();
        let previous_indexes = new
            .keys()
            .zip(marks)
            .map(|(key, is_changed)| index_by_key.get(key).copied().filter(|_| !is_changed))
            .collect();
        Self {
            needs_new_stamp,
            has_new_rules,
            previous_indexes,
        }
    }

    /// Returns one cluster's generations. What has changed gets `next_counter`, and the rest keeps
    /// its number from `previous`.
    pub fn generations(&self, previous: &[u64], next_counter: u64) -> Vec<u64> {
        let kept = |index: &Option<usize>| previous.get((*index)?).copied();
        let indexes = self.previous_indexes.iter();
        indexes
            .map(|index| kept(index).unwrap_or(next_counter))
            .collect()
    }
}

/// Where one part of a new plan comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PartSource {
    /// The cluster's part that had this symbol.
    Symbol(usize),
    /// The planner made it from others.
    Made(PartId),
}

/// Says how to pick a cluster's new particulars from all that it had for the planner's run.
#[derive(Default)]
pub(super) struct ParticularsRecipe {
    pub parts: Vec<PartSource>,
    pub documents: Vec<usize>,
    pub reads_labels: bool,
}

impl ParticularsRecipe {
    pub fn follow(
        &self,
        available: &Particulars,
        labels: impl FnOnce() -> Fingerprint,
    ) -> Particulars {
        let part = |source: &PartSource| match *source {
            PartSource::Symbol(index) => available.parts[index],
            PartSource::Made(part) => part,
        };
        let document = |index: &usize| available.documents[*index];
        Particulars {
            parts: self.parts.iter().map(part).collect(),
            documents: self.documents.iter().map(document).collect(),
            labels: self.reads_labels.then(labels),
        }
    }
}

/// Returns the index of `item` in `list`, and appends it first if it is not there.
pub(super) fn intern<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter()
        .position(|known| *known == item)
        .unwrap_or_else(|| {
            list.push(item);
            list.len() - 1
        })
}
