//! Imports a bundle at a site.
//!
//! Every check comes before the first change, and every change can be repeated, so an import that
//! was interrupted is simply run again. [`CheckedImport::check`] makes the checks, with `checks`
//! and `delivery`. [`CheckedImport::run`] then delivers the images, with `store_upload` if the site
//! has a store. `hand_over` gives the assignment and the charts to the agent, which verifies them
//! once more.

mod checks;
mod delivery;
mod delivery_note;
mod error;
mod hand_over;
mod options;
mod preview;
mod store_upload;

use towline_artifacts::{Progress, Transfer};
use towline_link::bundle::{self, Bundle};
use towline_link::client::BoxError;
use towline_link::trust::DecryptionKey;

use self::checks::SiteSnapshot;
use self::delivery::ImageDelivery;
pub use self::error::{BundleRejection, ImportError};
pub use self::options::{ImageDestinations, ImportMode, ImportOptions};
pub use self::preview::{ImportEffect, ImportPreview, PreviewedImage};
use super::connection::LocalAgent;
use super::install::AgentInstallation;

/// A bundle that is whole and fits the site. Nothing has been changed yet.
pub struct CheckedImport<'a> {
    bundle: &'a Bundle,
    options: &'a ImportOptions,
    /// This is `None` for an import of the images alone.
    site: Option<SiteSnapshot>,
    /// The key that the passphrase unlocked, if the site's own key cannot decrypt the assignment.
    unlocked_key: Option<DecryptionKey>,
    images: ImageDelivery<'a>,
}

/// How an import ended.
pub enum ImportOutcome {
    /// Only the images were delivered, as was asked.
    ImagesDelivered,
    /// This agent has stored the assignment, and is now applying it.
    Accepted(Box<LocalAgent>),
}

impl<'a> CheckedImport<'a> {
    /// Checks `bundle` against the site, and verifies its content. `read_passphrase` is called only
    /// if the passphrase is needed.
    pub async fn check(
        bundle: &'a Bundle,
        options: &'a ImportOptions,
        read_passphrase: impl FnOnce() -> Result<Option<String>, BoxError>,
        progress: &dyn Progress,
    ) -> Result<Self, ImportError> {
        let checked = Self::run_checks(bundle, options, read_passphrase, progress).await;
        checked.map_err(|rejection| not_accepted(options, rejection))
    }

    async fn run_checks(
        bundle: &'a Bundle,
        options: &'a ImportOptions,
        read_passphrase: impl FnOnce() -> Result<Option<String>, BoxError>,
        progress: &dyn Progress,
    ) -> Result<Self, BundleRejection> {
        let site = SiteSnapshot::read(options, progress).await?;
        if let Some(key) = options.key {
            bundle.signed.check_signer(key)?;
        }
        let mut unlocked_key = None;
        if let Some(site) = &site {
            site.check_bundle(bundle, options).await?;
            unlocked_key = site.unlock_key_if_needed(bundle, read_passphrase)?;
        }
        let images = ImageDelivery::prepare(bundle, options, site.as_ref()).await?;

        // This reads the whole file, so it comes after the quick checks.
        verify_bundle(bundle, progress)?;
        for doubt in bundle.gaps()?.doubts {
            progress.warn(&format!("the bundle may be incomplete: {doubt}"));
        }

        if images.leaves_store_images_out()? {
            progress.warn(
                "the bundle has images that only a site's image store can take, and they are not \
                 delivered; make it with --images to deliver them in any other way",
            );
        }

        Ok(Self {
            bundle,
            options,
            site,
            unlocked_key,
            images,
        })
    }

    /// Says what [`Self::run`] would change.
    pub fn preview(&self) -> ImportPreview<'_> {
        let manifest = &self.bundle.signed.manifest;
        let site_status = self.site.as_ref().and_then(|site| site.status.as_ref());
        let site_releases = site_status.map_or(&[][..], |status| &status.releases);

        let releases = manifest.releases.iter().map(|listing| {
            let at_site = site_releases.iter().find(|(key, _)| *key == listing.key);
            let status = at_site.map(|(_, status)| status);
            (&listing.key, ImportEffect::of(listing, status))
        });
        let catalog = self
            .site
            .as_ref()
            .and_then(|site| site.image_catalog.as_ref());
        ImportPreview {
            stored_counter: site_status.map_or(0, |status| status.assignment.counter),
            releases: releases.collect(),
            images: self.images.preview(catalog),
            push_bytes: self.images.push_bytes(),
        }
    }

    /// Fails if the bundle has new images, and nothing gets them to the nodes. This check is apart
    /// from the others so that a dry run can show its preview first. [`Self::run`] makes it too.
    pub fn require_image_destination(&self) -> Result<(), ImportError> {
        let checked = self.images.require_destination();
        checked.map_err(|rejection| not_accepted(self.options, rejection))
    }

    /// Delivers the images, installs the agent if that was asked for, and hands it the bundle.
    /// `on_agent_installed` is called before the wait for a new agent to start.
    pub async fn run(
        self,
        progress: &dyn Progress,
        on_agent_installed: impl FnOnce(&AgentInstallation),
    ) -> Result<ImportOutcome, ImportError> {
        self.require_image_destination()?;
        self.images.run(progress).await?;
        let Some(SiteSnapshot { agent, .. }) = self.site else {
            self.images.leave_note(progress);
            return Ok(ImportOutcome::ImagesDelivered);
        };

        let bundle = self.bundle;
        let options = self.options;
        let timeout = options.long_timeout();
        if let ImportMode::InstallAgent { values } = &options.mode
            && let Some(installer) = &bundle.signed.manifest.contents.agent
            && let Some(key) = options.key
        {
            let installation =
                hand_over::install_agent(&agent, bundle, installer, key, values, progress).await?;
            on_agent_installed(&installation);
            options.agent.wait_for_agent(timeout, progress).await?;
        }

        let key = self.unlocked_key.as_ref();
        hand_over::offer_bundle(&agent, bundle, key, &self.images, timeout, progress)
            .await
            .map_err(|rejection| not_accepted(options, rejection))?;
        Ok(ImportOutcome::Accepted(Box::new(agent)))
    }
}

/// Reads the whole bundle, and checks each part against its signed digest.
pub fn verify_bundle(bundle: &Bundle, progress: &dyn Progress) -> Result<(), bundle::BundleError> {
    progress.start_transfer(Transfer::Verifying, bundle.length);
    bundle.verify(|bytes| progress.advance(bytes))?;
    progress.finish_transfer();
    Ok(())
}

fn not_accepted(options: &ImportOptions, rejection: BundleRejection) -> ImportError {
    ImportError::NotAccepted {
        path: options.path.clone(),
        source: Box::new(rejection),
    }
}
