//! Reads the state of a site, and checks that a bundle is meant for it and usable there.

use towline_artifacts::Progress;
use towline_link::bundle::{self, Bundle, LOCKED_KEY_PATH, chart_path};
use towline_link::client::BoxError;
use towline_link::trust::DecryptionKey;
use towline_model::Image;

use super::error::BundleRejection;
use super::options::{ImportMode, ImportOptions};
use crate::blobs::BlobStore;
use crate::delivered_images;
use crate::images::ImageCatalog;
use crate::local::connection::{AGENT_TIMEOUT, LocalAgent};
use crate::local::error::LocalError;
use crate::site_status::{self, SiteStatus};

/// What is known of a site before the import changes anything.
pub(super) struct SiteSnapshot {
    pub agent: LocalAgent,
    /// The agent's last published status. It is `None` on a cluster that never had an agent.
    pub status: Option<SiteStatus>,
    /// The images that earlier imports have recorded as delivered.
    pub delivered_images: Vec<Image>,
    /// What the site's image store has. It is `None` if the site has no store, and is not getting one.
    pub image_catalog: Option<ImageCatalog>,
}

impl SiteSnapshot {
    /// Returns `None` if the import needs no cluster.
    pub async fn read(
        options: &ImportOptions,
        progress: &dyn Progress,
    ) -> Result<Option<Self>, LocalError> {
        let (agent, status) = match options.mode {
            ImportMode::ImagesOnly => return Ok(None),
            ImportMode::InstallAgent { .. } => {
                let agent = options.agent.locate().await?;
                let last_status = site_status::read_last(&agent.store).await?;
                (agent, last_status)
            }
            ImportMode::ToRunningAgent => {
                let timeout = options.timeout.unwrap_or(AGENT_TIMEOUT);
                let (agent, status) = options.agent.wait_for_agent(timeout, progress).await?;
                (agent, Some(status))
            }
        };
        let (delivered_images, _in_registry) = delivered_images(&agent.store).await?;
        let has_store = match (&status, &options.mode) {
            (Some(status), _) => status.has_image_store,
            (None, ImportMode::InstallAgent { values }) => values["images"]["enabled"] == true,
            (None, _) => false,
        };
        let mut image_catalog = None;
        if has_store {
            image_catalog = Some(ImageCatalog::read(&agent.store).await?.unwrap_or_default());
        }
        Ok(Some(Self {
            image_catalog,
            agent,
            status,
            delivered_images,
        }))
    }

    /// Checks that the bundle is from this site's hub, is for this site, is not out of date, and
    /// leaves out no chart that the site lacks.
    pub async fn check_bundle(
        &self,
        bundle: &Bundle,
        options: &ImportOptions,
    ) -> Result<(), BundleRejection> {
        let signed = &bundle.signed;
        if let Some(status) = &self.status {
            let trusted_key = status.bundle_key.or(options.key);
            let trusted_key = trusted_key.ok_or(BundleRejection::NoBundleKey)?;
            signed.check_site(trusted_key, &status.cluster, &status.assignment)?;
        }

        let installs_agent = matches!(options.mode, ImportMode::InstallAgent { .. });
        if installs_agent && signed.manifest.contents.agent.is_none() {
            return Err(BundleRejection::NoAgentInBundle);
        }

        let stored = BlobStore::new(self.agent.store.clone());
        for chart in signed.manifest.charts() {
            let is_in_bundle = bundle.locate(&chart_path(chart.digest)).is_some();
            if is_in_bundle {
                continue;
            }
            let is_at_site = stored.is_complete(chart.into()).await;
            if !is_at_site.map_err(LocalError::from)? {
                let missing = format!("the chart {} {}", chart.name, chart.version);
                return Err(bundle::BundleError::MissingAtSite(missing).into());
            }
        }
        Ok(())
    }

    /// Unlocks the bundle's one-time key with the passphrase. Returns `None`, and asks for no
    /// passphrase, if the assignment is not encrypted or the site's own key decrypts it.
    pub fn unlock_key_if_needed(
        &self,
        bundle: &Bundle,
        read_passphrase: impl FnOnce() -> Result<Option<String>, BoxError>,
    ) -> Result<Option<DecryptionKey>, BundleRejection> {
        let manifest = &bundle.signed.manifest;
        let is_for_site_key = match &self.status {
            Some(status) => manifest.recipient.as_ref() == Some(&status.recipient),
            None => false,
        };
        if !manifest.encrypted || is_for_site_key {
            return Ok(None);
        }

        let Some(locked_key) = bundle.read(LOCKED_KEY_PATH)? else {
            return Err(BundleRejection::EncryptedForAnotherKey);
        };
        let Some(passphrase) = read_passphrase().map_err(BundleRejection::ReadPassphrase)? else {
            return Err(BundleRejection::NeedsPassphrase);
        };
        match DecryptionKey::decrypt_with_passphrase(&locked_key, &passphrase) {
            Some(key) => Ok(Some(key)),
            None => Err(BundleRejection::WrongPassphrase),
        }
    }
}
