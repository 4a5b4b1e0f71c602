//! Plans clusters inside a [`Change`], and shows each plan to the removal guard.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use towline_model::{ClusterName, WithholdReason};
use towline_plan::{LossVerdict, PlanningHorizon, RemovalTerms};

use super::change::Change;
use super::fleet::Fleet;
use super::guard::{self, LossCause};
use super::inputs::target_cluster;
use super::planning::{PlanRequest, Planned};
use super::preexisting::preexisting_releases;
use crate::error::Result;
use crate::store::{Cluster, ClusterPlan, ClusterRow};

type Rows = Vec<Arc<ClusterRow>>;

/// The clusters that would lose something by a change that no operator can confirm. Their plans are
/// stored last, once the number of uninstalls in the whole change is known.
#[derive(Default)]
struct UndecidedClusters {
    /// The clusters, by the reason to withhold their removals. Those under `None` have no such
    /// reason, and their removals are withheld only if `uninstalls` is too high.
    by_objection: BTreeMap<Option<WithholdReason>, Rows>,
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
    /// Makes new revisions where they are due, plans every cluster that the transaction's writes
    /// can affect, and advances the rollouts. Use it after a change to anything but single clusters.
    ///
    /// This future and that of [`Self::replan_rows`] are boxed to keep the crate quick to compile.
    pub fn replan_affected(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            self.revise_edited_profiles().await?;
            let fleet = self.reconciler.fleet(&mut self.tx).await?;
            let rows = match &self.fleet_at_start {
                Some(old) => self.affected_rows(old, &fleet),
                None => self.tx.rows(),
            };
            let fleet = self.replan_against(fleet, rows.clone()).await?;
            self.refuse_bypasses(&fleet, &rows)?;
            self.advance_rollouts(&fleet).await
        })
    }

    /// Plans the named clusters, and skips those that do not exist.
    pub async fn replan(&mut self, clusters: &[ClusterName]) -> Result<()> {
        self.replan_rows(self.rows_of(clusters)).await
    }

    /// Plans those of the named clusters that need nothing rendered, and leaves the others to a
    /// background task. This suits a change that must never wait for a template.
    pub async fn replan_or_defer(&mut self, clusters: &[ClusterName]) -> Result<()> {
        let mut rows = self.rows_of(clusters);
        if rows.is_empty() {
            return Ok(());
        }
        let fleet = self.reconciler.fleet(&mut self.tx).await?;
        self.update_derived_labels(&fleet, &mut rows);
        let request = self.request(&fleet, rows, self.guard.terms.clone());
        let is_ready = self.planning.find_ready(&request).await?;

        let mut ready = Vec::new();
        for (row, is_ready) in request.rows.into_iter().zip(is_ready) {
            if is_ready {
                ready.push(row);
            } else {
                let outdated = ClusterPlan {
                    is_outdated: true,
                    ..ClusterPlan::clone(&row.plan)
                };
                self.tx.save_cluster_plan(&row, outdated);
            }
        }
        self.replan_rows(ready).await
    }

    /// Plans the clusters of `rows`, which must be as this transaction has them now.
    pub fn replan_rows(&mut self, rows: Rows) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            if !rows.is_empty() {
                let fleet = self.reconciler.fleet(&mut self.tx).await?;
                self.replan_against(fleet, rows).await?;
            }
            Ok(())
        })
    }

    fn rows_of(&self, clusters: &[ClusterName]) -> Rows {
        clusters
            .iter()
            .filter_map(|name| self.tx.row(name))
            .collect()
    }

    /// Does the work of [`Self::replan_rows`], and returns the fleet as it is afterwards.
    async fn replan_against(&mut self, fleet: Arc<Fleet>, mut rows: Rows) -> Result<Arc<Fleet>> {
        self.update_derived_labels(&fleet, &mut rows);
        self.clusters_planned += rows.len() as u64;
        let plans = self
            .plan_for_storing(&fleet, rows, self.guard.terms.clone())
            .await?;
        let causes = self.causes_of_losses(&fleet, &plans).await?;

        let mut decided = Vec::new();
        let mut undecided = UndecidedClusters::default();
        for ((row, planned), cause) in plans.into_iter().zip(causes) {
            self.judge_losses_after_pauses(&fleet, &row, &planned)
                .await?;
            let losses = &planned.outcome.losses;
            let objection = self.guard.objection(losses, cause);
            let uninstalls = guard::new_uninstalls(losses).count();
            let is_harmless = objection.is_none() && uninstalls == 0;
            if self.guard.confirmation.is_some() || is_harmless {
                self.guard.note_objection(objection);
                decided.push((row, planned));
            } else {
                undecided.add(row, objection, uninstalls);
            }
        }
        let mut needs_other_charts = self.save_plans(decided).await?;
        needs_other_charts |= self.save_undecided(&fleet, undecided).await?;
        if !needs_other_charts {
            return Ok(fleet);
        }

        // The plans ask for other charts. Those that are in the catalog are pinned in their
        // profiles' revisions now, and the repositories are asked for the rest.
        self.pin_new_charts().await?;
        self.tx.request_refetch();
        Ok(self.reconciler.fleet(&mut self.tx).await?)
    }

    fn request(&self, fleet: &Arc<Fleet>, rows: Rows, terms: RemovalTerms) -> PlanRequest {
        PlanRequest::new(&self.tx, fleet, rows, PlanningHorizon::Now, terms)
    }

    /// Plans the rows. A cluster whose site turns out to run a release already that its plan counts
    /// as new is planned again, with that knowledge.
    async fn plan_for_storing(
        &mut self,
        fleet: &Arc<Fleet>,
        rows: Rows,
        terms: RemovalTerms,
    ) -> Result<Vec<(Arc<ClusterRow>, Planned)>> {
        let plans = self
            .planning
            .plan(self.request(fleet, rows.clone(), terms.clone()))
            .await?;

        let mut finished: Vec<_> = rows.into_iter().zip(plans).collect();
        let preexisting = preexisting_releases(&mut self.tx, &finished).await?;
        let to_repeat: Rows = finished
            .extract_if(.., |(row, _)| preexisting.contains_key(&row.cluster.name))
            .map(|(row, _)| row)
            .collect();
        let request = PlanRequest {
            preexisting,
            ..self.request(fleet, to_repeat.clone(), terms)
        };
        finished.extend(
            to_repeat
                .into_iter()
                .zip(self.planning.plan(request).await?),
        );
        Ok(finished)
    }

    /// Sets the labels that Classifiers give each cluster, in `rows` and in the transaction.
    fn update_derived_labels(&mut self, fleet: &Fleet, rows: &mut Rows) {
        for row in rows {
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
    }

    /// Returns the cluster as it was before this change, if that gave it other labels or another
    /// namespace. The cache changes only at the commit.
    fn before_relabelling(&self, cluster: &Cluster) -> Option<Arc<Cluster>> {
        let old = self
            .reconciler
            .store
            .cache
            .row(&cluster.name)?
            .cluster
            .clone();
        let is_relabelled = old.labels != cluster.labels
            || old.attributes.namespace != cluster.attributes.namespace;
        is_relabelled.then_some(old)
    }

    /// Shows the guard what a change of labels will uninstall once paused and `DryRun` profiles
    /// are active again. Such a profile keeps its releases even where it no longer matches, so a
    /// wrong label would otherwise go unnoticed until then.
    async fn judge_losses_after_pauses(
        &mut self,
        fleet: &Fleet,
        row: &ClusterRow,
        planned: &Planned,
    ) -> Result<()> {
        if self.guard.confirmation.is_none() {
            return Ok(());
        }
        let new = &row.cluster;
        let Some(old) = self.before_relabelling(new) else {
            return Ok(());
        };

        let shape = self.planning.shape(&planned.shape.shared).await?;
        let losses = fleet.planner.losses_after_pauses(
            &target_cluster(&old),
            &target_cluster(new),
            &shape.plan,
        );
        if !losses.is_empty() {
            let objection = self.guard.objection(&losses, LossCause::Labels);
            self.guard.note_objection(objection);
            self.guard.record(&new.name, &losses);
        }
        Ok(())
    }

    /// Returns [`LossCause::Labels`] for each cluster that loses something which it would keep with
    /// the labels and the namespace that it had before this change.
    async fn causes_of_losses(
        &mut self,
        fleet: &Arc<Fleet>,
        plans: &[(Arc<ClusterRow>, Planned)],
    ) -> Result<Vec<LossCause>> {
        let new_losses = |index: usize| {
            let losses = plans[index].1.outcome.losses.iter();
            losses.filter(|loss| loss.verdict == LossVerdict::New)
        };
        let mut indexes = Vec::new();
        let mut with_old_labels = Vec::new();
        for (index, (row, _)) in plans.iter().enumerate() {
            if new_losses(index).next().is_some()
                && let Some(old) = self.before_relabelling(&row.cluster)
            {
                let mut row = ClusterRow::clone(row);
                let cluster = Arc::make_mut(&mut row.cluster);
                cluster.labels = old.labels.clone();
                cluster.attributes.namespace = old.attributes.namespace.clone();
                indexes.push(index);
                with_old_labels.push(Arc::new(row));
            }
        }

        let request = self.request(fleet, with_old_labels, self.guard.terms.clone());
        let mut causes = vec![LossCause::Other; plans.len()];
        for (index, without_change) in indexes.into_iter().zip(self.planning.plan(request).await?) {
            let lost_anyway = &without_change.outcome.losses;
            if !new_losses(index).all(|loss| lost_anyway.iter().any(|other| other.covers(loss))) {
                causes[index] = LossCause::Labels;
            }
        }
        Ok(causes)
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
            let plans = self.plan_for_storing(fleet, rows, terms).await?;
            needs_other_charts |= self.save_plans(plans).await?;
        }
        Ok(needs_other_charts)
    }
}
