//! Where the hub gets a chart.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text::one_line;
use super::{Digest, Invalid, SecretRef, is_default};

const SIGNED_BY: &str = "#signed-by=";
const FETCHED_BY: &str = "#fetched-by=";

/// How the hub authenticates to a repository, and how it trusts it.
#[derive(
    Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(default)]
pub struct RepositoryAccess {
    #[serde(skip_serializing_if = "is_default")]
    pub credentials: Option<SecretRef>,
    /// Which key of the credentials Secret holds the Docker configuration.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub ca: Option<SecretRef>,
    #[serde(rename = "insecureSkipTLSVerify", skip_serializing_if = "is_default")]
    pub insecure_skip_tls_verify: bool,
    #[serde(rename = "plainHTTP", skip_serializing_if = "is_default")]
    pub plain_http: bool,
    /// Only in a request: a profile says this in `options.passCredentialsAll`.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub to_any_host: bool,
}

/// A chart as a profile asks for it, before its version is resolved.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChartRequest {
    pub repository: Repository,
    pub name: String,
    pub version: String,
    pub access: RepositoryAccess,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fetches_dependencies: bool,
    /// The public key, in PEM, that must have signed it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signer: Option<String>,
}

/// The URL of a chart repository or registry, in one spelling. It holds no credentials, so it can be shown.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Repository(String);

impl ChartRequest {
    /// The hub's own chart, which carries a profile's `policyRefs`.
    pub fn for_resources() -> Self {
        Self {
            repository: Repository("towline".to_owned()),
            name: "resources".to_owned(),
            version: "1.0.0".to_owned(),
            access: RepositoryAccess::default(),
            fetches_dependencies: false,
            signer: None,
        }
    }

    /// Where the catalog keeps a chart that was fetched for this request. One that a login fetched is kept apart for
    /// that login's namespace, since the repository might refuse it to any other.
    pub fn shelf(&self) -> Repository {
        match &self.access.credentials {
            Some(login) => Repository(format!(
                "{}{FETCHED_BY}namespace/{}",
                self.source(),
                login.namespace
            )),
            None => self.public_shelf(),
        }
    }

    /// Where the catalog keeps the charts that the repository gave out with no login.
    pub fn public_shelf(&self) -> Repository {
        Repository(format!("{}{FETCHED_BY}anyone", self.source()))
    }

    /// Charts that were checked against a key are kept apart from all others, so that no other can stand in for one.
    pub fn source(&self) -> Repository {
        let suffix = self
            .signer
            .as_ref()
            .map(|key| format!("{SIGNED_BY}{}", Digest::of(key.as_bytes()).hex()));
        Repository(format!("{}{}", self.repository, suffix.unwrap_or_default()))
    }
}

impl Repository {
    /// For what the hub has stored.
    pub fn unchecked(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub(super) fn join(&self, folders: &str) -> Self {
        Self(format!("{self}/{folders}"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// For a shelf of fetched charts, the source that they are from.
    pub fn fetched_from(&self) -> Option<Self> {
        self.0
            .rsplit_once(FETCHED_BY)
            .map(|(source, _)| Self(source.to_owned()))
    }

    pub fn is_oci(&self) -> bool {
        self.0.starts_with("oci://")
    }
}

impl FromStr for Repository {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // The text is never echoed: a URL that fails here may well hold a password.
        let refuse = |why: &str| Err(Invalid(why.to_owned()));
        let Ok(url) = url::Url::parse(text.trim()) else {
            return refuse(
                "not a URL such as https://charts.example.com or oci://registry.example.com/charts",
            );
        };
        if !url.username().is_empty()
            || url.password().is_some()
            || url.query().is_some()
            || url.fragment().is_some()
        {
            return refuse(
                "a repository URL cannot hold credentials, a query or a fragment; \
                 put credentials in a Secret and name it in registryCredentialsConfig",
            );
        }
        match url.scheme() {
            "http" | "https" | "oci" if url.has_host() && text.len() <= 2048 => {
                Ok(Self(url.as_str().trim_end_matches('/').to_owned()))
            }
            "http" | "https" | "oci" => {
                refuse("a repository URL needs a host, and at most 2048 bytes")
            }
            "gitrepository" | "ocirepository" | "bucket" => refuse(
                "Flux sources are not supported; use an http, https or oci URL, or `towline chart push`",
            ),
            other => refuse(&format!(
                "the scheme {:?} is not supported; use http, https or oci",
                one_line(other, 32)
            )),
        }
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
