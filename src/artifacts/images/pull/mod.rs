//! Pulls images, with each wanted platform that their registry has.
//!
//! An [`ImageResolver`] first reads the manifests, which give the digest and the size of each blob.
//! The resulting [`ResolvedImages`] downloads the blobs later, while the bundle is written.
//! Manifests keep their exact bytes, so that a pinned digest still resolves at the site.

mod blob;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use bytes::Bytes;
use towline_link::bundle::{BundlePart, blob_path};
use towline_model::{Digest, Image, Platform, SiteArtifacts};

use self::blob::RemoteBlob;
use self::tree::{ImageTree, require_sha256};
pub(super) use self::tree::{Omissions, list_platforms};
use super::error::ImageError;
use super::find::Certainty;
use super::name::{InvalidImageName, parse_reference};
use super::registry::{Registries, RegistryError, RegistryFailure};
use crate::registry::{Access, Manifest, Reference, Scheme};

/// The media types that the configuration of a container image can have.
const IMAGE_CONFIG_TYPES: [&str; 3] = [
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
    "application/octet-stream",
];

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
    /// What has been read for each name and its platforms. A fleet's bundles then all get the same
    /// image for a tag, and ask its registry once.
    trees: BTreeMap<(String, Vec<Platform>), ImageTree>,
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
    Blob(Box<RemoteBlob>),
}

impl ImageResolver {
    /// Returns a resolver that has no images yet.
    pub fn new(registries: Registries, mirrors: Vec<ImageMirror>) -> Self {
        Self {
            registries,
            mirrors,
            resolved: ResolvedImages::default(),
            trees: BTreeMap::new(),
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
        self.registries.was_granted_access(&source.registry)
    }

    /// Reads all manifests of the image `name` from `source`. If that fails, nothing of the image
    /// is kept. Otherwise it returns what cannot be carried.
    pub(super) async fn resolve(
        &mut self,
        name: &str,
        source: &Reference,
        certainty: Certainty,
        platforms: &[Platform],
    ) -> Result<Omissions, RegistryError> {
        let key = (name.to_owned(), platforms.to_vec());
        let tree = match self.trees.get(&key) {
            Some(tree) => tree.clone(),
            None => self.read_tree(source, certainty, platforms).await?,
        };
        self.trees.insert(key, tree.clone());

        let mut image = Image {
            name: name.to_owned(),
            manifests: Vec::new(),
            blobs: tree.blobs.keys().copied().collect(),
        };
        let contents = &mut self.resolved.contents;
        for (listing, bytes) in tree.manifests {
            contents.insert(listing.digest, ImageContent::Manifest(bytes));
            image.manifests.push(listing);
        }
        for (digest, blob) in tree.blobs {
            let content = ImageContent::Blob(Box::new(blob));
            contents.entry(digest).or_insert(content);
        }
        self.resolved.images.push(image);
        Ok(tree.omissions)
    }

    async fn read_tree(
        &mut self,
        source: &Reference,
        certainty: Certainty,
        platforms: &[Platform],
    ) -> Result<ImageTree, RegistryError> {
        let host = &source.registry;
        let client = self
            .registries
            .open(Scheme::Https, host, &source.repository, Access::Pull)
            .await?;
        let top_manifest = client.manifest(&source.digest_or_tag()).await?;
        self.registries.note_image_served(host);

        if certainty != Certainty::Declared && is_other_artifact(&top_manifest) {
            let message = "it is another kind of artifact";
            return Err(RegistryError::new(RegistryFailure::NotFound, message));
        }
        if let Some(pinned) = &source.digest {
            require_sha256(pinned)?;
        }
        ImageTree::read(&client, &source.to_string(), top_manifest, platforms).await
    }

    /// Returns the images that have been resolved since the last call.
    pub(super) fn take_resolved(&mut self) -> ResolvedImages {
        let mut resolved = std::mem::take(&mut self.resolved);
        resolved
            .images
            .sort_by(|left, right| left.name.cmp(&right.name));
        resolved
    }
}

/// Returns whether this is a chart, a signature, a policy or the like. Registries hold those too,
/// and no runtime can unpack them.
fn is_other_artifact(manifest: &Manifest) -> bool {
    let Some(config) = &manifest.config else {
        return false;
    };
    let media_type = config.media_type.as_str();
    !media_type.is_empty() && !IMAGE_CONFIG_TYPES.contains(&media_type)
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
            if at_site.store.is_some() || !at_site.images.contains(image) {
                missing.extend(&image.blobs);
            }
        }
        for blob in at_site.reusable_blobs() {
            missing.remove(&blob);
        }
        missing
    }

    /// Gives `write` the content of one of the parts from [`Self::parts_to_send`], in pieces.
    pub async fn copy(
        &self,
        digest: Digest,
        mut write: impl FnMut(&[u8]) -> std::io::Result<()>,
    ) -> Result<(), ImageError> {
        match self.contents.get(&digest) {
            Some(ImageContent::Manifest(bytes)) => Ok(write(bytes)?),
            Some(ImageContent::Blob(blob)) => blob.download(digest, write).await,
            None => Err(ImageError::UnknownPart),
        }
    }
}
