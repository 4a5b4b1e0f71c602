//! Reads which configuration and which layers each platform of an image has.

use bytes::Bytes;
use serde::Deserialize;
use towline_model::{BlobRef, Digest, PinnedImage, Platform};

use crate::blobs::{BlobError, MAX_DOCUMENT_BYTES};
use crate::registry::{Descriptor, Manifest};

/// One platform's build of an image.
#[derive(Debug, Clone)]
pub struct PlatformImage {
    pub manifest: BlobRef,
    pub config: BlobRef,
    pub platform: Platform,
    /// It leaves out foreign layers, which a runtime fetches from their own URLs.
    pub layers: Vec<Layer>,
}

/// One layer of an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layer {
    /// The layer as the manifest names it, which as a rule is compressed.
    pub blob: BlobRef,
    /// The digest of its uncompressed form, which OCI calls the DiffID. It is `None` if the
    /// configuration does not say, or if the layer is encrypted or is no tar archive.
    pub unpacked: Option<Digest>,
}

impl Layer {
    /// Returns the digests of both forms.
    pub fn digests(&self) -> impl Iterator<Item = Digest> + use<> {
        [self.blob.digest].into_iter().chain(self.unpacked)
    }

    /// Whether a store that `has` these blobs can serve the layer. The uncompressed form will do
    /// only if `takes_unpacked`.
    pub fn is_held(&self, takes_unpacked: bool, has: impl Fn(Digest) -> bool) -> bool {
        has(self.blob.digest) || (takes_unpacked && self.unpacked.is_some_and(has))
    }
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct ConfigFields {
    os: String,
    architecture: String,
    variant: String,
    rootfs: RootFileSystem,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct RootFileSystem {
    diff_ids: Vec<String>,
}

/// Parses a stored manifest or index.
pub fn parse_manifest(bytes: Bytes) -> Result<Manifest, BlobError> {
    let digest = Digest::of(&bytes);
    Manifest::parse(bytes).map_err(|_| BlobError::MalformedDocument(digest))
}

/// Returns the configuration that a manifest names, or `None` for an index.
pub fn config_of(manifest: &Manifest) -> Result<Option<BlobRef>, BlobError> {
    let Some(config) = &manifest.config else {
        return Ok(None);
    };
    let config = blob_of(config, manifest)?;
    if config.size > MAX_DOCUMENT_BYTES {
        return Err(BlobError::DocumentTooLarge(config.digest));
    }
    Ok(Some(config))
}

fn blob_of(descriptor: &Descriptor, manifest: &Manifest) -> Result<BlobRef, BlobError> {
    let malformed = || BlobError::MalformedDocument(manifest.digest());
    descriptor.blob().ok_or_else(malformed)
}

impl PlatformImage {
    /// Whether none of the `wanted` platforms can run it. An artifact that pods mount names no
    /// platform, and suits all.
    pub fn is_for_others(&self, wanted: &[Platform]) -> bool {
        let Platform {
            os, architecture, ..
        } = &self.platform;
        !os.is_empty() && !architecture.is_empty() && !self.platform.is_among(wanted)
    }

    /// Joins a manifest with its configuration.
    pub fn of(manifest: &Manifest, config: &[u8]) -> Result<Self, BlobError> {
        // Registries also hold artifacts that pods mount, and their configuration can be anything.
        let fields: ConfigFields = serde_json::from_slice(config).unwrap_or_default();
        let mut layers = Vec::new();
        for (index, layer) in manifest.layers.iter().enumerate() {
            if layer.is_foreign() {
                continue;
            }
            let is_plain_tar =
                layer.media_type.contains(".tar") && !layer.media_type.ends_with("encrypted");
            let stated = fields.rootfs.diff_ids.get(index).filter(|_| is_plain_tar);
            layers.push(Layer {
                blob: blob_of(layer, manifest)?,
                unpacked: stated.and_then(|digest| digest.parse().ok()),
            });
        }
        Ok(Self {
            manifest: BlobRef::of(&manifest.bytes),
            config: BlobRef::of(config),
            platform: Platform::new(&fields.os, &fields.architecture, &fields.variant),
            layers,
        })
    }
}

/// Returns each carried platform of `image`. `read` gives a manifest or a configuration.
pub async fn platform_images<E: From<BlobError>, F: Future<Output = Result<Bytes, E>>>(
    image: &PinnedImage,
    read: impl Fn(BlobRef) -> F,
) -> Result<Vec<PlatformImage>, E> {
    let mut platforms = Vec::new();
    for blob in &image.manifests {
        let manifest = parse_manifest(read(*blob).await?)?;
        if let Some(config) = config_of(&manifest)? {
            platforms.push(PlatformImage::of(&manifest, &read(config).await?)?);
        }
    }
    Ok(platforms)
}
