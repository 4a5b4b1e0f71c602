//! Fetches and parses one image manifest or index, in OCI's format or in Docker's.

use bytes::Bytes;
use oci_client::Reference;
use oci_client::manifest::{
    IMAGE_CONFIG_MEDIA_TYPE, IMAGE_DOCKER_CONFIG_MEDIA_TYPE, IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
};
use serde::Deserialize;
use towline_model::Digest;

use crate::images::registry::{Registry, RegistryError, RegistryFailure};

const ACCEPTED_MEDIA_TYPES: [&str; 4] = [
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
];
/// The media types that the configuration of a container image can have.
const IMAGE_CONFIG_TYPES: [&str; 3] = [
    IMAGE_CONFIG_MEDIA_TYPE,
    IMAGE_DOCKER_CONFIG_MEDIA_TYPE,
    "application/octet-stream",
];
const MAX_MANIFEST_BYTES: usize = 4 << 20;

/// An index, which has `manifests`, or one platform's manifest, which has `config` and `layers`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct OciManifest {
    media_type: Option<String>,
    schema_version: Option<u64>,
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

/// A manifest's reference to a blob, or an index's reference to a manifest.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    #[serde(default)]
    media_type: String,
}

impl OciManifest {
    /// Returns whether this is a chart, a signature, a policy or the like. Registries hold those
    /// too, and no runtime can unpack them.
    pub fn is_other_artifact(&self) -> bool {
        let Some(config) = &self.config else {
            return false;
        };
        let media_type = config.media_type.as_str();
        !media_type.is_empty() && !IMAGE_CONFIG_TYPES.contains(&media_type)
    }

    /// Returns the media type, which OCI lets a manifest leave out. It fails for a document that
    /// is neither an index nor a manifest of a usable schema.
    pub fn media_type(&self) -> Result<String, RegistryError> {
        let default = if self.manifests.is_some() {
            OCI_IMAGE_INDEX_MEDIA_TYPE
        } else if self.config.is_some() {
            OCI_IMAGE_MEDIA_TYPE
        } else if self.schema_version.is_some() {
            return Err(unusable(
                "its manifest has Docker's first schema, which no runtime supports any more",
            ));
        } else {
            return Err(not_a_manifest());
        };
        Ok(self.media_type.as_deref().unwrap_or(default).to_owned())
    }

    /// Returns the manifests that an index lists.
    pub fn children(&self) -> impl Iterator<Item = &Descriptor> {
        self.manifests.iter().flatten()
    }

    /// Returns the configuration and the layers that the registry holds.
    pub fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        let layers = self.layers.iter().flatten();
        let blobs = self.config.iter().chain(layers);
        blobs.filter(|blob| !blob.is_foreign())
    }
}

impl Descriptor {
    /// Returns whether no registry holds this layer, as with the base layers of Windows.
    fn is_foreign(&self) -> bool {
        self.media_type.contains(".foreign.") || self.media_type.contains(".nondistributable.")
    }
}

/// Returns the exact bytes of a manifest, and what they say.
pub(super) async fn fetch_manifest(
    registry: &Registry,
    reference: &Reference,
) -> Result<(Bytes, OciManifest), RegistryError> {
    let request =
        registry
            .client
            .pull_manifest_raw(reference, &registry.auth, &ACCEPTED_MEDIA_TYPES);
    let (bytes, _claimed_digest) = registry.call(request).await?;

    if bytes.len() > MAX_MANIFEST_BYTES {
        let limit = MAX_MANIFEST_BYTES >> 20;
        let message = format!("a manifest is over the limit of {limit} MiB");
        return Err(unusable(message));
    }
    if let Some(pinned) = reference.digest()
        && pinned != Digest::of(&bytes).to_string()
    {
        return Err(unusable(
            "the registry sent another manifest than the one asked for",
        ));
    }

    match serde_json::from_slice(&bytes) {
        Ok(manifest) => Ok((bytes, manifest)),
        Err(error) if error.is_data() => Err(unusable(
            "a manifest cannot be read, or has digests other than SHA-256",
        )),
        Err(_) => Err(not_a_manifest()),
    }
}

/// Returns the error for an image that exists, but cannot go into a bundle.
pub(super) fn unusable(message: impl Into<String>) -> RegistryError {
    RegistryError::new(RegistryFailure::Unusable, message)
}

/// A web server or a proxy may answer any path with a page. That counts as reaching no registry.
fn not_a_manifest() -> RegistryError {
    let message = "what came from the registry is no manifest";
    RegistryError::new(RegistryFailure::Unreachable, message)
}
