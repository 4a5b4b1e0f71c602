//! Keeps exactly the blobs that the stored assignment needs. It deletes the others, and stores
//! every assigned chart, also of releases whose turn has not come.

use std::collections::BTreeMap;

use tokio::sync::Notify;
use towline_model::ChartRef;

use super::assignment_store::AssignmentStore;
use super::blobs::Blob;
use super::charts::ChartStore;
use crate::release::Site;
use crate::retry::retry_forever;

/// Looks after the blobs of the assignment that is in effect when it starts.
pub struct BlobUpkeep<'a> {
    pub site: &'a Site,
    pub assignments: &'a AssignmentStore,
    pub charts: &'a ChartStore,
    /// Is notified after an import, which may have changed the assignment or left blobs unused.
    pub unused_blobs: &'a Notify,
}

impl BlobUpkeep<'_> {
    /// Runs until it is cancelled, and starts afresh after each import.
    pub async fn run(&self) {
        loop {
            tokio::select! {
                () = self.unused_blobs.notified() => {}
                () = self.clean_up_and_keep_charts() => {}
            }
        }
    }

    async fn clean_up_and_keep_charts(&self) {
        retry_forever(|| self.assignments.delete_unused_blobs()).await;

        let assignment = self.assignments.current().assignment.clone();
        // This includes the carrier of plain objects, which an earlier agent needs after a
        // rollback.
        let charts: BTreeMap<_, _> = assignment
            .releases
            .iter()
            .map(|release| release.content.encoded_chart())
            .map(|chart| (chart.digest, chart))
            .collect();
        let all_chunks = charts.values().flat_map(|chart| chunk_names(chart));
        let home = &self.site.scope.agent_namespace;
        let mut chunks = self.site.monitor.watch_state(home, all_chunks);

        // The watch starts first, so that it sees what happens to one chart while the next is being
        // stored.
        chunks.changed().await;
        for chart in charts.values() {
            retry_forever(|| self.charts.prefetch(chart)).await;
        }

        loop {
            let changed = chunks.changed().await;
            for chart in charts.values() {
                if chunk_names(chart).any(|name| changed.contains(&name)) {
                    // Reading checks the digest, and fetches whatever is lost or damaged.
                    retry_forever(|| self.charts.get(chart)).await;
                }
            }
        }
    }
}

fn chunk_names(chart: &ChartRef) -> impl Iterator<Item = String> {
    Blob::from(chart).chunk_names()
}
