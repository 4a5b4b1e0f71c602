//! Keeps the census up to date: the nodes of the site, and the Helm releases that others manage.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use towline_link::wire;
use towline_model::{Census, ReleaseKey, ReleaseState};

use crate::channels::send_if_changed;
use crate::release::{CensusObservations, RecordSummaryCache, Site};
use crate::status::StatusTable;

/// The pause after a change, so that changes which come together are counted once.
const DEBOUNCE: Duration = Duration::from_secs(2);
/// The same pause while there is no census at all yet.
const FIRST_DEBOUNCE: Duration = Duration::from_millis(100);
/// Who manages a release can change with nothing to show for it in a watch.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(120);

/// The task that takes the census.
pub struct CensusTaker<'a> {
    pub site: &'a Site,
    pub statuses: &'a StatusTable,
    /// Receives each census, for the link and for receipts. It holds `None` until the first.
    pub census: &'a watch::Sender<Option<Census>>,
}

impl CensusTaker<'_> {
    /// Runs until it is cancelled.
    pub async fn run(&self) {
        let sightings = watch::Sender::<CensusObservations>::default();
        tokio::select! {
            biased;
            () = Box::pin(self.site.watch_for_census(&sightings)) => {}
            () = Box::pin(self.count_at_each_change(&sightings)) => {}
        }
    }

    async fn count_at_each_change(&self, sightings: &watch::Sender<CensusObservations>) {
        let mut sighting_changes = sightings.subscribe();
        let mut status_changes = self.statuses.subscribe();
        let mut readings = RecordSummaryCache::default();
        loop {
            sighting_changes.mark_unchanged();
            let managed = self.managed_releases();
            let is_managed = |key: &ReleaseKey| managed.contains(key);
            let counting = self.site.take_census(sightings, is_managed, &mut readings);
            if let Some(census) = counting.await {
                send_if_changed(self.census, Some(wire::bounded_census(census)));
            }

            let managed_changed = async {
                while status_changes.changed().await.is_ok() && self.managed_releases() == managed {
                    sleep(DEBOUNCE).await;
                }
            };
            tokio::select! {
                _ = sighting_changes.changed() => {}
                () = managed_changed => {}
                () = sleep(RECOUNT_INTERVAL) => {}
            }

            let has_census = self.census.borrow().is_some();
            sleep(if has_census { DEBOUNCE } else { FIRST_DEBOUNCE }).await;
        }
    }

    /// Returns the releases that are this agent's, by their keys in the cluster. A release that was
    /// blocked before the agent installed anything is still someone else's.
    fn managed_releases(&self) -> BTreeSet<ReleaseKey> {
        let mut managed = BTreeSet::new();
        for (key, status) in self.statuses.report().releases {
            let is_inactive = matches!(status.state, ReleaseState::Blocked | ReleaseState::Removed);
            if status.installed.is_some() || !is_inactive {
                managed.insert(self.site.scope.to_cluster_key(&key));
            }
        }
        managed
    }
}
