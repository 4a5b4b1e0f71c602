//! Runs the planner for many clusters. Clusters that are alike are planned once, and templates are
//! held to their limits of time and memory.
//!
//! Generations differ from cluster to cluster, and would keep plans from being shared. So the
//! planner is shown every generation as [`UNCHANGED`], and marks what it changes as [`CHANGED`].
//! [`PlanOutcome::cluster_plan`] puts in each cluster's own numbers afterwards.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use towline_link::trust::random_id;
use towline_model::{
    Digest, MAX_UNMANAGED_LISTED, Namespace, Plan, ReleaseKey, ReleaseState, Stamp,
};
use towline_plan::expand::{Expander, HubDocuments};
use towline_plan::{ClusterToPlan, Loss, PlanResult, PlanningHorizon, RemovalTerms};
use towline_render::template::limits;

use super::fleet::Fleet;
use super::inputs::target_cluster;
use crate::error::{PlanningError, Result};
use crate::store::{self, ClusterPlan, ClusterRow, SharedPlan, Tx};

/// How many clusters' plans are in memory at once, and how many are kept for clusters that are
/// alike.
pub const PLAN_BATCH_SIZE: usize = 100;
const UNCHANGED: u64 = 1;
const CHANGED: u64 = 2;

/// A new plan, which one or more clusters share, and how it differs from their previous one.
pub struct PlanOutcome {
    pub plan: Arc<Plan>,
    pub is_unchanged: bool,
    /// What the plan takes away, as in [`PlanResult`].
    pub losses: Vec<Loss>,
    /// The releases that the plan counts as introduced by a revision, as in [`PlanResult`].
    introduces: BTreeSet<ReleaseKey>,
    /// The plan's stored form, once it has been stored.
    pub stored_plan: OnceLock<Arc<SharedPlan>>,
    has_new_assignment: bool,
    has_new_rules: bool,
    /// For each release and removal, its index in the previous assignment if it is unchanged.
    previous_indexes: Vec<Option<usize>>,
}

/// Resets a generation to [`UNCHANGED`], and returns whether the planner had marked it.
fn take_change_mark(generation: &mut u64) -> bool {
    std::mem::replace(generation, UNCHANGED) == CHANGED
}

impl PlanOutcome {
    fn new(previous: &Plan, result: PlanResult) -> Self {
        let mut plan = result.plan;
        let assignment = &mut plan.assignment;
        let marks: Vec<bool> = assignment.generations_mut().map(take_change_mark).collect();
        let has_new_assignment = take_change_mark(&mut assignment.stamp.counter);
        let has_new_rules = take_change_mark(&mut assignment.rules_generation);

        let index_by_key: HashMap<_, _> = previous.assignment.keys().zip(0..).collect();
        let previous_indexes = assignment
            .keys()
            .zip(marks)
            .map(|(key, is_changed)| {
                if is_changed {
                    None
                } else {
                    index_by_key.get(key).copied()
                }
            })
            .collect();

        Self {
            is_unchanged: plan == *previous,
            plan: Arc::new(plan),
            losses: result.losses,
            introduces: result.introduced_releases,
            stored_plan: OnceLock::new(),
            has_new_assignment,
            has_new_rules,
            previous_indexes,
        }
    }

    /// Gives the shared plan one cluster's own numbers. What has changed gets `next_counter`, and
    /// the rest keeps the numbers of `previous`.
    pub fn cluster_plan(
        &self,
        shared: Arc<SharedPlan>,
        previous: &ClusterPlan,
        next_counter: u64,
    ) -> ClusterPlan {
        let stamp = if self.has_new_assignment {
            Stamp {
                counter: next_counter,
                id: random_id(),
            }
        } else {
            previous.stamp.clone()
        };
        let generations = self
            .previous_indexes
            .iter()
            .map(|index| index.and_then(|index| previous.generations.get(index).copied()))
            .map(|generation| generation.unwrap_or(next_counter))
            .collect();
        let rules_generation = if self.has_new_rules {
            next_counter
        } else {
            previous.rules_generation
        };
        ClusterPlan {
            shared,
            stamp,
            generations,
            rules_generation,
        }
    }
}

