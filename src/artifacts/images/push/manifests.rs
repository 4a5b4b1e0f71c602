//! Pushes the manifests of one image, whose blobs the registry has.
//!
//! An index may list a platform that the registry cannot have: the bundle lacks it, or the registry
//! refuses its foreign layers. The index is offered unchanged first, since that keeps its digest.
//! Many registries refuse it, and the tag then gets a copy that lists only what is there.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use serde_json::Value;
use towline_link::bundle::{Bundle, blob_path};
use towline_model::Digest;

use super::ImagePush;
use crate::Progress;
use crate::images::error::ImageError;
use crate::images::pull::list_platforms;
use crate::images::registry::RegistryError;
use crate::registry::{self, Descriptor, Manifest, RegistryClient};

/// What the registry has in the place of one of the image's manifests.
struct Stored {
    /// These differ from the bundle's if this is an index that was reduced.
    bytes: Bytes,
    /// Whether it is, or leads to, more than an attestation.
    is_runnable: bool,
}

/// The state of pushing one image's manifests.
pub(super) struct ManifestPush<'a> {
    push: &'a ImagePush<'a>,
    client: &'a RegistryClient,
    /// By the digest in the bundle. A manifest that was left out has no entry.
    stored: HashMap<Digest, Stored>,
    left_out_platforms: BTreeSet<String>,
}

impl<'a> ManifestPush<'a> {
    pub fn new(push: &'a ImagePush<'a>, client: &'a RegistryClient) -> Self {
        Self {
            push,
            client,
            stored: HashMap::new(),
            left_out_platforms: BTreeSet::new(),
        }
    }

    /// Pushes each manifest by its digest, and then moves the tag.
    pub async fn run(mut self, bundle: &Bundle, progress: &dyn Progress) -> Result<(), ImageError> {
        let image = self.push.image;
        let top_listing = image.manifests.first().ok_or(ImageError::NoManifest)?;

        // An index is listed before its manifests, but a registry accepts an index only once it has
        // them. They are therefore pushed in reverse order.
        for listing in image.manifests.iter().rev() {
            let Some(bytes) = bundle.read(&blob_path(listing.digest))? else {
                return Err(ImageError::ManifestNotInBundle);
            };
            let manifest = Manifest::parse(bytes.into()).map_err(|error| self.failed(error))?;
            if let Some(stored) = self.store(&manifest).await? {
                self.stored.insert(listing.digest, stored);
            }
        }

        let Some(top) = self.stored.get(&top_listing.digest) else {
            return Err(ImageError::NoPlatformAccepted {
                image: image.name.clone(),
            });
        };
        let platforms = list_platforms(&self.left_out_platforms);
        let is_reduced = Digest::of(&top.bytes) != top_listing.digest;
        if is_reduced && self.push.is_pinned {
            return Err(ImageError::PinnedIndexRefused {
                image: image.name.clone(),
                platforms,
            });
        }

        if let Some(tag) = &self.push.tag {
            let pushing = self
                .client
                .push_manifest(tag, &top_listing.media_type, &top.bytes);
            pushing.await.map_err(|error| self.failed(error))?;
        }
        if !self.left_out_platforms.is_empty() {
            let consequence = if is_reduced {
                ", and so under another digest"
            } else {
                ""
            };
            let name = &image.name;
            progress.warn(&format!(
                "the registry has {name} without {platforms}{consequence}"
            ));
        }
        Ok(())
    }

    /// Pushes a manifest or what is left of an index. Returns `None` if it has to be left out.
    async fn store(&mut self, manifest: &Manifest) -> Result<Option<Stored>, ImageError> {
        let mut is_complete = true;
        let mut is_runnable = manifest.config.is_some() && !manifest.is_attestation();
        for entry in &manifest.children {
            match self.stored_for(entry) {
                Some(child) => {
                    is_complete &= entry.digest.verify(&child.bytes).is_ok();
                    is_runnable |= child.is_runnable;
                }
                None => {
                    is_complete = false;
                    if !entry.is_attestation() {
                        self.left_out_platforms.insert(entry.platform_name());
                    }
                }
            }
        }
        if !is_complete && !is_runnable {
            return Ok(None);
        }

        let is_dispensable =
            manifest.is_attestation() || manifest.layers.iter().any(Descriptor::is_foreign);
        let bytes = match self.push_by_digest(manifest, &manifest.bytes).await {
            Ok(()) => manifest.bytes.clone(),
            Err(error) if error.is_rejection() && is_dispensable => return Ok(None),
            Err(error) if error.is_rejection() && !is_complete => {
                let reduced = self.reduce(manifest).ok_or_else(|| self.failed(error))?;
                let pushing = self.push_by_digest(manifest, &reduced);
                pushing.await.map_err(|error| self.failed(error))?;
                reduced
            }
            Err(error) => return Err(self.failed(error)),
        };
        Ok(Some(Stored { bytes, is_runnable }))
    }

    fn stored_for(&self, entry: &Descriptor) -> Option<&Stored> {
        self.stored.get(&entry.digest.as_sha256()?)
    }

    /// Returns a copy of an index that lists only what the registry has.
    fn reduce(&self, index: &Manifest) -> Option<Bytes> {
        let mut json: Value = serde_json::from_slice(&index.bytes).ok()?;
        let entries = json.get_mut("manifests")?.as_array_mut()?;
        for (mut entry, descriptor) in std::mem::take(entries).into_iter().zip(&index.children) {
            let Some(stored) = self.stored_for(descriptor) else {
                continue;
            };
            let fields = entry.as_object_mut()?;
            fields.insert(
                "digest".into(),
                Digest::of(&stored.bytes).to_string().into(),
            );
            fields.insert("size".into(), stored.bytes.len().into());
            entries.push(entry);
        }
        Some(json.to_string().into())
    }

    /// `bytes` are those of `manifest`, or of its reduced copy.
    async fn push_by_digest(
        &self,
        manifest: &Manifest,
        bytes: &Bytes,
    ) -> Result<(), registry::Error> {
        let digest = Digest::of(bytes).to_string();
        let media_type = &manifest.media_type;
        self.client.push_manifest(&digest, media_type, bytes).await
    }

    fn failed(&self, error: registry::Error) -> ImageError {
        ImageError::PushManifest {
            image: self.push.image.name.clone(),
            source: RegistryError::of_push(error),
        }
    }
}
