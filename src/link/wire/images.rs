//! Converts the lists of images, and the deltas of their layers.

use towline_model::{BlobRef, ImageProgress, Invalid, LayerDelta, PinnedImage};

use super::convert::copy_fields;
use super::v1;

/// The most that one request may read of a blob.
pub const MAX_BLOB_PIECE_BYTES: u32 = 1 << 20;

copy_fields!(ImageProgress, v1::ImageProgress, [done_bytes, total_bytes]);

impl From<BlobRef> for v1::BlobRef {
    fn from(blob: BlobRef) -> Self {
        Self {
            digest: blob.digest.to_string(),
            size: blob.size,
        }
    }
}

impl TryFrom<v1::BlobRef> for BlobRef {
    type Error = Invalid;

    fn try_from(message: v1::BlobRef) -> Result<Self, Invalid> {
        Ok(Self {
            digest: message.digest.parse()?,
            size: message.size,
        })
    }
}

impl From<&PinnedImage> for v1::PinnedImage {
    fn from(image: &PinnedImage) -> Self {
        Self {
            name: image.name.clone(),
            manifests: image.manifests.iter().copied().map(Into::into).collect(),
            is_declared: image.is_declared,
        }
    }
}

impl TryFrom<v1::PinnedImage> for PinnedImage {
    type Error = Invalid;

    fn try_from(message: v1::PinnedImage) -> Result<Self, Invalid> {
        let manifests = message.manifests.into_iter().map(TryInto::try_into);
        Ok(Self {
            name: message.name,
            manifests: manifests.collect::<Result<_, _>>()?,
            is_declared: message.is_declared,
        })
    }
}

impl From<LayerDelta> for v1::LayerDelta {
    fn from(delta: LayerDelta) -> Self {
        Self {
            layer: delta.layer.to_string(),
            unpacked: Some(delta.unpacked.into()),
            base: delta.base.to_string(),
            unpacked_base: delta.unpacked_base.to_string(),
            delta: Some(delta.delta.into()),
        }
    }
}

impl TryFrom<v1::LayerDelta> for LayerDelta {
    type Error = Invalid;

    fn try_from(message: v1::LayerDelta) -> Result<Self, Invalid> {
        Ok(Self {
            layer: message.layer.parse()?,
            unpacked: message.unpacked.unwrap_or_default().try_into()?,
            base: message.base.parse()?,
            unpacked_base: message.unpacked_base.parse()?,
            delta: message.delta.unwrap_or_default().try_into()?,
        })
    }
}
