//! Why an object could not be brought in step with the hub.

use towline_agent::release;
use towline_link::client::{ClientError, Unconfirmed};

pub type Result<T> = std::result::Result<T, BridgeError>;

/// A failure that concerns one object. It can be cloned, so that a pass can remember it and need
/// not repeat the call.
#[derive(Debug, Clone, thiserror::Error)]
pub enum BridgeError {
    /// The hub could not be asked. Asking again may work.
    #[error("{0}")]
    HubUnreachable(String),
    /// The hub would take the change with a confirmation.
    #[error(transparent)]
    Unconfirmed(Unconfirmed),
    /// Holds the hub's reason.
    #[error("{0}")]
    HubRefused(String),
    #[error("it was deleted at the hub")]
    DeletedAtHub,

    #[error(transparent)]
    ManagementCluster(#[from] release::Error),
    /// An object that the bridge wants to create is not a Kubernetes object.
    #[error("{0}")]
    InvalidObject(String),
    /// The templates in the names that a profile refers to could not be run.
    #[error("{0}")]
    NameTemplates(String),
    #[error(
        "the Secret {namespace}/{name} holds a cluster's credentials, which the hub is never given"
    )]
    ClusterCredentials { namespace: String, name: String },

    #[error("this cluster has no ClusterResourceSets; enable them in Cluster API")]
    NoClusterResourceSets,
    #[error("the {kind} {object} belongs to something else; delete it")]
    OwnedByAnother { kind: String, object: String },
    /// agent-chart could not be rendered.
    #[error("{0}")]
    AgentChart(String),
    /// Repeats why installing the agent failed, until that is tried again.
    #[error("{0}")]
    AgentInstallFailedRecently(String),
}

impl From<ClientError> for BridgeError {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Unconfirmed(unconfirmed) => Self::Unconfirmed(unconfirmed),
            ClientError::Unreachable(cause) => Self::HubUnreachable(cause.to_string()),
            refusal => Self::HubRefused(refusal.to_string()),
        }
    }
}

impl BridgeError {
    /// Returns whether an object in the management cluster had changed since it was read.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::ManagementCluster(error) if error.is_conflict())
    }

    /// Returns whether an object in the management cluster had been deleted since it was read.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::ManagementCluster(error) if error.is_not_found())
    }
}
