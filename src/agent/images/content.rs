//! Reads what a node's folder has of an image.

use std::future::ready;

use towline_artifacts::blobs::{BlobError, BlobFolder};
use towline_artifacts::stored::{PlatformImage, platform_images};
use towline_model::{BlobRef, PinnedImage};

/// Returns the image's platforms. It fails if a manifest or a configuration is missing.
pub async fn read_platforms(
    folder: &BlobFolder,
    image: &PinnedImage,
) -> Result<Vec<PlatformImage>, BlobError> {
    let read = |blob: BlobRef| ready(folder.read_document(blob.digest));
    platform_images(image, read).await
}

/// Whether the folder has all of the image. Uncompressed layers count only if `takes_unpacked`.
pub async fn is_stored(folder: &BlobFolder, image: &PinnedImage, takes_unpacked: bool) -> bool {
    read_platforms(folder, image).await.is_ok_and(|platforms| {
        let mut layers = platforms.iter().flat_map(|platform| &platform.layers);
        layers.all(|layer| layer.is_held(takes_unpacked, |digest| folder.has(digest)))
    })
}
