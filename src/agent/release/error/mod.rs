//! The error of every step on a release.
//!
//! An [`Error`] has a text for people and a kind for code. Callers decide by its methods and
//! flags, and never by its text:
//!
//! | The error | What to do |
//! | --- | --- |
//! | `is_unusable_state` | Repeating the call cannot help until a person mends the stored state. |
//! | `was_undone` | Retry slowly, since each attempt disturbs the workload twice. |
//! | `is_api_service_down` | Do without that API if possible. Its objects may still exist. |
//! | `is_conflict` | Read the object again, and retry. |
//! | Any other | Retry with the usual backoff. |

mod api_refusal;
mod conflict;

pub use api_refusal::UnreachableWebhook;
use api_refusal::{ApiRefusal, PATCH_FIELD};
use http::StatusCode;
use towline_model::Remedy;
use towline_model::text::root_cause;
use towline_render::chart;

/// The result of a step on a release.
pub type Result<T> = std::result::Result<T, Error>;

/// What could not be done, and why.
///
/// The text has two parts, because they are redacted differently before they leave the site.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{action}: {cause}")]
pub struct Error {
    /// What failed, in towline's words. Only an object's name in it can come from a Secret.
    pub(crate) action: String,
    /// Why it failed. A chart or the API server may have written this, so it can quote any value.
    pub(crate) cause: String,
    kind: ErrorKind,
    /// The end of a failed pod's log. It can hold anything, so it is no part of the error's text.
    pub log: Option<Box<str>>,
    /// Kubernetes' one word for a pod's or a Job's failure. It is not redacted.
    pub(crate) reason: Option<Box<str>>,
    /// What an operator could allow in order to get past the failure, if anything.
    pub remedy: Option<Box<Remedy>>,
    /// Whether the attempt changed the cluster, and was then rolled back or uninstalled.
    pub was_undone: bool,
    /// Whether the attempt had already applied the release's own webhook configurations, or was
    /// never going to apply them.
    pub(crate) is_past_webhooks: bool,
}

/// The failures that callers tell apart.
#[derive(Debug, Clone)]
enum ErrorKind {
    /// The API server answered a request with an error.
    ApiRefusal(Box<ApiRefusal>),
    /// One of the agent's own Secrets is damaged, or has a format that is too new.
    UnusableState,
    /// The server behind an APIService is down, so nothing is known of its kinds and objects.
    ApiServiceDown,
    /// Anything else, such as a timeout, a failed hook or a chart that does not render.
    Other,
}

impl Error {
    /// Makes an error that reads `action: cause`, and that callers retry in the usual way.
    pub fn new(action: impl Into<String>, cause: impl ToString) -> Self {
        Self {
            action: action.into(),
            cause: cause.to_string(),
            kind: ErrorKind::Other,
            log: None,
            reason: None,
            remedy: None,
            was_undone: false,
            is_past_webhooks: false,
        }
    }

