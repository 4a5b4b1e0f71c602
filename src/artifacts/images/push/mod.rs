//! Pushes a bundle's images to the site's registry, under the paths at which containerd looks for
//! them in a mirror.
//!
//! [`PushPlan::prepare`] only reads, and fails if any blob is neither in the bundle nor in the
//! registry. [`PushPlan::run`] then makes the changes.

mod target;
mod upload;

use std::collections::{BTreeMap, HashMap};

use futures::{StreamExt, TryStreamExt, stream};
use oci_client::{Reference, RegistryOperation};
use towline_link::bundle::{self, Bundle, blob_path};
use towline_model::{Digest, Image, ImageManifest};

pub use self::target::{InvalidRegistryUrl, TargetRegistry};
use self::upload::{BlobSource, BlobUpload};
use super::error::ImageError;
use super::layout::{TaggedImage, assign_tags};
use super::registry::{Registries, Registry, RegistryError};
use crate::Progress;

/// A registry hashes each upload on one core and then waits for its disk, so several at once are
/// faster than one.
const PARALLEL_UPLOADS: usize = 4;

/// A push for which every blob is known to be available.
pub struct PushPlan<'a> {
    bundle: &'a Bundle,
    registry: Registry,
    images: Vec<ImagePush<'a>>,
    uploads: Vec<BlobUpload>,
}

/// An image, and the name that it gets in the site's registry.
struct ImagePush<'a> {
    image: &'a Image,
    repository: Reference,
    /// This is `None` for an image that is found by its digest alone.
    tag: Option<String>,
}

impl<'a> PushPlan<'a> {
    /// Works out what the registry lacks, and changes nothing. `delivered` are the images that
    /// earlier bundles brought. Returns `None` if the bundle has no images.
    pub async fn prepare(
        bundle: &'a Bundle,
        delivered: &[Image],
        target: &TargetRegistry,
        registries: &mut Registries,
    ) -> Result<Option<Self>, ImageError> {
        let images = name_images(&bundle.signed.manifest.contents.images, target)?;
        let Some(first) = images.first() else {
            return Ok(None);
        };
        let protocol = target.protocol.clone();
        let registry = registries
            .open(&first.repository, RegistryOperation::Push, protocol)
            .await?;

        let mut plan = Self {
            bundle,
            registry,
            images,
            uploads: Vec::new(),
        };
        plan.uploads = plan.list_uploads(delivered, target).await?;
        Ok(Some(plan))
    }

    /// Lists each blob that a repository lacks, once for that repository.
    async fn list_uploads(
        &self,
        delivered: &[Image],
        target: &TargetRegistry,
    ) -> Result<Vec<BlobUpload>, ImageError> {
        let mut uploads = BTreeMap::new();
        for push in &self.images {
            for &digest in &push.image.blobs {
                let key = (push.repository.repository(), digest);
                if uploads.contains_key(&key) || self.has_blob(&push.repository, digest).await? {
                    continue;
                }
                let Some(source) = self.locate_blob(digest, delivered, target).await? else {
                    let layer = format!("the layer {digest} of {}", push.image.name);
                    return Err(bundle::BundleError::MissingAtSite(layer).into());
                };
                let upload = BlobUpload {
                    repository: push.repository.clone(),
                    digest,
                    source,
                };
                uploads.insert(key, upload);
            }
        }
        Ok(uploads.into_values().collect())
    }

    /// Looks for a blob in the bundle, and then in the repositories of other images that have it.
    async fn locate_blob(
        &self,
        digest: Digest,
        delivered: &[Image],
        target: &TargetRegistry,
    ) -> Result<Option<BlobSource>, ImageError> {
        if let Some((offset, size)) = self.bundle.locate(&blob_path(digest)) {
            return Ok(Some(BlobSource::Bundle { offset, size }));
        }

        // With `--images-only` the import does not read the cluster, so `delivered` is empty. Only
        // the bundle's own list of images then shows where an earlier bundle may have left a layer.
        let listed = &self.bundle.signed.manifest.contents.images;
        for image in delivered.iter().chain(listed) {
            if !image.blobs.contains(&digest) {
                continue;
            }
            let repository = target.repository_of(image)?;
            if self.has_blob(&repository, digest).await? {
                return Ok(Some(BlobSource::OtherRepository(repository)));
            }
        }
        Ok(None)
    }

