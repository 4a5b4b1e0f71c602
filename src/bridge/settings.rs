//! What the bridge is started with.

use std::time::Duration;

use serde_json::Value;

/// How the agent is installed in the Cluster API clusters that ask for it.
pub struct BridgeSettings {
    /// Values for agent-chart, such as the image.
    pub agent_values: Value,
    /// How long the join token of such a cluster can be used. One that expires is replaced.
    pub token_ttl: Duration,
}
