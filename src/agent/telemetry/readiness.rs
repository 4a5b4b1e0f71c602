//! Decides whether the agent's pod is ready.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::watch;

/// What the agent has yet to show before it is ready.
///
/// An agent that has once been ready stays so, since restarting or replacing it would end no
/// outage.
#[derive(Default)]
pub struct Readiness {
    has_reached_api_server: AtomicBool,
    /// Why this new version of the agent has not passed its self-upgrade check yet.
    unproven: watch::Sender<Option<String>>,
}

impl Readiness {
    /// Records that the API server has answered.
    pub fn note_api_server_reached(&self) {
        self.has_reached_api_server.store(true, Relaxed);
    }

    /// Records why the self-upgrade check has not passed, or with `None` that it has.
    pub fn set_unproven(&self, reason: Option<String>) {
        self.unproven.send_replace(reason);
    }

    /// Returns whether this agent still has to pass its self-upgrade check.
    pub fn is_unproven(&self) -> bool {
        self.unproven.borrow().is_some()
    }

    /// Waits until the self-upgrade check has passed.
    pub async fn wait_until_proven(&self) {
        _ = self.unproven.subscribe().wait_for(Option::is_none).await;
    }

    /// Returns `None` if the agent is ready.
    pub fn why_not_ready(&self) -> Option<String> {
        if self.has_reached_api_server.load(Relaxed) {
            self.unproven.borrow().clone()
        } else {
            Some("it has not reached the API server yet".to_owned())
        }
    }
}
