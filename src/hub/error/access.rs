//! Errors about callers' rights, and about the hub's own keys.

use std::sync::Arc;

use towline_link::trust::PeerRole;
use towline_model::{OperatorName, OperatorRole};

use crate::store;

/// Why a caller is refused.
#[derive(Debug, Clone, thiserror::Error)]
pub enum AccessError {
    #[error("this call needs {}'s client certificate", with_article(*.needed))]
    NoCertificate { needed: PeerRole },
    /// An agent called the operators' service, or the other way round.
    #[error("this call needs {}'s client certificate", with_article(*.needed))]
    WrongKindOfCertificate { needed: PeerRole },
    #[error("the client certificate has expired by the hub's clock")]
    CertificateExpired,
    #[error("the CA of this certificate has been retired")]
    AuthorityRetired,
    #[error(
        "this operator config was revoked; get a new one with `towline operator create` or \
         `towline hub admin-config`"
    )]
    OperatorRevoked,
    #[error(
        "the hub no longer accepts this identity of cluster {cluster}; its releases keep running, \
         and a new --token enrols it again"
    )]
    SiteRevoked { cluster: String },
    /// No admin has confirmed the caller since the hub was restored. This has the gRPC code of a
    /// revocation, at which an agent keeps its releases, retries, and uses a new token if it can.
    #[error("{0}")]
    Unconfirmed(Arc<store::Error>),
    #[error("this needs the role {needed}, and {operator} has the role {actual}")]
    RoleTooLow {
        operator: OperatorName,
        needed: OperatorRole,
        actual: OperatorRole,
    },
    /// The service was registered without its `Authenticated` wrapper, which is a bug.
    #[error("this call did not pass the guard")]
    NotAuthenticated,
}

fn with_article(role: PeerRole) -> &'static str {
    match role {
        PeerRole::Agent => "an agent",
        PeerRole::Operator => "an operator",
        PeerRole::Replica => "a replica",
    }
}

/// Why a key or a certificate could not be used. Each variant holds its cause.
#[derive(Debug, Clone, thiserror::Error)]
pub enum KeyError {
    #[error("cannot read the hub's keys: {0}")]
    Reload(String),
    /// A CA of the hub could not be parsed or generated.
    #[error("{0}")]
    UnusableAuthority(String),
    /// A caller's signing request could not be parsed or signed.
    #[error("{0}")]
    BadSigningRequest(String),
}
