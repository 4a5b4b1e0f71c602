//! The census: what a site has besides its assigned releases.

use serde::{Deserialize, Serialize};

use crate::ReleaseKey;

/// The most nodes that a census lists. Its counts cover all nodes.
pub const MAX_NODES_LISTED: usize = 100;
/// The most unmanaged releases that a census lists.
pub const MAX_UNMANAGED_LISTED: usize = 500;

/// A site's nodes, and its Helm releases that towline does not manage.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Census {
    /// Up to [`MAX_NODES_LISTED`] nodes. Those that are not ready come first.
    pub nodes: Vec<NodeSummary>,
    /// The number of nodes, including those that are not listed.
    pub node_count: u32,
    /// How many of all the nodes are ready.
    pub ready_nodes: u32,
    /// Up to [`MAX_UNMANAGED_LISTED`] releases that towline does not manage.
    pub unmanaged: Vec<UnmanagedRelease>,
    /// Messages about what the agent could not list, or has left out.
    #[serde(rename = "gaps")]
    pub omissions: Vec<String>,
    /// The one of `omissions` which says that the nodes could not be listed. It is `None` if they
    /// could, or if the agent is too old to say.
    #[serde(rename = "nodesGap", skip_serializing_if = "Option::is_none")]
    pub nodes_omission: Option<String>,
}

/// A node and its `Ready` condition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeSummary {
    pub name: String,
    /// Whether the condition is `True`.
    pub ready: bool,
    /// The condition's reason.
    pub reason: String,
    /// The condition's message.
    pub message: String,
    /// When the condition last changed, in Unix seconds by the site's clock.
    pub since: i64,
}

/// A Helm release that someone other than towline installed, as Helm's record describes it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnmanagedRelease {
    pub key: ReleaseKey,
    /// The chart's name.
    pub chart: String,
    /// The chart's version.
    pub version: String,
    /// Helm's revision number.
    pub revision: u32,
    /// Helm's status, such as `deployed`.
    pub status: String,
    /// The controller that manages the release, such as Flux. It is empty if there is none.
    pub manager: String,
}
