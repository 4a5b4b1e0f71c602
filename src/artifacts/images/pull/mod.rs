//! Pulls images, with every platform that they have.
//!
//! An [`ImageResolver`] first reads the manifests, which give the digest and the size of each blob.
//! The resulting [`ResolvedImages`] downloads the blobs later, while the bundle is written.
//! Manifests keep their exact bytes, so that a pinned digest still resolves at the site.

mod download;
mod manifest;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::Write;
use std::str::FromStr;

use bytes::Bytes;
use oci_client::client::ClientProtocol;
use oci_client::{Reference, RegistryOperation};
use towline_link::bundle::{BundlePart, BundleWriter, blob_path};
use towline_model::{Digest, Image, ImageManifest, SiteArtifacts};

use self::download::RemoteBlob;
use self::manifest::{fetch_manifest, unusable};
use super::error::ImageError;
use super::find::Certainty;
use super::name::{InvalidImageName, parse_reference};
use super::registry::{Registries, RegistryError, RegistryFailure};
use crate::Progress;

const MAX_MANIFESTS_PER_IMAGE: usize = 500;

/// Says that the images under one prefix are pulled from another. It is written as `FROM=TO`.
#[derive(Debug, Clone)]
pub struct ImageMirror {
    from: String,
    to: String,
}

/// The text is not a valid [`ImageMirror`].
#[derive(Debug, thiserror::Error)]
#[error("write FROM=TO, such as docker.io=mirror.example.com/hub")]
pub struct InvalidImageMirror;

impl FromStr for ImageMirror {
    type Err = InvalidImageMirror;

    fn from_str(text: &str) -> Result<Self, InvalidImageMirror> {
        let (from, to) = text.split_once('=').ok_or(InvalidImageMirror)?;
        Ok(Self {
            from: from.trim_end_matches('/').to_owned(),
            to: to.trim_end_matches('/').to_owned(),
        })
    }
}

impl ImageMirror {
    /// Returns what follows the prefix in `name`, if the prefix covers whole path segments.
    fn path_within<'a>(&self, name: &'a str) -> Option<&'a str> {
        let path = name.strip_prefix(&self.from)?;
        path.starts_with('/').then_some(path)
    }
}

/// Finds out which manifests and blobs images consist of.
pub struct ImageResolver {
    registries: Registries,
    mirrors: Vec<ImageMirror>,
    resolved: ResolvedImages,
}

/// Images whose manifests have been read, and whose blobs can be downloaded.
#[derive(Default)]
pub struct ResolvedImages {
    /// The images, in the order of their names.
    pub images: Vec<Image>,
    /// Every manifest and blob of the images. One that several images share is here once.
    contents: BTreeMap<Digest, ImageContent>,
}

enum ImageContent {
    Manifest(Bytes),
    Blob(RemoteBlob),
}

impl ImageResolver {
    /// Returns a resolver that has no images yet.
    pub fn new(registries: Registries, mirrors: Vec<ImageMirror>) -> Self {
        Self {
            registries,
            mirrors,
            resolved: ResolvedImages::default(),
        }
    }

    /// Returns where to pull `name` from. Of the mirrors that fit, the longest prefix wins.
    pub(super) fn source_of(&self, name: &str) -> Result<Reference, InvalidImageName> {
        let best = self
            .mirrors
            .iter()
            .filter_map(|mirror| Some((mirror, mirror.path_within(name)?)))
            .min_by_key(|(_, path)| path.len());
        match best {
            Some((mirror, path)) => parse_reference(&format!("{}{path}", mirror.to)),
            None => parse_reference(name),
        }
    }

    /// Returns whether the registry of `source` has issued a token or served an image.
    pub(super) fn was_granted_access(&self, source: &Reference) -> bool {
        self.registries.was_granted_access(source)
    }

