//! Why an archive of images cannot be read.

use std::io;

use towline_model::Digest;

use super::blob::MAX_DOCUMENT_BYTES;
use crate::images::InvalidImageName;

/// Why an archive cannot be read. No message has the archive's path, which the caller adds.
#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("cannot unpack it to a temporary file; point TMPDIR at a folder with enough space")]
    TemporaryFile(#[source] io::Error),
    #[error("it is not a tar archive; make one with `docker save` or `skopeo copy`")]
    NotAnArchive,
    #[error("it is compressed with {0}; decompress it first")]
    UnsupportedCompression(&'static str),
    #[error("it is cut short; copy or save it again")]
    Truncated,
    #[error("it is damaged; copy or save it again")]
    Damaged(#[source] io::Error),
    #[error(
        "it has no index.json or manifest.json that lists an image; make it with `docker save`, \
         and not with `docker export`"
    )]
    NoImages,

    #[error("{path:?} leads out of the archive")]
    LeavesArchive { path: String },
    #[error("{path:?} is a link that leads in a circle")]
    LinkLoop { path: String },
    #[error("it lacks the {role} {path:?}; pull the image and save it again")]
    Missing { role: &'static str, path: String },
    #[error("{path:?} is over {} MiB, which is too large for a manifest", MAX_DOCUMENT_BYTES >> 20)]
    DocumentTooLarge { path: String },
    #[error("{path:?} is malformed: {cause}")]
    Malformed { path: String, cause: String },
    #[error("{path:?} has {actual} bytes, and its manifest says {expected}; save the image again")]
    WrongSize {
        path: String,
        expected: u64,
        actual: u64,
    },
    #[error("{path:?} does not have the digest {expected}; copy or save the archive again")]
    WrongDigest { path: String, expected: Digest },
    #[error("the digest {0} is not supported; only SHA-256 is")]
    UnsupportedDigest(String),
    #[error("the layer {path:?} is compressed with {format}, which an OCI image does not allow")]
    UnsupportedLayer { path: String, format: &'static str },
    #[error("the index {0} is nested too deeply")]
    TooDeep(Digest),
    #[error("it lacks the layers of every platform of {0}; pull the image and save it again")]
    NoPlatform(Digest),

    #[error(transparent)]
    InvalidName(#[from] InvalidImageName),
    #[error("its image has no full name; pass --name, as in --name registry.example.com/app:1.0")]
    NameNeeded,
    #[error(
        "it has several images, and {0} has no full name; save that one alone, and pass --name"
    )]
    UnnamedAmongSeveral(Digest),
    #[error("--name is for an archive with one image, and this has {0}")]
    NameForSeveral(usize),
    #[error("it has two different images called {0}; save them separately")]
    DuplicateName(String),
    #[error("the name {name} does not fit the image, whose digest in this archive is {root}")]
    NameHasOtherDigest { name: String, root: Digest },
}
