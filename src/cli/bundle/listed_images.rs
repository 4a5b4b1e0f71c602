//! Says how much of each of its images a bundle holds. The site has the rest already.

use std::collections::BTreeSet;

use indicatif::DecimalBytes;
use serde_json::{Value, json};
use towline_artifacts::stored::parse_manifest;
use towline_link::bundle::{Bundle, blob_path, pinned};
use towline_model::{Digest, LayerDelta, PinnedImage};

/// One image, as `bundle inspect` shows it.
pub struct ListedImage {
    name: String,
    digest: Option<Digest>,
    blob_count: usize,
    /// The size of each blob that is in the bundle, or that of its delta.
    included_sizes: Vec<u64>,
    delta_count: usize,
}

/// Lists the bundle's images, and then those that it has only for a site with a store.
pub fn list_images(bundle: &Bundle) -> anyhow::Result<Vec<ListedImage>> {
    let for_store = bundle.images_for_store()?;
    let deltas = &for_store.deltas;
    let mut listed = Vec::new();
    for image in &bundle.signed.manifest.contents.images {
        let named = pinned(image, false);
        listed.push(ListedImage::new(bundle, &named, &image.blobs, deltas));
    }
    for image in for_store.all() {
        if listed.iter().all(|one| one.name != image.name) {
            let blobs = read_blob_digests(bundle, image)?;
            listed.push(ListedImage::new(bundle, image, &blobs, deltas));
        }
    }
    Ok(listed)
}

fn read_blob_digests(bundle: &Bundle, image: &PinnedImage) -> anyhow::Result<Vec<Digest>> {
    let mut digests = BTreeSet::new();
    for blob in &image.manifests {
        let Some(content) = bundle.read(&blob_path(blob.digest))? else {
            continue;
        };
        let manifest = parse_manifest(content.into())?;
        digests.extend(manifest.blobs().map(|blob| blob.digest));
    }
    Ok(digests.into_iter().collect())
}

impl ListedImage {
    fn new(bundle: &Bundle, image: &PinnedImage, blobs: &[Digest], deltas: &[LayerDelta]) -> Self {
        let mut included_sizes = Vec::new();
        let mut delta_count = 0;
        for &digest in blobs {
            if let Some((_offset, size)) = bundle.locate(&blob_path(digest)) {
                included_sizes.push(size);
            } else if let Some(recipe) = deltas.iter().find(|one| one.layer == digest) {
                included_sizes.push(recipe.delta.size);
                delta_count += 1;
            }
        }
        Self {
            name: image.name.clone(),
            digest: image.manifests.first().map(|manifest| manifest.digest),
            blob_count: blobs.len(),
            included_sizes,
            delta_count,
        }
    }

    /// A delta's size comes from a list that anyone may have written.
    fn included_bytes(&self) -> u64 {
        let sizes = self.included_sizes.iter();
        sizes.fold(0, |sum, size| sum.saturating_add(*size))
    }

    pub fn to_json(&self) -> Value {
        json!({
            "name": self.name,
            "digest": self.digest,
            "blobs": self.blob_count,
            "blobsIncluded": self.included_sizes.len(),
            "bytesIncluded": self.included_bytes(),
        })
    }

    pub fn to_row(&self) -> Vec<String> {
        let size = DecimalBytes(self.included_bytes());
        let content = if self.included_sizes.is_empty() {
            "at the site".to_owned()
        } else if self.delta_count > 0 {
            format!("{size} included, with deltas from layers at the site")
        } else if self.included_sizes.len() == self.blob_count {
            format!("included, {size}")
        } else {
            format!("{size} included, the rest at the site")
        };
        vec![self.name.clone(), content]
    }
}
