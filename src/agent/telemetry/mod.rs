//! What probes and Prometheus can learn of this process, whether or not it leads. [`Telemetry`]
//! joins the two halves, `readiness` and `metrics`, for the HTTP endpoints.

mod metrics;
mod readiness;

use futures::future::{self, BoxFuture};
pub use metrics::{Counters, LeaderStatus};
pub use readiness::Readiness;
use tokio::sync::watch;
use towline_link::net::endpoints::{NotReady, Observable};

/// The source of `/readyz` and `/metrics`. It lasts for the whole process.
#[derive(Default)]
pub struct Telemetry {
    pub readiness: Readiness,
    pub counters: Counters,
    /// Holds `None` while this agent stands by.
    leader_status: watch::Sender<Option<LeaderStatus>>,
}

impl Telemetry {
    /// Sets what the leader's metrics are read from. Pass `None` when the term ends, which also
    /// stops the Kubernetes watches that the statuses keep alive.
    pub fn set_leader_status(&self, status: Option<LeaderStatus>) {
        self.leader_status.send_replace(status);
    }
}

impl Observable for Telemetry {
    fn readiness(&self) -> Result<(), NotReady> {
        match self.readiness.why_not_ready() {
            Some(reason) => Err(NotReady { reason }),
            None => Ok(()),
        }
    }

    fn metrics(&self) -> BoxFuture<'_, String> {
        let text = metrics::encode(&self.counters, self.leader_status.borrow().as_ref());
        Box::pin(future::ready(text))
    }
}
