//! Gets a bundle's images to where the nodes can pull them, and makes sure that an import never
//! starts pods whose images are nowhere.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use towline_artifacts::images::{self, PushPlan, Registries};
use towline_artifacts::{OutputFile, Progress, Transfer};
use towline_link::bundle::{self, Bundle, BundledImages, pinned};
use towline_model::Image;
use towline_model::text::counted;

use super::checks::SiteSnapshot;
use super::delivery_note::DeliveryNote;
use super::error::{BundleRejection, ImportError};
use super::options::ImportOptions;
use super::preview::PreviewedImage;
use super::store_upload::blobs_to_upload;
use crate::images::ImageCatalog;

/// What an import will do about the bundle's images.
pub(super) struct ImageDelivery<'a> {
    bundle: &'a Bundle,
    options: &'a ImportOptions,
    /// The bundle's images that no earlier import has recorded as delivered.
    new_images: Vec<&'a Image>,
    /// The note from an earlier import of the images alone. It counts only if this import
    /// delivers no images itself.
    note: Option<DeliveryNote>,
    /// This is `None` if there is no registry to push to, or no image to push.
    push: Option<PushPlan<'a>>,
    /// The images for the site's store. It is `None` unless this import fills one.
    pub for_store: Option<BundledImages>,
}

impl<'a> ImageDelivery<'a> {
    /// Checks that the site has whatever the bundle leaves out of its images, and plans the push.
    /// It changes nothing.
    pub async fn prepare(
        bundle: &'a Bundle,
        options: &'a ImportOptions,
        site: Option<&SiteSnapshot>,
    ) -> Result<Self, BundleRejection> {
        let delivered = site.map_or(&[][..], |site| &site.delivered_images);
        let images = bundle.signed.manifest.contents.images.iter();
        let note = if options.images.has_any() {
            None
        } else {
            DeliveryNote::read(&options.path, bundle)
        };
        let catalog = site.and_then(|site| site.image_catalog.as_ref());
        let for_store = images_for_store(bundle, options, catalog).await?;
        let only_fills_store = for_store.is_some() && !options.images.has_any();
        let is_new = |image: &&Image| match catalog.filter(|_| only_fills_store) {
            Some(catalog) => !catalog.has_image(&pinned(image, false)),
            None => !delivered.contains(image),
        };
        let mut delivery = Self {
            bundle,
            options,
            new_images: images.filter(is_new).collect(),
            note,
            push: None,
            for_store,
        };

        // Without a cluster there is no record of earlier deliveries to check against. A store is
        // checked by the agent, which knows what it has.
        if site.is_some() && !only_fills_store {
            delivery.check_new_images_are_complete()?;
        }
        if let Some(target) = &options.images.registry {
            let mut registries = Registries::new(options.images.insecure_registries.clone());
            delivery.push = PushPlan::prepare(bundle, delivered, target, &mut registries).await?;
        }
        Ok(delivery)
    }

    /// A new image may lack layers only if they are in a registry, or if a person vouches for it.
    /// The plan of a push checks the registry for itself.
    fn check_new_images_are_complete(&self) -> Result<(), bundle::BundleError> {
        let destinations = &self.options.images;
        let only_pushes = destinations.registry.is_some() && destinations.archive.is_none();
        if only_pushes || destinations.delivered_otherwise || self.was_pushed_earlier() {
            return Ok(());
        }

        for image in &self.new_images {
            if !self.is_complete(image) {
                let missing = format!("all or part of the image {}", image.name);
                return Err(bundle::BundleError::MissingAtSite(missing));
            }
        }
        Ok(())
    }

    /// Fails if the bundle has new images, and nothing gets them to the nodes.
    pub fn require_destination(&self) -> Result<(), BundleRejection> {
        let destinations = &self.options.images;
        let is_provided_for =
            destinations.has_any() || destinations.delivered_otherwise || self.note.is_some();
        if is_provided_for || self.for_store.is_some() || self.new_images.is_empty() {
            return Ok(());
        }
        let names = self.new_images.iter().map(|image| image.name.clone());
        Err(BundleRejection::ImagesNotDelivered {
            names: names.collect(),
        })
    }

    /// Whether the bundle has images for a store alone, and this import fills none.
    pub fn leaves_store_images_out(&self) -> Result<bool, bundle::BundleError> {
        if self.for_store.is_some() || self.options.images.delivered_otherwise {
            return Ok(false);
        }
        let is_listed = |name: &str| self.all_images().iter().any(|one| one.name == name);
        let for_store = self.bundle.images_for_store()?;
        Ok(for_store.all().any(|image| !is_listed(&image.name)))
    }

