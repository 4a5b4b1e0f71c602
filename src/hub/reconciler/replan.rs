//! Plans clusters inside a [`Change`], shows each plan to the removal guard, and stores it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::BoxFuture;
use towline_model::{ClusterName, WithholdReason};
use towline_plan::{LossVerdict, PlanningHorizon, RemovalTerms};

use super::change::Change;
use super::fleet::Fleet;
use super::guard::{self, LossCause};
use super::inputs::{self, target_cluster};
use super::planning::{BatchPlanner, PLAN_BATCH_SIZE, PlanOutcome};
use crate::error::Result;
use crate::store::{self, Cluster, ClusterRow};

/// The clusters that would lose something by a change that no operator can confirm. Their plans are
/// stored last, once the number of uninstalls in the whole change is known.
#[derive(Default)]
struct UndecidedClusters {
    /// The clusters, by the reason to withhold their removals. Those under `None` have no such
    /// reason, and their removals are withheld only if `uninstalls` is too high.
    by_objection: BTreeMap<Option<WithholdReason>, Vec<Arc<ClusterRow>>>,
    /// The number of uninstalls on the clusters with no objection.
    uninstalls: usize,
}

impl UndecidedClusters {
    fn add(&mut self, row: Arc<ClusterRow>, objection: Option<WithholdReason>, uninstalls: usize) {
        self.by_objection.entry(objection).or_default().push(row);
        if objection.is_none() {
            self.uninstalls += uninstalls;
        }
    }
}