/// Returns those of `releases` that the site may run already, as orphans or installed by other
/// means.
async fn preexisting_releases(
    tx: &mut Tx,
    row: &ClusterRow,
    releases: &BTreeSet<ReleaseKey>,
) -> store::Result<BTreeSet<ReleaseKey>> {
    if releases.is_empty() {
        return Ok(BTreeSet::new());
    }

    let assignment = &row.plan.shared.outline.assignment;
    let mut running = BTreeSet::new();
    for (key, status) in row.statuses.iter() {
        let is_running = status.state != ReleaseState::Removed
            && (status.state == ReleaseState::Orphaned || status.installed.is_some());
        if is_running && assignment.release(key).is_none() {
            running.insert(key.clone());
        }
    }

    let mut is_census_truncated = false;
    if row.cluster.census_digest.is_some()
        && let Some(census) = tx.census(&row.cluster.name).await?
    {
        is_census_truncated = census.unmanaged.len() >= MAX_UNMANAGED_LISTED;
        running.extend(census.unmanaged.into_iter().map(|release| release.key));
    }

    // The hub does not know which objects an orphaned release of plain manifests has.
    let has_unknown_objects = running.iter().any(ReleaseKey::is_resources);
    let may_be_running = |key: &&ReleaseKey| {
        if key.is_resources() {
            has_unknown_objects
        } else {
            is_census_truncated || running.contains(key)
        }
    };
    Ok(releases.iter().filter(may_be_running).cloned().collect())
}

/// Everything that a cluster's plan depends on, unless a template reads the cluster itself.
/// Clusters with equal keys can share one plan.
#[derive(Clone, PartialEq, Eq, Hash)]
struct SharingKey {
    previous_plan_digest: Digest,
    namespace: Namespace,
    is_paused: bool,
    is_name_unapproved: bool,
    /// The planner's summary of how profiles and rollouts treat the cluster.
    selection: Vec<usize>,
    /// The removals that the agent has acknowledged.
    removed: BTreeSet<ReleaseKey>,
    orphans: BTreeSet<ReleaseKey>,
}

/// The planner's answer for one cluster.
struct PlannedCluster {
    outcome: Arc<PlanOutcome>,
    /// This is false if a template read something of the cluster that its [`SharingKey`] lacks.
    is_shareable: bool,
}

/// Plans batches of clusters against one snapshot of the fleet.
pub struct BatchPlanner {
    fleet: Arc<Fleet>,
    horizon: PlanningHorizon,
    terms: RemovalTerms,
    /// Orphans bear on a plan only if some profile asks for a release to be uninstalled.
    considers_orphans: bool,
    shared_outcomes: HashMap<SharingKey, Arc<PlanOutcome>>,
}

impl BatchPlanner {
    pub fn new(fleet: &Arc<Fleet>, horizon: PlanningHorizon, terms: RemovalTerms) -> Self {
        Self {
            fleet: fleet.clone(),
            horizon,
            terms,
            considers_orphans: fleet.planner.has_uninstall_entries(),
            shared_outcomes: HashMap::new(),
        }
    }

    /// Does as [`Self::plan`], for plans that are to be stored. A revision that adopts a release
    /// which the site ran already must not count as having introduced it, or an undo would
    /// uninstall it. Such a cluster is planned again by itself.
    pub async fn plan_for_storing(
        &mut self,
        tx: &mut Tx,
        rows: &[Arc<ClusterRow>],
    ) -> Result<Vec<Arc<PlanOutcome>>> {
        let mut outcomes = self.plan(tx, rows).await?;
        for (row, outcome) in rows.iter().zip(&mut outcomes) {
            let preexisting = preexisting_releases(tx, row, &outcome.introduces).await?;
            if preexisting.is_empty() {
                continue;
            }
            let terms = RemovalTerms {
                preexisting,
                ..self.terms.clone()
            };
            let mut planner = Self::new(&self.fleet, self.horizon.clone(), terms);
            if let Some(corrected) = planner.plan(tx, std::slice::from_ref(row)).await?.pop() {
                *outcome = corrected;
            }
        }
        Ok(outcomes)
    }

    fn sharing_key(&self, row: &ClusterRow) -> SharingKey {
        let cluster = &row.cluster;
        let mut removed = BTreeSet::new();
        let mut orphans = BTreeSet::new();

        // The reports of a held cluster answer an assignment from another history.
        if !cluster.held {
            let assignment = &row.plan.shared.outline.assignment;
            // The generations of the removals follow those of the releases.
            let generations = row.plan.generations.iter().skip(assignment.releases.len());
            for (removal, generation) in assignment.removals.iter().zip(generations) {
                let status = row.statuses.get(&removal.key);
                if status.is_some_and(|status| status.acknowledges_removal(*generation)) {
                    removed.insert(removal.key.clone());
                }
            }
            if self.considers_orphans {
                orphans = row
                    .statuses
                    .iter()
                    .filter(|(_, status)| status.state == ReleaseState::Orphaned)
                    .map(|(key, _)| key.clone())
                    .collect();
            }
        }

        SharingKey {
            previous_plan_digest: row.plan.shared.digest,
            namespace: cluster.attributes.namespace.clone(),
            is_paused: cluster.attributes.paused,
            is_name_unapproved: cluster.attributes.is_name_unapproved,
            selection: self.fleet.planner.selection_key(&target_cluster(cluster)),
            removed,
            orphans,
        }
    }

