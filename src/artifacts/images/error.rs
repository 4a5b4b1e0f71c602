//! The ways in which pulling or delivering images can fail.

use towline_link::bundle;
use towline_model::Digest;

use super::name::InvalidImageName;
use super::registry::RegistryError;

/// Why images could not be put into a bundle, or delivered from one.
#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error(transparent)]
    InvalidName(#[from] InvalidImageName),
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error(transparent)]
    Bundle(#[from] bundle::BundleError),
    #[error(transparent)]
    Io(#[from] std::io::Error),

    /// The name is not a guess: an object declares this image, or an operator asked for it.
    #[error("cannot get the image {name}, which --exclude-image would leave out")]
    DeclaredImageUnavailable { name: String, source: RegistryError },
    /// The name is a guess, and the registry has not shown that the guess is wrong.
    #[error(
        "cannot get the image {name}, which {found_in} seems to name and --exclude-image would \
         leave out"
    )]
    GuessedImageUnavailable {
        name: String,
        found_in: String,
        source: RegistryError,
    },
    #[error("cannot pull {blob} of {image}")]
    PullBlob {
        blob: Digest,
        image: String,
        source: RegistryError,
    },
    /// The part to be copied into the bundle is not a manifest or a blob of any resolved image.
    #[error("it is not part of any image")]
    UnknownPart,
    #[error("an image has no manifest")]
    NoManifest,

    /// Two images from different registries have the same repository path and tag.
    #[error(
        "{first} and {second} differ, and one mirror has one name for both; pin one by digest, or \
         use --image-archive"
    )]
    TagConflict { first: String, second: String },
    #[error("the bundle lacks one of its manifests")]
    ManifestNotInBundle,
    #[error("cannot push {blob} to {repository}")]
    PushBlob {
        blob: Digest,
        repository: String,
        source: RegistryError,
    },
    #[error("cannot push {image}")]
    PushManifest {
        image: String,
        source: RegistryError,
    },
    #[error(
        "cannot push {image}: the registry refuses its foreign layers; allow their URLs there, or \
         use --image-archive"
    )]
    NoPlatformAccepted { image: String },
    #[error(
        "cannot push {image}: the registry refuses its index without {}, and a changed index would \
         not have the pinned digest; let the registry accept such an index, pin the digest of one \
         platform, or use --image-archive",
        if platforms.is_empty() { "its attestations" } else { platforms }
    )]
    PinnedIndexRefused { image: String, platforms: String },
}
