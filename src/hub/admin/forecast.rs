//! Says what a change would do to each cluster's releases, for `diff` and for dry runs.
//!
//! The change is made in a transaction that is never committed. Plans from before and after it are
//! compared as they will be once every rollout has ended.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use prost::Message;
use towline_link::wire::v1::ReleaseChange;
use towline_model::{ClusterName, Digest, Plan};
use towline_plan::{PlanDifference, PlanOutline, PlanningHorizon};

use crate::error::Result;
use crate::reconciler::{PLAN_BATCH_SIZE, Reconciler};
use crate::store::{Cluster, Tx};

/// Calls `visit` for each cluster, or `only` for that one, with its plan as it will be once every
/// rollout has ended.
pub async fn visit_eventual_plans(
    reconciler: &Reconciler,
    tx: &mut Tx,
    only: Option<&ClusterName>,
    mut visit: impl FnMut(&Cluster, &Arc<Plan>),
) -> Result<()> {
    let mut forecast = reconciler.forecast(tx, PlanningHorizon::Eventually).await?;
    let rows = match only {
        Some(name) => tx.row(name).into_iter().collect(),
        None => tx.rows(),
    };
    for batch in rows.chunks(PLAN_BATCH_SIZE) {
        let plans = forecast.plans(tx, batch).await?;
        for (row, plan) in batch.iter().zip(&plans) {
            visit(&row.cluster, plan);
        }
    }
    Ok(())
}

/// The clusters' plans from before a change.
pub struct Baseline {
    /// The one cluster that the change concerns, or `None` for all.
    only: Option<ClusterName>,
    outlines: BTreeMap<ClusterName, Arc<PlanOutline>>,
    new_outlines: OutlineCache,
}

impl Baseline {
    /// Records the plans of all clusters, or `only` of that one. Call it before making the change.
    pub async fn record(
        reconciler: &Reconciler,
        tx: &mut Tx,
        only: Option<ClusterName>,
    ) -> Result<Self> {
        let mut outlines = BTreeMap::new();
        let mut cache = OutlineCache::default();
        visit_eventual_plans(reconciler, tx, only.as_ref(), |cluster, plan| {
            outlines.insert(cluster.name.clone(), cache.outline_of(plan));
        })
        .await?;
        Ok(Self {
            only,
            outlines,
            new_outlines: OutlineCache::default(),
        })
    }

    /// Returns how `plan` differs from the cluster's recorded one, which is then forgotten.
    pub fn take_differences(&mut self, cluster: &Cluster, plan: &Arc<Plan>) -> Vec<PlanDifference> {
        let old = self
            .outlines
            .remove(&cluster.name)
            .unwrap_or_else(|| Arc::new(PlanOutline::of(&Plan::default())));
        old.differences(&self.new_outlines.outline_of(plan), plan)
    }

    /// Returns what has changed for the recorded clusters, now that `tx` holds the change.
    pub async fn into_changes(
        mut self,
        reconciler: &Reconciler,
        tx: &mut Tx,
    ) -> Result<Vec<ReleaseChange>> {
        let mut groups = ChangeGroups::default();
        let only = self.only.take();
        visit_eventual_plans(reconciler, tx, only.as_ref(), |cluster, plan| {
            for difference in self.take_differences(cluster, plan) {
                groups.add(&cluster.name, release_change(difference));
            }
        })
        .await?;
        Ok(groups.into_sorted())
    }
}

/// The outlines of the most recent plans. Clusters that are alike share one `Arc<Plan>`, whose
/// outline is thus worked out once.
#[derive(Default)]
struct OutlineCache {
    recent: VecDeque<(Arc<Plan>, Arc<PlanOutline>)>,
}

impl OutlineCache {
    fn outline_of(&mut self, plan: &Arc<Plan>) -> Arc<PlanOutline> {
        let cached = self
            .recent
            .iter()
            .find(|(known, _)| Arc::ptr_eq(known, plan));
        if let Some((_, outline)) = cached {
            return outline.clone();
        }
        let outline = Arc::new(PlanOutline::of(plan));
        self.recent.truncate(PLAN_BATCH_SIZE);
        self.recent.push_front((plan.clone(), outline.clone()));
        outline
    }
}

/// Converts a difference for the protocol. The result names no cluster yet.
pub fn release_change(difference: PlanDifference) -> ReleaseChange {
    ReleaseChange {
        key: Some((&difference.key).into()),
        profile: difference.profile.to_string(),
        effect: format!("{:?}", difference.effect).to_lowercase(),
        from: difference.old_chart,
        to: difference.new_chart,
        note: difference.obstacle,
        removed_objects: difference.removed_objects,
        ..ReleaseChange::default()
    }
}

/// Merges the changes that differ in nothing but their cluster.
#[derive(Default)]
pub struct ChangeGroups {
    /// The key is a text that sorts by profile and release, and the digest of the whole change.
    groups: BTreeMap<(String, Digest), ReleaseChange>,
}

impl ChangeGroups {
    /// Adds `cluster` to the group of changes that are equal to `change`.
    pub fn add(&mut self, cluster: &ClusterName, change: ReleaseChange) {
        let sort_key = format!("{} {:?}", change.profile, change.key);
        let digest = Digest::of(&change.encode_to_vec());
        let group = self.groups.entry((sort_key, digest)).or_insert(change);
        group.clusters.push(cluster.to_string());
    }

    /// Returns the groups, ordered by profile, release and first cluster.
    pub fn into_sorted(self) -> Vec<ReleaseChange> {
        let mut groups: Vec<_> = self.groups.into_iter().collect();
        for (_, change) in &mut groups {
            change.clusters.sort();
        }
        groups
            .sort_by_key(|((sort_key, _), change)| (sort_key.clone(), change.clusters[0].clone()));
        groups.into_iter().map(|(_, change)| change).collect()
    }
}
