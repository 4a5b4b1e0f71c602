//! Chooses what a site needs of an image: its platforms, and the layers that it lacks.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use towline_model::text::list_at_most;
use towline_model::{BlobRef, Digest, PinnedImage, Platform};

use super::content::{Layer, parse_manifest};
use crate::blobs::BlobError;

const MAX_PLATFORMS_NAMED: usize = 5;

/// A container's image is carried for none of a site's platforms.
#[derive(Debug, thiserror::Error)]
#[error("it has no build of {image} for {wanted}, which the site's nodes are; see --platform")]
pub struct PlatformMissing {
    image: String,
    wanted: String,
}

impl PlatformMissing {
    pub fn new(image: &PinnedImage, wanted: &[Platform]) -> Self {
        Self {
            image: image.name.clone(),
            wanted: list_at_most(wanted.iter(), MAX_PLATFORMS_NAMED),
        }
    }
}

/// Returns the image with only the `wanted` platforms, or `None` if the site has no use for it.
/// `read` gives a manifest, and is not asked for one that is left out.
pub async fn for_platforms<E, F>(
    image: &PinnedImage,
    wanted: &[Platform],
    read: impl Fn(BlobRef) -> F,
) -> Result<Option<PinnedImage>, E>
where
    E: From<BlobError> + From<PlatformMissing>,
    F: Future<Output = Result<Bytes, E>>,
{
    let mut chosen: BTreeSet<_> = image.manifests.first().into_iter().copied().collect();
    let mut manifests = Vec::new();
    let mut has_build = false;
    let mut has_linux = false;
    for blob in &image.manifests {
        if !chosen.remove(blob) {
            continue;
        }
        let manifest = parse_manifest(read(*blob).await?)?;
        for child in &manifest.children {
            let platform = child.platform();
            has_linux |= platform.as_ref().is_none_or(|one| one.os == "linux");
            if platform.is_none_or(|platform| platform.is_among(wanted)) {
                chosen.extend(child.blob());
            }
        }
        has_build |= manifest.config.is_some();
        manifests.push(*blob);
    }

    if !has_build && has_linux && image.is_declared {
        return Err(PlatformMissing::new(image, wanted).into());
    }
    Ok(has_build.then(|| PinnedImage {
        manifests,
        ..image.clone()
    }))
}

/// The layers that a site lacks, each with whether a delta would do for it.
#[derive(Default)]
pub struct LackingLayers(BTreeMap<BlobRef, bool>);

impl LackingLayers {
    /// Adds the layer unless the site `has` it. A delta gives it uncompressed, which will do only
    /// if every image that has the layer `takes_unpacked`.
    pub fn add(&mut self, layer: &Layer, takes_unpacked: bool, has: impl Fn(Digest) -> bool) {
        if !layer.is_held(takes_unpacked, has) {
            *self.0.entry(layer.blob).or_insert(layer.unpacked.is_some()) &= takes_unpacked;
        }
    }

    pub fn blobs(&self) -> impl Iterator<Item = BlobRef> {
        self.0.keys().copied()
    }

    /// Returns the layers for which a delta would do.
    pub fn delta_candidates(&self) -> Vec<Digest> {
        let candidates = self.0.iter().filter(|(_, takes_delta)| **takes_delta);
        candidates.map(|(blob, _)| blob.digest).collect()
    }
}
