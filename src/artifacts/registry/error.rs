//! The ways in which a call to a registry can fail.

use std::time::Duration;

use reqwest::StatusCode;
use serde_json::Value;
use towline_model::text::format_age;

use super::digest::ContentDigest;
use crate::http::{HttpError, Response};

const MAX_ERROR_BODY_BYTES: usize = 64 << 10;
/// The codes of the specification, and of Distribution and Harbor. Only these are passed on. A
/// registry's own words never are, because some registries echo the credentials that they refuse.
const KNOWN_CODES: [&str; 18] = [
    "BLOB_UNKNOWN",
    "BLOB_UPLOAD_INVALID",
    "BLOB_UPLOAD_UNKNOWN",
    "DENIED",
    "DIGEST_INVALID",
    "MANIFEST_BLOB_UNKNOWN",
    "MANIFEST_INVALID",
    "MANIFEST_UNKNOWN",
    "NAME_INVALID",
    "NAME_UNKNOWN",
    "NOT_FOUND",
    "PRECONDITION",
    "PROJECTPOLICYVIOLATION",
    "SIZE_INVALID",
    "TAG_INVALID",
    "TOOMANYREQUESTS",
    "UNAUTHORIZED",
    "UNSUPPORTED",
];
/// Some registries send these with another status than 404. No name that is invalid can exist.
const ABSENCE_CODES: [&str; 6] = [
    "BLOB_UNKNOWN",
    "MANIFEST_UNKNOWN",
    "NAME_INVALID",
    "NAME_UNKNOWN",
    "NOT_FOUND",
    "TAG_INVALID",
];

/// Why a call to a registry failed. No message holds a credential or a URL.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("cannot reach the registry: {0}")]
    Http(#[from] HttpError),
    #[error("the registry's host or the repository's name cannot be part of a URL")]
    InvalidAddress,
    #[error("the registry answered {0}")]
    Refused(Refusal),

    // Logging in.
    #[error("the registry wants a login")]
    LoginRequired,
    #[error("the registry refused the login")]
    LoginRefused,
    #[error("the registry's token service answered {0}")]
    TokenRefused(Refusal),
    #[error("the registry's token service gave no usable token")]
    NoToken,
    #[error("the registry names a token service that is not an HTTP URL")]
    InvalidTokenService,
    #[error(
        "the registry has TLS and its token service has none, so the login is not sent there; \
         correct the registry's external URL"
    )]
    UnencryptedTokenService,

    // Reading.
    #[error("what came from the registry is no manifest")]
    NotAManifest,
    #[error("its manifest has Docker's first schema, which no runtime supports any more")]
    FirstSchema,
    #[error("a manifest is malformed, or has digests other than SHA-256, SHA-384 and SHA-512")]
    MalformedManifest,
    #[error("the registry sent content with the digest {actual} in place of {expected}")]
    WrongDigest {
        expected: ContentDigest,
        actual: ContentDigest,
    },
    #[error("the registry sent a blob that does not have the {expected} bytes of its manifest")]
    WrongSize { expected: u64 },
    #[error("the registry sent another part of a blob than the one asked for")]
    WrongRange,
    #[error("what came from the registry is not the list that was asked for")]
    NotAList,
    #[error(
        "the registry's list is over the limit of {pages} pages or {} MiB; name an exact version",
        bytes >> 20
    )]
    ListTooLong { pages: usize, bytes: usize },

    // Writing.
    #[error("the registry did not say where to upload to")]
    NoUploadLocation,
    #[error("the registry did not say how large a blob is")]
    NoSize,
    #[error("{0:?} is not a media type")]
    InvalidMediaType(String),
    #[error("the registry changed the manifest, and stored it as {0}")]
    ManifestChanged(ContentDigest),
}

impl Error {
    /// Returns whether the registry says that it does not have what was asked for.
    pub fn is_not_found(&self) -> bool {
        let Self::Refused(refusal) = self else {
            return false;
        };
        let names_absence = refusal
            .codes
            .iter()
            .any(|code| ABSENCE_CODES.contains(code));
        refusal.status == StatusCode::NOT_FOUND || names_absence
    }

    /// Returns whether the registry was busy or out of reach, so that its answer is not known.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Http(_) | Self::TokenRefused(_) => true,
            Self::Refused(_) => !self.is_rejection(),
            _ => false,
        }
    }

    /// Returns whether the registry objects to the request itself, so that repeating it is useless.
    pub fn is_rejection(&self) -> bool {
        let Self::Refused(refusal) = self else {
            return false;
        };
        // Distribution sends this code with status 500 if it does not allow a layer's URL.
        !crate::http::is_transient(refusal.status)
            || refusal.codes.contains(&"MANIFEST_BLOB_UNKNOWN")
    }
}

/// A response that is not a success.
#[derive(Debug, Clone)]
pub struct Refusal {
    pub status: StatusCode,
    pub codes: Vec<&'static str>,
    pub retry_after: Option<Duration>,
}

impl Refusal {
    /// Reads a response's error codes. The status says enough if its body cannot be read.
    pub(super) async fn read(mut response: Response) -> Self {
        let body = response.read_document(MAX_ERROR_BODY_BYTES).await;
        let body: Value = serde_json::from_slice(&body.unwrap_or_default()).unwrap_or_default();
        let errors = body["errors"].as_array().map_or(&[][..], Vec::as_slice);
        let codes = KNOWN_CODES
            .into_iter()
            .filter(|code| errors.iter().any(|error| error["code"] == *code));
        Self {
            status: response.status,
            codes: codes.collect(),
            retry_after: response.retry_after(),
        }
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.status)?;
        if !self.codes.is_empty() {
            write!(f, " ({})", self.codes.join(", "))?;
        }
        if let Some(wait) = self.retry_after {
            write!(f, "; try again in {}", format_age(wait.as_secs()))?;
        }
        Ok(())
    }
}
