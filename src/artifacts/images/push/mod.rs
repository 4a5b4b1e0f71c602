//! Pushes a bundle's images to the site's registry, under the paths at which containerd looks for
//! them in a mirror.
//!
//! [`PushPlan::prepare`] only reads, and fails if any blob is neither in the bundle nor in the
//! registry. [`PushPlan::run`] then makes the changes.

mod manifests;
mod target;
mod upload;

use std::collections::{BTreeMap, HashMap};

use futures::{StreamExt, TryStreamExt, stream};
use towline_link::bundle::{self, Bundle, blob_path};
use towline_model::{Digest, Image};

use self::manifests::ManifestPush;
pub use self::target::{InvalidRegistryUrl, TargetRegistry};
use self::upload::{BlobSource, BlobUpload};
use super::error::ImageError;
use super::layout::{TaggedImage, assign_tags};
use super::registry::{Registries, RegistryError};
use crate::Progress;
use crate::registry::{Access, RegistryClient};

/// A registry hashes each upload on one core and then waits for its disk, so several at once are
/// faster than one.
const PARALLEL_UPLOADS: usize = 4;

/// A push for which every blob is known to be available.
pub struct PushPlan<'a> {
    bundle: &'a Bundle,
    /// Each image, with the client for its repository.
    images: Vec<(ImagePush<'a>, RegistryClient)>,
    uploads: Vec<BlobUpload>,
}

/// An image, and the name that it gets in the site's registry.
struct ImagePush<'a> {
    image: &'a Image,
    repository: String,
    /// Whether the image is named by its digest, which must therefore not change.
    is_pinned: bool,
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
        let mut images = Vec::new();
        for push in name_images(&bundle.signed.manifest.contents.images, target)? {
            let client = target
                .open(&push.repository, Access::Push, registries)
                .await?;
            images.push((push, client));
        }
        if images.is_empty() {
            return Ok(None);
        }

        let mut plan = Self {
            bundle,
            images,
            uploads: Vec::new(),
        };
        plan.uploads = plan.list_uploads(delivered, target, registries).await?;
        Ok(Some(plan))
    }

    /// Lists each blob that a repository lacks, once for that repository.
    async fn list_uploads(
        &self,
        delivered: &[Image],
        target: &TargetRegistry,
        registries: &mut Registries,
    ) -> Result<Vec<BlobUpload>, ImageError> {
        let mut uploads = BTreeMap::new();
        for (push, client) in &self.images {
            for &digest in &push.image.blobs {
                let key = (&push.repository, digest);
                if uploads.contains_key(&key) || has_blob(client, digest).await? {
                    continue;
                }
                let located = self.locate_blob(digest, delivered, target, registries);
                let Some(source) = located.await? else {
                    let layer = format!("the layer {digest} of {}", push.image.name);
                    return Err(bundle::BundleError::MissingAtSite(layer).into());
                };
                let upload = BlobUpload {
                    target: client.clone(),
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
        registries: &mut Registries,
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
            let client = target.open(&repository, Access::Push, registries).await?;
            if has_blob(&client, digest).await? {
                return Ok(Some(BlobSource::OtherRepository(client)));
            }
        }
        Ok(None)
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
            .map(|upload| upload.run(self.bundle, progress))
            .buffer_unordered(PARALLEL_UPLOADS)
            .try_collect::<()>()
            .await?;

        for (push, client) in &self.images {
            ManifestPush::new(push, client)
                .run(self.bundle, progress)
                .await?;
        }
        Ok(())
    }
}

async fn has_blob(client: &RegistryClient, blob: Digest) -> Result<bool, RegistryError> {
    Ok(client.has_blob(&blob.into()).await?)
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
        let is_pinned = image.name.contains('@');
        if let Some(wanted_tag) = &tag {
            let name = format!("{repository}:{wanted_tag}");
            let owner = *tag_owners.entry(name).or_insert(image);
            if owner.manifests != image.manifests {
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
            is_pinned,
            tag,
        });
    }
    Ok(pushes)
}
