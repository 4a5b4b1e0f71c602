//! Errors about agents' links, and about what travels over them.

use std::time::Duration;

use towline_model::{ClusterName, Digest};

/// Why a link ends, or why another call of an agent is refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("the connection ended")]
    Closed,
    #[error("no heartbeat for {0:?}")]
    Silent(Duration),
    #[error("a message of {bytes} bytes is too large; the limit is {limit} bytes")]
    MessageTooLarge { bytes: usize, limit: usize },
    #[error("the hub has no room for more sites; raise its limit on open files, or add a replica")]
    HubFull,
    #[error("the first message must be Hello")]
    NoHello,
    #[error("a newer connection has replaced this one")]
    Replaced,
    /// The cluster has a live link, and the newcomer said that it gives way to one.
    #[error("another agent of this cluster leads now")]
    OtherLeader,
    #[error(
        "another agent is connected as cluster {cluster}, so this one is taken for a clone; give \
         it a --cluster-name and a --token of its own"
    )]
    CloneRefused { cluster: String },
    #[error("the hub's database was put back")]
    DatabaseRewound,
    #[error("the CA of its certificate has been retired")]
    AuthorityRetired,
    #[error("the agent reports more releases than the limit of {limit}")]
    TooManyReleases { limit: usize },
    #[error("charts and images go only to the agent that holds the cluster's link")]
    NotLinkHolder,
    #[error("the chart {digest} is not assigned to {cluster}")]
    ChartNotAssigned {
        digest: Digest,
        cluster: ClusterName,
    },
    #[error("nobody waits for that preview")]
    UnknownPreview,
}

/// Why a probe, a preview or a call for a tunnel got no useful answer from an agent.
#[derive(Debug, Clone, thiserror::Error)]
pub enum AgentCallError {
    #[error("the agent does not read what the hub sends")]
    NotReading,
    #[error("the agent does not answer")]
    NoAnswer,
    #[error("the agent disconnected before it answered")]
    Disconnected,
    #[error("the agent did not answer within {} s", .0.as_secs())]
    TimedOut(Duration),
    #[error("the hub that the agent is connected to did not answer")]
    ReplicaSilent,
    /// The request could not be passed between replicas. This holds the cause.
    #[error("{0}")]
    Forwarding(String),
    /// The agent, or the replica that has its link, answered with this error.
    #[error("{0}")]
    Remote(String),
}

/// Why a tunnel could not be opened.
#[derive(Debug, Clone, thiserror::Error)]
pub enum TunnelError {
    #[error("the cluster {cluster} is not connected")]
    NotConnected { cluster: String },
    #[error(
        "the site {cluster} does not allow tunnels; its agent needs --allow-tunnel, which is \
         allowTunnel in agent-chart"
    )]
    NotAllowed { cluster: String },
    #[error(transparent)]
    AgentUnreachable(AgentCallError),
    #[error("the agent of {cluster} did not open the tunnel within {timeout:?}; its log says why")]
    AgentTimedOut { cluster: String, timeout: Duration },
    #[error("nobody waits for that tunnel")]
    UnknownTicket,
    #[error("this hub cannot reach the one that has the operator; see its log")]
    ReplicaUnreachable,
    #[error("the first message did not come")]
    NoFirstMessage,
}
