//! Gives each lost item its verdict, and records the verdicts that later plans will need.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::{Plan, ProfileName, WithholdReason};

use super::items::{is_object, items_of, running_items};
use super::loss::{Loss, LossVerdict};
use crate::assign::claim::Claim;
use crate::assign::inputs::ClusterToPlan;
use crate::rollout::ProfileStates;

/// The verdicts on one cluster's losses.
#[derive(Default)]
pub struct Judgement {
    /// The losses that the hub has to count or report.
    losses: Vec<Loss>,
    /// The items that must stay assigned.
    withheld: BTreeMap<String, Withholding>,
    /// The items that may go when a rollout or a pause ends, each with its profile.
    accepted: BTreeMap<String, ProfileName>,
    /// The items that go now, because the revision that introduced them is undone.
    undone_items: BTreeSet<String>,
}

/// Whose item is withheld from removal, and why.
struct Withholding {
    profile: ProfileName,
    reason: WithholdReason,
}

/// What is known of one lost item.
struct ItemFacts {
    /// An earlier change answers for the loss, or nobody has to.
    is_accepted: bool,
    /// A revision that is now undone introduced the item.
    is_undone: bool,
}

impl Judgement {
    /// Judges `losses`. `final_claims` are the claims as they will be when every rollout and pause
    /// has ended.
    pub fn new(
        input: &ClusterToPlan,
        losses: &[Loss],
        final_claims: &[Claim],
        profiles: &ProfileStates,
    ) -> Self {
        let mut judgement = Self {
            withheld: still_withheld(input, losses, final_claims),
            ..Self::default()
        };
        for loss in losses {
            judgement.judge(input, loss, profiles);
        }
        judgement
    }

    /// The items that must stay assigned, although no profile lists them.
    pub fn withheld_items(&self) -> BTreeSet<String> {
        self.withheld.keys().cloned().collect()
    }

    /// The losses that the hub has to count or report, with their verdicts.
    pub fn into_losses(self) -> Vec<Loss> {
        self.losses
    }

    /// Writes the verdicts that a later plan needs into `plan`.
    pub fn record_in(&self, plan: &mut Plan) {
        for (name, placement) in &mut plan.placements {
            placement.accepted_removals = self
                .accepted
                .iter()
                .filter(|(_, profile)| *profile == name)
                .map(|(item, _)| item.clone())
                .collect();
            placement.withheld_removals = self
                .withheld
                .iter()
                .filter(|(_, withholding)| withholding.profile == *name)
                .map(|(item, withholding)| (item.clone(), withholding.reason))
                .collect();
        }

        // The list changes only together with the releases or removals, so the assignment has a new
        // stamp already.
        let undone_items = self.undone_items.iter().cloned();
        plan.assignment.undone_items.extend(undone_items);
        prune_undone_items(plan);
    }

    /// Judges each item of `loss`, and splits the loss into one part for each verdict.
    fn judge(&mut self, input: &ClusterToPlan, loss: &Loss, profiles: &ProfileStates) {
        let assigned_items: BTreeSet<String> = match input.previous.assignment.release(&loss.key) {
            Some(release) => items_of(release).into_iter().collect(),
            None => BTreeSet::new(),
        };

        let mut items_by_verdict = BTreeMap::<LossVerdict, Vec<String>>::new();
        for item in loss.items() {
            if self.withheld.contains_key(&item) {
                continue;
            }
            let facts = ItemFacts::of(&item, loss, &assigned_items, input, profiles);
            let verdict = facts.verdict(input);

            if let LossVerdict::Withheld(reason) = verdict {
                let profile = loss.profile.clone();
                self.withheld
                    .insert(item.clone(), Withholding { profile, reason });
            } else if loss.is_deferred {
                self.accepted.insert(item.clone(), loss.profile.clone());
            } else if facts.is_undone {
                self.undone_items.insert(item.clone());
            }

            // The hub hears of an accepted loss again only when it is carried out.
            let is_still_put_off = verdict == LossVerdict::AcceptedEarlier && loss.is_deferred;
            if !is_still_put_off {
                items_by_verdict.entry(verdict).or_default().push(item);
            }
        }

        for (verdict, items) in items_by_verdict {
            self.losses.push(loss.part(items, verdict));
        }
    }
}

