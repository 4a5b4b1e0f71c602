//! Says what a change would do to each cluster's releases, for `diff` and for dry runs.
//!
//! The change is made in a transaction that is never committed. Plans from before and after it are
//! compared as they will be once every rollout has ended.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use prost::Message;
use towline_link::wire::v1::ReleaseChange;
use towline_model::{ClusterName, Digest};
use towline_plan::{PlanDifference, PlanOutline, PlanningHorizon};

use crate::error::Result;
use crate::reconciler::{Change, PlanRef, Planning};
use crate::store::{Cluster, ClusterPlan};

/// Returns each cluster, or `only` that one, with its plan as it will be once every rollout has
/// ended.
pub async fn eventual_plans(
    change: &mut Change,
    only: Option<&ClusterName>,
) -> Result<Vec<(Arc<Cluster>, PlanRef)>> {
    let rows = match only {
        Some(name) => change.tx.row(name).into_iter().collect(),
        None => change.tx.rows(),
    };
    let clusters: Vec<_> = rows.iter().map(|row| row.cluster.clone()).collect();
    let plans = change
        .planning
        .forecast(&mut change.tx, rows, PlanningHorizon::Eventually)
        .await?;
    Ok(clusters.into_iter().zip(plans).collect())
}

/// The clusters' plans from before a change.
pub struct Baseline {
    /// The one cluster that the change concerns, or `None` for all.
    only: Option<ClusterName>,
    plans: HashMap<ClusterName, PlanRef>,
}

/// A cluster with its plans from before and after a change.
pub struct ChangedCluster {
    pub cluster: Arc<Cluster>,
    pub before: PlanRef,
    pub after: PlanRef,
}

/// The clusters whose plans a change would alter.
pub struct Comparison {
    pub clusters: Vec<ChangedCluster>,
    pub comparer: PlanComparer,
}

impl Baseline {
    /// Records the plans of all clusters, or `only` of that one. Call it before making the change,
    /// which cannot be committed afterwards.
    pub async fn record(change: &mut Change, only: Option<ClusterName>) -> Result<Self> {
        change.planning.mark_as_preview().await;
        let plans = eventual_plans(change, only.as_ref()).await?.into_iter();
        let plans = plans
            .map(|(cluster, plan)| (cluster.name.clone(), plan))
            .collect();
        Ok(Self { only, plans })
    }

    /// Finds the clusters that `change` alters, and drops it, which frees the write lock.
    pub async fn compare(mut self, mut change: Change) -> Result<Comparison> {
        let plans = eventual_plans(&mut change, self.only.as_ref()).await?;
        let comparer = PlanComparer::new(change.planning.clone());
        drop(change);

        let mut clusters = Vec::new();
        for (cluster, after) in plans {
            let before = self.plans.remove(&cluster.name);
            let before = before.unwrap_or_else(|| PlanRef::from(&ClusterPlan::default()));
            if before.shared.digest != after.shared.digest
                || before.particulars != after.particulars
            {
                clusters.push(ChangedCluster {
                    cluster,
                    before,
                    after,
                });
            }
        }
        Ok(Comparison { clusters, comparer })
    }
}

impl Comparison {
    pub async fn into_changes(mut self) -> Result<Vec<ReleaseChange>> {
        let mut groups = ChangeGroups::default();
        for ChangedCluster {
            cluster,
            before,
            after,
        } in self.clusters
        {
            for difference in self.comparer.compare(&before, &after).await? {
                groups.add(&cluster.name, release_change(difference));
            }
        }
        Ok(groups.into_sorted())
    }
}

/// Compares plans without reading their payloads. Most clusters differ in the same way, which is
/// worked out once.
pub struct PlanComparer {
    planning: Planning,
    ignores_earlier_waits: bool,
    known: HashMap<ComparisonKey, Vec<PlanDifference>>,
}

#[derive(PartialEq, Eq, Hash)]
struct ComparisonKey {
    shapes: [Digest; 2],
    /// For each part of the later plan, its index among those of the earlier one.
    kept_parts: Vec<Option<usize>>,
}

impl PlanComparer {
    pub fn new(planning: Planning) -> Self {
        Self {
            planning,
            ignores_earlier_waits: false,
            known: HashMap::new(),
        }
    }

    /// Makes a comparer for which the earlier plan has only its assigned releases.
    pub fn ignoring_earlier_waits(planning: Planning) -> Self {
        Self {
            ignores_earlier_waits: true,
            ..Self::new(planning)
        }
    }

    pub async fn compare(
        &mut self,
        before: &PlanRef,
        after: &PlanRef,
    ) -> Result<Vec<PlanDifference>> {
        tokio::task::coop::consume_budget().await;
        let earlier_index = |part| before.particulars.parts.iter().position(|old| old == part);
        let key = ComparisonKey {
            shapes: [before.shared.digest, after.shared.digest],
            kept_parts: after.particulars.parts.iter().map(earlier_index).collect(),
        };
        if let Some(differences) = self.known.get(&key) {
            return Ok(differences.clone());
        }

        let mut old = self
            .planning
            .shape(&before.shared)
            .await?
            .plan_for_comparing(&before.particulars);
        let new = self
            .planning
            .shape(&after.shared)
            .await?
            .plan_for_comparing(&after.particulars);
        if self.ignores_earlier_waits {
            old.waiting.clear();
        }
        let differences = PlanOutline::of(&old).differences(&PlanOutline::of(&new), &new);
        self.known.insert(key, differences.clone());
        Ok(differences)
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
