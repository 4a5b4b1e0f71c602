//! Reads a repository's login and CA from the Secrets that a profile names.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use towline_model::{RepositoryAccess, Secret, SecretRef};

use super::error::Error;
use crate::registry::{Credentials, DockerConfig, host_of};

/// The Secrets of a chart's `registryCredentialsConfig`, as they are at the time of one fetch. Each
/// is `None` if the profile names none, or if the hub does not have the one that it names.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RepositorySecrets {
    /// The Secret that holds a username and a password, or a Docker configuration.
    pub credentials: Option<Secret>,
    /// The Secret that holds the repository's CA, under `ca.crt`.
    pub ca: Option<Secret>,
}

impl RepositorySecrets {
    /// Returns the credentials to use at `location`, or `None` if the profile names none.
    ///
    /// If `location` is at a mirror, `original` is the one that it stands in for. That one's login
    /// is used when a Docker configuration has none for the mirror.
    pub(super) fn credentials_for(
        &self,
        access: &RepositoryAccess,
        location: &str,
        original: &str,
    ) -> Result<Option<Credentials>, Error> {
        let Some(secret) =
            require_if_named(access.credentials.as_ref(), self.credentials.as_ref())?
        else {
            return Ok(None);
        };

        // A profile that names a key of the Secret asks for the Docker configuration there.
        if access.key.is_none()
            && let Some(username) = secret_text(secret, "username")
            && let Some(password) = secret_text(secret, "password")
        {
            return Ok(Some(Credentials::new(username, password)));
        }

        let config = docker_config(secret, access.key.as_deref())
            .ok_or_else(|| Error::SecretWithoutLogin(secret.id.clone()))?;
        let found = config.credentials_for(location);
        match found.or_else(|| config.credentials_for(original)) {
            Some(credentials) => Ok(Some(credentials)),
            None => Err(Error::NoLoginForHost {
                secret: secret.id.clone(),
                host: host_of(location).to_owned(),
            }),
        }
    }

    /// Returns the certificates to trust besides the system's roots.
    pub(super) fn ca_certificates(
        &self,
        access: &RepositoryAccess,
    ) -> Result<Vec<CertificateDer<'static>>, Error> {
        let Some(secret) = require_if_named(access.ca.as_ref(), self.ca.as_ref())? else {
            return Ok(Vec::new());
        };

        let pem = secret.data.expose().get("ca.crt");
        let certificates = pem.and_then(|pem| parse_certificates(pem));
        certificates.ok_or_else(|| Error::SecretWithoutCa(secret.id.clone()))
    }
}

/// Returns the certificates in a PEM file, or `None` if it is broken or has none.
pub fn parse_certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    certificates.ok().filter(|found| !found.is_empty())
}

/// Returns `secret`, and fails if there is a `reference` to a Secret that the hub does not have.
pub fn require_if_named<'a>(
    reference: Option<&SecretRef>,
    secret: Option<&'a Secret>,
) -> Result<Option<&'a Secret>, Error> {
    match (reference, secret) {
        (Some(reference), None) => Err(Error::SecretMissing(reference.clone())),
        _ => Ok(secret),
    }
}

/// Returns one of a Secret's values, without the line break that `echo | base64` leaves at its end.
fn secret_text(secret: &Secret, key: &str) -> Option<String> {
    let text = String::from_utf8_lossy(secret.data.expose().get(key)?);
    Some(text.trim_end_matches(['\r', '\n']).to_owned())
}

/// Returns the Docker configuration under `key`, or else under one of the usual keys.
fn docker_config(secret: &Secret, key: Option<&str>) -> Option<DockerConfig> {
    let json = match key {
        Some(key) => secret_text(secret, key)?,
        None => [".dockerconfigjson", "config.json", ".dockercfg"]
            .into_iter()
            .find_map(|key| secret_text(secret, key))?,
    };
    DockerConfig::parse(&json)
}
