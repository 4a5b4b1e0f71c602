//! Container images, as bundles and receipts list them.

use serde::{Deserialize, Serialize};

use crate::{Digest, StoreHoldings};

/// A container image, described by the digests of its parts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    /// The full reference, such as `docker.io/library/nginx:1.27`. It includes a digest if the
    /// chart pins one.
    pub name: String,
    /// The image's own manifest comes first. If that is an index, the manifests that it refers to
    /// follow, each after its parent.
    pub manifests: Vec<ImageManifest>,
    /// The digests of the configurations and the layers.
    pub blobs: Vec<Digest>,
}

/// The OCI descriptor of an image's manifest or index.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImageManifest {
    pub media_type: String,
    pub digest: Digest,
    /// The size of the manifest itself, in bytes.
    pub size: u64,
}

/// The charts and images that a site already has, and that a bundle for it may therefore leave out.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SiteArtifacts {
    /// The digests of the chart archives.
    pub charts: Vec<Digest>,
    pub images: Vec<Image>,
    /// Whether the images are in a registry, where a new image can share their layers.
    pub in_registry: bool,
    /// `None` if the site has no image store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub store: Option<StoreHoldings>,
}

impl SiteArtifacts {
    /// Returns the blobs that a new image can share with an old one. A node's runtime may delete
    /// layers at any time, so only a store or a registry can be relied on.
    pub fn reusable_blobs(&self) -> impl Iterator<Item = Digest> {
        let in_registry = self
            .images
            .iter()
            .filter(|_| self.in_registry && self.store.is_none());
        let in_store = self.store.iter().flat_map(|store| &store.blobs);
        let blobs = in_registry.flat_map(|image| &image.blobs).chain(in_store);
        blobs.copied()
    }

    /// Returns the holdings of the same site, if it had lost all its charts and images.
    pub fn emptied(self) -> Self {
        let store = self.store.map(|store| StoreHoldings {
            manifests: Vec::new(),
            blobs: Vec::new(),
            ..store
        });
        Self {
            store,
            ..Self::default()
        }
    }
}
