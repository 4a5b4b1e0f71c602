//! Why a release could not be expanded. The messages are stored in plans and shown to every role,
//! so they never hold a Secret's data.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use towline_model::text::one_line;
use towline_model::{ClusterName, MAX_STATUS_MESSAGE_BYTES, PROFILE_SECRET_TYPE, ReleaseKey};

/// The most that one template may render to.
pub(super) const MAX_RENDERED_BYTES: usize = 4 << 20;

/// Why a release could not be expanded.
///
/// A `what` or an `origin` names a text, as in "the values of shop/web" or "key in the ConfigMap
/// default/a". A `title` names an object, as in "the Secret default/login".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(crate) enum ExpandError {
    /// Any of the others, once it has been stored or has left the process that rendered it.
    #[error("{0}")]
    Message(String),

    #[error("{}", cannot("render", .what, .detail))]
    Render { what: String, detail: ErrorDetail },

    #[error("{what} renders to more than the limit of {} MiB", MAX_RENDERED_BYTES >> 20)]
    RenderedTooLarge { what: String },

    /// The parser's own message is left out, because it quotes the text that it cannot read.
    #[error("cannot render {origin}: it is not a valid template")]
    InvalidTemplateInSecret { origin: String },

    /// The message is the same whether or not the Secret exists.
    #[error(
        "the site chose the name {cluster} itself, and that name selects {selects}; \
         check that it is the right site, and run `towline cluster approve {cluster}`"
    )]
    UnapprovedName {
        cluster: ClusterName,
        selects: SelectedByName,
    },

    #[error("a reference is missing: {title} is not at the hub; apply it")]
    MissingReference { title: String },

    #[error(
        "{title} needs the type {}, which lets its data go to clusters",
        PROFILE_SECRET_TYPE
    )]
    WrongSecretType { title: String },

    #[error("{origin} is not UTF-8 text")]
    NotUtf8 { origin: String },

    /// Values or plain manifests are not the YAML that they should be.
    #[error("{}", cannot("read", .origin, .detail))]
    InvalidYaml { origin: String, detail: ErrorDetail },

    #[error("{}", cannot("use", .origin, .detail))]
    InvalidPatchSource { origin: String, detail: ErrorDetail },

    #[error("{}", cannot("use", "a patch", .0))]
    InvalidPatch(ErrorDetail),

    #[error("{}", cannot("use", format!("helmCharts[{index}] as it renders"), .detail))]
    InvalidChartEntry { index: usize, detail: ErrorDetail },

    #[error("helmCharts[{index}] names the release {key} a second time")]
    DuplicateRelease { index: usize, key: ReleaseKey },

    #[error("{}", cannot("use", "the name of a SiteSecret", .0))]
    InvalidSiteSecretName(ErrorDetail),

    #[error("the Secret {secret} has no PEM public key under cosign.pub")]
    MissingSignerKey { secret: String },

    /// `object` is as in "a Pod", or "an object" if the kind may be secret.
    #[error("{}", cannot("use", .origin, format!("{object} in it has no metadata.name")))]
    ObjectWithoutName { origin: String, object: String },

    #[error("the hub is fetching {url}")]
    UrlNotFetchedYet { url: String },

    /// The hub could not fetch a URL of `policyRefs`, and has stored this message.
    #[error("{0}")]
    UrlFetchFailed(String),
}

impl From<String> for ExpandError {
    fn from(message: String) -> Self {
        Self::Message(message)
    }
}

impl From<ExpandError> for String {
    fn from(error: ExpandError) -> Self {
        error.to_string()
    }
}

/// What a cluster's unapproved name would have decided.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SelectedByName {
    #[error("this profile, through clusterRefs, and with it a Secret")]
    Profile,
    #[error("a Secret")]
    Secret,
    #[error("what {what} takes from a Secret")]
    SecretData { what: String },
    #[error("the use of a Secret in {path}")]
    SecretUse { path: String },
}

/// What a parser or the template engine said, as far as that is safe to show.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ErrorDetail {
    #[error("{0}")]
    Shown(String),
    #[error("{summary}; the details are [redacted], since it holds a Secret's data")]
    Redacted { summary: String },
}

impl ErrorDetail {
    /// Keeps a message that holds nothing of a Secret. A template can make it any length.
    pub(super) fn shown(message: impl Display) -> Self {
        Self::Shown(one_line(&message.to_string(), MAX_STATUS_MESSAGE_BYTES))
    }

    /// Keeps `error`, which may quote the text that it is about. If a Secret went into that text,
    /// only `summary` is kept.
    pub(super) fn new(error: impl Display, text_holds_secret: bool, summary: &str) -> Self {
        if text_holds_secret {
            Self::Redacted {
                summary: summary.to_owned(),
            }
        } else {
            Self::shown(error)
        }
    }
}

/// Formats "cannot VERB OBJECT: CAUSE" as one line that fits in a status message.
fn cannot(verb: &str, object: impl Display, cause: impl Display) -> String {
    let message = format!("cannot {verb} {object}: {cause}");
    one_line(&message, MAX_STATUS_MESSAGE_BYTES)
}
