//! Stores the assignments that the link receives. Storing is apart from the link, so that an API
//! server which is slow or down does not hold up the heartbeats.

use std::cell::Cell;

use bytes::Bytes;
use tokio::sync::watch;
use towline_link::wire;
use towline_model::{Assignment, ClusterName, ReleaseKey};

use super::assignment::has_removal;
use super::assignment_store::AssignmentStore;
use super::blob_upkeep::BlobUpkeep;
use crate::channels::send_if_changed;
use crate::release::{Error, Ledger, Result, Site, needs_upgrade};
use crate::retry::retry_forever;
use crate::worker::with_advice;

/// How many attempts may fail before the agent looks for the cause and tells the hub.
const TOLERATED_FAILURES: u32 = 3;

/// The task that stores received assignments, and looks after the blobs in between.
pub struct AssignmentIntake<'a> {
    pub site: &'a Site,
    /// The name by which the hub knows this cluster.
    pub cluster: &'a ClusterName,
    pub assignments: &'a AssignmentStore,
    /// The newest assignment from the hub, encoded. It is empty until one has come.
    pub received: &'a watch::Sender<Bytes>,
    /// Receives why that assignment cannot be stored, once the failure has lasted.
    pub storage_problem: &'a watch::Sender<Option<String>>,
    /// Runs only while no received assignment waits to be stored.
    pub upkeep: BlobUpkeep<'a>,
}

impl AssignmentIntake<'_> {
    /// Runs until it is cancelled.
    pub async fn run(&self) {
        let mut arrivals = self.received.subscribe();
        // The link may have received an assignment before this task first ran.
        arrivals.mark_changed();
        loop {
            tokio::select! {
                _ = arrivals.changed() => {}
                () = self.upkeep.run() => {}
            }

            let failures = Cell::new(0);
            retry_forever(|| self.store_newest(&failures)).await;
            send_if_changed(self.storage_problem, None);
        }
    }

    /// Makes one attempt. After an outage, it thus stores whatever is newest by then.
    async fn store_newest(&self, failures: &Cell<u32>) -> Result<()> {
        let encoded = self.received.borrow().clone();
        let Err(mut error) = self.store(&encoded).await else {
            return Ok(());
        };

        failures.set(failures.get().saturating_add(1));
        if failures.get() > TOLERATED_FAILURES {
            error = self.handle_blocking_webhook(error, &encoded).await;
            let mut problem = format!("the agent cannot store its new assignment: {error}");
            if let Some(remedy) = &error.remedy
                && let Some(key) = self.first_changed_release(&encoded)
            {
                problem = with_advice(&problem, self.cluster, &key, remedy);
            }
            send_if_changed(self.storage_problem, Some(problem));
        }
        Err(error)
    }

    /// Returns a release or a removal that waits for the offered assignment to be stored.
    fn first_changed_release(&self, encoded: &[u8]) -> Option<ReleaseKey> {
        let offered = wire::decode_assignment(encoded).ok()?;
        let stored_counter = self.assignments.current().assignment.stamp.counter;
        let releases = offered.releases.into_iter();
        let removals = offered.removals.into_iter();
        releases
            .map(|release| (release.key, release.generation))
            .chain(removals.map(|removal| (removal.key, removal.generation)))
            .find(|(_, generation)| *generation > stored_counter)
            .map(|(key, _)| key)
    }

    async fn store(&self, encoded: &[u8]) -> Result<()> {
        if encoded.is_empty() {
            return Ok(());
        }
        match wire::decode_assignment(encoded) {
            Ok(assignment) => {
                self.assignments.accept(encoded, assignment, None).await?;
            }
            Err(error) => tracing::error!(
                "the hub sent an assignment that cannot be read, so the stored one stands: {error}"
            ),
        }
        Ok(())
    }

    /// Adds to `error` the name of the webhook that caused it, if one did.
    ///
    /// A release's dead webhook can block even the assignment that would fix or remove that
    /// release. In that case the webhook is deleted. So is one that a new remedy names.
    async fn handle_blocking_webhook(&self, error: Error, encoded: &[u8]) -> Error {
        let site = self.site;
        let Some(blocker) = site.find_blocking_webhook(&error).await else {
            return error;
        };

        let stored = self.assignments.current().assignment.clone();
        let offered = wire::decode_assignment(encoded).unwrap_or_default();
        for assigned in &offered.remedies {
            if !stored.remedies.contains(assigned) {
                let key = site.scope.to_cluster_key(&assigned.key);
                site.delete_webhook_by_remedy(&key, &blocker, &assigned.remedy)
                    .await;
            }
        }
        if let Some(owner) = blocker.owner()
            && let Ok(Some(ledger)) = Ledger::find(&site.store, &owner).await
            && blocker.belongs_to(&owner, &ledger)
            && upgrades_or_removes(&stored, &offered, &site.scope.to_hub_key(owner.clone()))
        {
            site.delete_blocking_webhook(&owner, &blocker).await;
        }
        blocker.explain(error)
    }
}

/// Returns whether going from `stored` to `offered` upgrades or removes a release.
fn upgrades_or_removes(stored: &Assignment, offered: &Assignment, key: &ReleaseKey) -> bool {
    let is_upgraded = match (stored.release(key), offered.release(key)) {
        (Some(old), Some(new)) => needs_upgrade(old, new),
        _ => false,
    };
    is_upgraded || has_removal(offered, key)
}