impl ItemFacts {
    /// `assigned_items` are the items that the lost release had in the previous plan.
    fn of(
        item: &str,
        loss: &Loss,
        assigned_items: &BTreeSet<String>,
        input: &ClusterToPlan,
        profiles: &ProfileStates,
    ) -> Self {
        let placement = input.previous.placements.get(&loss.profile);
        let was_accepted =
            placement.is_some_and(|placement| placement.accepted_removals.contains(item));
        // A cluster that joins in the middle of a rollout gets the old revision first. It loses
        // nothing of its own when it moves on from that.
        let is_transient = loss.is_deferred
            && !assigned_items.contains(item)
            && !input.orphans.contains(&loss.key);

        let introduced_by = placement.and_then(|placement| placement.introduced_by.get(item));
        let is_undone = match (introduced_by, profiles.get(&loss.profile)) {
            (Some(&revision), Some(state)) => {
                let put_back = state.history.put_back_revision(&input.cluster.name);
                revision > put_back.unwrap_or(state.history.target)
            }
            _ => false,
        };
        Self {
            is_accepted: was_accepted || is_transient,
            is_undone,
        }
    }

    fn verdict(&self, input: &ClusterToPlan) -> LossVerdict {
        if self.is_accepted {
            LossVerdict::AcceptedEarlier
        } else if input.removal_terms.is_undo && !self.is_undone {
            LossVerdict::Withheld(WithholdReason::Undo)
        } else if let Some(reason) = input.removal_terms.withhold {
            LossVerdict::Withheld(reason)
        } else {
            LossVerdict::New
        }
    }
}

/// Drops the undone items that the agent no longer needs to know of.
///
/// A release stays on the list as long as its removal does. An object stays until it is assigned
/// again, since its site may be away for many assignments.
fn prune_undone_items(plan: &mut Plan) {
    if plan.assignment.undone_items.is_empty() {
        return;
    }
    let running = running_items(plan);
    let assignment = &mut plan.assignment;
    let has_plain_objects = assignment.keys().any(|key| key.is_resources());
    let being_removed: BTreeSet<String> = assignment
        .removals
        .iter()
        .map(|removal| removal.key.to_string())
        .collect();

    assignment.undone_items.retain(|item| {
        let is_unassigned_object = is_object(item) && has_plain_objects && !running.contains(item);
        is_unassigned_object || being_removed.contains(item)
    });
}

/// The items that the previous plan withheld, and that stay withheld.
///
/// An item stays withheld until a profile lists it again, an operator reopens the question, or its
/// own profile is withdrawn from the cluster.
fn still_withheld(
    input: &ClusterToPlan,
    losses: &[Loss],
    final_claims: &[Claim],
) -> BTreeMap<String, Withholding> {
    let placements = &input.previous.placements;
    let mut withheld = BTreeMap::new();
    if placements
        .values()
        .all(|last| last.withheld_removals.is_empty())
    {
        return withheld;
    }

    let unlisted = unlisted_items(&input.previous, losses, final_claims);
    for (profile, last) in placements {
        let will_apply = final_claims
            .iter()
            .any(|claim| claim.profile == *profile && claim.placement.matched);
        let is_being_withdrawn = last.matched && !will_apply;
        if is_being_withdrawn || input.removal_terms.reopened.includes(profile) {
            continue;
        }

        for (item, &reason) in &last.withheld_removals {
            if unlisted.contains(item) {
                let profile = profile.clone();
                withheld.insert(item.clone(), Withholding { profile, reason });
            }
        }
    }
    withheld
}

/// The items that run or are being lost, and that no profile will list.
fn unlisted_items(previous: &Plan, losses: &[Loss], final_claims: &[Claim]) -> BTreeSet<String> {
    let mut items = running_items(previous);
    items.extend(losses.iter().flat_map(Loss::items));

    for claim in final_claims.iter().filter(|claim| claim.is_syncing()) {
        for entry in &claim.expansion.entries {
            items.remove(&entry.key.to_string());
        }
        for id in claim.expansion.object_ids() {
            items.remove(id);
        }
    }
    items
}
