//! Enters the images that a bundle has brought, and says for a receipt what the store has.

use std::collections::BTreeSet;
use std::future::ready;

use towline_artifacts::blobs::BlobError;
use towline_artifacts::registry::Reference;
use towline_artifacts::stored::{PlatformMissing, for_platforms};
use towline_link::bundle::BundledImages;
use towline_model::{Assignment, BlobRef, PinnedImage, ReleaseImages, StoreHoldings};

use super::SiteImages;
use crate::images::catalog::{CatalogEntry, ImageCatalog, describe_unoffered};
use crate::images::content::{is_stored, read_platforms};
use crate::images::peers::Peers;
use crate::release;

/// Why a bundle's images were not taken.
#[derive(Debug, thiserror::Error)]
pub enum ImageImportError {
    /// The bundle left it out, or its delta did not work.
    #[error("the site lacks part of the image {0}")]
    Lacking(String),
    #[error(transparent)]
    Platform(#[from] PlatformMissing),
    #[error(transparent)]
    Blob(#[from] BlobError),
    #[error(transparent)]
    Catalog(#[from] release::Error),
}

impl SiteImages {
    /// Applies a bundle's deltas, and lists its images for the releases of its `assignment`. The
    /// command has uploaded their blobs already. Nothing is listed unless all of them are whole.
    pub async fn import(
        &self,
        bundled: &BundledImages,
        assignment: &Assignment,
    ) -> Result<(), ImageImportError> {
        let catalog = self.catalog();
        let folder = &self.node.folder;
        let peers = Peers::new(folder, &catalog, &self.node.address());
        for delta in bundled
            .deltas
            .iter()
            .filter(|one| folder.has(one.delta.digest))
        {
            if !folder.has(delta.base) && !folder.has(delta.unpacked_base) {
                _ = peers.copy(delta.unpacked_base).await;
                _ = peers.copy(delta.base).await;
            }
            match folder.apply_delta(*delta).await {
                Err(error) if error.is_lack_of_room() => return Err(error.into()),
                Err(error) => tracing::warn!("a delta in the bundle has failed: {error}"),
                Ok(()) => {}
            }
        }
        for delta in &bundled.deltas {
            folder.remove(delta.delta.digest).map_err(BlobError::from)?;
        }

        let mut entries = Vec::new();
        for release in &assignment.releases {
            let mut listed = bundled
                .releases
                .iter()
                .filter(|list| list.key == release.key);
            let carried = listed.next().map_or(&[][..], |list| &list.images);
            let mut images = self.require_whole(carried, &catalog, &peers).await?;
            if let Some(earlier) = catalog.entry_up_to(&release.key, release.generation) {
                let is_same_generation = earlier.list.generation == release.generation;
                if is_same_generation || !bundled.is_exhaustive {
                    carry_over(&earlier.list.images, &mut images, is_same_generation);
                }
            }
            let list = ReleaseImages {
                key: release.key.clone(),
                generation: release.generation,
                images,
            };
            entries.push(CatalogEntry {
                warnings: Vec::from_iter(describe_uncovered(bundled, &list)),
                ..CatalogEntry::without_hub(list)
            });
        }
        let extras = self
            .require_whole(&bundled.extras, &catalog, &peers)
            .await?;

        let enter = |catalog: &mut ImageCatalog| {
            for entry in entries {
                catalog.insert(entry);
            }
            if let Some(holdings) = bundled.based_on {
                catalog.drop_receipts_before(holdings);
            }
            if !extras.is_empty() && extras != catalog.extras {
                catalog.earlier_extras = std::mem::replace(&mut catalog.extras, extras);
            }
        };
        Ok(self.edit(enter).await?)
    }

    /// Returns the images with only the site's platforms, all of whose blobs must be there.
    async fn require_whole(
        &self,
        images: &[PinnedImage],
        catalog: &ImageCatalog,
        peers: &Peers<'_>,
    ) -> Result<Vec<PinnedImage>, ImageImportError> {
        let folder = &self.node.folder;
        let mut whole = Vec::new();
        for image in images {
            let lacking = || ImageImportError::Lacking(image.name.clone());
            let read =
                |blob: BlobRef| ready(folder.read_document(blob.digest).map_err(|_| lacking()));
            let Some(image) = for_platforms(image, &catalog.platforms, read).await? else {
                continue;
            };
            _ = peers.copy_image(&image).await;
            if !is_stored(
                folder,
                &image,
                image.takes_unpacked(self.node.pulls_twins()),
            )
            .await
            {
                return Err(lacking());
            }
            // An image that has no index names its platform only in its configuration.
            if let [build] = &read_platforms(folder, &image).await?[..]
                && image.is_declared
                && image.manifests.len() == 1
                && build.platform.os == "linux"
                && build.is_for_others(&catalog.platforms)
            {
                return Err(PlatformMissing::new(&image, &catalog.platforms).into());
            }
            whole.push(image);
        }
        Ok(whole)
    }

    /// Returns what the store has whole, and is going to keep.
    pub(super) async fn holdings(&self) -> StoreHoldings {
        let catalog = self.catalog();
        let folder = &self.node.folder;
        let mut manifests = BTreeSet::new();
        let mut blobs = BTreeSet::new();
        let images: Vec<_> = catalog.own_images().collect();
        for image in images {
            for platform in read_platforms(folder, image).await.unwrap_or_default() {
                let mut layers = platform.layers.iter();
                if layers.all(|layer| layer.is_held(true, |digest| folder.has(digest))) {
                    manifests.insert(platform.manifest.digest);
                }
                let forms = platform.layers.iter().flat_map(|layer| layer.digests());
                blobs.extend(forms.filter(|digest| folder.has(*digest)));
                blobs.insert(platform.config.digest);
            }
        }
        StoreHoldings {
            platforms: catalog.platforms.clone(),
            pulls_twins: self.node.pulls_twins(),
            manifests: manifests.into_iter().collect(),
            blobs: blobs.into_iter().collect(),
        }
    }

    /// Returns the holdings, and keeps them for the bundles that are made from the receipt.
    pub async fn holdings_for_receipt(&self) -> release::Result<StoreHoldings> {
        let holdings = self.holdings().await;
        self.edit(|catalog| catalog.keep_for_receipt(holdings.digest()))
            .await?;
        Ok(holdings)
    }
}

/// Names the release's images that neither this bundle nor an earlier one has brought, if any.
fn describe_uncovered(bundled: &BundledImages, list: &ReleaseImages) -> Option<String> {
    let mut names = bundled.uncovered.get(&list.key.to_string())?.clone();
    names.retain(|name| list.images.iter().all(|image| image.name != *name));
    (!names.is_empty()).then(|| describe_unoffered(&names))
}

/// Keeps the `earlier` images that a bundle says nothing of. One that it has a successor for goes,
/// unless the release is unchanged, since what runs must then stay as it is.
fn carry_over(earlier: &[PinnedImage], images: &mut Vec<PinnedImage>, is_same_generation: bool) {
    let repository = |image: &PinnedImage| Some(Reference::parse(&image.name)?.full_repository());
    let replaced: BTreeSet<_> = images.iter().map(repository).collect();
    for old in earlier {
        let same_name = images.iter_mut().find(|new| new.name == old.name);
        match same_name {
            Some(new) if is_same_generation && new.manifests.first() != old.manifests.first() => {
                *new = old.clone();
            }
            Some(_) => {}
            None if is_same_generation || !replaced.contains(&repository(old)) => {
                images.push(old.clone());
            }
            None => {}
        }
    }
}