    /// Returns an outcome for each row, in order. Pass at most [`PLAN_BATCH_SIZE`] rows.
    pub async fn plan(
        &mut self,
        tx: &mut Tx,
        rows: &[Arc<ClusterRow>],
    ) -> Result<Vec<Arc<PlanOutcome>>> {
        if self.shared_outcomes.len() > PLAN_BATCH_SIZE {
            self.shared_outcomes.clear();
        }
        let keys: Vec<_> = rows.iter().map(|row| self.sharing_key(row)).collect();
        let mut outcomes = vec![None; rows.len()];

        // The first round plans one cluster for each key. The second plans the clusters whose key
        // turned out to have no shareable plan.
        for is_first_round in [true, false] {
            let mut clusters = Vec::new();
            let mut indexes = Vec::new();
            let mut keys_in_round = HashSet::new();
            for (index, (row, key)) in rows.iter().zip(&keys).enumerate() {
                if outcomes[index].is_none() {
                    outcomes[index] = self.shared_outcomes.get(key).cloned();
                }
                if outcomes[index].is_none() && (keys_in_round.insert(key) || !is_first_round) {
                    clusters.push(self.cluster_to_plan(tx, row, key).await?);
                    indexes.push(index);
                }
            }

            let planned = self.run_planner(tx, clusters).await?;
            for (index, planned) in indexes.into_iter().zip(planned) {
                if planned.is_shareable {
                    self.shared_outcomes
                        .insert(keys[index].clone(), planned.outcome.clone());
                }
                outcomes[index] = Some(planned.outcome);
            }
        }
        Ok(outcomes.into_iter().flatten().collect())
    }

    async fn cluster_to_plan(
        &self,
        tx: &mut Tx,
        row: &ClusterRow,
        key: &SharingKey,
    ) -> store::Result<ClusterToPlan> {
        let previous = tx.full_plan(&row.plan.shared).await?;
        Ok(ClusterToPlan {
            cluster: target_cluster(&row.cluster),
            is_paused: key.is_paused,
            previous,
            acknowledged_removals: key.removed.clone(),
            orphans: key.orphans.clone(),
            next_stamp: Stamp {
                counter: CHANGED,
                id: String::new(),
            },
            removal_terms: self.terms.clone(),
        })
    }

    /// Runs the planner on a thread of its own. Templates decide which objects a cluster reads, so
    /// the planner names those that it lacks, and runs again once they have been read.
    async fn run_planner(
        &self,
        tx: &mut Tx,
        clusters: Vec<ClusterToPlan>,
    ) -> Result<Vec<PlannedCluster>> {
        if clusters.is_empty() {
            return Ok(Vec::new());
        }
        let clusters = Arc::new(clusters);
        let mut documents = HubDocuments::default();
        loop {
            let fleet = self.fleet.clone();
            let clusters = clusters.clone();
            let horizon = self.horizon.clone();
            let work = move || plan_clusters(&fleet, &clusters, &horizon, documents);
            let (planned, documents_after) = tokio::task::spawn_blocking(|| limits::confine(work))
                .await
                .map_err(|error| PlanningError::PlannerCrashed(error.to_string()))?
                .map_err(|error| PlanningError::TemplateLimit(error.to_string()))?;

            documents = documents_after;
            if documents.unread.is_empty() {
                return Ok(planned);
            }
            for id in std::mem::take(&mut documents.unread) {
                let document = tx.document(&id).await?;
                documents.known.insert(id, document);
            }
        }
    }
}

/// Returns the plans, and `documents` with the ids of the objects that the planner lacked.
fn plan_clusters(
    fleet: &Fleet,
    clusters: &[ClusterToPlan],
    horizon: &PlanningHorizon,
    documents: HubDocuments,
) -> (Vec<PlannedCluster>, HubDocuments) {
    let mut expander = Expander::new(documents);
    let mut planned = Vec::with_capacity(clusters.len());
    for cluster in clusters {
        let result = fleet.planner.plan(cluster, horizon, &mut expander);
        planned.push(PlannedCluster {
            outcome: Arc::new(PlanOutcome::new(&cluster.previous, result)),
            is_shareable: !std::mem::take(&mut expander.was_cluster_specific),
        });
    }
    (planned, expander.documents)
}
