//! Why a step failed.

use kube::core::Status;
use kube::core::response::StatusCause;
use towline_model::text::root_cause;
use towline_render::chart;

use super::Redactor;

/// What was being done, in our words, and why it failed, in words that may quote values.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{action}: {cause}")]
pub struct Error {
    pub(super) action: String,
    pub(super) cause: String,
    /// The API server's status, if it answered.
    pub(super) code: Option<u16>,
    /// The fields, if the only fault was that they cannot change.
    pub(super) immutable: Vec<String>,
    /// The fields that the API server found invalid, such as `spec.ports[1].name`.
    pub(super) invalid_fields: Box<[String]>,
    /// The end of a failed pod's log. It can hold anything, so it is no part of the error's text.
    pub log: Option<Box<str>>,
    /// The one that the API server could not call, if that was the fault.
    pub(super) webhook: Option<Box<Webhook>>,
    /// The attempt had applied the release's own webhook configurations by then, or never would have.
    pub(super) past_webhooks: bool,
    /// The attempt changed the cluster, and was taken back.
    pub undone: bool,
    pub(super) is_unusable: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Webhook {
    pub name: String,
    pub host: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(action: impl Into<String>, cause: impl ToString) -> Self {
        Self {
            action: action.into(),
            cause: cause.to_string(),
            code: None,
            immutable: Vec::new(),
            invalid_fields: Box::default(),
            log: None,
            webhook: None,
            past_webhooks: false,
            undone: false,
            is_unusable: false,
        }
    }

    pub fn kube(action: impl Into<String>, error: &kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self {
                code: Some(status.code),
                immutable: immutable_fields(status),
                invalid_fields: validation_causes(status)
                    .iter()
                    .map(|cause| cause.field.clone())
                    .collect(),
                webhook: unreachable_webhook(&status.message),
                ..Self::new(action, &status.message)
            },
            other => Self::new(
                action,
                format!("cannot reach the API server: {}", root_cause(other)),
            ),
        }
    }

    pub(super) fn within(self, context: &str) -> Self {
        Self {
            action: format!("{context}: {}", self.action),
            ..self
        }
    }

    pub(super) fn redacted(self, redactor: &Redactor) -> Self {
        Self {
            action: redactor.masks().apply(&self.action),
            cause: redactor.clean(&self.cause),
            ..self
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code == Some(404)
    }

    /// Whether it is the state itself that is at fault, and not the way to it.
    pub fn is_unusable(&self) -> bool {
        self.is_unusable
    }

    pub(super) fn unusable(action: String, cause: impl ToString) -> Self {
        Self {
            is_unusable: true,
            ..Self::new(action, cause)
        }
    }

    pub fn is_forbidden(&self) -> bool {
        self.code == Some(403)
    }

    pub fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }
}

impl From<chart::Error> for Error {
    fn from(error: chart::Error) -> Self {
        Self::new("cannot read the chart's objects", error)
    }
}

fn validation_causes(status: &Status) -> &[StatusCause] {
    status
        .details
        .as_ref()
        .filter(|_| status.code == 422)
        .map_or(&[], |details| &details.causes)
}

/// The API server has no code for this, so it goes by the phrases that its validation uses.
fn immutable_fields(status: &Status) -> Vec<String> {
    const PHRASES: [&str; 7] = [
        "immutable",
        "may not change",
        "cannot change",
        "may not be changed",
        "updates to statefulset spec",
        "are forbidden",
        "can not be less than",
    ];
    let causes = validation_causes(status);
    let field = |cause: &StatusCause| {
        PHRASES
            .iter()
            .any(|phrase| cause.message.contains(phrase))
            .then(|| cause.field.clone())
    };
    let mut fields = causes
        .iter()
        .map(field)
        .collect::<Option<Vec<_>>>()
        .unwrap_or_default();
    fields.dedup();
    fields
}

fn unreachable_webhook(message: &str) -> Option<Box<Webhook>> {
    let (name, rest) = message
        .split_once("failed calling webhook \"")?
        .1
        .split_once('"')?;
    let host = rest
        .split_once("https://")
        .and_then(|(_, url)| url.split([':', '/']).next())
        .unwrap_or_default();
    Some(Box::new(Webhook {
        name: name.to_owned(),
        host: host.to_owned(),
    }))
}

/// Turns "not found" into `None`.
pub(super) fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
