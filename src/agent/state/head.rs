//! The Secret that names the blobs of the stored assignment. One write to it switches the site from
//! the old assignment to the new.

use serde::{Deserialize, Serialize};
use towline_link::bundle::BundleContents;
use towline_model::{Digest, Image, Stamp};

use super::assignment::Hold;
use super::blobs::{Blob, BlobStore};
use crate::release::{Result, SecretMetadata, StateKind, StateStore};

pub const HEAD_SECRET: &str = "towline.assignment";

/// The content of the Secret `towline.assignment`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AssignmentHead {
    pub stamp: Stamp,
    /// The whole assignment, encoded.
    #[serde(flatten)]
    pub assignment: Blob,
    /// An encoded assignment that lists the previous version of each release that has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<Blob>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<Hold>,
    /// `None` if no bundle has delivered images.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivery: Option<ImageDelivery>,
}

/// Describes the last bundle that delivered images to the site.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImageDelivery {
    /// That bundle's manifest, which lists the images.
    pub manifest: Blob,
    /// Whether the images were pushed to a registry.
    pub in_registry: bool,
}

impl AssignmentHead {
    /// Reads the head, with the version of its Secret for a later write. A damaged head is `None`.
    pub async fn read(store: &StateStore) -> Result<(SecretMetadata, Option<Self>)> {
        store.read_unless_damaged(HEAD_SECRET).await
    }

    /// Writes the head. It fails with a conflict if the Secret has changed since `secret` was read.
    pub async fn write(&self, store: &StateStore, mut secret: SecretMetadata) -> Result<()> {
        store.write(StateKind::Assignment, &mut secret, self).await
    }

    /// Returns the blobs that hold the assignment and the previous versions.
    pub fn assignment_blobs(&self) -> impl Iterator<Item = Blob> {
        std::iter::once(self.assignment).chain(self.previous)
    }

    /// Returns the digests of all the blobs that the head refers to.
    pub fn referenced_digests(&self) -> impl Iterator<Item = Digest> {
        let manifest = self.delivery.map(|delivery| delivery.manifest);
        let blobs = self.assignment_blobs().chain(manifest);
        blobs.map(|blob| blob.digest)
    }
}

/// Returns the images that bundles have delivered, as far as the site knows, and whether they were
/// pushed to a registry.
pub async fn delivered_images(store: &StateStore) -> Result<(Vec<Image>, bool)> {
    let (_, head) = AssignmentHead::read(store).await?;
    let Some(delivery) = head.and_then(|head| head.delivery) else {
        return Ok((Vec::new(), false));
    };

    let blobs = BlobStore::new(store.clone());
    let manifest = blobs.read_verified(delivery.manifest).await?;
    let contents: BundleContents = manifest
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default();
    Ok((contents.images, delivery.in_registry))
}
