//! Why a call or a background step failed. [`Error`] wraps one enum for each area.
//!
//! An error's text is what the operator or the agent reads. `services/status.rs` chooses its gRPC
//! code, so a new variant needs an arm there. Errors can be cloned, because one failed transaction
//! fails every report in it. That is why an error from another crate is kept as text.

mod access;
mod bypass;
mod command;
mod enrolment;
mod image;
mod link;
mod peer;
mod planning;

use std::sync::Arc;

pub use access::{AccessError, KeyError};
pub use bypass::BypassError;
pub use command::{BundleError, CommandError, ManifestError, UnblockError};
pub use enrolment::{ApprovalError, EnrolmentError, TokenProblem};
pub use image::{FetchError, ImageError};
pub use link::{AgentCallError, LinkError, TunnelError};
pub use peer::PeerError;
pub use planning::PlanningError;
use towline_model::Invalid;

use crate::store;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any failure of a running hub.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The database failed or is damaged. This was logged when the error was made.
    #[error("{0}")]
    Store(Arc<store::Error>),
    /// The database refused a credential that no admin has confirmed since the hub was restored.
    #[error("{0}")]
    UnconfirmedCredential(Arc<store::Error>),
    /// A name, label or other value in a request breaks a rule.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("the hub is stopping")]
    ShuttingDown,
    /// `chart` is a digest, or a name and a version.
    #[error(
        "the hub's copy of the chart {chart}, in its table chart_parts, is damaged or missing; \
         unless its repository still has it, push it again with `towline chart push`"
    )]
    DamagedArchive { chart: String },
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Enrolment(#[from] EnrolmentError),
    #[error(transparent)]
    Approval(#[from] ApprovalError),
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error(transparent)]
    Tunnel(#[from] TunnelError),
    #[error(transparent)]
    Peer(#[from] PeerError),
    #[error(transparent)]
    Planning(#[from] PlanningError),
    #[error(transparent)]
    Command(#[from] CommandError),
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    #[error(transparent)]
    Bypass(#[from] BypassError),
    #[error(transparent)]
    Bundle(#[from] BundleError),
    #[error(transparent)]
    Image(#[from] ImageError),
}

impl Error {
    /// Returns whether the database is out of reach, which may pass by itself.
    pub fn is_database_unavailable(&self) -> bool {
        matches!(self, Self::Store(error) if error.is_unavailable())
    }
}

/// This conversion logs a failure of the database. The hub's own log thus shows each failure once,
/// whether it then goes to one caller, to a whole batch of agents, or to a task that just retries.
impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        if matches!(error, store::Error::Unconfirmed(..)) {
            return Self::UnconfirmedCredential(Arc::new(error));
        }
        tracing::error!("{error}");
        Self::Store(Arc::new(error))
    }
}
