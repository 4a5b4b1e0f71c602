//! Advances rollouts. All of their state is in the database, so a restart loses nothing.

use std::collections::HashMap;
use std::sync::Arc;

use towline_model::{Actor, ChangeKind, ClusterName, LabelSelector};
use towline_plan::{
    MemberFacts, ProfileState, RemovalTerms, RolloutActions, RolloutClock, RolloutFleet,
    RolloutMember,
};

use super::change::Change;
use super::fleet::Fleet;
use super::planning::Planning;
use super::state::Reconciler;
use crate::error::Result;
use crate::event::NO_CLUSTER;
use crate::store::{ClusterRow, Tx};

/// A rollout that can advance, with its clusters as they are now.
struct ActiveRollout {
    state: ProfileState,
    members: Vec<RolloutMember>,
}

/// How much there is to follow, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RolloutActivity {
    None,
    /// No rollout is under way, but a cluster that one passed over may come back.
    LateClusters,
    UnderWay,
}

impl Reconciler {
    /// Returns the clusters that a profile selects, except for those that `OneTime` has left at
    /// another revision for good.
    pub fn rollout_members(&self, tx: &Tx, state: &ProfileState) -> Vec<RolloutMember> {
        self.members_among(&tx.rows(), state)
    }

    fn members_among(&self, rows: &[Arc<ClusterRow>], state: &ProfileState) -> Vec<RolloutMember> {
        let now = self.clock.now();
        // Clusters with one shape have the same windows.
        let mut openings = HashMap::new();
        let mut members = Vec::new();
        for row in rows {
            let Some(mut member) = self.rollout_member(row, state, now) else {
                continue;
            };
            let shared = &row.plan.shared;
            member.window_opens = *openings.entry(shared.digest).or_insert_with(|| {
                let rules = &shared.outline.assignment.windows;
                let wait = rules.wait(&state.profile.name, ChangeKind::UpgradeOrRemoval, now);
                wait.map_or(0, |wait| wait.window.opens.unwrap_or(i64::MAX))
            });
            members.push(member);
        }
        members
    }

    fn rollout_member(
        &self,
        row: &ClusterRow,
        state: &ProfileState,
        now: i64,
    ) -> Option<RolloutMember> {
        let placements = &row.plan.shared.outline.placements;
        if !placements.contains_key(&state.profile.name) {
            return None;
        }
        let cluster = &row.cluster;
        let contact = self.connectivity.contact(cluster);
        let facts = MemberFacts {
            name: cluster.name.clone(),
            labels: cluster.all_labels(),
            last_heard: contact.last_heard,
            receipt_made: cluster.receipt.map(|receipt| receipt.made),
            is_paused: cluster.attributes.paused,
        };
        let snapshot = self.connectivity.snapshot_with(row, &contact);
        RolloutMember::of(state, &snapshot, facts, now)
    }

    fn active_rollouts(&self, tx: &Tx, fleet: &Fleet) -> Vec<ActiveRollout> {
        let mut rollouts = Vec::new();
        for state in fleet.profile_states().filter(|state| state.can_advance()) {
            let rows = if state.history.progress.is_some() {
                tx.rows()
            } else {
                let late = state.unjudged_late_clusters();
                late.filter_map(|name| tx.row(name)).collect()
            };
            rollouts.push(ActiveRollout {
                state: state.clone(),
                members: self.members_among(&rows, state),
            });
        }
        rollouts
    }

    fn advance(&self, tx: &Tx, rollout: &mut ActiveRollout) -> RolloutActions {
        let has_match = |selector: &LabelSelector| {
            let rows = tx.rows();
            rows.iter().any(|row| row.cluster.is_selected_by(selector))
        };
        let fleet = RolloutFleet {
            members: &rollout.members,
            has_match: &has_match,
        };
        rollout.state.advance(&fleet, self.rollout_clock())
    }

    fn rollout_clock(&self) -> RolloutClock {
        RolloutClock {
            now: self.clock.now(),
            hub_started: self.availability.listening_since(),
        }
    }

