//! The ways in which storing or reading a blob can fail.

use std::io;

use towline_model::Digest;
use towline_model::text::format_bytes;

use crate::delta::DeltaError;

/// Why a blob was not stored, or cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum BlobError {
    #[error("the image store's disk is full")]
    DiskFull,
    #[error("cannot use the image store: {0}")]
    Io(io::Error),
    #[error(
        "the image store is full: it holds {}, {} more are needed, and its limit is {}",
        format_bytes(*used), format_bytes(*needed), format_bytes(*limit)
    )]
    OverLimit { used: u64, needed: u64, limit: u64 },
    #[error(
        "the image store's disk is too full: {} are needed and {} are free, of which {} must stay \
         free",
        format_bytes(*needed), format_bytes(*free), format_bytes(*reserve)
    )]
    TooLittleSpace {
        needed: u64,
        free: u64,
        reserve: u64,
    },
    #[error("the image store lacks {0}")]
    Missing(Digest),
    #[error("the content of {0} does not match that digest")]
    WrongDigest(Digest),
    #[error("{0} is too large for a manifest or a configuration")]
    DocumentTooLarge(Digest),
    #[error("{0} is not a manifest or a configuration of an image")]
    MalformedDocument(Digest),
    #[error("the layer {layer} unpacks to more than the limit of {}", format_bytes(*limit))]
    UnpacksTooLarge { layer: Digest, limit: u64 },
    #[error("the layer {layer} cannot be unpacked: {cause}")]
    CannotUnpack { layer: Digest, cause: io::Error },
    #[error("the unpacked layer {0} does not match the digest in its image's configuration")]
    WrongUnpackedDigest(Digest),
    #[error(transparent)]
    Delta(DeltaError),
}

impl BlobError {
    /// Whether room has to be made, or a limit raised.
    pub fn is_lack_of_room(&self) -> bool {
        matches!(
            self,
            Self::DiskFull | Self::OverLimit { .. } | Self::TooLittleSpace { .. }
        )
    }
}

impl From<io::Error> for BlobError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => Self::DiskFull,
            _ => Self::Io(error),
        }
    }
}

impl From<DeltaError> for BlobError {
    fn from(error: DeltaError) -> Self {
        match error {
            DeltaError::Io(error) => error.into(),
            other => Self::Delta(other),
        }
    }
}