    /// Reads all manifests of the image `name` from `source`. If that fails, nothing of the image
    /// is kept.
    pub(super) async fn resolve(
        &mut self,
        name: &str,
        source: &Reference,
        certainty: Certainty,
    ) -> Result<(), RegistryError> {
        let registry = self
            .registries
            .open(source, RegistryOperation::Pull, ClientProtocol::Https)
            .await?;

        let mut queue = VecDeque::from([source.clone()]);
        let mut manifests = Vec::new();
        let mut blobs = BTreeSet::new();
        let mut contents = Vec::new();
        while let Some(reference) = queue.pop_front() {
            if manifests.len() + queue.len() >= MAX_MANIFESTS_PER_IMAGE {
                let message = format!("it has more than {MAX_MANIFESTS_PER_IMAGE} manifests");
                return Err(unusable(message));
            }

            let is_top = manifests.is_empty();
            let (bytes, manifest) = match fetch_manifest(&registry, &reference).await {
                Ok(fetched) => fetched,
                Err(error) if is_top => return Err(error),
                // The index exists, so this is an image. A missing child manifest must not count as
                // `NotFound`, which would dismiss the name as a wrong guess.
                Err(error) => {
                    let message = format!("cannot get one of its manifests: {error}");
                    return Err(unusable(message));
                }
            };
            self.registries.note_access_granted(source);

            let is_guess = certainty != Certainty::Declared;
            if is_top && is_guess && manifest.is_other_artifact() {
                let message = "it is another kind of artifact";
                return Err(RegistryError::new(RegistryFailure::NotFound, message));
            }
            let media_type = manifest.media_type()?;

            for child in manifest.children() {
                queue.push_back(source.clone_with_digest(child.digest.to_string()));
            }
            for blob in manifest.blobs() {
                let remote = RemoteBlob {
                    size: blob.size,
                    registry: registry.clone(),
                    image: source.clone(),
                };
                blobs.insert(blob.digest);
                contents.push((blob.digest, ImageContent::Blob(remote)));
            }

            // Manifests are pushed in reverse order. One that two indexes share is listed for each
            // of them, so that it is pushed before both.
            let digest = Digest::of(&bytes);
            manifests.push(ImageManifest {
                media_type,
                digest,
                size: bytes.len() as u64,
            });
            contents.push((digest, ImageContent::Manifest(bytes)));
        }

        for (digest, content) in contents {
            self.resolved.contents.entry(digest).or_insert(content);
        }
        self.resolved.images.push(Image {
            name: name.to_owned(),
            manifests,
            blobs: blobs.into_iter().collect(),
        });
        Ok(())
    }

    pub(super) fn finish(mut self) -> ResolvedImages {
        let images = &mut self.resolved.images;
        images.sort_by(|left, right| left.name.cmp(&right.name));
        self.resolved
    }
}

impl ResolvedImages {
    /// Lists the parts that a bundle needs: every manifest, and each blob that the site lacks.
    pub fn parts_to_send(&self, at_site: &SiteArtifacts) -> Vec<BundlePart> {
        let missing_blobs = self.blobs_missing_from(at_site);
        let mut parts = Vec::new();
        for (&digest, content) in &self.contents {
            let size = match content {
                ImageContent::Manifest(bytes) => bytes.len() as u64,
                ImageContent::Blob(blob) if missing_blobs.contains(&digest) => blob.size,
                ImageContent::Blob(_) => continue,
            };
            parts.push(BundlePart {
                path: blob_path(digest),
                size,
                digest,
            });
        }
        parts
    }

    fn blobs_missing_from(&self, at_site: &SiteArtifacts) -> BTreeSet<Digest> {
        let mut missing = BTreeSet::new();
        for image in &self.images {
            if !at_site.images.contains(image) {
                missing.extend(&image.blobs);
            }
        }

        // A node's runtime may delete layers at any time. Only a registry can be relied on for the
        // layers that a new image shares with an old one.
        if at_site.in_registry {
            for blob in at_site.images.iter().flat_map(|image| &image.blobs) {
                missing.remove(blob);
            }
        }
        missing
    }

    /// Writes one of the parts from [`Self::parts_to_send`] into a bundle.
    pub async fn copy(
        &self,
        part: &BundlePart,
        writer: &mut BundleWriter<impl Write>,
        progress: &dyn Progress,
    ) -> Result<(), ImageError> {
        writer.begin_part(part)?;
        match self.contents.get(&part.digest) {
            Some(ImageContent::Manifest(bytes)) => {
                writer.write_to_part(bytes)?;
                progress.advance(part.size);
            }
            Some(ImageContent::Blob(blob)) => blob.download(part.digest, writer, progress).await?,
            None => return Err(ImageError::UnknownPart),
        }
        Ok(writer.end_part()?)
    }
}