    /// Lists the images that the import delivers, or leaves to the site.
    pub fn preview(&self, catalog: Option<&ImageCatalog>) -> Vec<PreviewedImage<'_>> {
        let listed = self.all_images().iter().map(|image| PreviewedImage {
            name: &image.name,
            is_new: self.new_images.contains(&image),
        });
        let mut previewed: Vec<_> = listed.collect();
        for image in self.for_store.iter().flat_map(BundledImages::all) {
            if previewed.iter().all(|one| one.name != image.name) {
                previewed.push(PreviewedImage {
                    name: &image.name,
                    is_new: !catalog.is_some_and(|catalog| catalog.has_image(image)),
                });
            }
        }
        previewed
    }

    /// Returns how many bytes will go to the registry, or `None` if there is no push.
    pub fn push_bytes(&self) -> Option<u64> {
        self.push.as_ref().map(PushPlan::upload_bytes)
    }

    /// Writes the archive and pushes to the registry, as far as either was asked for.
    pub async fn run(&self, progress: &dyn Progress) -> Result<(), ImportError> {
        if let Some(path) = &self.options.images.archive {
            self.write_archive(path, progress)?;
        }
        if let Some(push) = &self.push {
            progress.start_transfer(Transfer::Pushing, push.upload_bytes());
            push.run(progress).await.map_err(ImportError::Push)?;
            progress.finish_transfer();

            let count = counted(self.all_images().len(), "image");
            progress.note(&format!("the registry has the bundle's {count}"));
        }
        Ok(())
    }

    fn write_archive(&self, path: &Path, progress: &dyn Progress) -> Result<(), ImportError> {
        let images = self.all_images().iter();
        let complete: Vec<&Image> = images.filter(|image| self.is_complete(image)).collect();
        if complete.is_empty() {
            progress.note(&format!(
                "the bundle brings no new image, so {} was not written",
                path.display()
            ));
            return Ok(());
        }
        if file_id(path.metadata()) == file_id(self.bundle.file.metadata()) {
            return Err(ImportError::ArchiveIsBundle);
        }

        let output = OutputFile::create(path)?;
        progress.start_transfer(Transfer::Writing, self.bundle.length);
        let written = images::write_archive(self.bundle, &complete, output, progress);
        let output = written.map_err(|source| ImportError::WriteArchive {
            path: path.to_owned(),
            source,
        })?;
        OutputFile::finish(output)?;
        progress.finish_transfer();

        progress.note(&format!(
            "wrote {} to {}; each node needs it",
            counted(complete.len(), "image"),
            path.display()
        ));
        Ok(())
    }

    /// Records the delivery beside the bundle, for an import that has no cluster. The medium may
    /// be read-only, so a failure is only reported.
    pub fn leave_note(&self, progress: &dyn Progress) {
        let bundle_path = &self.options.path;
        let was_pushed = self.options.images.registry.is_some();
        if let Err(error) = DeliveryNote::write(bundle_path, self.bundle, was_pushed) {
            progress.note(&format!(
                "cannot write {}: {error}; pass --images-delivered to the next import",
                DeliveryNote::path(bundle_path).display()
            ));
        }
    }

    /// Returns what the agent is to record: whether the images are in a registry, or `None` if it
    /// is to record no delivery. Later bundles leave out what is recorded.
    ///
    /// An archive from an earlier import of the images alone is not recorded. The site may change
    /// to a registry, which then needs all of the images.
    pub fn record_for_agent(&self) -> Option<bool> {
        let destinations = &self.options.images;
        let delivers_now = destinations.has_any() && !self.all_images().is_empty();
        let delivered_before = self.was_pushed_earlier() || destinations.delivered_otherwise;
        if delivers_now || (delivered_before && !self.new_images.is_empty()) {
            Some(destinations.registry.is_some() || self.was_pushed_earlier())
        } else {
            None
        }
    }

    fn was_pushed_earlier(&self) -> bool {
        self.note.as_ref().is_some_and(|note| note.in_registry)
    }

    fn all_images(&self) -> &'a [Image] {
        &self.bundle.signed.manifest.contents.images
    }

    /// Returns whether the bundle holds every manifest and layer of `image`.
    fn is_complete(&self, image: &Image) -> bool {
        images::is_complete(image, |path| self.bundle.locate(path).is_some())
    }
}

/// Returns the images for the store whose `catalog` this is, unless they go only elsewhere.
async fn images_for_store(
    bundle: &Bundle,
    options: &ImportOptions,
    catalog: Option<&ImageCatalog>,
) -> Result<Option<BundledImages>, BundleRejection> {
    let Some(catalog) = catalog.filter(|_| !options.images.delivered_otherwise) else {
        return Ok(None);
    };
    let images = bundle.images_for_store()?;
    // This fails for a bundle that was made for other platforms.
    blobs_to_upload(bundle, &images, &catalog.platforms).await?;
    Ok(Some(images))
}

/// Returns the device and the inode, which are the same under every name of a file.
fn file_id(metadata: std::io::Result<Metadata>) -> Option<(u64, u64)> {
    let metadata = metadata.ok()?;
    Some((metadata.dev(), metadata.ino()))
}
