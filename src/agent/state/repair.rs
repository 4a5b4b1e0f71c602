//! Rebuilds the Secrets of the keys, the status and the assignment from memory, when they are
//! deleted, damaged or put back to an older state.

use tokio::sync::{Notify, watch};

use super::assignment_store::AssignmentStore;
use super::key_store::KeyStore;
use super::keyring::IDENTITY_SECRET;
use super::status_publisher::StatusPublisher;
use crate::release::{Site, StateWatch};
use crate::retry::retry_forever;
use crate::status::LinkState;
use crate::status::site_status::STATUS_SECRET;

/// The task that watches those Secrets.
pub struct StateRepair<'a> {
    pub site: &'a Site,
    pub assignments: &'a AssignmentStore,
    pub keys: &'a KeyStore,
    pub publisher: &'a StatusPublisher<'a>,
    pub link: &'a watch::Sender<LinkState>,
    /// Is notified when a direct read has found another head, which the watch may never show.
    pub head_changed: &'a Notify,
}

impl StateRepair<'_> {
    /// Returns when the stored assignment had been lost or put back, as after a restore of etcd.
    ///
    /// It has been written again by then, but the caller has to read all else about the cluster
    /// afresh.
    pub async fn run(&self) {
        let mut assignment_changes = self.assignments.subscribe();
        let mut keys_and_status = self.watch([IDENTITY_SECRET, STATUS_SECRET].map(str::to_owned));
        let mut assignment_secrets = self.watch(self.assignments.secret_names().await);
        loop {
            tokio::select! {
                changed = keys_and_status.changed() => {
                    self.repair_keys_and_status(changed).await;
                    continue;
                }
                _ = assignment_changes.changed() => {
                    assignment_secrets = self.watch(self.assignments.secret_names().await);
                    continue;
                }
                _ = assignment_secrets.changed() => {}
                () = self.head_changed.notified() => {}
            }

            let was_rewound = retry_forever(|| self.assignments.repair()).await;
            if was_rewound {
                // The next start reads these from the cluster.
                retry_forever(|| self.keys.flush()).await;
                retry_forever(|| self.publisher.repair()).await;
                return;
            }
        }
    }

    fn watch(&self, secret_names: impl IntoIterator<Item = String>) -> StateWatch {
        let home = &self.site.scope.agent_namespace;
        self.site.monitor.watch_state(home, secret_names)
    }

    async fn repair_keys_and_status(&self, changed_secrets: Vec<String>) {
        for name in changed_secrets {
            if name == IDENTITY_SECRET {
                retry_forever(|| self.keys.repair(self.link)).await;
            } else {
                retry_forever(|| self.publisher.repair()).await;
            }
        }
    }
}
