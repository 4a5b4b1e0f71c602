//! One Helm release on one API server.
//!
//! The intent goes into the ledger before each operation and every step can be repeated, so an operation
//! may be dropped at any point and the next one finishes the job.

mod api;
mod apply;
mod decide;
mod deploy;
mod discovery;
mod hooks;
mod ledger;
mod lookup;
mod object;
mod record;
mod redact;
mod remove;
mod secrets;
mod session;

pub use api::{ApiServer, Target};
pub use deploy::{Deployed, Source, Survey, deploy, survey};
pub use ledger::Ledger;
pub use object::ObjectRef;
pub use redact::Redactor;
pub use remove::uninstall;
pub use secrets::{StateKind, StateStore, Stored};
pub use session::{Sighting, Tracked, locate};

use crate::model::text::root_cause;

/// What was being done, in our words, and why it failed, in words that may quote values.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{action}: {cause}")]
pub struct Error {
    action: String,
    cause: String,
    /// The API server's status, if it answered.
    code: Option<u16>,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(action: impl Into<String>, cause: impl ToString) -> Self {
        Self { action: action.into(), cause: cause.to_string(), code: None }
    }

    pub fn kube(action: impl Into<String>, error: &kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self { code: Some(status.code), ..Self::new(action, &status.message) },
            other => Self::new(action, format!("cannot reach the API server: {}", root_cause(other))),
        }
    }

    fn within(self, context: &str) -> Self {
        Self { action: format!("{context}: {}", self.action), ..self }
    }

    fn redacted(self, redactor: &Redactor) -> Self {
        Self { cause: redactor.clean(&self.cause), ..self }
    }

    pub fn is_not_found(&self) -> bool {
        self.code == Some(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }
}

/// Turns "not found" into `None`.
fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
