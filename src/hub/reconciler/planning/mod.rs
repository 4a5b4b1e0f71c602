//! Keeps the costly part of planning outside the write lock.
//!
//! A change is tried under the lock. If it needs templates rendered, or many runs of the planner,
//! the attempt ends there and its transaction is dropped. What it knew becomes the snapshot from
//! which that work is done, with no lock held. The change is then tried again, and finds the
//! results. Each result is keyed by the inputs that it was made from, so one that another writer
//! has spoiled meanwhile is not found, and only that one is made again.
//!
//! Start at [`Reconciler::plan`]. `session` runs the planner, `render` hands templates to the
//! workers, and `bench` holds the results.

mod bench;
mod documents;
mod failures;
mod render;
mod session;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bench::MadeShape;
pub(super) use session::PlanRequest;
use session::{Allowance, Session};
use tokio::sync::Mutex;
use towline_model::{Plan, ProfileName};
use towline_plan::incremental::{Outcome, PartId, Particulars, Shape};
use towline_plan::{PlanningHorizon, RemovalTerms};

use super::{Fleet, Reconciler};
use crate::error::{Error, PlanningError, Result};
use crate::event::NO_CLUSTER;
use crate::store::{ClusterPlan, ClusterRow, NewShape, SharedPlan, Tx};

/// The planning of one change, over all of its attempts. Its clones share their state.
#[derive(Clone)]
pub struct Planning {
    pub(super) reconciler: Arc<Reconciler>,
    state: Arc<Mutex<State>>,
}

struct State {
    session: Session,
    /// The number of the current attempt. It is `None` for a change that cannot be repeated.
    attempt: Option<u32>,
    /// The work that ended the last attempt.
    unprepared: Option<PlanRequest>,
}

/// One cluster's next plan.
pub(super) struct Planned {
    pub outcome: Arc<Outcome<MadeShape>>,
    pub shape: Arc<NewShape>,
    pub particulars: Particulars,
}

/// A plan without its numbers, which need not be stored. [`Planning`] can read the rest of it.
#[derive(Clone)]
pub struct PlanRef {
    pub shared: Arc<SharedPlan>,
    pub particulars: Particulars,
}

impl From<&ClusterPlan> for PlanRef {
    fn from(plan: &ClusterPlan) -> Self {
        Self {
            shared: plan.shared.clone(),
            particulars: plan.particulars.clone(),
        }
    }
}

impl Reconciler {
    /// Runs a change that plans clusters. `attempt` begins the change through its argument, and may
    /// be called several times, so it must have no effect other than through that change.
    pub async fn plan<T, F: Future<Output = Result<T>>>(
        self: &Arc<Self>,
        mut attempt: impl FnMut(Planning) -> F,
    ) -> Result<T> {
        let planning = Planning::new(self, Some(0));
        loop {
            let error = match attempt(planning.clone()).await {
                Err(Error::Planning(PlanningError::Unprepared)) => {
                    match Box::pin(planning.prepare()).await {
                        Ok(()) => continue,
                        Err(error) => error,
                    }
                }
                Err(error) => error,
                Ok(result) => return Ok(result),
            };
            if let Error::Planning(failure) = &error
                && failure.is_failure_of_hub()
            {
                self.report_failure(failure).await;
            }
            return Err(error);
        }
    }

    /// Works out the plans that `rows` would get if `profile` alone applied to them. `tx` must not
    /// hold the write lock.
    pub async fn forecast_alone(
        self: &Arc<Self>,
        tx: &mut Tx,
        rows: Vec<Arc<ClusterRow>>,
        profile: &ProfileName,
    ) -> Result<(Planning, Vec<PlanRef>)> {
        let planning = Planning::new(self, None);
        let plans = planning
            .forecast(tx, rows, PlanningHorizon::Only(profile.clone()))
            .await?;
        Ok((planning, plans))
    }

    /// Logs a failure, and shows it as an event, since a background task has no caller to tell.
    async fn report_failure(self: &Arc<Self>, failure: &PlanningError) {
        tracing::error!("{failure}");
        let recording = async {
            let mut change = self.begin().await?;
            change
                .warn(NO_CLUSTER, "PlanningFailed", &failure.to_string())
                .await?;
            change.commit().await
        };
        // A failure of the database has been logged where it happened.
        _ = recording.await;
    }
}

