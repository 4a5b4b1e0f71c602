//! Connections to registries, with the logins that `docker login` or `podman login` has stored.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use docker_credential::DockerCredential;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use towline_link::net::is_loopback;
use towline_model::text::root_cause;

use crate::source;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// With no byte moving.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(120);

/// Why a registry did not give what was asked of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// It says that it has no such image.
    Absent,
    Denied,
    /// No registry answered.
    Unreachable,
    /// It has a fault, or limits the rate.
    Unavailable,
    /// It has the image, which cannot be used.
    Broken,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub failure: Failure,
    message: String,
}

impl Error {
    pub fn new(failure: Failure, message: impl Into<String>) -> Self {
        Self {
            failure,
            message: message.into(),
        }
    }
}

fn failure_of(error: &OciDistributionError) -> Failure {
    let codes = match error {
        OciDistributionError::RegistryError { envelope, .. } => &envelope.errors[..],
        _ => &[],
    };
    let is_invalid =
        |code: &OciErrorCode| matches!(code, OciErrorCode::NameInvalid | OciErrorCode::TagInvalid);
    match error {
        _ if source::is_denied(error) => Failure::Denied,
        _ if source::is_not_found(error) || codes.iter().any(|error| is_invalid(&error.code)) => {
            Failure::Absent
        }
        OciDistributionError::RequestError(_) => Failure::Unreachable,
        _ => Failure::Unavailable,
    }
}

#[derive(Clone)]
pub(super) struct Registry {
    pub client: Client,
    pub auth: RegistryAuth,
}

impl Registry {
    pub fn explain(&self, error: OciDistributionError) -> Error {
        let failure = failure_of(&error);
        let message = match (failure, error) {
            (Failure::Absent, _) => "the registry does not have it".to_owned(),
            (Failure::Denied, _) if self.auth == RegistryAuth::Anonymous => {
                "the registry wants a login, or does not have it; use `docker login`".to_owned()
            }
            (Failure::Denied, _) => {
                "the registry refused the login that is stored for it, or does not have it"
                    .to_owned()
            }
            (_, OciDistributionError::RequestError(error)) if error.is_connect() => format!(
                "cannot reach the registry: {}; if it has no TLS or a private CA, see --insecure-registry",
                root_cause(&error)
            ),
            (_, other) => source::describe(other),
        };
        Error::new(failure, message)
    }

    /// No call may wait for ever.
    pub async fn call<T>(
        &self,
        call: impl Future<Output = Result<T, OciDistributionError>>,
    ) -> Result<T, Error> {
        tokio::time::timeout(STALL_TIMEOUT, call)
            .await
            .map_err(|_| Error::new(Failure::Unreachable, "the registry does not answer"))?
            .map_err(|error| self.explain(error))
    }
}

fn stored_login(host: &str) -> RegistryAuth {
    let host = if host == "index.docker.io" {
        "https://index.docker.io/v1/"
    } else {
        host
    };
    match docker_credential::get_credential(host)
        .or_else(|_| docker_credential::get_podman_credential(host))
    {
        Ok(DockerCredential::UsernamePassword(username, password)) => {
            RegistryAuth::Basic(username, password)
        }
        Ok(DockerCredential::IdentityToken(_)) | Err(_) => RegistryAuth::Anonymous,
    }
}

#[derive(Default)]
pub struct Registries {
    /// As in Docker, these and those on loopback may have any certificate, or no TLS at all.
    insecure: Vec<String>,
    open: HashMap<String, Registry>,
    /// Each of these has cost one time-out, and is not waited for again.
    unreachable: HashMap<String, Error>,
    /// These have issued a token or served an image.
    admitted: HashSet<String>,
}

impl Registries {
    pub fn new(insecure: Vec<String>) -> Self {
        Self {
            insecure,
            ..Self::default()
        }
    }

    pub(super) fn has_admitted(&self, image: &Reference) -> bool {
        self.admitted.contains(image.resolve_registry())
    }

    pub(super) fn note_admitted(&mut self, image: &Reference) {
        self.admitted.insert(image.resolve_registry().to_owned());
    }

    /// `is_plain` if it is known to have no TLS.
    pub(super) async fn open(
        &mut self,
        image: &Reference,
        operation: RegistryOperation,
        is_plain: bool,
    ) -> Result<Registry, Error> {
        let host = image.resolve_registry();
        if let Some(registry) = self.open.get(host) {
            return Ok(registry.clone());
        }
        if let Some(error) = self.unreachable.get(host) {
            return Err(error.clone());
        }
        let is_insecure = self.insecure.iter().any(|known| known == host)
            || is_loopback(host.rsplit_once(':').map_or(host, |(name, _)| name));
        let connect = async |protocol| {
            let config = ClientConfig {
                protocol,
                accept_invalid_certificates: is_insecure,
                use_monolithic_push: true,
                connect_timeout: Some(CONNECT_TIMEOUT),
                user_agent: source::USER_AGENT,
                ..ClientConfig::default()
            };
            let client = Client::try_from(config).map_err(|error| {
                Error::new(
                    Failure::Unavailable,
                    format!("cannot set up TLS: {}", root_cause(&error)),
                )
            })?;
            let registry = Registry {
                client,
                auth: stored_login(host),
            };
            // Left to itself, the client hides a failed login and goes on without one.
            let token = registry
                .call(registry.client.auth(image, &registry.auth, operation))
                .await?;
            Ok::<_, Error>((registry, token.is_some()))
        };
        let mut outcome = connect(if is_plain {
            ClientProtocol::Http
        } else {
            ClientProtocol::Https
        })
        .await;
        let is_unreachable = |outcome: &Result<_, Error>| {
            outcome
                .as_ref()
                .is_err_and(|error| error.failure == Failure::Unreachable)
        };
        if is_insecure && !is_plain && outcome.is_err() {
            let without_tls = connect(ClientProtocol::Http).await;
            if without_tls.is_ok() || (is_unreachable(&outcome) && !is_unreachable(&without_tls)) {
                outcome = without_tls;
            }
        }
        let (registry, has_token) = outcome.inspect_err(|error| {
            if error.failure == Failure::Unreachable {
                self.unreachable.insert(host.to_owned(), error.clone());
            }
        })?;
        if has_token {
            self.note_admitted(image);
        }
        Ok(self.open.entry(host.to_owned()).or_insert(registry).clone())
    }
}
