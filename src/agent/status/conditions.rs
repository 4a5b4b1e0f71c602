//! The state of what the leader depends on: its link, its API server and its storage.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::clock::ClockCheck;

/// The state of the link to the hub. It is stored as part of the site's status.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkState {
    pub connected: bool,
    /// Whether the agent has no hub to dial.
    pub offline: bool,
    /// The address that the link uses, or used last.
    pub hub: String,
    /// When the link came up or went down, by the site's clock. It is `None` until it first is up.
    pub since: Option<Timestamp>,
    /// Why the last attempts to connect failed. It is empty if none did.
    pub problem: String,
}

/// The leader's conditions, each of which one task writes and others watch. Clones share them.
#[derive(Clone, Default)]
pub struct Conditions {
    pub link: watch::Sender<LinkState>,
    /// Why the API server cannot be used, or `None` if it can.
    pub api_outage: watch::Sender<Option<String>>,
    /// Why the newest assignment cannot be stored, or `None` if it can.
    pub storage_problem: watch::Sender<Option<String>>,
    pub clock: ClockCheck,
}

impl Conditions {
    /// Returns what keeps the agent from working on its cluster, for the heartbeats to the hub.
    pub fn outage(&self) -> Option<String> {
        let api_outage = self.api_outage.borrow().clone();
        api_outage.or_else(|| self.storage_problem.borrow().clone())
    }
}
