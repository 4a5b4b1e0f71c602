//! Keeps the census that the hub and receipts are given.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::watch;
use towline_link::wire;
use towline_model::{ReleaseKey, ReleaseState};

use super::Agent;
use crate::release::{Readings, Sightings};

/// Changes that come together are counted once.
const DELAY: Duration = Duration::from_secs(2);
/// Who manages a release can change with nothing to show for it in a watch.
const INTERVAL: Duration = Duration::from_secs(120);

/// One that is blocked before it has run is still someone else's.
fn managed(agent: &Agent) -> BTreeSet<ReleaseKey> {
    let releases = agent.board.report().releases.into_iter();
    let own = releases.filter(|(_, status)| {
        status.installed.is_some()
            || !matches!(status.state, ReleaseState::Blocked | ReleaseState::Removed)
    });
    own.map(|(key, _)| agent.site.seat.local(&key)).collect()
}

pub async fn run(agent: &Agent) {
    let sightings = watch::Sender::<Sightings>::default();
    let counting = async {
        let mut seen = sightings.subscribe();
        let mut board = agent.board.subscribe();
        let mut readings = Readings::default();
        loop {
            seen.mark_unchanged();
            let own = managed(agent);
            if let Some(census) = agent
                .site
                .take_census(&sightings, |key| own.contains(key), &mut readings)
                .await
            {
                let census = Some(wire::bounded_census(census));
                agent
                    .census
                    .send_if_modified(|known| std::mem::replace(known, census) != *known);
            }
            let reassigned = async {
                while board.changed().await.is_ok() && managed(agent) == own {
                    tokio::time::sleep(DELAY).await;
                }
            };
            tokio::select! {
                _ = seen.changed() => {}
                () = reassigned => {}
                () = tokio::time::sleep(INTERVAL) => {}
            }
            let is_first = agent.census.borrow().is_none();
            tokio::time::sleep(if is_first { DELAY / 20 } else { DELAY }).await;
        }
    };
    tokio::join!(
        Box::pin(agent.site.watch_surroundings(&sightings)),
        Box::pin(counting)
    );
}
