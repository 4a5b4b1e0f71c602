//! Advances rollouts. All of their state is in the database, so a restart loses nothing.

use std::sync::Arc;

use towline_model::{ClusterName, SyncMode};
use towline_plan::{MemberCondition, ProfileState, RemovalTerms, RolloutClock, RolloutMember};

use super::change::Change;
use super::fleet::Fleet;
use super::planning::Planning;
use super::state::Reconciler;
use crate::error::Result;
use crate::event::NO_CLUSTER;
use crate::links::ObservedCluster;
use crate::store::{ClusterRow, Tx};

/// A rollout that can advance, with its clusters as they are now.
struct ActiveRollout {
    state: ProfileState,
    members: Vec<RolloutMember>,
}

impl Reconciler {
    /// Returns the clusters that a profile selects, except for those that `OneTime` has left at
    /// another revision for good.
    pub fn rollout_members(&self, tx: &Tx, state: &ProfileState) -> Vec<RolloutMember> {
        let rows = tx.rows();
        rows.iter()
            .filter_map(|row| self.rollout_member(row, state))
            .collect()
    }

    fn rollout_member(&self, row: &Arc<ClusterRow>, state: &ProfileState) -> Option<RolloutMember> {
        let profile = &state.profile;
        let placement = row.plan.shared.outline.placements.get(&profile.name)?;
        let is_final = profile.spec.sync_mode == SyncMode::OneTime
            && placement.fully_assigned
            && placement.revision != Some(state.history.target);
        if !placement.matched || is_final {
            return None;
        }

        let cluster = &row.cluster;
        let ObservedCluster { contact, view, .. } = self
            .connectivity
            .observe_profiles(row.clone(), |name| *name == profile.name);
        let is_exempt = cluster.attributes.paused
            || cluster.held
            || placement.has_conflict
            || view.releases.iter().any(|release| release.held);
        Some(RolloutMember {
            name: cluster.name.clone(),
            labels: cluster.all_labels(),
            revision: placement.revision,
            connected: contact.connected,
            last_heard: if cluster.offline {
                None
            } else {
                contact.last_heard
            },
            is_exempt,
            condition: MemberCondition::of(&profile.name, placement, &view),
        })
    }

    fn active_rollouts(&self, tx: &Tx, fleet: &Fleet) -> Vec<ActiveRollout> {
        let active = fleet.profile_states().filter(|state| state.can_advance());
        let rollouts = active.map(|state| ActiveRollout {
            state: state.clone(),
            members: self.rollout_members(tx, state),
        });
        rollouts.collect()
    }

    fn rollout_clock(&self) -> RolloutClock {
        RolloutClock {
            now: self.clock.now(),
            hub_started: self.availability.listening_since(),
        }
    }

    /// Advances every rollout that can advance, and returns whether any was under way. It first
    /// looks without the write lock, and takes that only if there is something to store.
    pub async fn check_rollouts(self: &Arc<Self>) -> Result<bool> {
        let mut tx = self.store.read().await?;
        let fleet = self.fleet(&mut tx).await?;
        let rollouts = self.active_rollouts(&tx, &fleet);
        drop(tx);
        let is_any_active = !rollouts.is_empty();

        let mut has_any_advanced = false;
        for ActiveRollout { mut state, members } in rollouts {
            let old_history = state.history.clone();
            let steps = state.advance(&members, self.rollout_clock());
            for cluster in &steps.to_probe {
                if let Some(link) = self.connectivity.links.get(cluster) {
                    link.probe_requested.notify_one();
                }
            }
            has_any_advanced |= state.history != old_history;
        }

        if has_any_advanced {
            self.plan(advance_and_commit).await?;
        }
        Ok(is_any_active)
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
        rollout: ActiveRollout,
        effects: &mut RolloutEffects,
    ) -> Result<()> {
        let ActiveRollout { mut state, members } = rollout;
        let old_history = state.history.clone();
        let steps = state.advance(&members, self.reconciler.rollout_clock());

        for (is_warning, reason, message) in steps.events {
            let message = format!("profile {}: {message}", state.profile.name);
            if is_warning {
                self.warn(NO_CLUSTER, reason, &message).await?;
            } else {
                self.note(NO_CLUSTER, reason, &message);
            }
        }
        if steps.must_undo {
            state.undo()?;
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