    /// Advances every rollout that can advance, and says what there was to follow. It first looks
    /// without the write lock, and takes that only if there is something to store.
    pub async fn check_rollouts(self: &Arc<Self>) -> Result<RolloutActivity> {
        let mut tx = self.store.read().await?;
        let fleet = self.fleet(&mut tx).await?;

        let mut activity = RolloutActivity::None;
        let mut has_any_advanced = false;
        for mut rollout in self.active_rollouts(&tx, &fleet) {
            let old_history = rollout.state.history.clone();
            activity = activity.max(match old_history.progress {
                Some(_) => RolloutActivity::UnderWay,
                None => RolloutActivity::LateClusters,
            });
            let steps = self.advance(&tx, &mut rollout);
            for cluster in &steps.to_probe {
                if let Some(link) = self.connectivity.links.get(cluster) {
                    link.probe_requested.notify_one();
                }
            }
            has_any_advanced |= rollout.state.history != old_history;
        }
        drop(tx);

        if has_any_advanced {
            self.plan(advance_and_commit).await?;
        }
        Ok(activity)
    }
}

async fn advance_and_commit(planning: Planning) -> Result<()> {
    let mut change = planning.begin().await?;
    let fleet = change.reconciler.fleet(&mut change.tx).await?;
    change.advance_rollouts(&fleet).await?;
    change.commit().await
}

/// What has to be planned again after the rollouts have advanced.
#[derive(Default)]
struct RolloutEffects {
    /// The clusters that a rollout has just reached.
    started: Vec<ClusterName>,
    has_moved: bool,
    is_undo: bool,
}

impl Change {
    /// Takes every rollout as far as it can go now. `fleet` is as the transaction has it.
    pub(super) async fn advance_rollouts(&mut self, fleet: &Fleet) -> Result<()> {
        let mut effects = RolloutEffects::default();
        for rollout in self.reconciler.active_rollouts(&self.tx, fleet) {
            self.advance_rollout(rollout, &mut effects).await?;
        }
        if !effects.has_moved {
            return Ok(());
        }
        // The plan of a cluster that still waits says why, so a halt changes those plans too.
        let advanced = self.reconciler.fleet(&mut self.tx).await?;
        let affected = self.rows_affected_by_fleet(fleet, &advanced).into_iter();
        effects
            .started
            .extend(affected.map(|row| row.cluster.name.clone()));
        effects.started.sort();
        effects.started.dedup();

        // These steps are the hub's own, even if they come up in an operator's command. So the
        // command's confirmation and terms are set aside while they are planned.
        let own_terms = RemovalTerms {
            is_undo: effects.is_undo,
            ..RemovalTerms::default()
        };
        let command_confirmation = self.guard.confirmation.take();
        let command_terms = std::mem::replace(&mut self.guard.terms, own_terms);
        let result = self.replan(&effects.started).await;
        self.guard.confirmation = command_confirmation;
        self.guard.terms = command_terms;
        result
    }

    async fn advance_rollout(
        &mut self,
        mut rollout: ActiveRollout,
        effects: &mut RolloutEffects,
    ) -> Result<()> {
        let old_history = rollout.state.history.clone();
        let steps = self.reconciler.advance(&self.tx, &mut rollout);
        let mut state = rollout.state;

        for (is_warning, reason, message) in steps.events {
            let message = format!("profile {}: {message}", state.profile.name);
            if is_warning {
                self.warn(NO_CLUSTER, reason, &message).await?;
            } else {
                self.note(NO_CLUSTER, reason, &message);
            }
        }
        effects.is_undo |= steps.has_put_back;
        if steps.must_undo {
            state.undo(None, Actor::hub(self.now()))?;
            effects.is_undo = true;
            let message = format!(
                "profile {} is back at revision {}",
                state.profile.name, state.history.target
            );
            self.note(NO_CLUSTER, "RolloutUndone", &message);
            self.save_reverted_profile(&mut state).await?;
        }
        if state.history != old_history {
            self.tx.save_object(&state.history).await?;
            effects.has_moved = true;
        }

        effects.started.extend(steps.started);
        Ok(())
    }
}
