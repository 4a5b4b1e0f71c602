//! Container images, as bundles and receipts list them.

use serde::{Deserialize, Serialize};

use super::Digest;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    /// In full, such as `docker.io/library/nginx:1.27`, with its digest if a chart pins one.
    pub name: String,
    /// Its own first, and if that is an index, those that it leads to, each after its parent.
    pub manifests: Vec<ImageManifest>,
    /// Configurations and layers.
    pub blobs: Vec<Digest>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImageManifest {
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
}

/// What a site has, and a bundle may therefore leave out.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SiteArtifacts {
    pub charts: Vec<Digest>,
    pub images: Vec<Image>,
    /// The images are in a registry, where a new one can share their layers.
    pub in_registry: bool,
}
