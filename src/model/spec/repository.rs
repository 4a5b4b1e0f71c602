//! Chart repositories, and the requests with which the hub fetches charts from them.
//!
//! The hub's catalog files each chart under a *catalog key*. That is the repository's URL, with
//! suffixes that say which key verified the chart and which login fetched it.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::text::one_line;
use crate::{Digest, Invalid, SecretRef, is_default};

const MAX_URL_BYTES: usize = 2048;

// The suffixes of a catalog key. A valid URL has no fragment, so an operator cannot write them.
const SIGNED_BY: &str = "#signed-by=";
const FETCHED_BY: &str = "#fetched-by=";

/// A chart's `registryCredentialsConfig`: how the hub logs in to a repository, and trusts it.
#[derive(
    Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(default)]
pub struct RepositoryAccess {
    /// The Secret with a user name and password, or with a Docker configuration.
    #[serde(skip_serializing_if = "is_default")]
    pub credentials: Option<SecretRef>,
    /// The key of that Secret that holds the Docker configuration, if it is not a usual one.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<String>,
    /// The Secret with the CA certificate to trust, under `ca.crt`.
    #[serde(skip_serializing_if = "is_default")]
    pub ca: Option<SecretRef>,
    /// Accepts any certificate from the server.
    #[serde(rename = "insecureSkipTLSVerify", skip_serializing_if = "is_default")]
    pub insecure_skip_tls_verify: bool,
    /// Talks to a registry without TLS.
    #[serde(rename = "plainHTTP", skip_serializing_if = "is_default")]
    pub plain_http: bool,
    /// Sends the credentials to any host that the repository's index names. It is set only in a
    /// [`ChartRequest`], because a profile says this in `options.passCredentialsAll`.
    #[serde(skip_serializing_if = "is_default", rename = "to_any_host")]
    #[schemars(skip)]
    pub sends_credentials_to_any_host: bool,
}

/// A chart as a profile asks for it, before its version is resolved.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChartRequest {
    pub repository: Repository,
    /// The chart's name, without an alias or folders.
    pub name: String,
    /// An exact version, or a range.
    pub version: String,
    pub access: RepositoryAccess,
    /// Whether the hub fetches the subcharts that the archive lacks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fetches_dependencies: bool,
    /// The public key, in PEM, that must have signed the chart. With `None` no signature is needed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signer: Option<String>,
}

impl ChartRequest {
    /// Returns the catalog key for a chart that is fetched for this request. A chart that a login
    /// fetched is filed under that login's namespace, since the repository might refuse it to any
    /// other.
    pub fn catalog_key(&self) -> Repository {
        let Some(login) = &self.access.credentials else {
            return self.public_catalog_key();
        };
        let source = self.base_catalog_key();
        Repository(format!("{source}{FETCHED_BY}namespace/{}", login.namespace))
    }

    /// Returns the catalog key for the charts that the repository gave out with no login.
    pub fn public_catalog_key(&self) -> Repository {
        Repository(format!("{}{FETCHED_BY}anyone", self.base_catalog_key()))
    }

    /// Returns the start of every catalog key for this request: the repository, and the signer if
    /// there is one. Charts that were checked against a key are filed apart from all others, so
    /// that no other chart can stand in for one of them.
    pub fn base_catalog_key(&self) -> Repository {
        let Some(signer) = &self.signer else {
            return self.repository.clone();
        };
        let fingerprint = Digest::of(signer.as_bytes()).hex();
        Repository(format!("{}{SIGNED_BY}{fingerprint}", self.repository))
    }
}

/// The normalised URL of a chart repository or registry, or a catalog key that starts with one. It
/// holds no credentials, so it is safe to show.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Repository(String);

impl Repository {
    /// Wraps text without validating it. This is for what the hub itself has stored.
    pub fn unchecked(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// Appends a path to the URL.
    pub(super) fn join(&self, folders: &str) -> Self {
        Self(format!("{self}/{folders}"))
    }

    /// Returns the URL or catalog key as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// If this is the catalog key of a fetched chart, returns it without the suffix that says who
    /// fetched the chart.
    pub fn without_fetcher(&self) -> Option<Self> {
        let (source, _) = self.0.rsplit_once(FETCHED_BY)?;
        Some(Self(source.to_owned()))
    }

    /// Returns whether this is an OCI registry, rather than an HTTP repository.
    pub fn is_oci(&self) -> bool {
        self.0.starts_with("oci://")
    }
}

/// Why a text is not a repository URL. No message quotes the text, which may well hold a password.
#[derive(Debug, thiserror::Error)]
enum UrlError {
    #[error("not a URL such as https://charts.example.com or oci://registry.example.com/charts")]
    Malformed,
    #[error(
        "a repository URL cannot hold credentials, a query or a fragment; \
         put credentials in a Secret and name it in registryCredentialsConfig"
    )]
    ExtraParts,
    #[error("a repository URL needs a host, and at most {MAX_URL_BYTES} bytes")]
    NoHostOrTooLong,
    #[error(
        "Flux sources are not supported; use an http, https or oci URL, or `towline chart push`"
    )]
    FluxSource,
    #[error("the scheme {0:?} is not supported; use http, https or oci")]
    UnknownScheme(String),
}

fn normalise_url(text: &str) -> Result<String, UrlError> {
    let url = Url::parse(text.trim()).map_err(|_| UrlError::Malformed)?;

    let has_credentials = !url.username().is_empty() || url.password().is_some();
    if has_credentials || url.query().is_some() || url.fragment().is_some() {
        return Err(UrlError::ExtraParts);
    }
    match url.scheme() {
        "http" | "https" | "oci" => {}
        "gitrepository" | "ocirepository" | "bucket" => return Err(UrlError::FluxSource),
        other => return Err(UrlError::UnknownScheme(one_line(other, 32))),
    }
    if !url.has_host() || text.len() > MAX_URL_BYTES {
        return Err(UrlError::NoHostOrTooLong);
    }
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

impl FromStr for Repository {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        normalise_url(text)
            .map(Self)
            .map_err(|error| Invalid(error.to_string()))
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
