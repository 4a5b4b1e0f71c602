//! Takes clusters through the incremental planner, and fetches or renders what it lacks, as far as
//! that is allowed under the lock.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use towline_model::{ClusterName, ReleaseKey, ReleaseState};
use towline_plan::incremental::{
    ClusterState, ExpansionKey, IncrementalPlanner, Missing, PlannedCluster,
};
use towline_plan::{ClusterControls, PlanningHorizon, RemovalTerms};

use super::bench::{Bench, MadeShape};
use super::render::{Job, Lock, RenderLog, Rendering};
use crate::error::Result;
use crate::reconciler::inputs::target_cluster;
use crate::reconciler::{Fleet, Reconciler};
use crate::store::{ChangedDocuments, ClusterRow};

/// The first attempt at a change renders nothing under the lock. The next ones may render for a
/// moment, which is enough for the few results that other writers have spoiled. After this many of
/// those, each attempt may do twice as much under the lock as the one before, so that it ends.
const ATTEMPTS_BEFORE_DOUBLING: u32 = 4;
const FIRST_TIME_FOR_RENDERING: Duration = Duration::from_millis(100);
/// A run of the planner takes about half a millisecond for 20 profiles.
const FIRST_LIMIT_ON_RUNS: usize = 200;
/// Without the lock, documents can change between rounds, so those would have no certain end.
const MAX_ROUNDS_WITHOUT_LOCK: usize = 6;
/// How many planners are kept with their results. A change uses one for each horizon and terms.
const MAX_PLANNERS: usize = 8;

/// Some clusters to plan, with everything that a transaction knew about them.
pub(in crate::reconciler) struct PlanRequest {
    pub fleet: Arc<Fleet>,
    pub rows: Vec<Arc<ClusterRow>>,
    pub horizon: PlanningHorizon,
    pub terms: RemovalTerms,
    /// The releases that some of the sites run already, as in [`RemovalTerms`].
    pub preexisting: BTreeMap<ClusterName, BTreeSet<ReleaseKey>>,
    pub changed_documents: ChangedDocuments,
}

/// How much costly work a call may do.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    max_runs: usize,
    /// `None` if nothing may be rendered.
    rendering: Option<Lock>,
}

impl Allowance {
    pub const WITHOUT_LOCK: Self = Self {
        max_runs: usize::MAX,
        rendering: Some(Lock::Free),
    };

    /// This is for a change that cannot be repeated.
    pub const UNLIMITED: Self = Self {
        max_runs: usize::MAX,
        rendering: Some(Lock::Held { time_limit: None }),
    };

    /// What an attempt may do under the lock. Attempts count from 0.
    pub fn of_attempt(attempt: u32) -> Self {
        let doublings = attempt.saturating_sub(ATTEMPTS_BEFORE_DOUBLING);
        let factor = 1_u32 << doublings.min(20);
        let time_limit = Some(FIRST_TIME_FOR_RENDERING * factor);
        Self {
            max_runs: FIRST_LIMIT_ON_RUNS * factor as usize,
            rendering: (attempt > 0).then_some(Lock::Held { time_limit }),
        }
    }
}

/// The planning state of one change.
pub(super) struct Session {
    pub bench: Bench,
    pub log: RenderLog,
    planners: Vec<IncrementalPlanner<MadeShape>>,
    /// The store's counter of deletions of parts, when the session began.
    pub part_collections: u64,
}

/// A plan for each row of a request. It is `None` if that needed more than the allowance.
pub(super) type Results = Vec<Option<PlannedCluster<MadeShape>>>;

impl Session {
    pub fn new(reconciler: &Reconciler) -> Self {
        Self {
            bench: Bench::new(reconciler.store.clone()),
            log: RenderLog::default(),
            planners: Vec::new(),
            part_collections: reconciler.store.cache.counters().part_collections,
        }
    }

    pub async fn plan(
        &mut self,
        reconciler: &Arc<Reconciler>,
        request: &PlanRequest,
        allowance: Allowance,
    ) -> Result<Results> {
        let store = &reconciler.store;
        self.bench
            .documents
            .set_changed(store, &request.changed_documents);
        self.bench.documents.refresh(store).await?;

        let mut planner = self.take_planner(request);
        let results = self
            .plan_in_rounds(reconciler, &mut planner, request, allowance)
            .await;
        self.planners.insert(0, planner);
        self.planners.truncate(MAX_PLANNERS);
        results
    }

    /// Returns a planner whose results so far hold for the request, or else a new one.
    fn take_planner(&mut self, request: &PlanRequest) -> IncrementalPlanner<MadeShape> {
        let PlanRequest {
            fleet,
            horizon,
            terms,
            ..
        } = request;
        let mut planners = self.planners.iter_mut();
        match planners.position(|planner| planner.try_reuse(&fleet.planner, horizon, terms)) {
            Some(index) => self.planners.remove(index),
            None => IncrementalPlanner::new(fleet.planner.clone(), horizon.clone(), terms.clone()),
        }
    }