impl Change {
    /// Makes new revisions where they are due, plans every cluster, and advances the rollouts. Use
    /// it after a change to anything but single clusters.
    ///
    /// This future and that of [`Self::replan_rows`] are boxed to keep the crate quick to compile.
    pub fn replan_all(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            self.revise_profiles().await?;
            self.replan_rows(self.tx.rows()).await?;
            self.advance_rollouts().await
        })
    }

    /// Plans the named clusters, and skips those that do not exist.
    pub async fn replan(&mut self, clusters: &[ClusterName]) -> Result<()> {
        let rows = clusters
            .iter()
            .filter_map(|name| self.tx.row(name))
            .collect();
        self.replan_rows(rows).await
    }

    /// Plans the clusters of `rows`, which must be as this transaction has them now.
    pub fn replan_rows(&mut self, mut rows: Vec<Arc<ClusterRow>>) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            if rows.is_empty() {
                return Ok(());
            }
            let fleet = self.reconciler.fleet(&mut self.tx).await?;
            let mut planner =
                BatchPlanner::new(&fleet, PlanningHorizon::Now, self.guard.terms.clone());
            let mut undecided = UndecidedClusters::default();
            let mut needs_other_charts = false;

            for batch in rows.chunks_mut(PLAN_BATCH_SIZE) {
                for row in batch.iter_mut() {
                    self.update_derived_labels(&fleet, row);
                }
                let outcomes = planner.plan_for_storing(&mut self.tx, batch).await?;

                let mut decided = Vec::new();
                for (row, outcome) in batch.iter().zip(outcomes) {
                    self.judge_losses_after_pauses(&fleet, row, &outcome);
                    let cause = self.cause_of_losses(&mut planner, row, &outcome).await?;
                    let objection = self.guard.objection(&outcome.losses, cause);
                    let uninstalls = guard::new_uninstalls(&outcome.losses).count();
                    let is_harmless = objection.is_none() && uninstalls == 0;
                    if self.guard.confirmation.is_some() || is_harmless {
                        self.guard.note_objection(objection);
                        decided.push((row.clone(), outcome));
                    } else {
                        undecided.add(row.clone(), objection, uninstalls);
                    }
                }
                needs_other_charts |= self.save_plans(&decided).await?;

                // A large fleet must not keep a thread from the links for long.
                tokio::task::yield_now().await;
            }
            needs_other_charts |= self.save_undecided(&fleet, undecided).await?;
            let counters = &self.reconciler.counters;
            counters.clusters_planned.inc_by(rows.len() as u64);

            if needs_other_charts {
                // The plans ask for other charts. Those that are in the catalog are pinned in their
                // profiles' revisions now, and the repositories are asked for the rest.
                self.revise_profiles().await?;
                self.tx.request_refetch();
            }
            Ok(())
        })
    }

    /// Makes a revision of each profile whose sources or charts have changed.
    async fn revise_profiles(&mut self) -> store::Result<()> {
        let catalog = inputs::catalog(&mut self.tx).await?;
        let all_requests = inputs::planned_chart_requests(&self.tx);
        for mut state in inputs::profile_states(&mut self.tx).await? {
            let old_history = state.history.clone();
            let content = inputs::current_content(&mut self.tx, &state).await?;
            let requests = all_requests
                .iter()
                .filter(|(profile, _)| *profile == state.profile.name)
                .map(|(_, request)| request.clone())
                .collect();
            state.revise(content, &requests, &catalog, self.now());
            if state.history != old_history {
                self.tx.save_object(&state.history).await?;
            }
        }
        Ok(())
    }

    /// Sets the labels that Classifiers give the cluster, in `row` and in the transaction.
    fn update_derived_labels(&mut self, fleet: &Fleet, row: &mut Arc<ClusterRow>) {
        let attributes = &row.cluster.attributes;
        let derived = towline_plan::derived_labels(
            &fleet.classifiers,
            &attributes.facts,
            &attributes.derived_labels,
        );
        if derived != attributes.derived_labels {
            let cluster = Arc::make_mut(&mut Arc::make_mut(row).cluster);
            cluster.attributes.derived_labels = derived;
            self.tx.save_cluster(cluster.clone());
        }
    }

    /// Returns the row as it was before this change. The cache changes only at the commit.
    fn committed_row(&self, cluster: &ClusterName) -> Option<Arc<ClusterRow>> {
        self.reconciler.store.cache.row(cluster)
    }

    /// Shows the guard what a change of labels will uninstall once paused and `DryRun` profiles
    /// are active again. Such a profile keeps its releases even where it no longer matches, so a
    /// wrong label would otherwise go unnoticed until then.
    fn judge_losses_after_pauses(
        &mut self,
        fleet: &Fleet,
        row: &ClusterRow,
        outcome: &PlanOutcome,
    ) {
        if self.guard.confirmation.is_none() {
            return;
        }
        let Some(committed) = self.committed_row(&row.cluster.name) else {
            return;
        };
        let old = &committed.cluster;
        let new = &row.cluster;
        if old.labels == new.labels && old.attributes.namespace == new.attributes.namespace {
            return;
        }

        let losses = fleet.planner.losses_after_pauses(
            &target_cluster(old),
            &target_cluster(new),
            &outcome.plan,
        );
        if !losses.is_empty() {
            let objection = self.guard.objection(&losses, LossCause::Labels);
            self.guard.note_objection(objection);
            self.guard.record(&new.name, &losses);
        }
    }

    /// Returns [`LossCause::Labels`] if the cluster loses something that it would keep with the
    /// labels and the namespace that it had before this change.
    async fn cause_of_losses(
        &mut self,
        planner: &mut BatchPlanner,
        row: &ClusterRow,
        outcome: &PlanOutcome,
    ) -> Result<LossCause> {
        let new_losses: Vec<_> = outcome
            .losses
            .iter()
            .filter(|loss| loss.verdict == LossVerdict::New)
            .collect();
        if new_losses.is_empty() {
            return Ok(LossCause::Other);
        }
        let Some(committed) = self.committed_row(&row.cluster.name) else {
            return Ok(LossCause::Other);
        };

        let mut with_old_labels = Cluster::clone(&row.cluster);
        with_old_labels.labels = committed.cluster.labels.clone();
        with_old_labels.attributes.namespace = committed.cluster.attributes.namespace.clone();
        if with_old_labels == *row.cluster {
            return Ok(LossCause::Other);
        }

        let row_with_old_labels = Arc::new(ClusterRow {
            cluster: Arc::new(with_old_labels),
            ..row.clone()
        });
        let outcomes = planner.plan(&mut self.tx, &[row_with_old_labels]).await?;
        let lost_anyway: Vec<_> = outcomes.iter().flat_map(|other| &other.losses).collect();
        let is_all_lost_anyway = new_losses
            .iter()
            .all(|loss| lost_anyway.iter().any(|other| other.covers(loss)));
        Ok(if is_all_lost_anyway {
            LossCause::Other
        } else {
            LossCause::Labels
        })
    }

    /// Plans and stores the clusters whose losses nobody can confirm, and withholds the removals
    /// that need a confirmation. Returns whether any of them needs other charts than before.
    async fn save_undecided(
        &mut self,
        fleet: &Arc<Fleet>,
        undecided: UndecidedClusters,
    ) -> Result<bool> {
        let mut needs_other_charts = false;
        for (mut withhold, rows) in undecided.by_objection {
            if withhold.is_none() {
                let now = self.now();
                let is_allowed = self
                    .guard
                    .allows_unattended(&mut self.tx, undecided.uninstalls, now)
                    .await?;
                if !is_allowed {
                    withhold = Some(WithholdReason::TooManyUninstalls);
                }
            }

            let terms = RemovalTerms {
                withhold,
                ..self.guard.terms.clone()
            };
            let mut planner = BatchPlanner::new(fleet, PlanningHorizon::Now, terms);
            for batch in rows.chunks(PLAN_BATCH_SIZE) {
                let outcomes = planner.plan_for_storing(&mut self.tx, batch).await?;
                let planned: Vec<_> = batch.iter().cloned().zip(outcomes).collect();
                needs_other_charts |= self.save_plans(&planned).await?;
                tokio::task::yield_now().await;
            }
        }
        Ok(needs_other_charts)
    }

    /// Records the losses with the guard, and stores the plans that have changed. Returns whether
    /// any cluster needs other charts than before.
    async fn save_plans(
        &mut self,
        planned: &[(Arc<ClusterRow>, Arc<PlanOutcome>)],
    ) -> store::Result<bool> {
        for (row, outcome) in planned {
            self.guard.record(&row.cluster.name, &outcome.losses);
        }
        let changed: Vec<_> = planned
            .iter()
            .filter(|(_, outcome)| !outcome.is_unchanged)
            .collect();

        // Clusters that are alike share one outcome, whose plan is stored once.
        let mut seen_outcomes = BTreeSet::new();
        let mut unstored_outcomes = Vec::new();
        let mut unstored_plans = Vec::new();
        for (row, outcome) in &changed {
            let address = Arc::as_ptr(outcome).addr();
            if outcome.stored_plan.get().is_none() && seen_outcomes.insert(address) {
                unstored_outcomes.push(outcome);
                unstored_plans.push((&outcome.plan, row.plan.shared.digest));
            }
        }
        let shared_plans = self.tx.save_shared_plans(&unstored_plans).await?;
        for (outcome, shared) in unstored_outcomes.into_iter().zip(shared_plans) {
            _ = outcome.stored_plan.set(shared);
        }

        let mut needs_other_charts = false;
        for (row, outcome) in changed {
            let Some(shared) = outcome.stored_plan.get().cloned() else {
                continue;
            };
            needs_other_charts |= shared.outline.requests != row.plan.shared.outline.requests;
            let last_counter = match row.plan.stamp.counter {
                0 => self.tx.highest_counter(&row.cluster.name).await?,
                counter => counter,
            };
            let cluster_plan = outcome.cluster_plan(shared, &row.plan, last_counter + 1);
            self.tx.save_cluster_plan(row, cluster_plan);
        }
        Ok(needs_other_charts)
    }
}
