//! Connects to registries, with the logins that `docker login` or `podman login` has stored, and
//! classifies their failures.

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
/// How long a call or a download may go on without any progress.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(120);

const DOCKER_HUB_HOST: &str = "index.docker.io";
/// `docker login` stores Docker Hub's credentials under this key, and others under their host.
const DOCKER_HUB_LOGIN_KEY: &str = "https://index.docker.io/v1/";

/// Why a registry did not give what was asked of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RegistryFailure {
    /// The registry says that it has no such image.
    NotFound,
    /// The registry wants a login, or refused the one that was given.
    Denied,
    /// No registry answered.
    Unreachable,
    /// The registry has a fault, or limits the rate.
    Unavailable,
    /// The registry has the image, but it cannot be used.
    Unusable,
}

/// A failed call to a registry.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct RegistryError {
    pub failure: RegistryFailure,
    message: String,
}

impl RegistryError {
    pub(super) fn new(failure: RegistryFailure, message: impl Into<String>) -> Self {
        Self {
            failure,
            message: message.into(),
        }
    }
}

fn classify(error: &OciDistributionError) -> RegistryFailure {
    if source::is_denied(error) {
        RegistryFailure::Denied
    } else if source::is_not_found(error) || is_invalid_name(error) {
        RegistryFailure::NotFound
    } else if matches!(error, OciDistributionError::RequestError(_)) {
        RegistryFailure::Unreachable
    } else {
        RegistryFailure::Unavailable
    }
}

fn is_invalid_name(error: &OciDistributionError) -> bool {
    let OciDistributionError::RegistryError { envelope, .. } = error else {
        return false;
    };
    let mut codes = envelope.errors.iter().map(|error| &error.code);
    codes.any(|code| matches!(code, OciErrorCode::NameInvalid | OciErrorCode::TagInvalid))
}

/// A client for one registry, with the login that it uses there.
#[derive(Clone)]
pub(super) struct Registry {
    pub client: Client,
    pub auth: RegistryAuth,
}

impl Registry {
    /// Awaits a call of `self.client` with a timeout, and explains its failure.
    pub async fn call<T>(
        &self,
        request: impl Future<Output = Result<T, OciDistributionError>>,
    ) -> Result<T, RegistryError> {
        match tokio::time::timeout(STALL_TIMEOUT, request).await {
            Ok(response) => response.map_err(|error| self.explain(error)),
            Err(_) => Err(RegistryError::new(
                RegistryFailure::Unreachable,
                "the registry does not answer",
            )),
        }
    }

    /// Classifies an error of `self.client`, and words it with a remedy where there is one.
    pub fn explain(&self, error: OciDistributionError) -> RegistryError {
        let failure = classify(&error);
        let message = match (failure, error) {
            (RegistryFailure::NotFound, _) => "the registry does not have it".to_owned(),
            (RegistryFailure::Denied, _) if self.auth == RegistryAuth::Anonymous => {
                "the registry wants a login, or does not have it; use `docker login`".to_owned()
            }
            (RegistryFailure::Denied, _) => {
                "the registry refused the login that is stored for it, or does not have it".into()
            }
            (_, OciDistributionError::RequestError(error)) if error.is_connect() => format!(
                "cannot reach the registry: {}; if it has no TLS or a private CA, see \
                 --insecure-registry",
                root_cause(&error)
            ),
            (_, other) => source::describe_registry_error(other),
        };
        RegistryError::new(failure, message)
    }
}

/// The connections to all registries that one command uses, by host.
#[derive(Default)]
pub struct Registries {
    /// These hosts may have any certificate, or no TLS. As in Docker, hosts on loopback may too.
    insecure_hosts: Vec<String>,
    connected: HashMap<String, Registry>,
    /// Each of these hosts has cost one timeout already, and is not waited for again.
    unreachable: HashMap<String, RegistryError>,
    /// These hosts have issued a token or served an image.
    granted_access: HashSet<String>,
}

impl Registries {
    /// `insecure_hosts` are the registries, as `HOST:PORT`, that need no valid TLS.
    pub fn new(insecure_hosts: Vec<String>) -> Self {
        Self {
            insecure_hosts,
            ..Self::default()
        }
    }

