//! Plans the clusters that were left for later: those whose reports call for rendering templates,
//! those whose plans have not settled, and those that a migration has brought.

use std::sync::Arc;
use std::time::Duration;

use towline_model::ClusterName;

use crate::error::Result;
use crate::links::Connectivity;
use crate::reconciler::{Planning, Reconciler};
use crate::store::ClusterRow;

/// How many clusters one change plans, so that it holds the write lock only briefly.
const BATCH_SIZE: usize = 500;
/// How soon a failure is tried again, and how soon a dead replica's clusters are taken over.
const RETRY_DELAY: Duration = Duration::from_secs(5);

pub async fn run(reconciler: Arc<Reconciler>, connectivity: Arc<Connectivity>) {
    let cache = &connectivity.store.cache;
    let mut changes = cache.subscribe();
    loop {
        let seen = changes.borrow_and_update().outdated_plans;
        let mut outdated = cache.rows();
        outdated.retain(|row| row.plan.is_outdated);
        let is_any_outdated = !outdated.is_empty();

        let other_replicas = connectivity.other_running_replicas();
        let is_for_other_replica = |row: &ClusterRow| {
            let link = row.cluster.link.as_ref();
            link.is_some_and(|link| other_replicas.contains(&link.replica))
        };
        outdated.retain(|row| !is_for_other_replica(row));
        let names: Vec<_> = outdated
            .into_iter()
            .map(|row| row.cluster.name.clone())
            .collect();
        for batch in names.chunks(BATCH_SIZE) {
            if let Err(error) = reconciler.plan(|planning| replan(planning, batch)).await {
                tracing::error!("cannot plan the clusters that were left for later: {error}");
                tokio::time::sleep(RETRY_DELAY).await;
            }
        }

        let more = changes.wait_for(|latest| latest.outdated_plans != seen);
        if is_any_outdated {
            _ = tokio::time::timeout(RETRY_DELAY, more).await;
        } else {
            _ = more.await;
        }
    }
}

async fn replan(planning: Planning, clusters: &[ClusterName]) -> Result<()> {
    let mut change = planning.begin().await?;
    let rows = clusters.iter().filter_map(|name| change.tx.row(name));
    let outdated = rows.filter(|row| row.plan.is_outdated).collect();
    change.replan_rows(outdated).await?;
    change.commit().await
}
