//! Errors about the images that the hub fetches, stores and hands out.

use towline_artifacts::blobs::BlobError;
use towline_artifacts::registry;
use towline_model::{ClusterName, Digest, ReleaseKey};

/// Why a transfer of images ends, or why a command about them is refused.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ImageError {
    /// `mirror` names the Registry that has sent the hub elsewhere than the image's name says.
    #[error("the hub cannot get {image}: {cause}{}", mention_mirror(mirror.as_deref()))]
    Unavailable {
        image: String,
        cause: FetchError,
        mirror: Option<String>,
    },
    #[error("cannot store {image}: {cause}")]
    NotStored { image: String, cause: FetchError },
    #[error(transparent)]
    Store(FetchError),
    #[error("generation {generation} of {key} is not assigned to {cluster}")]
    NotAssigned {
        key: ReleaseKey,
        generation: u64,
        cluster: ClusterName,
    },
    #[error("{0} is not part of this release's images")]
    NotInRelease(Digest),
    #[error("the Registries that select the cluster have changed")]
    RulesChanged,
    #[error("the hub's copy of {0} was lost or damaged, and is being fetched again")]
    BlobLost(Digest),
    #[error("a transfer must begin with the request for a list, and have only one")]
    UnexpectedRequest,
    #[error("the request is over the limit of {limit} {what}")]
    RequestTooLarge { what: &'static str, limit: usize },
}

fn mention_mirror(registry: Option<&str>) -> String {
    let mention = |name| format!("; it has asked the mirror of registry/{name}");
    registry.map(mention).unwrap_or_default()
}

/// Why one image is not in the hub's store. Sites read these, so none holds a login or a URL.
#[derive(Debug, Clone, thiserror::Error)]
pub enum FetchError {
    #[error("its registry does not have it; correct the name, or push the image")]
    NotFound,
    #[error(
        "its registry refuses the login of registry/{registry}, or does not have it; apply a Secret \
         with a current one"
    )]
    LoginRefused { registry: String },
    #[error(
        "its registry wants a login, or does not have it; name a Secret in `credentials` of \
         registry/{registry}"
    )]
    LoginRequired { registry: String },
    #[error("it was pushed, but the hub's store lacks {0}; run `towline image push` again")]
    PushedBlobMissing(Digest),
    #[error("it has no build for {wanted}")]
    NoPlatform { wanted: String },
    #[error("it has no build for Linux")]
    NotForLinux,
    #[error("it has digests other than SHA-256")]
    OtherAlgorithm,
    #[error("it has more than {limit} manifests")]
    TooManyManifests { limit: usize },
    #[error("the hub's store lacks {0}")]
    Missing(Digest),
    #[error("the hub's own disk has no room for it")]
    NoRoom,
    #[error("the hub's bucket cannot be used; the hub's log says why")]
    Bucket,
    /// Holds the cause.
    #[error("{0}")]
    Other(String),
}

impl FetchError {
    /// Words what went wrong at the place that the Registry manifest `registry` names.
    pub fn of_registry(error: registry::Error, registry: &str) -> Self {
        let registry = registry.to_owned();
        match error {
            _ if error.is_not_found() => Self::NotFound,
            registry::Error::LoginRefused => Self::LoginRefused { registry },
            registry::Error::LoginRequired => Self::LoginRequired { registry },
            other => Self::Other(other.to_string()),
        }
    }

    /// Whether the cause could be that a guessed name is no image, or none that this site runs.
    pub fn may_dismiss_guess(&self) -> bool {
        use FetchError::{LoginRefused, LoginRequired, NoPlatform, NotFound};
        matches!(
            self,
            NotFound | LoginRefused { .. } | LoginRequired { .. } | NoPlatform { .. }
        )
    }
}

impl From<BlobError> for FetchError {
    fn from(error: BlobError) -> Self {
        match error {
            BlobError::Missing(digest) => Self::Missing(digest),
            other if other.is_lack_of_room() => {
                tracing::error!("{other}");
                Self::NoRoom
            }
            other => Self::Other(other.to_string()),
        }
    }
}

impl From<std::io::Error> for FetchError {
    fn from(error: std::io::Error) -> Self {
        BlobError::from(error).into()
    }
}

impl From<crate::store::Error> for FetchError {
    fn from(error: crate::store::Error) -> Self {
        tracing::error!("{error}");
        Self::Other("the hub's database cannot be used".to_owned())
    }
}

/// The cause is only logged, since it names the bucket and its server.
impl From<object_store::Error> for FetchError {
    fn from(error: object_store::Error) -> Self {
        tracing::error!("cannot use the bucket: {error}");
        Self::Bucket
    }
}