impl Planning {
    pub(super) fn new(reconciler: &Arc<Reconciler>, attempt: Option<u32>) -> Self {
        let state = State {
            session: Session::new(reconciler),
            attempt,
            unprepared: None,
        };
        Self {
            reconciler: reconciler.clone(),
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// Declares that the change will be dropped, so that none of its parts reaches the database.
    pub async fn mark_as_preview(&self) {
        self.state.lock().await.session.bench.is_preview = true;
    }

    pub(super) async fn is_preview(&self) -> bool {
        self.state.lock().await.session.bench.is_preview
    }

    /// Does the work that ended the last attempt.
    async fn prepare(&self) -> Result<()> {
        let state = &mut *self.state.lock().await;
        state.attempt = state.attempt.map(|attempt| attempt + 1);
        if let Some(request) = state.unprepared.take() {
            state
                .session
                .plan(&self.reconciler, &request, Allowance::WITHOUT_LOCK)
                .await?;
        }
        Ok(())
    }

    /// Returns a plan for each row, in order. It fails with [`PlanningError::Unprepared`] if that
    /// is too much work for this attempt.
    pub(super) async fn plan(&self, request: PlanRequest) -> Result<Vec<Planned>> {
        if request.rows.is_empty() {
            return Ok(Vec::new());
        }
        let state = &mut *self.state.lock().await;
        let allowance = state
            .attempt
            .map_or(Allowance::UNLIMITED, Allowance::of_attempt);
        let results = Box::pin(state.session.plan(&self.reconciler, &request, allowance)).await?;
        let Some(results) = results.into_iter().collect::<Option<Vec<_>>>() else {
            state.unprepared = Some(request);
            return Err(PlanningError::Unprepared.into());
        };

        let planned = results.into_iter().map(|planned| {
            Ok(Planned {
                shape: planned.outcome.shape.clone()?,
                outcome: planned.outcome,
                particulars: planned.particulars,
            })
        });
        planned.collect()
    }

    /// Returns for each row whether it can be planned at once, with nothing to render.
    pub(super) async fn find_ready(&self, request: &PlanRequest) -> Result<Vec<bool>> {
        let session = &mut self.state.lock().await.session;
        let results =
            Box::pin(session.plan(&self.reconciler, request, Allowance::of_attempt(0))).await?;
        Ok(results.iter().map(Option::is_some).collect())
    }

    /// Works out the plans that `rows` would get from what `tx` sees, without storing them.
    /// `horizon` says how far rollouts are taken to be.
    pub async fn forecast(
        &self,
        tx: &mut Tx,
        rows: Vec<Arc<ClusterRow>>,
        horizon: PlanningHorizon,
    ) -> Result<Vec<PlanRef>> {
        let fleet = self.reconciler.fleet(tx).await?;
        let planned = self
            .plan(PlanRequest::new(
                tx,
                &fleet,
                rows,
                horizon,
                RemovalTerms::default(),
            ))
            .await?;
        let plans = planned.into_iter().map(|planned| PlanRef {
            shared: planned.shape.shared.clone(),
            particulars: planned.particulars,
        });
        Ok(plans.collect())
    }

    pub async fn shape(&self, shared: &SharedPlan) -> Result<Arc<Shape>> {
        self.state
            .lock()
            .await
            .session
            .bench
            .read_shape(shared)
            .await
    }

    /// Returns a plan with all of its payloads. Its stamp and generations mean nothing.
    pub async fn whole_plan(&self, plan: &PlanRef) -> Result<Plan> {
        let bench = &self.state.lock().await.session.bench;
        let shape = bench.read_shape(&plan.shared).await?;
        let payloads = bench
            .read_payloads(&shape.release_parts(&plan.particulars))
            .await?;
        Ok(shape.plan_with(payloads))
    }

    /// Makes sure that the database has these parts once `tx` commits.
    pub(super) async fn save_parts(&self, tx: &mut Tx, ids: Vec<PartId>) -> Result<()> {
        let session = &mut self.state.lock().await.session;
        if session.bench.is_preview {
            return Ok(());
        }
        let mut unstored = HashMap::new();
        let mut stored = Vec::new();
        for id in ids {
            match session.bench.unstored_part(id) {
                Some(part) => _ = unstored.insert(id, part),
                None => stored.push(id),
            }
        }

        if tx.counters_at_start().part_collections != session.part_collections {
            stored.sort();
            stored.dedup();
            if !tx.has_parts(&stored).await? {
                tracing::warn!("a plan starts again, because some of its parts were collected");
                *session = Session::new(&self.reconciler);
                return Err(PlanningError::Unprepared.into());
            }
        }
        let unstored: Vec<_> = unstored.into_values().collect();
        Ok(tx
            .save_parts(&unstored, self.reconciler.clock.now())
            .await?)
    }

    /// Returns the profiles whose templates had to be stopped, each with a cluster and the reason.
    pub(super) async fn stopped_profiles(&self) -> BTreeMap<ProfileName, String> {
        self.state.lock().await.session.log.stopped.clone()
    }
}

impl PlanRequest {
    pub fn new(
        tx: &Tx,
        fleet: &Arc<Fleet>,
        rows: Vec<Arc<ClusterRow>>,
        horizon: PlanningHorizon,
        terms: RemovalTerms,
    ) -> Self {
        let changed_documents = if rows.is_empty() {
            HashMap::new()
        } else {
            tx.changed_documents().clone()
        };
        Self {
            fleet: fleet.clone(),
            rows,
            horizon,
            terms,
            preexisting: BTreeMap::new(),
            changed_documents,
        }
    }
}
