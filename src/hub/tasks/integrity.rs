//! Watches the database for damage while the hub runs, and for the failures that only a new process
//! can recover from.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use tokio::time::Instant;

use crate::availability::Availability;
use crate::store::{self, Damage, Store};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const MIN_INSPECTION_INTERVAL: Duration = Duration::from_secs(5);
/// One inspection that was slowed by something else must not put the next off for hours.
const MAX_INSPECTION_INTERVAL: Duration = Duration::from_secs(600);
/// An inspection reads everything. Resting this many times as long as it took holds it to half a
/// percent of a core.
pub const REST_FACTOR: u32 = 200;
/// The rest is only this many times as long after damage was met, when the answer is needed soon.
pub const URGENT_REST_FACTOR: u32 = 4;

/// Checks all tables from time to time, and reports damage that cannot be mended as an outage.
pub async fn inspect_regularly(store: Store, availability: Arc<Availability>) {
    let mut cost = Duration::ZERO;
    loop {
        wait_until_inspection_is_due(&store, cost).await;

        let began = Instant::now();
        match store.inspect().await {
            Ok(()) => cost = began.elapsed(),
            // The time spent waiting for a database that is away says nothing of the cost. The
            // replica's heartbeat reports that outage.
            Err(error) if error.is_unavailable() => {
                tracing::debug!("cannot inspect the database: {error}");
            }
            Err(error) => {
                cost = began.elapsed();
                availability.set_outage(Some(error.to_string()));
            }
        }
    }
}

/// Rests after an inspection that took the time `cost`. Known or suspected damage cuts that short.
async fn wait_until_inspection_is_due(store: &Store, cost: Duration) {
    tokio::time::sleep(POLL_INTERVAL.max(cost * URGENT_REST_FACTOR)).await;

    let rest = (cost * REST_FACTOR).clamp(MIN_INSPECTION_INTERVAL, MAX_INSPECTION_INTERVAL);
    let due = Instant::now() + rest;
    while store.damage().is_none() && Instant::now() < due {
        let suspicion = tokio::time::timeout(POLL_INTERVAL, store.inspection_requested()).await;
        if suspicion.is_ok() {
            return;
        }
    }
}

/// Returns if SQLite's file is no longer the one that was opened. Only a new process can open
/// another one safely.
pub async fn wait_for_lost_database_file(store: &Store) -> anyhow::Error {
    let damage = loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        if let Err(store::Error::Damaged(damage @ Damage::File { .. })) =
            store.check_sqlite_file().await
        {
            break damage;
        }
    };

    let remedy = match store.rescue_sqlite_file().await {
        Some(copy) => format!(
            "all that it held is saved in {}, which can take its place",
            copy.display()
        ),
        None => "put a sound copy back, or run `towline restore` with a backup".to_owned(),
    };
    anyhow!("{damage}; {remedy}; delete hub.db-wal and hub.db-shm whenever you replace hub.db")
}
