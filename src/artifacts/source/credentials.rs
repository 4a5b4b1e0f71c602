//! Reads a repository's login and CA from the Secrets that a profile names.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use towline_model::{RepositoryAccess, Secret, SecretRef};

use super::error::Error;

/// The Secrets of a chart's `registryCredentialsConfig`, as they are at the time of one fetch. Each
/// is `None` if the profile names none, or if the hub does not have the one that it names.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RepositorySecrets {
    /// The Secret that holds a username and a password, or a Docker configuration.
    pub credentials: Option<Secret>,
    /// The Secret that holds the repository's CA, under `ca.crt`.
    pub ca: Option<Secret>,
}

/// A login for basic authentication. It has no `Debug`, so that it cannot be logged.
pub struct Login {
    pub username: String,
    pub password: String,
}

impl RepositorySecrets {
    /// Returns the login to send to `host`, or `None` if the profile names no credentials.
    ///
    /// If `host` is a mirror, `original_host` is the repository that it stands in for. That one's
    /// login is used when a Docker configuration has none for the mirror.
    pub(super) fn login(
        &self,
        access: &RepositoryAccess,
        host: &str,
        original_host: &str,
    ) -> Result<Option<Login>, Error> {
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
            return Ok(Some(Login { username, password }));
        }

        let config = docker_config(secret, access.key.as_deref())
            .ok_or_else(|| Error::SecretWithoutLogin(secret.id.clone()))?;
        match docker_login(&config, host).or_else(|| docker_login(&config, original_host)) {
            Some(login) => Ok(Some(login)),
            None => Err(Error::NoLoginForHost {
                secret: secret.id.clone(),
                host: host.to_owned(),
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

        let without_ca = || Error::SecretWithoutCa(secret.id.clone());
        let pem = secret.data.expose().get("ca.crt").ok_or_else(without_ca)?;
        match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
            Ok(certificates) if !certificates.is_empty() => Ok(certificates),
            _ => Err(without_ca()),
        }
    }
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

/// Returns the host and port of a URL, whose scheme may be left out as in a Docker configuration.
/// All of Docker Hub's names give `docker.io`.
pub fn host_of(url: &str) -> &str {
    let address = url.split_once("://").map_or(url, |(_, rest)| rest);
    match address.split('/').next().unwrap_or_default() {
        "index.docker.io" | "registry-1.docker.io" => "docker.io",
        host => host,
    }
}

/// Returns one of a Secret's values, without the line break that `echo | base64` leaves at its end.
fn secret_text(secret: &Secret, key: &str) -> Option<String> {
    let text = String::from_utf8_lossy(secret.data.expose().get(key)?);
    Some(text.trim_end_matches(['\r', '\n']).to_owned())
}

/// Returns the Docker configuration under `key`, or else under one of the usual keys.
fn docker_config(secret: &Secret, key: Option<&str>) -> Option<Value> {
    let json = match key {
        Some(key) => secret_text(secret, key)?,
        None => secret_text(secret, ".dockerconfigjson")
            .or_else(|| secret_text(secret, "config.json"))?,
    };
    serde_json::from_str(&json).ok()
}

fn docker_login(config: &Value, host: &str) -> Option<Login> {
    let auths = config["auths"].as_object()?;
    let (_, entry) = auths.iter().find(|(url, _)| host_of(url) == host)?;

    let username_and_password = match (entry["username"].as_str(), entry["password"].as_str()) {
        (Some(username), Some(password)) => format!("{username}:{password}"),
        _ => {
            let decoded = BASE64_STANDARD.decode(entry["auth"].as_str()?).ok()?;
            String::from_utf8(decoded).ok()?
        }
    };
    let (username, password) = username_and_password.split_once(':')?;
    Some(Login {
        username: username.to_owned(),
        password: password.to_owned(),
    })
}
