//! Errors of the calls between replicas.

/// Why a replica did not do the planning work that another handed to it.
#[derive(Debug, Clone, thiserror::Error)]
pub enum PeerError {
    #[error(
        "the caller runs towline {caller} and the called replica {called}, whose templates could \
         render differently"
    )]
    OtherVersion { caller: String, called: String },
    #[error("another process now has the address of the replica that was called")]
    OtherReplica,
    #[error("the replica does not take planning work yet")]
    NotReady,
    #[error("a request or an answer between replicas is larger than the limit of 64 MiB")]
    TooLarge,
    #[error("a request or an answer between replicas was cut short")]
    CutShort,
    /// This holds the cause.
    #[error("{0}; check that replica's --peer-address")]
    Unreachable(String),
    #[error("the other replica has fallen silent")]
    Silent,
    #[error("the other replica has just failed, and is left out for a while")]
    LeftOut,
    /// The called replica runs another version. This holds what it said.
    #[error("{0}")]
    Incompatible(String),
    /// The connection broke, or the called replica answered with an error. This holds the cause.
    #[error("{0}")]
    Failed(String),
}
