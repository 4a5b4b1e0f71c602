//! The part that tells a site's image store which release needs which of a bundle's images.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towline_model::{BlobRef, Digest, Image, LayerDelta, PinnedImage, ReleaseImages};

use super::error::BundleError;
use super::layout::IMAGES_PATH;
use super::manifest::BundleContents;
use super::reader::Bundle;

/// The contents of `towline/images.json`. A site that has no image store ignores it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BundledImages {
    pub releases: Vec<ReleaseImages>,
    /// The images that belong to no release, such as the agent's own.
    pub extras: Vec<PinnedImage>,
    /// How to make the layers that the bundle has only as deltas.
    pub deltas: Vec<LayerDelta>,
    /// Whether `releases` has all their images, and not only those that the hub offers.
    #[serde(rename = "exhaustive")]
    pub is_exhaustive: bool,
    /// By `NAMESPACE/NAME`, a release's images that the bundle lacks, since the hub offers none.
    pub uncovered: BTreeMap<String, Vec<String>>,
    /// The digest of the store's holdings in the receipt that the bundle was made from.
    pub based_on: Option<Digest>,
}

impl BundledImages {
    /// Decodes the part. A bundle that lacks it may still have images, which then are extras.
    pub fn decode(part: Option<&[u8]>, contents: &BundleContents) -> serde_json::Result<Self> {
        match part {
            Some(json) => serde_json::from_slice(json),
            None => Ok(Self {
                extras: contents
                    .images
                    .iter()
                    .map(|one| pinned(one, false))
                    .collect(),
                ..Self::default()
            }),
        }
    }

    /// Returns every image. One that several releases have comes once for each.
    pub fn all(&self) -> impl Iterator<Item = &PinnedImage> {
        let of_releases = self.releases.iter().flat_map(|list| &list.images);
        of_releases.chain(&self.extras)
    }
}

impl Bundle {
    /// Reads the list of the bundle's images that is meant for a site's store.
    pub fn images_for_store(&self) -> Result<BundledImages, BundleError> {
        let part = self.read(IMAGES_PATH)?;
        BundledImages::decode(part.as_deref(), &self.signed.manifest.contents)
            .map_err(|_| BundleError::Damaged(format!("{IMAGES_PATH} cannot be read")))
    }
}

/// Describes one of a bundle's images as a site's store lists it.
pub fn pinned(image: &Image, is_declared: bool) -> PinnedImage {
    let manifests = image.manifests.iter().map(|manifest| BlobRef {
        digest: manifest.digest,
        size: manifest.size,
    });
    PinnedImage {
        name: image.name.clone(),
        manifests: manifests.collect(),
        is_declared,
    }
}
