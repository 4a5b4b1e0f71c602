//! Refuses an operator's change that would alter the releases of a profile with stages on several
//! clusters, in a way that no rollout can stage.

use std::collections::BTreeMap;
use std::sync::Arc;

use towline_model::ProfileName;
use towline_plan::UnstagedMove;

use super::change::Change;
use super::fleet::Fleet;
use crate::error::BypassError;
use crate::store::ClusterRow;

/// What a change moves from one profile to another without stages.
#[derive(Default)]
pub struct MoveTally {
    /// For each pair of profiles, one item that moves, and on how many clusters anything does.
    pairs: BTreeMap<(ProfileName, ProfileName), (String, usize)>,
}

impl MoveTally {
    /// Adds the moves of one cluster.
    pub fn add(&mut self, moves: &[UnstagedMove]) {
        for UnstagedMove { item, from, to } in moves {
            let pair = self.pairs.entry((from.clone(), to.clone()));
            let (_, clusters) = pair.or_insert_with(|| (item.clone(), 0));
            *clusters += 1;
        }
    }
}

impl Change {
    /// Checks the plans that the change has just made from `new`, for the clusters in `rows`.
    pub(super) fn refuse_bypasses(
        &self,
        new: &Fleet,
        rows: &[Arc<ClusterRow>],
    ) -> Result<(), BypassError> {
        // An undo goes to every cluster at once, and the hub's own changes edit no profile.
        let (Some(old), Some(confirmation)) = (&self.fleet_at_start, self.guard.confirmation)
        else {
            return Ok(());
        };
        if self.guard.terms.is_undo {
            return Ok(());
        }

        let edits = new.planner.change_since(&old.planner);
        for ((from, to), (item, clusters)) in &self.moves.pairs {
            let is_caused_now = edits.includes(from) || edits.includes(to);
            if *clusters < 2 || !is_caused_now || !has_stages(old, from) {
                continue;
            }
            let (item, from, to, clusters) = (item.clone(), from.clone(), to.clone(), *clusters);
            if !has_stages(new, &to) {
                return Err(BypassError::MoveOutOfStages {
                    item,
                    from,
                    to,
                    clusters,
                });
            }
            if !confirmation.is_given {
                let problem = format!(
                    "this would move {item} from profile/{from} to profile/{to} on {clusters} \
                     clusters with no rollout of profile/{to}, so nothing was changed; give \
                     profile/{to} a lower tier first, which is staged"
                );
                return Err(BypassError::Unconfirmed { problem });
            }
        }

        if old.classifiers != new.classifiers && !confirmation.is_given {
            let mut altered = rows
                .iter()
                .filter_map(|row| self.altered_by_labels(new, row));
            if let Some(profile) = altered.next()
                && let others @ 1.. = altered.count()
            {
                let problem = format!(
                    "the labels that Classifiers derive cannot be staged, and this would change \
                     profile/{profile} or others with stages on {} clusters at once, so nothing \
                     was changed; derive a new label and then edit the profile to use it",
                    others + 1
                );
                return Err(BypassError::Unconfirmed { problem });
            }
        }
        Ok(())
    }

    /// Returns a profile with stages that the change alters on this cluster, if it also alters the
    /// cluster's derived labels. `before` is the cluster's row from before it was planned.
    fn altered_by_labels(&self, fleet: &Fleet, before: &ClusterRow) -> Option<ProfileName> {
        let after = self.tx.row(&before.cluster.name)?;
        let is_new = before.plan.stamp.counter == 0;
        if is_new || after.cluster.all_labels() == before.cluster.all_labels() {
            return None;
        }
        let releases = after.plan.shared.outline.assignment.releases.iter();
        let mut changed = releases
            .zip(&after.plan.generations)
            .filter(|(_, generation)| **generation > before.plan.stamp.counter)
            .map(|(release, _)| &release.profile);
        changed.find(|name| has_stages(fleet, name)).cloned()
    }
}

fn has_stages(fleet: &Fleet, profile: &ProfileName) -> bool {
    let state = fleet.profile_state(profile);
    state.is_some_and(|state| state.policy.is_staged())
}
