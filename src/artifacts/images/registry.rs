//! Connects to the registries of images, with the logins that are stored on this machine, and
//! classifies their failures.

use std::collections::{HashMap, HashSet};

use towline_link::net::is_loopback_address;

use crate::http::{HttpClient, HttpError, Trust};
use crate::registry::{self, Access, RegistryClient, Scheme, StoredLogins};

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

/// A failed call to a registry, worded for a person who runs a command.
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

    /// Words a failure to write. If the registry misses something, that is not what is pushed.
    pub(super) fn of_push(error: registry::Error) -> Self {
        if error.is_not_found() {
            let message = format!("{error}; it may need the repository to be created first");
            Self::new(RegistryFailure::NotFound, message)
        } else {
            error.into()
        }
    }
}

impl From<registry::Error> for RegistryError {
    fn from(error: registry::Error) -> Self {
        use RegistryFailure::{Denied, NotFound, Unavailable, Unreachable, Unusable};
        use registry::Error;

        match error {
            _ if error.is_not_found() => Self::new(NotFound, "the registry does not have it"),
            Error::LoginRequired => Self::new(
                Denied,
                "the registry wants a login, or does not have it; use `docker login`",
            ),
            Error::LoginRefused => Self::new(
                Denied,
                "the registry refused the login that is stored for it, or does not have it",
            ),
            Error::Http(HttpError::Unreachable(_)) => Self::new(
                Unreachable,
                format!("{error}; if it has no TLS or a private CA, see --insecure-registry"),
            ),
            Error::Http(HttpError::TooLarge { .. })
            | Error::FirstSchema
            | Error::MalformedManifest
            | Error::WrongDigest { .. } => Self::new(Unusable, error.to_string()),
            // A web server or a proxy may answer any path with a page. That counts as reaching no
            // registry.
            Error::Http(_) | Error::InvalidAddress | Error::NotAManifest => {
                Self::new(Unreachable, error.to_string())
            }
            _ => Self::new(Unavailable, error.to_string()),
        }
    }
}

/// The connections to all registries that one command uses.
pub struct Registries {
    /// These hosts may have any certificate, or no TLS. As in Docker, hosts on loopback may too.
    insecure_hosts: Vec<String>,
    logins: StoredLogins,
    /// A failure is kept too, so that a host which has cost one timeout is not waited for again.
    connections: HashMap<String, Result<Connection, RegistryError>>,
    clients: HashMap<ClientKey, RegistryClient>,
    /// These hosts have served an image.
    serving_hosts: HashSet<String>,
}

/// How one host was reached.
#[derive(Clone)]
struct Connection {
    http: HttpClient,
    scheme: Scheme,
}

#[derive(PartialEq, Eq, Hash)]
struct ClientKey {
    host: String,
    repository: String,
    access: Access,
}

impl Registries {
    /// `insecure_hosts` are the registries, as `HOST:PORT`, that need no valid TLS.
    pub fn new(insecure_hosts: Vec<String>) -> Self {
        Self {
            insecure_hosts,
            logins: StoredLogins::read(),
            connections: HashMap::new(),
            clients: HashMap::new(),
            serving_hosts: HashSet::new(),
        }
    }

    /// Returns whether this registry has issued a token or served an image.
    pub(super) fn was_granted_access(&self, host: &str) -> bool {
        let mut clients = self.clients.iter();
        self.serving_hosts.contains(host)
            || clients.any(|(key, client)| key.host == host && client.has_got_token())
    }

    pub(super) fn note_image_served(&mut self, host: &str) {
        self.serving_hosts.insert(host.to_owned());
    }

    /// Returns the client for a repository. On a host's first use it checks that the host answers.
    pub(super) async fn open(
        &mut self,
        scheme: Scheme,
        host: &str,
        repository: &str,
        access: Access,
    ) -> Result<RegistryClient, RegistryError> {
        let key = ClientKey {
            host: host.to_owned(),
            repository: repository.to_owned(),
            access,
        };
        if let Some(client) = self.clients.get(&key) {
            return Ok(client.clone());
        }

        let connection = match self.connections.get(host) {
            Some(connection) => connection.clone(),
            None => {
                let connection = connect(scheme, host, self.is_insecure(host)).await;
                connection.map_err(RegistryError::from)
            }
        };
        self.connections.insert(host.to_owned(), connection.clone());
        let Connection { http, scheme } = connection?;

        let credentials = self.logins.credentials_for(host, repository).await;
        let client = RegistryClient::new(http, scheme, host, repository, access, credentials)?;
        self.clients.insert(key, client.clone());
        Ok(client)
    }

    fn is_insecure(&self, host: &str) -> bool {
        self.insecure_hosts.iter().any(|insecure| insecure == host) || is_loopback_address(host)
    }
}

/// Finds the scheme with which a host answers. An insecure one that fails over HTTPS is tried over
/// HTTP too.
async fn connect(
    mut scheme: Scheme,
    host: &str,
    is_insecure: bool,
) -> Result<Connection, registry::Error> {
    let http = HttpClient::new(Trust {
        accepts_any_certificate: is_insecure,
        ..Trust::default()
    })?;
    if let Err(error) = registry::answers_at(&http, scheme, host).await {
        let may_fall_back = is_insecure && scheme == Scheme::Https;
        scheme = Scheme::Http;
        if !may_fall_back || registry::answers_at(&http, scheme, host).await.is_err() {
            return Err(error);
        }
    }
    Ok(Connection { http, scheme })
}
