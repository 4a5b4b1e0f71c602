//! The ways in which fetching a chart or a manifest can fail.

use std::time::Duration;

use reqwest::StatusCode;
use towline_model::{Digest, Invalid, MAX_CHART_BYTES, Repository, SecretRef};
use towline_render::{version, yaml};

use crate::http::HttpError;
use crate::registry;

/// How many published versions an error offers in place of one that does not exist.
const VERSIONS_SUGGESTED: usize = 5;

/// Why a fetch failed. The message is for an operator, and never holds a credential.
///
/// One failure to read an index is reported to every fetch that shares it, so this is `Clone`. That
/// is why libraries' errors are kept as text.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// Says which chart another error is about.
    #[error("chart {name} {version} from {repository}{}: {cause}", mirror_note(mirror.as_deref()))]
    InChart {
        name: String,
        version: String,
        repository: Repository,
        /// The URL that was used in place of `repository`, if a mirror applied.
        mirror: Option<String>,
        cause: Box<Error>,
    },
    /// Says which of a chart's dependencies another error is about.
    #[error("its dependency {name} {version}: {cause}")]
    InDependency {
        name: String,
        version: String,
        cause: Box<Error>,
    },
    #[error("the fetch took longer than the limit of {} s", limit.as_secs())]
    TimedOut { limit: Duration },
    /// A blocking task panicked or was cancelled.
    #[error("{0}")]
    TaskFailed(String),

    // The Secrets that a profile names.
    #[error("the Secret {0} is not at the hub; apply it")]
    SecretMissing(SecretRef),
    #[error("the Secret {0} holds neither username and password nor a Docker configuration")]
    SecretWithoutLogin(SecretRef),
    #[error("the Docker configuration in the Secret {secret} has no login for {host}")]
    NoLoginForHost { secret: SecretRef, host: String },
    #[error("the Secret {0} has no PEM certificate under ca.crt")]
    SecretWithoutCa(SecretRef),

    // Connecting and logging in.
    #[error(transparent)]
    InvalidUrl(url::ParseError),
    #[error("cannot reach the repository: {cause}; {remedy}")]
    Unreachable {
        cause: HttpError,
        remedy: &'static str,
    },
    #[error("the repository refused the credentials; apply a Secret with current ones")]
    CredentialsRefused,
    #[error(
        "the repository needs credentials; name a Secret in registryCredentialsConfig.credentials"
    )]
    CredentialsRequired,

    // Choosing a version.
    #[error("the repository has no such chart; check chartName and repositoryURL")]
    NoSuchChart,
    #[error("the repository has no such version; its newest are {}", newest.join(", "))]
    NoSuchVersion { newest: Vec<String> },

    // HTTP repositories.
    #[error("the repository answered {status} for {path}")]
    RepositoryStatus { status: StatusCode, path: String },
    #[error("cannot read index.yaml: {0}")]
    UnreadableIndex(yaml::Error),
    #[error("index.yaml is not a chart repository's index; check repositoryURL")]
    NotAnIndex,
    #[error("the index has an unusable URL: {0}")]
    InvalidUrlInIndex(url::ParseError),

    // OCI registries.
    /// The registry failed in a way that has no variant of its own.
    #[error(transparent)]
    Registry(registry::Error),
    #[error("that tag is not a Helm chart")]
    TagIsNotAChart,
    #[error("that tag has several charts, and not exactly one with this name and version")]
    SeveralChartsUnderTag,
    #[error("that tag is an index of more manifests than the limit of {limit}")]
    TooManyManifests { limit: usize },
    #[error("cosign.pub is not a PEM public key")]
    InvalidSigningKey,
    #[error("it has no cosign signature, so it is not used")]
    Unsigned,
    #[error("no cosign signature on it is by the key in signatureVerification, so it is not used")]
    SignedByOtherKey,

    // The archive.
    #[error("the archive is larger than the limit of {} MiB", MAX_CHART_BYTES >> 20)]
    ArchiveTooLarge,
    #[error(transparent)]
    InvalidDigest(Invalid),
    #[error("the download has the digest {actual}, and the repository lists {listed}")]
    DigestMismatch { actual: Digest, listed: Digest },
    #[error("not a valid chart: {0}")]
    InvalidChart(String),
    #[error("the archive for version {listed_version} holds {name} {version}")]
    WrongChart {
        listed_version: String,
        name: String,
        version: String,
    },
    /// The hub could not pack a chart of its own.
    #[error("{0}")]
    PackingFailed(String),

    // Dependencies.
    #[error("it lacks more dependencies than the limit of {limit}")]
    TooManyDependencies { limit: usize },
    #[error("its dependencies are larger than the limit of {} MiB", MAX_CHART_BYTES >> 20)]
    DependenciesTooLarge,
    #[error("its repository: {0}")]
    InvalidDependencyRepository(Invalid),
    #[error("that is not a chart name")]
    InvalidDependencyName,
    #[error("it was not downloaded")]
    DependencyNotDownloaded,

    // Manifests behind a `remoteURL`.
    #[error("its Secret has no PEM certificate under caFile")]
    RemoteSecretWithoutCa,
    #[error("{0}")]
    RemoteRequestFailed(HttpError),
    #[error("the server answered {0}")]
    RemoteStatus(StatusCode),
    #[error("it is larger than the limit of {} MiB", limit_bytes >> 20)]
    TooLarge { limit_bytes: usize },
    #[error(transparent)]
    RemoteNotText(yaml::Error),
}

fn mirror_note(mirror: Option<&str>) -> String {
    match mirror {
        Some(url) => format!(" (mirrored at {url})"),
        None => String::new(),
    }
}

impl Error {
    /// Describes a request that none of the `published` versions satisfies.
    pub(super) fn no_matching_version<'a>(published: impl Iterator<Item = &'a str>) -> Self {
        let mut versions: Vec<&str> = published
            .filter(|text| version::parse(text).is_ok())
            .collect();
        if versions.is_empty() {
            return Self::NoSuchChart;
        }

        versions.sort_by(|left, right| version::compare(right, left));
        versions.truncate(VERSIONS_SUGGESTED);
        let newest = versions.into_iter().map(str::to_owned).collect();
        Self::NoSuchVersion { newest }
    }

    pub(super) fn task_failed(error: tokio::task::JoinError) -> Self {
        Self::TaskFailed(error.to_string())
    }
}

impl From<HttpError> for Error {
    /// Describes a request that got no response, with the remedy that its cause suggests.
    fn from(cause: HttpError) -> Self {
        // reqwest does not say what kind of TLS error it met, so rustls's wording picks the advice.
        let text = cause.to_string();
        let remedy = if text.contains("certificate expired") || text.contains("not valid") {
            "it needs a current certificate for this name"
        } else if text.contains("certificate") {
            "name its CA in registryCredentialsConfig.ca"
        } else if text.contains("InvalidContentType") {
            "it does not speak TLS, so use http://, or plainHTTP for a registry"
        } else {
            "the hub keeps trying"
        };
        Self::Unreachable { cause, remedy }
    }
}

impl From<registry::Error> for Error {
    fn from(error: registry::Error) -> Self {
        match error {
            registry::Error::Http(HttpError::TooLarge { .. }) => Self::Registry(error),
            registry::Error::Http(cause) => cause.into(),
            registry::Error::LoginRequired => Self::CredentialsRequired,
            registry::Error::LoginRefused => Self::CredentialsRefused,
            other => Self::Registry(other),
        }
    }
}
