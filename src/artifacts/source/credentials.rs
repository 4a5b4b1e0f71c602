//! A repository's credentials and CA, out of the Secrets that a profile names.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use towline_model::{RepositoryAccess, Secret, SecretRef};

use super::Error;

/// As they stand at the time of one fetch. `None` if not named, or not applied.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Secrets {
    pub credentials: Option<Secret>,
    pub ca: Option<Secret>,
}

pub struct Login {
    pub username: String,
    pub password: String,
}

fn named<'a>(
    id: Option<&SecretRef>,
    secret: Option<&'a Secret>,
) -> Result<Option<&'a Secret>, Error> {
    match (id, secret) {
        (Some(id), None) => Err(Error(format!(
            "the Secret {id} is not at the hub; apply it"
        ))),
        _ => Ok(secret),
    }
}

impl Secrets {
    /// `hosts` are the repository's mirror and the repository itself, each with its port if it has one.
    pub(super) fn login(
        &self,
        access: &RepositoryAccess,
        hosts: [&str; 2],
    ) -> Result<Option<Login>, Error> {
        let Some(secret) = named(access.credentials.as_ref(), self.credentials.as_ref())? else {
            return Ok(None);
        };
        let data = secret.data.expose();
        // `echo | base64` leaves a line break, which no registry expects.
        let text = |key: &str| {
            data.get(key).map(|bytes| {
                String::from_utf8_lossy(bytes)
                    .trim_end_matches(['\r', '\n'])
                    .to_owned()
            })
        };
        if let (None, Some(username), Some(password)) =
            (&access.key, text("username"), text("password"))
        {
            return Ok(Some(Login { username, password }));
        }
        let config = match &access.key {
            Some(key) => text(key),
            None => text(".dockerconfigjson").or_else(|| text("config.json")),
        };
        let config = config
            .and_then(|text| serde_json::from_str::<Value>(&text).ok())
            .ok_or_else(|| {
                Error(format!(
                    "the Secret {} holds neither username and password nor a Docker configuration",
                    secret.id
                ))
            })?;
        let login = hosts.iter().find_map(|host| docker_login(&config, host));
        login.map(Some).ok_or_else(|| {
            Error(format!(
                "the Docker configuration in the Secret {} has no login for {}",
                secret.id, hosts[0]
            ))
        })
    }

    pub(super) fn roots(
        &self,
        access: &RepositoryAccess,
    ) -> Result<Vec<CertificateDer<'static>>, Error> {
        let Some(secret) = named(access.ca.as_ref(), self.ca.as_ref())? else {
            return Ok(Vec::new());
        };
        let roots = secret.data.expose().get("ca.crt").and_then(|pem| {
            CertificateDer::pem_slice_iter(pem)
                .collect::<Result<Vec<_>, _>>()
                .ok()
        });
        roots.filter(|roots| !roots.is_empty()).ok_or_else(|| {
            Error(format!(
                "the Secret {} has no PEM certificate under ca.crt",
                secret.id
            ))
        })
    }
}

/// The host and port of a URL, or of what a Docker configuration has in place of one.
pub(super) fn host_of(url: &str) -> &str {
    let address = url.split_once("://").map_or(url, |(_, rest)| rest);
    match address.split('/').next().unwrap_or_default() {
        "index.docker.io" | "registry-1.docker.io" => "docker.io",
        host => host,
    }
}

fn docker_login(config: &Value, host: &str) -> Option<Login> {
    let (_, entry) = config["auths"]
        .as_object()?
        .iter()
        .find(|(name, _)| host_of(name) == host)?;
    let pair = match (entry["username"].as_str(), entry["password"].as_str()) {
        (Some(username), Some(password)) => format!("{username}:{password}"),
        _ => String::from_utf8(BASE64_STANDARD.decode(entry["auth"].as_str()?).ok()?).ok()?,
    };
    pair.split_once(':').map(|(username, password)| Login {
        username: username.to_owned(),
        password: password.to_owned(),
    })
}
