//! Works out plans without storing them, for diffs, dry runs and bundles.

use std::sync::Arc;

use towline_model::Plan;
use towline_plan::{PlanningHorizon, RemovalTerms};

use super::planning::BatchPlanner;
use super::state::Reconciler;
use crate::error::Result;
use crate::store::{self, ClusterRow, Tx};

/// Plans clusters against the fleet as it was when the forecast was made.
pub struct Forecast {
    planner: BatchPlanner,
}

impl Reconciler {
    /// Starts a forecast from what `tx` sees. `horizon` says how far rollouts are taken to be.
    pub async fn forecast(&self, tx: &mut Tx, horizon: PlanningHorizon) -> store::Result<Forecast> {
        let fleet = self.fleet(tx).await?;
        let planner = BatchPlanner::new(&fleet, horizon, RemovalTerms::default());
        Ok(Forecast { planner })
    }
}

impl Forecast {
    /// Returns a plan for each row, in order. Pass at most [`PLAN_BATCH_SIZE`] rows at once.
    /// Clusters that are alike get the same `Arc`.
    ///
    /// [`PLAN_BATCH_SIZE`]: super::PLAN_BATCH_SIZE
    pub async fn plans(&mut self, tx: &mut Tx, rows: &[Arc<ClusterRow>]) -> Result<Vec<Arc<Plan>>> {
        let outcomes = self.planner.plan(tx, rows).await?;
        let plans = outcomes.iter().map(|outcome| outcome.plan.clone());
        Ok(plans.collect())
    }
}
