//! Notices an API server that has stopped answering. Watches cannot, since a hung server leaves
//! them open and silent.

use std::time::Duration;

use tokio::sync::{Notify, watch};
use towline_render::heap;

use crate::channels::send_if_changed;
use crate::leadership::Fence;
use crate::release::{self, StateStore};
use crate::state::AssignmentStore;
use crate::state::head::AssignmentHead;

const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const CHECK_TIMEOUT: Duration = Duration::from_secs(15);

/// Why the agent cannot use its API server.
#[derive(Debug, thiserror::Error)]
enum OutageCause {
    #[error(transparent)]
    ReadFailed(#[from] release::Error),
    #[error("no answer within {} s", CHECK_TIMEOUT.as_secs())]
    TimedOut,
    #[error("it cannot renew its Lease")]
    FenceClosed,
}

/// The task that tries the API server every few seconds.
pub struct ApiServerCheck<'a> {
    pub store: &'a StateStore,
    pub assignments: &'a AssignmentStore,
    pub fence: &'a Fence,
    /// Receives the result of each check.
    pub outage: &'a watch::Sender<Option<String>>,
    /// Is notified when the stored assignment is not the one in memory.
    pub head_changed: &'a Notify,
}

impl ApiServerCheck<'_> {
    /// Runs until it is cancelled.
    pub async fn run(&self) {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            // This is the leader's most frequent timer, so it also gives free memory back.
            heap::trim();

            let cause = self.check().await.err();
            let outage = cause.map(|cause| format!("the agent cannot use its API server: {cause}"));
            send_if_changed(self.outage, outage);
        }
    }

    /// Reads a Secret of the agent's own, which also needs the server's storage and the agent's
    /// rights.
    async fn check(&self) -> Result<(), OutageCause> {
        let reading = tokio::time::timeout(CHECK_TIMEOUT, AssignmentHead::read(self.store));
        let (_, head) = reading.await.map_err(|_| OutageCause::TimedOut)??;

        // After a restore of etcd, a watch can wait for ever for a version that is now in the
        // future, so only this read would show that the assignment has gone back.
        let stored_stamp = head.map(|head| head.stamp).unwrap_or_default();
        if stored_stamp != self.assignments.current().assignment.stamp {
            self.head_changed.notify_one();
        }

        if self.fence.is_open() {
            Ok(())
        } else {
            Err(OutageCause::FenceClosed)
        }
    }
}
