//! The ways in which a call to the hub can fail. This is where a gRPC status becomes a typed error.

use std::error::Error;
use std::io;
use std::path::PathBuf;

use tonic::{Code, Status};
use towline_model::text::root_cause;
use towline_model::{Invalid, UNCONFIRMED_METADATA_KEY};
use towline_render::yaml;

use crate::net::{InvalidHubUrl, TlsConfigError};
use crate::trust::{self, OperatorConfig};

/// A cause that is only ever shown, and never matched on.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// Why the hub gave no usable answer.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The operator config is missing or wrong, so no connection was tried.
    #[error(
        "cannot use the operator config {}: {problem}; \
         point --config or TOWLINE_CONFIG at the hub's admin.yaml",
        path.display()
    )]
    Config { path: PathBuf, problem: ConfigError },
    #[error(transparent)]
    Unreachable(#[from] Unreachable),
    #[error(transparent)]
    Unconfirmed(Unconfirmed),
    /// The hub does not have the gRPC method.
    #[error("the hub is too old for this command; upgrade it")]
    HubTooOld,
    /// The hub refused the call or failed at it. The text is the hub's own.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    InvalidSelector(Invalid),
    /// A chart archive that the hub sent does not have the digest that was asked for.
    #[error("the hub's copy of the chart {name} {version} is damaged; push it again")]
    DamagedChart { name: String, version: String },
    /// The key for a new operator config could not be made.
    #[error(transparent)]
    NewKey(#[from] trust::TrustError),
}

/// The hub could not be reached, or the connection broke. The same call may work later.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(pub String);

/// The hub refused a change that it would accept with a confirmation.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Unconfirmed {
    message: String,
    /// What the change would do, without the advice to pass `--yes`.
    pub effect: String,
}

/// What is wrong with an operator config.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error(transparent)]
    Yaml(#[from] yaml::Error),
    #[error("it is not an operator config, with hubs, ca, certificate and key")]
    WrongFields,
    #[error("its apiVersion is not {}", OperatorConfig::API_VERSION)]
    WrongApiVersion,
    #[error(transparent)]
    HubUrl(#[from] InvalidHubUrl),
    /// The CA, the certificate or the key is unusable.
    #[error("{0}")]
    Credentials(TlsConfigError),
}

impl From<Status> for ClientError {
    fn from(status: Status) -> Self {
        let message = status.message().to_owned();
        if let Some(effect) = unconfirmed_effect(&status) {
            return Self::Unconfirmed(Unconfirmed { message, effect });
        }

        // A status has a source only if tonic made it on this side, from a transport error.
        if let Some(cause) = status.source() {
            let cause = describe_break(cause);
            return Unreachable(format!("the connection to the hub broke: {cause}")).into();
        }

        match status.code() {
            Code::Unavailable => Unreachable(message).into(),
            Code::Unimplemented => Self::HubTooOld,
            _ => Self::Refused(message),
        }
    }
}

/// Says why a connection broke. For a hub that has died, rustls's own text is a link to its manual.
fn describe_break(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let is_closed = causes
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == io::ErrorKind::UnexpectedEof);
    if is_closed {
        return "the other end closed it".to_owned();
    }
    root_cause(error)
}

/// Returns the effect that the hub attaches to a refusal which a confirmation would lift. A hub
/// that predates this metadata sends none, so its refusal is an ordinary one.
fn unconfirmed_effect(status: &Status) -> Option<String> {
    let value = status.metadata().get_bin(UNCONFIRMED_METADATA_KEY)?;
    let bytes = value.to_bytes().ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
