//! Why there is no link, and how the status of a failed gRPC call becomes such a reason.

use std::convert::Infallible;
use std::error::Error as _;
use std::time::Duration;

use tonic::{Code, Status};
use towline_link::net::{DialError, TlsConfigError};
use towline_model::text::{one_line, root_cause};
use towline_model::{ClusterName, MAX_ASSIGNMENT_BYTES};

use crate::release;

const MAX_STATUS_MESSAGE_BYTES: usize = 1_000;

/// The result of something that runs for as long as the connection does.
pub type ConnectionEnd = Result<Infallible, LinkError>;

/// Why a connection could not be made, or has ended.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("{0}")]
    Dial(#[from] DialError),
    /// The hub itself said no, and will again.
    #[error("the hub refused this agent: {message}")]
    Refused { refusal: Refusal, message: String },
    /// The hub may accept the enrolment later, as when an operator has to approve it.
    #[error("not enrolled yet: {0}")]
    EnrolmentDeferred(String),
    #[error("this cluster has not enrolled as {0}; for that, pass a new --token")]
    NoToken(ClusterName),
    #[error("the link to the hub ended: {0}")]
    Disconnected(#[from] Disconnect),
    /// The site's keys could not be stored.
    #[error("{0}")]
    Storage(#[from] release::Error),
    /// A key or a certificate cannot be used for TLS.
    #[error("{0}")]
    Credentials(TlsConfigError),
}

/// What the hub objected to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// The certificate has expired. The hub may still renew it.
    CertificateExpired,
    /// The hub does not accept this identity or token, as after a revocation.
    PermissionDenied,
    /// The name is taken, or the request is invalid.
    BadRequest,
}

/// Why a connection ended that the hub had not refused.
#[derive(Debug, thiserror::Error)]
pub enum Disconnect {
    /// Holds the cause of a failed call.
    #[error("{0}")]
    CallFailed(String),
    #[error("the hub did not answer")]
    NoAnswer,
    #[error("the hub did not begin with a welcome")]
    NoWelcome,
    #[error("the hub closed the stream")]
    StreamClosed,
    #[error("nothing was heard for {0:?}")]
    Silent(Duration),
    #[error(
        "the assignment is larger than the limit of {} MiB",
        MAX_ASSIGNMENT_BYTES >> 20
    )]
    AssignmentTooLarge,
    #[error("the parts of the assignment do not fit together")]
    AssignmentPartsMismatch,
    #[error("this agent cannot renew its Lease, and makes way for another")]
    FenceClosed,
    #[error("the hub has a new CA, so the agent connects again")]
    NewAuthority,
}

impl LinkError {
    /// Classifies the status of a failed call.
    pub(super) fn from_status(status: Status) -> Self {
        let message = describe(&status);
        let refusal = match status.code() {
            Code::Unauthenticated => Refusal::CertificateExpired,
            Code::PermissionDenied => Refusal::PermissionDenied,
            Code::AlreadyExists | Code::InvalidArgument => Refusal::BadRequest,
            _ => return Disconnect::CallFailed(message).into(),
        };
        Self::Refused { refusal, message }
    }

    /// Classifies the status of a failed enrolment, which the hub can also put off.
    pub(super) fn from_enrolment_status(status: Status) -> Self {
        match status.code() {
            Code::FailedPrecondition | Code::ResourceExhausted => {
                Self::EnrolmentDeferred(describe(&status))
            }
            _ => Self::from_status(status),
        }
    }

    /// Returns what the hub objected to, if it refused the agent.
    pub(super) fn refusal(&self) -> Option<Refusal> {
        match self {
            Self::Refused { refusal, .. } => Some(*refusal),
            _ => None,
        }
    }

    /// Returns whether a hub answered whose CA is not the one that the site expects.
    pub(super) fn is_another_hub(&self) -> bool {
        matches!(self, Self::Dial(error) if error.is_another_hub())
    }
}

/// Returns the transport's error if there is one, and else the hub's message.
fn describe(status: &Status) -> String {
    let cause = match status.source() {
        Some(source) => root_cause(source),
        None => status.message().to_owned(),
    };
    one_line(&cause, MAX_STATUS_MESSAGE_BYTES)
}
