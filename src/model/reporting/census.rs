//! What a site has besides its assigned releases.

use serde::{Deserialize, Serialize};

use super::ReleaseKey;

pub const MAX_NODES_LISTED: usize = 100;
pub const MAX_UNMANAGED_LISTED: usize = 500;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Census {
    /// Those that are not ready first.
    pub nodes: Vec<NodeSummary>,
    pub node_count: u32,
    pub ready_nodes: u32,
    pub unmanaged: Vec<UnmanagedRelease>,
    /// What the agent could not list, or has left out.
    pub gaps: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeSummary {
    pub name: String,
    pub ready: bool,
    pub reason: String,
    pub message: String,
    /// By the site's clock.
    pub since: i64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnmanagedRelease {
    pub key: ReleaseKey,
    pub chart: String,
    pub version: String,
    pub revision: u32,
    pub status: String,
    /// The controller that manages it; empty if there is none.
    pub manager: String,
}
