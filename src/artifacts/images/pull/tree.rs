//! Reads all the manifests of one image, and notes what its registry lacks.
//!
//! A mirror often holds an index with only some of its platforms. The index is then carried as it
//! is, with the platforms that are there, so that its digest stays the same.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use towline_model::text::list_at_most;
use towline_model::{Digest, ImageManifest, Platform};

use super::blob::RemoteBlob;
use crate::images::registry::{RegistryError, RegistryFailure};
use crate::registry::{self, ContentDigest, Descriptor, Manifest, RegistryClient};

const MAX_MANIFESTS_PER_IMAGE: usize = 500;
const MAX_PLATFORMS_SHOWN: usize = 10;

/// What a bundle can carry of one image.
#[derive(Default, Clone)]
pub(super) struct ImageTree {
    /// Each comes after its parent. One that two indexes share is listed for each of them, so that
    /// in reverse order it is pushed before both.
    pub manifests: Vec<(ImageManifest, Bytes)>,
    pub blobs: BTreeMap<Digest, RemoteBlob>,
    pub omissions: Omissions,
    has_runnable_platform: bool,
}

/// The platforms of an image that a bundle does not carry whole.
#[derive(Default, Clone)]
pub(in crate::images) struct Omissions {
    /// The registry lists these, and does not have them.
    pub absent: BTreeSet<String>,
    /// These have a foreign layer that was left out.
    pub lacking_layers: BTreeSet<String>,
}

/// Lists platforms for a message.
pub(in crate::images) fn list_platforms(platforms: &BTreeSet<String>) -> String {
    list_at_most(platforms.iter(), MAX_PLATFORMS_SHOWN)
}

impl ImageTree {
    /// Reads what `platforms` need of `top_manifest`, or all if there are none. `image` is the name at the source, for messages.
    pub async fn read(
        client: &RegistryClient,
        image: &str,
        top_manifest: Manifest,
        platforms: &[Platform],
    ) -> Result<Self, RegistryError> {
        let mut tree = Self::default();
        let mut queue = VecDeque::from(top_manifest.children.clone());
        let mut manifest_count = 1 + queue.len();
        tree.add(client, image, top_manifest, "its only platform")
            .await?;

        while let Some(entry) = queue.pop_front() {
            if manifest_count > MAX_MANIFESTS_PER_IMAGE {
                let message = format!("it has more than {MAX_MANIFESTS_PER_IMAGE} manifests");
                return Err(unusable(message));
            }
            require_sha256(&entry.digest)?;
            if entry.platform().is_some_and(|one| !one.is_among(platforms)) {
                continue;
            }

            // The index exists, so this is an image. No failure here may dismiss its name as a
            // wrong guess.
            let found = find_whole_manifest(client, &entry).await.map_err(|error| {
                let cause = RegistryError::from(error);
                unusable(format!("cannot get one of its manifests: {cause}"))
            })?;
            match found {
                Some(manifest) => {
                    manifest_count += manifest.children.len();
                    queue.extend(manifest.children.iter().cloned());
                    tree.add(client, image, manifest, &entry.platform_name())
                        .await?;
                }
                None if entry.is_attestation() => {}
                None => _ = tree.omissions.absent.insert(entry.platform_name()),
            }
        }

        if !tree.has_runnable_platform && !platforms.is_empty() {
            let wanted = list_at_most(platforms.iter(), MAX_PLATFORMS_SHOWN);
            return Err(unusable(format!(
                "its registry has no build of it for {wanted}"
            )));
        }
        if !tree.has_runnable_platform {
            return Err(unusable(
                "the registry has its index, but none of the platforms that the index lists",
            ));
        }
        Ok(tree)
    }

    async fn add(
        &mut self,
        client: &RegistryClient,
        image: &str,
        manifest: Manifest,
        platform: &str,
    ) -> Result<(), RegistryError> {
        for blob in manifest.config.iter().chain(&manifest.layers) {
            match RemoteBlob::locate(client, image, blob).await {
                Some(remote) => _ = self.blobs.insert(require_sha256(&blob.digest)?, remote),
                None => _ = self.omissions.lacking_layers.insert(platform.to_owned()),
            }
        }
        self.has_runnable_platform |= manifest.config.is_some() && !manifest.is_attestation();

        let listing = ImageManifest {
            digest: manifest.digest(),
            size: manifest.bytes.len() as u64,
            media_type: manifest.media_type,
        };
        self.manifests.push((listing, manifest.bytes));
        Ok(())
    }
}

/// Returns `None` if the registry lacks an index's entry, or has only its manifest.
///
/// Asking for every layer of every platform would take long. The configuration and the last layer
/// are those that no other image brings along, so they stand for the rest.
async fn find_whole_manifest(
    client: &RegistryClient,
    entry: &Descriptor,
) -> Result<Option<Manifest>, registry::Error> {
    let Some(manifest) = client.find_manifest(&entry.digest.to_string()).await? else {
        return Ok(None);
    };
    let is_there = async |blob: Option<&Descriptor>| match blob {
        Some(blob) if blob.size > 0 && !blob.is_foreign() => client.has_blob(&blob.digest).await,
        _ => Ok(true),
    };
    let (has_config, has_last_layer) = tokio::try_join!(
        is_there(manifest.config.as_ref()),
        is_there(manifest.layers.last()),
    )?;
    Ok((has_config && has_last_layer).then_some(manifest))
}

/// A bundle names all of its parts by their SHA-256.
pub(super) fn require_sha256(digest: &ContentDigest) -> Result<Digest, RegistryError> {
    let message = "it has digests other than SHA-256, which a bundle cannot hold";
    digest.as_sha256().ok_or_else(|| unusable(message))
}

fn unusable(message: impl Into<String>) -> RegistryError {
    RegistryError::new(RegistryFailure::Unusable, message)
}
