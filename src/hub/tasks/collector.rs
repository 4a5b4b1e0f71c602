//! Keeps the database and the heap from growing with time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use towline_model::Digest;
use towline_model::text::counted;

use crate::error::Result;
use crate::event::NO_CLUSTER;
use crate::images::Images;
use crate::reconciler::{Fleet, Reconciler};
use crate::store::{Store, Tx};

const MAX_COLLECTION_INTERVAL: Duration = Duration::from_secs(600);
/// How old a part must be before it is deleted for being unused. A plan that takes longer than this
/// loses its first parts before it can commit.
const MAX_PART_RETENTION: Duration = Duration::from_secs(6 * 3_600);
/// How long after a commit the heap is trimmed, so that a burst of commits costs one trim.
const TRIM_DELAY: Duration = Duration::from_secs(30);

/// Deletes what nothing has used for the time `retention`.
pub async fn collect_regularly(store: Store, reconciler: Arc<Reconciler>, retention: Duration) {
    loop {
        tokio::time::sleep(MAX_COLLECTION_INTERVAL.min(retention)).await;
        if let Err(error) = collect(&store, &reconciler, retention).await {
            tracing::error!("cannot collect what is no longer needed: {error}");
        }
    }
}

/// Deletes the blobs that nothing uses. It is a task of its own, since a bucket may be slow.
pub async fn collect_images(images: Arc<Images>, retention: Duration) {
    loop {
        tokio::time::sleep(MAX_COLLECTION_INTERVAL.min(retention)).await;
        match images.collect(retention).await {
            Ok(0) => {}
            Ok(count) => tracing::info!("dropped {} that no image uses", counted(count, "blob")),
            Err(error) => tracing::error!("cannot collect the unused blobs: {error}"),
        }
    }
}

async fn collect(store: &Store, reconciler: &Arc<Reconciler>, retention: Duration) -> Result<()> {
    let mut change = reconciler.begin().await?;
    let fleet = reconciler.fleet(&mut change.tx).await?;
    let needed = charts_in_use(&fleet, &change.tx);

    let now = change.now();
    let retention_seconds = retention.as_secs() as i64;
    let dropped = change
        .tx
        .collect_garbage(&needed, now, retention_seconds)
        .await?;
    if dropped > 0 {
        let charts = counted(dropped as usize, "chart");
        let message = format!("dropped {charts} that nothing has used for a while");
        change.note(NO_CLUSTER, "ChartsCollected", &message);
    }
    change.commit().await?;

    let part_retention = retention.min(MAX_PART_RETENTION).as_secs() as i64;
    Ok(store.delete_unused_parts(now - part_retention).await?)
}

/// Returns the charts that a revision has pinned, or that a cluster is assigned.
fn charts_in_use(fleet: &Fleet, tx: &Tx) -> BTreeSet<Digest> {
    let mut digests: BTreeSet<_> = fleet
        .profile_states()
        .flat_map(|state| &state.history.revisions)
        .flat_map(|revision| &revision.content)
        .flat_map(|content| &content.pins)
        .map(|(_, chart)| chart.digest)
        .collect();
    for row in tx.rows() {
        let releases = &row.plan.shared.outline.assignment.releases;
        digests.extend(
            releases
                .iter()
                .map(|release| release.content.encoded_chart().digest),
        );
    }
    digests
}

/// Gives free memory back to the system after commits. A change to a large fleet leaves a sixth of
/// the heap free.
pub async fn trim_heap(store: Store, reconciler: Arc<Reconciler>) {
    let mut changes = store.cache.subscribe();
    loop {
        _ = changes.changed().await;
        tokio::time::sleep(TRIM_DELAY).await;
        store.forget_cached_parts();
        reconciler.retire_workers().await;
        _ = tokio::task::spawn_blocking(towline_render::heap::trim).await;
    }
}
