//! Makes an image's twin, which has the same configuration and some layers uncompressed.
//!
//! A delta gives a layer only in that form, and its compressed bytes cannot be made again. But a
//! runtime knows an image by its configuration, which names the uncompressed layers. So the twin is
//! the same image to it, and once it has the twin it needs no layer of the original.

use serde_json::{Value, json};
use towline_artifacts::blobs::{BlobError, BlobFolder};
use towline_artifacts::registry::{Descriptor, OCI_INDEX_MEDIA_TYPE};
use towline_artifacts::stored::{PlatformImage, parse_manifest};
use towline_model::{BlobRef, Digest, PinnedImage};

use crate::images::content::read_platforms;

const OCI_LAYER_MEDIA_TYPE: &str = "application/vnd.oci.image.layer.v1.tar";
const DOCKER_LAYER_MEDIA_TYPE: &str = "application/vnd.docker.image.rootfs.diff.tar";
/// This names the original, and so makes sure that a twin never has its digest.
const ORIGINAL_ANNOTATION: &str = "dev.towline.twin-of";

/// Stores the twin's manifests, and returns the digest of the top one. Returns `None` if the folder
/// has every layer as the original names it.
pub async fn store_twin(
    folder: &BlobFolder,
    image: &PinnedImage,
) -> Result<Option<Digest>, BlobError> {
    let platforms = read_platforms(folder, image).await?;
    let mut top = None;
    for document in twin_documents(folder, image, &platforms)? {
        top = Some(folder.write_document(&document)?.digest);
    }
    Ok(top)
}

/// Returns the twin's manifests, followed by its index if the original has one. Returns none if no
/// twin is needed.
pub fn twin_documents(
    folder: &BlobFolder,
    image: &PinnedImage,
    platforms: &[PlatformImage],
) -> Result<Vec<Vec<u8>>, BlobError> {
    let mut layers = platforms.iter().flat_map(|platform| &platform.layers);
    let has = |digest| folder.has(digest);
    if !layers.any(|layer| layer.is_held(true, has) && !layer.is_held(false, has)) {
        return Ok(Vec::new());
    }

    let mut documents = Vec::new();
    let mut entries = Vec::new();
    for platform in platforms {
        let manifest = twin_manifest(folder, platform)?;
        let document = manifest.to_string().into_bytes();
        let blob = BlobRef::of(&document);
        let built_for = &platform.platform;
        entries.push(json!({
            "mediaType": manifest["mediaType"],
            "digest": blob.digest,
            "size": blob.size,
            "platform": {
                "os": built_for.os,
                "architecture": built_for.architecture,
                "variant": built_for.variant,
            },
        }));
        documents.push(document);
    }
    if let [root, _, ..] = &image.manifests[..] {
        let index = json!({
            "schemaVersion": 2,
            "mediaType": OCI_INDEX_MEDIA_TYPE,
            "manifests": entries,
            "annotations": {ORIGINAL_ANNOTATION: root.digest},
        });
        documents.push(index.to_string().into_bytes());
    }
    Ok(documents)
}

fn twin_manifest(folder: &BlobFolder, platform: &PlatformImage) -> Result<Value, BlobError> {
    let original = parse_manifest(folder.read_document(platform.manifest.digest)?)?;
    let media_type = if original.media_type.contains(".docker.") {
        DOCKER_LAYER_MEDIA_TYPE
    } else {
        OCI_LAYER_MEDIA_TYPE
    };
    let twin_layer = |descriptor: &Descriptor| {
        let layer = platform
            .layers
            .iter()
            .find(|one| Some(one.blob) == descriptor.blob())?;
        let digest = layer.unpacked.filter(|_| !folder.has(layer.blob.digest))?;
        let size = folder.size_of(digest)?;
        Some(json!({"mediaType": media_type, "digest": digest, "size": size}))
    };
    let layers = original.layers.iter();
    let layers = layers.map(|layer| twin_layer(layer).unwrap_or_else(|| unchanged(layer)));
    Ok(json!({
        "schemaVersion": 2,
        "mediaType": original.media_type,
        "config": original.config.as_ref().map(unchanged),
        "layers": layers.collect::<Vec<_>>(),
        "annotations": {ORIGINAL_ANNOTATION: platform.manifest.digest},
    }))
}

fn unchanged(descriptor: &Descriptor) -> Value {
    let mut fields = json!({
        "mediaType": descriptor.media_type,
        "digest": descriptor.digest.to_string(),
        "size": descriptor.size,
    });
    if !descriptor.urls().is_empty() {
        fields["urls"] = json!(descriptor.urls());
    }
    fields
}
