//! Reads the images in an archive that Docker, Podman, skopeo, crane or containerd has written.
//!
//! `files` finds a file in the archive by its path, with `tar_index` and `unpack` for a tar file.
//! `oci` lists the images of an OCI layout, `docker` those of Docker's older format, and `names`
//! decides what each is called. No layer is ever held in memory.

mod blob;
mod docker;
mod error;
mod files;
mod names;
mod oci;
mod tar_index;
#[cfg(test)]
mod tests;
mod unpack;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

use towline_model::Digest;

use self::blob::Blob;
pub use self::error::ArchiveError;
use self::files::ArchiveFiles;

/// An archive of images, or a folder with an OCI layout. All its methods block.
#[derive(Debug)]
pub struct ImageArchive {
    /// It has an entry for each name, so an image with two tags appears twice.
    pub images: Vec<ArchivedImage>,
    blobs: BTreeMap<Digest, Blob>,
}

/// One image of an archive, under one name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ArchivedImage {
    /// The normalised name, which has a tag, a digest or both.
    pub name: String,
    /// The digest of its manifest or index.
    pub root: Digest,
    /// Every manifest, config and layer of it that the archive holds, each once and with its size.
    /// A manifest comes after all that it refers to.
    pub blobs: Vec<(Digest, u64)>,
}

/// An image as the archive lists it, before its names are checked.
struct ListedImage {
    names: Vec<String>,
    root: Digest,
    blobs: Vec<(Digest, u64)>,
}

impl ImageArchive {
    /// Reads the list of images. `name` names the archive's one image, in place of any name that
    /// the archive gives it. It is an error with several images.
    ///
    /// The layers and configs of an OCI layout are checked only for their sizes, so whoever stores
    /// them must check their digests.
    pub fn open(path: &Path, name: Option<&str>) -> Result<Self, ArchiveError> {
        let files = ArchiveFiles::open(path)?;
        let mut blobs = BTreeMap::new();

        // The OCI index comes first, because only it keeps the digests that a registry gave.
        let mut listed = oci::list_images(&files, &mut blobs)?;
        if listed.is_empty() {
            listed = docker::list_images(&files, &mut blobs)?;
        } else {
            docker::name_unnamed_images(&files, &mut listed)?;
        }
        if listed.is_empty() {
            return Err(ArchiveError::NoImages);
        }

        let images = names::name_images(&listed, name)?;
        Ok(Self { images, blobs })
    }

    /// Opens one of the images' blobs. Any number of readers can be in use at once.
    pub fn read_blob(&self, digest: Digest) -> io::Result<Box<dyn Read + Send>> {
        let Some(blob) = self.blobs.get(&digest) else {
            let message = format!("the archive has no blob {digest}");
            return Err(io::Error::new(io::ErrorKind::NotFound, message));
        };
        blob.open()
    }
}
