//! Gets the images of one release from the hub, and enters them in the catalog once they are whole.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio::time::sleep;
use towline_artifacts::blobs::BlobError;
use towline_artifacts::stored::{ImageList, ImageTransfer, ListOutcome, TransferError};
use towline_link::net::Retry;
use towline_link::wire::v1::{self, ListImages, TransferImagesRequest};
use towline_model::{
    AwaitedWindow, ChangeKind, Digest, Invalid, PinnedImage, Platform, Release, ReleaseImages,
    WindowRules,
};

use super::SiteImages;
use super::keeper::ImageKeeper;
use super::layers::LayerDownload;
use super::pacer::Pacer;
use crate::images::catalog::{CatalogEntry, ImageCatalog};
use crate::images::content::{is_stored, read_platforms};
use crate::images::peers::Peers;
use crate::release::{self, Redactor};
use crate::retry::WarningLog;
use crate::state::HubSource;
use crate::status::{ImageWait, StatusWriter};

/// How often a download that waits for its window looks at the clock, which someone may have set.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(2);
const MAX_WARNINGS: usize = 2;

/// What decides, besides the assignment, which images the site gets and when.
pub struct DownloadRules {
    coverage: String,
    annotations: BTreeMap<String, String>,
    windows: WindowRules,
    platforms: Vec<String>,
}

impl DownloadRules {
    pub fn new(message: v1::ImageRules, platforms: &[Platform]) -> Result<Self, Invalid> {
        Ok(Self {
            coverage: message.coverage,
            annotations: message.annotations,
            windows: message.windows.unwrap_or_default().try_into()?,
            platforms: platforms.iter().map(ToString::to_string).collect(),
        })
    }
}

