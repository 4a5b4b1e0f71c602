//! Keeps the database and the heap from growing with time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tonic::Status;
use towline_model::text::counted;

use super::change::Change;
use super::{Hub, now};

const INTERVAL: Duration = Duration::from_secs(600);
const TRIM_DELAY: Duration = Duration::from_secs(30);

async fn collect(hub: &Arc<Hub>) -> Result<(), Status> {
    let mut change = Change::begin(hub).await?;
    let fleet = hub.fleet(&mut change.tx).await?;
    let rows = change.tx.rows();
    let revisions = fleet
        .planner
        .courses()
        .flat_map(|course| &course.history.revisions)
        .flat_map(|revision| &revision.content);
    let assigned = rows
        .iter()
        .flat_map(|row| &row.placement.shape.outline.assignment.releases)
        .map(|release| &release.chart);
    let needed = BTreeSet::from_iter(
        revisions
            .flat_map(|content| &content.pins)
            .map(|(_, chart)| chart)
            .chain(assigned)
            .map(|chart| chart.digest),
    );
    let dropped = change
        .tx
        .collect(&needed, now(), hub.settings.retention.as_secs() as i64)
        .await?;
    if dropped > 0 {
        change.note(
            "",
            "ChartsCollected",
            &format!(
                "dropped {} that nothing has used for a while",
                counted(dropped as usize, "chart")
            ),
        );
    }
    change.commit().await
}

pub async fn run(hub: Arc<Hub>) {
    loop {
        tokio::time::sleep(INTERVAL.min(hub.settings.retention)).await;
        if let Err(status) = collect(&hub).await {
            tracing::error!(
                "cannot collect what is no longer needed: {}",
                status.message()
            );
        }
    }
}

/// A change to a large fleet leaves a sixth of the heap free.
pub async fn trim_heap(hub: Arc<Hub>) {
    let mut news = hub.store.mirror.subscribe();
    loop {
        _ = news.changed().await;
        tokio::time::sleep(TRIM_DELAY).await;
        _ = tokio::task::spawn_blocking(towline_render::heap::trim).await;
    }
}