    async fn has_blob(&self, repository: &Reference, blob: Digest) -> Result<bool, RegistryError> {
        let digest = blob.to_string();
        let request = self.registry.client.blob_exists(repository, &digest);
        self.registry.call(request).await
    }

    /// Returns how many bytes will be uploaded from the bundle.
    pub fn upload_bytes(&self) -> u64 {
        let sizes = self.uploads.iter().map(|upload| match upload.source {
            BlobSource::Bundle { size, .. } => size,
            BlobSource::OtherRepository(_) => 0,
        });
        sizes.sum()
    }

    /// Pushes all blobs, and then each image's manifests. A tag moves last, so it never points at
    /// an incomplete image.
    pub async fn run(&self, progress: &dyn Progress) -> Result<(), ImageError> {
        stream::iter(&self.uploads)
            .map(|upload| upload.run(&self.registry, self.bundle, progress))
            .buffer_unordered(PARALLEL_UPLOADS)
            .try_collect::<()>()
            .await?;

        for push in &self.images {
            self.push_manifests(push).await?;
        }
        Ok(())
    }

    async fn push_manifests(&self, push: &ImagePush<'_>) -> Result<(), ImageError> {
        let repository = &push.repository;
        // An index is listed before its manifests, but a registry accepts an index only once it has
        // them. They are therefore pushed in reverse order.
        for manifest in push.image.manifests.iter().rev() {
            let by_digest = repository.clone_with_digest(manifest.digest.to_string());
            self.push_manifest(push.image, manifest, &by_digest).await?;
        }

        if let Some(tag) = &push.tag
            && let Some(top_manifest) = push.image.manifests.first()
        {
            let by_tag = Reference::with_tag(
                repository.registry().to_owned(),
                repository.repository().to_owned(),
                tag.clone(),
            );
            self.push_manifest(push.image, top_manifest, &by_tag)
                .await?;
        }
        Ok(())
    }

    async fn push_manifest(
        &self,
        image: &Image,
        manifest: &ImageManifest,
        reference: &Reference,
    ) -> Result<(), ImageError> {
        let Some(bytes) = self.bundle.read(&blob_path(manifest.digest))? else {
            return Err(ImageError::ManifestNotInBundle);
        };
        let media_type = manifest.media_type.parse()?;

        let client = &self.registry.client;
        let request = client.push_manifest_raw(reference, bytes, media_type);
        match self.registry.call(request).await {
            Ok(_) => Ok(()),
            Err(source) => Err(ImageError::PushManifest {
                image: image.name.clone(),
                source,
            }),
        }
    }
}

/// Gives each image its repository and tag in the site's registry.
///
/// Images from two registries can end up with the same path and tag. If they differ, the later one
/// goes without the tag if it is pinned by digest, and is an error otherwise.
fn name_images<'a>(
    images: &'a [Image],
    target: &TargetRegistry,
) -> Result<Vec<ImagePush<'a>>, ImageError> {
    let mut pushes = Vec::new();
    let mut tag_owners = HashMap::new();
    for TaggedImage { image, mut tag, .. } in assign_tags(images)? {
        let repository = target.repository_of(image)?;
        if let Some(wanted_tag) = &tag {
            let name = format!("{}:{wanted_tag}", repository.repository());
            let owner = *tag_owners.entry(name).or_insert(image);
            if owner.manifests != image.manifests {
                let is_pinned = image.name.contains('@');
                if !is_pinned {
                    return Err(ImageError::TagConflict {
                        first: owner.name.clone(),
                        second: image.name.clone(),
                    });
                }
                tag = None;
            }
        }
        pushes.push(ImagePush {
            image,
            repository,
            tag,
        });
    }
    Ok(pushes)
}
