//! Watches the database and the data directory while the hub runs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use tonic::Status;

use super::change::Change;
use super::{Hub, now};
use crate::store::{self, Damage};

const TICK: Duration = Duration::from_secs(1);
const LEAST_INSPECTION_INTERVAL: Duration = Duration::from_secs(5);
/// One inspection that was slowed by something else must not put the next off for hours.
const LONGEST_INSPECTION_INTERVAL: Duration = Duration::from_secs(600);
/// An inspection reads everything. Resting this many times as long holds it to half a percent of a core.
pub const REST_FACTOR: u32 = 200;
/// The same after damage was met, when the answer is needed soon.
const URGENT_REST_FACTOR: u32 = 4;

pub async fn inspect_regularly(hub: Arc<Hub>) {
    let mut cost = Duration::ZERO;
    loop {
        tokio::time::sleep(TICK.max(cost * URGENT_REST_FACTOR)).await;
        let due = Instant::now()
            + (cost * REST_FACTOR).clamp(LEAST_INSPECTION_INTERVAL, LONGEST_INSPECTION_INTERVAL);
        while hub.store.damage().is_none() && Instant::now() < due {
            if tokio::time::timeout(TICK, hub.store.await_suspicion())
                .await
                .is_ok()
            {
                break;
            }
        }
        let began = Instant::now();
        match hub.store.inspect().await {
            // The time that it waited for a database that is away says nothing of the cost. `beat` reports that.
            Err(store::Error::Database(error)) => {
                tracing::debug!("cannot inspect the database: {error}")
            }
            Err(error) => {
                cost = began.elapsed();
                let outage = error.to_string();
                if hub.outage.send_replace(outage.clone()) != outage {
                    tracing::error!("{outage}");
                }
            }
            Ok(()) => cost = began.elapsed(),
        }
    }
}

/// Returns if SQLite's file is no longer the one that was opened. Only a new process can open another safely.
pub async fn await_lost_file(hub: &Hub) -> anyhow::Error {
    loop {
        tokio::time::sleep(TICK).await;
        if let Err(store::Error::Damaged(lost @ Damage::File { .. })) = hub.store.check_file().await
        {
            let remedy = match hub.store.rescue().await {
                Some(copy) => format!(
                    "all that it held is saved in {}, which can take its place",
                    copy.display()
                ),
                None => "put a sound copy back, or run `towline restore` with a backup".to_owned(),
            };
            return anyhow!(
                "{lost}; {remedy}; delete hub.db-wal and hub.db-shm whenever you replace hub.db"
            );
        }
    }
}

async fn warn(hub: &Arc<Hub>, warnings: &[String]) -> Result<(), Status> {
    let mut change = Change::begin(hub).await?;
    for warning in warnings {
        change.warn("", "KeyFileDamaged", warning).await?;
    }
    change.commit().await
}

/// Keeps the files beside the database as they should be.
pub async fn keep_files(hub: Arc<Hub>) {
    let mut rewinds = hub.store.mirror.news().rewinds;
    let mut reported = Vec::new();
    loop {
        // Sites that the hub refuses are silent, and no rollout must fail or be undone for that.
        if hub.store.mirror.awaits_confirmation() || hub.store.damage().is_some() {
            hub.started.store(now(), Relaxed);
        }
        tokio::time::sleep(TICK).await;
        hub.store.save_mark().await;
        let warnings = hub.data_dir.key_files.keep(&hub.settings.data_dir);
        if warnings != reported && (warnings.is_empty() || warn(&hub, &warnings).await.is_ok()) {
            reported = warnings;
        }
        let seen = hub.store.mirror.news().rewinds;
        if seen != rewinds
            && hub
                .data_dir
                .renew_admin_config(&hub.announced_urls)
                .await
                .is_ok()
        {
            rewinds = seen;
        }
    }
}