    /// Returns whether the registry of `image` has issued a token or served an image.
    pub(super) fn was_granted_access(&self, image: &Reference) -> bool {
        self.granted_access.contains(image.resolve_registry())
    }

    pub(super) fn note_access_granted(&mut self, image: &Reference) {
        let host = image.resolve_registry();
        self.granted_access.insert(host.to_owned());
    }

    /// Returns a client for the registry of `image`, and logs in on first use. An insecure registry
    /// that fails over HTTPS is tried over HTTP too.
    pub(super) async fn open(
        &mut self,
        image: &Reference,
        operation: RegistryOperation,
        protocol: ClientProtocol,
    ) -> Result<Registry, RegistryError> {
        let host = image.resolve_registry();
        if let Some(registry) = self.connected.get(host) {
            return Ok(registry.clone());
        }
        if let Some(error) = self.unreachable.get(host) {
            return Err(error.clone());
        }

        let attempt = LoginAttempt {
            image,
            operation,
            is_insecure: self.is_insecure(host),
        };
        match attempt.run_with_fallback(protocol).await {
            Ok(login) => {
                if login.has_token {
                    self.note_access_granted(image);
                }
                self.connected
                    .insert(host.to_owned(), login.registry.clone());
                Ok(login.registry)
            }
            Err(error) => {
                if error.failure == RegistryFailure::Unreachable {
                    self.unreachable.insert(host.to_owned(), error.clone());
                }
                Err(error)
            }
        }
    }

    fn is_insecure(&self, host: &str) -> bool {
        let without_port = host.rsplit_once(':').map_or(host, |(name, _)| name);
        self.insecure_hosts.iter().any(|insecure| insecure == host) || is_loopback(without_port)
    }
}

/// What is needed to log in to the registry of one image.
struct LoginAttempt<'a> {
    image: &'a Reference,
    operation: RegistryOperation,
    is_insecure: bool,
}

struct Login {
    registry: Registry,
    /// Whether the registry issued a bearer token, which shows that it accepts the credentials.
    has_token: bool,
}

impl LoginAttempt<'_> {
    async fn run_with_fallback(&self, protocol: ClientProtocol) -> Result<Login, RegistryError> {
        let may_fall_back = self.is_insecure && protocol != ClientProtocol::Http;
        let https_error = match self.run(protocol).await {
            Err(error) if may_fall_back => error,
            other => return other,
        };
        let http_error = match self.run(ClientProtocol::Http).await {
            Ok(login) => return Ok(login),
            Err(error) => error,
        };

        // If a registry answered over HTTP alone, its answer is the one that helps.
        let only_http_answered = https_error.failure == RegistryFailure::Unreachable
            && http_error.failure != RegistryFailure::Unreachable;
        if only_http_answered {
            Err(http_error)
        } else {
            Err(https_error)
        }
    }

    async fn run(&self, protocol: ClientProtocol) -> Result<Login, RegistryError> {
        let config = ClientConfig {
            protocol,
            accept_invalid_certificates: self.is_insecure,
            use_monolithic_push: true,
            connect_timeout: Some(CONNECT_TIMEOUT),
            user_agent: source::USER_AGENT,
            ..ClientConfig::default()
        };
        let client = Client::try_from(config).map_err(|error| {
            let message = format!("cannot set up TLS: {}", root_cause(&error));
            RegistryError::new(RegistryFailure::Unavailable, message)
        })?;
        let registry = Registry {
            client,
            auth: stored_credentials(self.image.resolve_registry()),
        };

        // The login is explicit, because otherwise the client ignores a failed login and goes on
        // without one.
        let logging_in = registry
            .client
            .auth(self.image, &registry.auth, self.operation);
        let token = registry.call(logging_in).await?;
        Ok(Login {
            registry,
            has_token: token.is_some(),
        })
    }
}

fn stored_credentials(host: &str) -> RegistryAuth {
    let key = if host == DOCKER_HUB_HOST {
        DOCKER_HUB_LOGIN_KEY
    } else {
        host
    };
    let stored = docker_credential::get_credential(key)
        .or_else(|_| docker_credential::get_podman_credential(key));
    match stored {
        Ok(DockerCredential::UsernamePassword(username, password)) => {
            RegistryAuth::Basic(username, password)
        }
        Ok(DockerCredential::IdentityToken(_)) | Err(_) => RegistryAuth::Anonymous,
    }
}