    /// Makes the error for a call to the API server that failed.
    pub fn kube(action: impl Into<String>, error: &kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self {
                kind: ErrorKind::ApiRefusal(Box::new(ApiRefusal::from_status(status))),
                ..Self::new(action, &status.message)
            },
            other => Self::new(
                action,
                format!("cannot reach the API server: {}", root_cause(other)),
            ),
        }
    }

    /// Makes the error for stored state that the agent cannot read.
    pub(crate) fn unusable_state(action: String, cause: impl ToString) -> Self {
        Self {
            kind: ErrorKind::UnusableState,
            ..Self::new(action, cause)
        }
    }

    /// Makes the error for an API version whose APIService is down.
    pub(crate) fn api_service_down(action: String, cause: String) -> Self {
        Self {
            kind: ErrorKind::ApiServiceDown,
            ..Self::new(action, cause)
        }
    }

    /// Puts `context` in front of the text.
    pub(crate) fn context(mut self, context: &str) -> Self {
        self.action = format!("{context}: {}", self.action);
        self
    }

    /// Attaches the end of a failed pod's log.
    pub(crate) fn with_log(mut self, log: Option<Box<str>>) -> Self {
        self.log = log;
        self
    }

    /// Attaches Kubernetes' one word for the failure, which `cause` must also mention.
    pub(crate) fn with_reason(mut self, reason: Option<String>) -> Self {
        self.reason = reason.map(Box::from);
        self
    }

    /// Attaches what an operator could allow in order to get past the failure.
    pub(crate) fn with_remedy(mut self, remedy: Remedy) -> Self {
        self.remedy = Some(Box::new(remedy));
        self
    }

    /// Says that stored state is in the way, which an operator could have set aside.
    pub(crate) fn with_discardable_state(self) -> Self {
        self.with_remedy(Remedy {
            discard_state: true,
            ..Remedy::default()
        })
    }

    /// Whether the failure is due to stored state that an operator could have set aside.
    pub(crate) fn has_discardable_state(&self) -> bool {
        self.remedy
            .as_ref()
            .is_some_and(|remedy| remedy.discard_state)
    }

    /// Whether the stored state itself is at fault, so that reading it again will not help.
    pub fn is_unusable_state(&self) -> bool {
        matches!(self.kind, ErrorKind::UnusableState)
    }

    /// Whether an API version could not be used because its APIService is down.
    pub(crate) fn is_api_service_down(&self) -> bool {
        matches!(self.kind, ErrorKind::ApiServiceDown)
    }

    /// Whether the API server was reached, and answered with an error.
    pub(crate) fn is_api_refusal(&self) -> bool {
        self.api_refusal().is_some()
    }

    /// Whether the API server answered that there is no such object or kind.
    pub fn is_not_found(&self) -> bool {
        self.has_status(StatusCode::NOT_FOUND)
    }

    /// Whether the API server answered that the caller lacks the right.
    pub fn is_forbidden(&self) -> bool {
        self.has_status(StatusCode::FORBIDDEN)
    }

    /// Whether the object already exists, or has changed since it was read.
    pub fn is_conflict(&self) -> bool {
        self.has_status(StatusCode::CONFLICT)
    }

    /// Whether the API server answered that the object fails validation.
    pub(crate) fn is_invalid(&self) -> bool {
        self.has_status(StatusCode::UNPROCESSABLE_ENTITY)
    }

    /// Whether the API server refused a request for what it is, and not because of the moment. It
    /// answers 500 to an apply that does not fit the schema.
    pub(crate) fn is_lasting_refusal(&self) -> bool {
        const PASSING: [StatusCode; 6] = [
            StatusCode::UNAUTHORIZED,
            StatusCode::CONFLICT,
            StatusCode::TOO_MANY_REQUESTS,
            StatusCode::BAD_GATEWAY,
            StatusCode::SERVICE_UNAVAILABLE,
            StatusCode::GATEWAY_TIMEOUT,
        ];
        self.is_api_refusal() && !PASSING.into_iter().any(|status| self.has_status(status))
    }

    /// Whether the result of a patch is not an object of its kind.
    pub(crate) fn is_undecodable_patch(&self) -> bool {
        self.invalid_fields() == [PATCH_FIELD]
    }

    /// Whether the attempt failed before it reached the release's own webhook configurations. If
    /// one of those is what blocked it, the same attempt will be blocked again.
    pub fn came_before_webhooks(&self) -> bool {
        !self.is_past_webhooks
    }

    /// Returns the fields that a write may not change, if the write had no other fault.
    pub(crate) fn immutable_fields(&self) -> &[String] {
        self.api_refusal()
            .map_or(&[], |refusal| &refusal.immutable_fields)
    }

    /// Returns the fields that failed validation, such as `spec.ports[1].name`.
    pub(crate) fn invalid_fields(&self) -> &[String] {
        self.api_refusal()
            .map_or(&[], |refusal| &refusal.invalid_fields)
    }

    /// Returns the fields that the kind's schema lacks, such as `.spec.list[name="x"].b`.
    pub(crate) fn undeclared_fields(&self) -> &[String] {
        self.api_refusal()
            .map_or(&[], |refusal| &refusal.undeclared_fields)
    }

    /// Returns the admission webhook that the API server could not call, if that was the fault.
    pub(crate) fn unreachable_webhook(&self) -> Option<&UnreachableWebhook> {
        self.api_refusal()?.unreachable_webhook.as_ref()
    }

    fn has_status(&self, status: StatusCode) -> bool {
        self.api_refusal()
            .is_some_and(|refusal| refusal.code == status)
    }

    fn api_refusal(&self) -> Option<&ApiRefusal> {
        match &self.kind {
            ErrorKind::ApiRefusal(refusal) => Some(refusal),
            ErrorKind::UnusableState | ErrorKind::ApiServiceDown | ErrorKind::Other => None,
        }
    }
}

impl From<chart::Error> for Error {
    fn from(error: chart::Error) -> Self {
        Self::new("cannot read the chart's objects", error)
    }
}

/// Turns the API server's "not found" into `None`.
pub fn none_if_not_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.is_not_found() => Ok(None),
        Err(error) => Err(error),
    }
}

/// Turns the API server's "forbidden" into `None`.
pub fn none_if_forbidden<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.is_forbidden() => Ok(None),
        Err(error) => Err(error),
    }
}