    /// Each round plans the clusters that lack no expansion, and then renders what the others lack.
    async fn plan_in_rounds(
        &mut self,
        reconciler: &Arc<Reconciler>,
        planner: &mut IncrementalPlanner<MadeShape>,
        request: &PlanRequest,
        allowance: Allowance,
    ) -> Result<Results> {
        let mut results = Results::new();
        results.resize_with(request.rows.len(), || None);
        let last_run = planner.runs().saturating_add(allowance.max_runs);
        // Orphans bear on a plan only if some profile asks for a release to be uninstalled.
        let considers_orphans = request.fleet.planner.has_uninstall_entries();
        let is_lock_free = matches!(allowance.rendering, Some(Lock::Free));

        let mut rendering_began = None;
        for round in 0.. {
            let mut jobs = Vec::new();
            let mut keys: HashSet<Arc<ExpansionKey>> = HashSet::new();
            for (row, result) in request.rows.iter().zip(&mut results) {
                if result.is_some() {
                    continue;
                }
                if planner.runs() > last_run {
                    return Ok(results);
                }
                let state = cluster_state(row, request, considers_orphans);
                match self.plan_cluster(planner, row, &state).await? {
                    Ok(planned) => *result = Some(planned),
                    Err(_) if allowance.rendering.is_none() => {}
                    Err(lacking) => {
                        let cluster = Arc::new(state.cluster);
                        for key in lacking {
                            let key = keys.get(&key).cloned().unwrap_or_else(|| Arc::new(key));
                            keys.insert(key.clone());
                            jobs.push(Job::new(key, cluster.clone()));
                        }
                    }
                }
                if is_lock_free {
                    self.bench
                        .store_parts_if_many(reconciler.clock.now())
                        .await?;
                }
            }

            let Some(lock) = allowance.rendering.filter(|_| !jobs.is_empty()) else {
                break;
            };
            let mut rendering = Rendering {
                reconciler,
                planner: &request.fleet.planner,
                bench: &mut self.bench,
                log: &mut self.log,
                lock,
                began: *rendering_began.get_or_insert_with(Instant::now),
            };
            let is_rendered = rendering.run(jobs).await?;
            if !is_rendered || (is_lock_free && round >= MAX_ROUNDS_WITHOUT_LOCK) {
                break;
            }
        }
        Ok(results)
    }

    /// Returns the cluster's plan, or else the expansions that it lacks.
    async fn plan_cluster(
        &mut self,
        planner: &mut IncrementalPlanner<MadeShape>,
        row: &ClusterRow,
        state: &ClusterState<'_>,
    ) -> Result<Result<PlannedCluster<MadeShape>, Vec<ExpansionKey>>> {
        let runs_before = planner.runs();
        let result = loop {
            match planner.plan(state, &mut self.bench) {
                Ok(planned) => break Ok(planned),
                Err(Missing::Expansions(keys)) => break Err(keys),
                Err(Missing::Shape) => self.bench.bring_shape(&row.plan.shared).await?,
                Err(Missing::Payloads(ids)) => self.bench.bring_payloads(ids).await?,
            }
        };
        self.bench.put_payloads_away();
        // A large fleet must not keep a thread from the links for long.
        if planner.runs() > runs_before {
            tokio::task::yield_now().await;
        } else {
            tokio::task::coop::consume_budget().await;
        }
        Ok(result)
    }
}

fn cluster_state<'a>(
    row: &'a ClusterRow,
    request: &PlanRequest,
    considers_orphans: bool,
) -> ClusterState<'a> {
    let cluster = &row.cluster;
    let mut state = ClusterState {
        cluster: target_cluster(cluster),
        controls: ClusterControls {
            is_paused: cluster.attributes.paused,
            pinned_profiles: cluster.attributes.pinned_profiles.clone(),
            time_zone: cluster.attributes.time_zone.clone(),
        },
        shape: row.plan.shared.digest,
        particulars: &row.plan.particulars,
        acknowledged_removals: BTreeSet::new(),
        orphans: BTreeSet::new(),
        preexisting: request
            .preexisting
            .get(&cluster.name)
            .cloned()
            .unwrap_or_default(),
    };
    // The reports of a held cluster answer an assignment from another history.
    if cluster.held {
        return state;
    }

    let assignment = &row.plan.shared.outline.assignment;
    // The generations of the removals follow those of the releases.
    let generations = row.plan.generations.iter().skip(assignment.releases.len());
    for (removal, generation) in assignment.removals.iter().zip(generations) {
        let status = row.statuses.get(&removal.key);
        if status.is_some_and(|status| status.acknowledges_removal(*generation)) {
            state.acknowledged_removals.insert(removal.key.clone());
        }
    }
    if considers_orphans {
        let orphans = row
            .statuses
            .iter()
            .filter(|(_, status)| status.state == ReleaseState::Orphaned);
        state.orphans = orphans.map(|(key, _)| key.clone()).collect();
    }
    state
}