/// Why an attempt ended before the images were stored.
#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    #[error("the window for downloads is closed")]
    WindowClosed,
    /// Holds the cause, redacted.
    #[error(
        "the hub cannot render the release to find its images: {0}; if only the site can, list them \
         in the profile's annotation towline.dev/images"
    )]
    Unrendered(String),
    #[error(transparent)]
    Transfer(#[from] TransferError),
    #[error("cannot store the images: {0}")]
    Blob(#[from] BlobError),
    #[error(transparent)]
    Catalog(#[from] release::Error),
}

/// The download of one release's images.
pub struct Download<'a> {
    pub images: &'a SiteImages,
    pub keeper: &'a ImageKeeper<'a>,
    pub source: &'a HubSource,
    pub rules: &'a DownloadRules,
    pub pacer: &'a Pacer,
    /// One of these is held while a call to the hub is open.
    pub slots: &'a Semaphore,
    pub release: &'a Release,
    /// Whether an operator has said to go on without the images that the hub cannot get.
    pub skips_unavailable: bool,
    pub status: StatusWriter<'a>,
}

impl Download<'_> {
    /// Returns once the catalog has the release's images, however many attempts that takes.
    pub async fn run(self) {
        let mut quick_backoff = Retry::new(Duration::from_secs(1), Duration::from_secs(20));
        // Content that was wrong has to cross the link again, which may be paid for by the byte.
        let mut slow_backoff = Retry::new(Duration::from_secs(5), Duration::from_secs(3_600));
        let mut warnings = WarningLog::default();
        while let Err(error) = Box::pin(self.attempt()).await {
            let backoff = match &error {
                DownloadError::WindowClosed => {
                    self.wait_for_window().await;
                    continue;
                }
                DownloadError::Transfer(TransferError::Interrupted(_)) => &mut quick_backoff,
                DownloadError::Blob(BlobError::WrongDigest(_)) => {
                    self.show_failure(&error);
                    &mut slow_backoff
                }
                _ => {
                    self.show_failure(&error);
                    &mut quick_backoff
                }
            };
            warnings.warn(format!("{}: {error}", self.release.key));
            backoff.wait().await;
        }
        self.status.set_image_wait(None);
    }

    async fn attempt(&self) -> Result<(), DownloadError> {
        let catalog = self.images.catalog();
        let node = &self.images.node;
        let peers = Peers::new(&node.folder, &catalog, &node.address());
        let entry = catalog.entry(&self.release.key, self.release.generation);
        if let Some(entry) = entry
            && entry.inputs == Some(self.inputs(entry.is_partial))
            && self.has_all(&entry.list.images, &peers).await
        {
            return Ok(());
        }

        let _slot = self.slots.acquire().await;
        let mut transfer = self.open_transfer().await?;
        let on_progress = |progress| self.show_step(ImageWait::for_hub(progress));
        let list = match transfer.list(on_progress).await? {
            ListOutcome::Listed(list) => list,
            ListOutcome::Unrendered(cause) => {
                let cause = Redactor::for_release(self.release).redact(&cause);
                return Err(DownloadError::Unrendered(cause));
            }
        };

        let (kept, new) = self.split_off_stored(entry, &list).await;
        if !self.has_all(&new, &peers).await {
            let incoming = self.list_of(new.clone());
            let expect = |catalog: &mut ImageCatalog| {
                catalog.expect(incoming);
                self.keeper.drop_unused_from(catalog);
            };
            self.images.edit(expect).await?;
            // The oldest version's blobs may have to go before the new ones fit.
            self.images.wait_for_own_node().await;
            let layers = LayerDownload::new(self, transfer, &peers);
            layers.run(&new).await?;
        }

        let stored = CatalogEntry {
            list: self.list_of([kept, new].concat()),
            inputs: Some(self.inputs(list.is_partial)),
            is_partial: list.is_partial,
            uncovered: list.uncovered,
            warnings: list.warnings.into_iter().take(MAX_WARNINGS).collect(),
            active_since: None,
        };
        self.images
            .edit(|catalog: &mut ImageCatalog| catalog.insert(stored))
            .await?;
        Ok(())
    }

    /// Returns a digest of what the hub makes the release's list from, besides the release.
    fn inputs(&self, is_partial: bool) -> Digest {
        let rules = self.rules;
        let annotation = rules.annotations.get(self.release.profile.as_str());
        let coverage = is_partial.then_some(&rules.coverage);
        let inputs = serde_json::json!([rules.platforms, annotation, coverage]);
        Digest::of(inputs.to_string().as_bytes())
    }

    fn list_of(&self, images: Vec<PinnedImage>) -> ReleaseImages {
        ReleaseImages {
            key: self.release.key.clone(),
            generation: self.release.generation,
            images,
        }
    }

    /// Whether the site has the images, and no node lacks a layer of them. After a change of leader
    /// they may be only on other nodes, and are then copied.
    async fn has_all(&self, images: &[PinnedImage], peers: &Peers<'_>) -> bool {
        let folder = &self.images.node.folder;
        let wanted = self.images.wanted_blobs();
        for image in images {
            if peers.copy_image(image).await.is_err() || !self.is_stored(image).await {
                return false;
            }
            let platforms = read_platforms(folder, image).await.unwrap_or_default();
            let mut layers = platforms.iter().flat_map(|platform| &platform.layers);
            if layers
                .any(|layer| wanted.contains(&layer.blob.digest) && !folder.has(layer.blob.digest))
            {
                return false;
            }
        }
        true
    }

    async fn is_stored(&self, image: &PinnedImage) -> bool {
        let node = &self.images.node;
        is_stored(
            &node.folder,
            image,
            image.takes_unpacked(node.pulls_twins()),
        )
        .await
    }

    /// Returns the images that this generation keeps from an earlier list, and then the others of
    /// `list`. The hub may have resolved a tag anew since, but that must not change what runs.
    async fn split_off_stored(
        &self,
        entry: Option<&CatalogEntry>,
        list: &ImageList,
    ) -> (Vec<PinnedImage>, Vec<PinnedImage>) {
        let mut kept = Vec::new();
        let mut new = list.images.clone();
        for old in entry.iter().flat_map(|entry| &entry.list.images) {
            let is_listed = |one: &PinnedImage| {
                one.name == old.name && one.manifests.first() == old.manifests.first()
            };
            if !list.images.iter().any(is_listed) && self.is_stored(old).await {
                new.retain(|image| image.name != old.name);
                kept.push(old.clone());
            }
        }
        (kept, new)
    }

    async fn open_transfer(&self) -> Result<ImageTransfer, TransferError> {
        let list = ListImages {
            key: Some((&self.release.key).into()),
            generation: self.release.generation,
            platforms: self.rules.platforms.clone(),
            excluded: Vec::new(),
            skips_unavailable: self.skips_unavailable,
        };
        let HubSource {
            mut client,
            mut session,
        } = self.source.clone();
        let call = async |requests: futures::stream::BoxStream<'static, _>| {
            let messages = requests.map(move |request| TransferImagesRequest {
                session: std::mem::take(&mut session),
                request: Some(request),
            });
            let responses = client.transfer_images(messages).await?.into_inner();
            Ok(responses.map_ok(|response| response.reply).boxed())
        };
        ImageTransfer::open(list, call).await
    }

    /// Returns the window that forbids a download now, if one does.
    pub(super) fn closed_window(&self) -> Option<AwaitedWindow> {
        let now = Timestamp::now().as_second();
        let kind = ChangeKind::UpgradeOrRemoval;
        Some(
            self.rules
                .windows
                .wait(&self.release.profile, kind, now)?
                .window,
        )
    }

    async fn wait_for_window(&self) {
        while let Some(window) = self.closed_window() {
            let wait = ImageWait::for_window(window, self.shown_progress());
            self.status.set_image_wait(Some(wait));
            sleep(CLOCK_CHECK_INTERVAL).await;
        }
    }

    pub(super) fn shown_progress(&self) -> towline_model::ImageProgress {
        self.status
            .image_wait()
            .map(|wait| wait.progress)
            .unwrap_or_default()
    }

    /// Shows a step that comes before the download itself. A failure stays visible during retries,
    /// and so do the bytes of a download that is being resumed.
    pub(super) fn show_step(&self, step: ImageWait) {
        let shown = self.status.image_wait();
        if shown.is_none_or(|wait| !wait.is_failure && wait.progress.total_bytes == 0) {
            self.status.set_image_wait(Some(step));
        }
    }

    fn show_failure(&self, error: &DownloadError) {
        let wait = ImageWait::failure(error.to_string(), self.shown_progress());
        self.status.set_image_wait(Some(wait));
    }
}
