//! Downloads the blobs that the site lacks of some images, each layer as a delta if there is one.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Mutex;
use tokio::time::Instant;
use towline_artifacts::blobs::{BlobError, BlobFolder, MAX_DOCUMENT_BYTES, PartialBlob};
use towline_artifacts::stored::{ImageTransfer, LackingLayers, platform_images};
use towline_model::{BlobRef, ImageProgress, LayerDelta, PinnedImage};

use super::download::{Download, DownloadError};
use crate::images::node::make_room;
use crate::images::peers::Peers;
use crate::status::ImageWait;

type Result<T> = std::result::Result<T, DownloadError>;

/// Each change of the status is a report to the hub, so they get rarer as a download goes on.
const FIRST_REPORT_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_REPORT_INTERVAL: Duration = Duration::from_secs(15);
const REPORTS_PER_DOUBLING: u32 = 10;

/// How one layer is to come.
struct Step {
    layer: BlobRef,
    delta: Option<LayerDelta>,
}

impl Step {
    /// Returns what has to cross the link.
    fn cargo(&self) -> BlobRef {
        self.delta.map_or(self.layer, |delta| delta.delta)
    }
}

/// Counts the bytes of the layers, and shows them in the status.
struct ProgressMeter {
    progress: ImageProgress,
    started: Instant,
    next_report: Instant,
}

/// One attempt, over one call to the hub.
pub struct LayerDownload<'a> {
    download: &'a Download<'a>,
    folder: &'a BlobFolder,
    transfer: Mutex<ImageTransfer>,
    peers: &'a Peers<'a>,
}

impl<'a> LayerDownload<'a> {
    pub fn new(download: &'a Download<'a>, transfer: ImageTransfer, peers: &'a Peers<'a>) -> Self {
        Self {
            download,
            folder: &download.images.node.folder,
            transfer: Mutex::new(transfer),
            peers,
        }
    }

    /// Stores all of `images`.
    pub async fn run(&self, images: &[PinnedImage]) -> Result<()> {
        let steps = self.plan(images).await?;
        let layers: Vec<_> = steps.iter().map(|step| step.layer).collect();
        if self.folder.require_room(&layers).is_err() {
            make_room(self.folder, &self.download.images.catalog()).await?;
            self.folder.require_room(&layers)?;
        }

        let mut meter = self.meter_for(&steps);
        for step in &steps {
            if let Some(delta) = step.delta {
                match self.get_by_delta(delta, &mut meter).await {
                    Ok(()) => continue,
                    Err(DownloadError::Blob(error)) => {
                        tracing::warn!("a delta has failed, so its layer comes whole: {error}");
                        meter.progress.total_bytes += step.layer.size;
                    }
                    Err(error) => return Err(error),
                }
            }
            self.get_blob(step.layer, Some(&mut meter)).await?;
        }
        Ok(())
    }

    /// Gets the manifests and configurations, and decides how each layer that is lacking comes.
    async fn plan(&self, images: &[PinnedImage]) -> Result<Vec<Step>> {
        let site = self.download.images;
        let wanted = site.wanted_blobs();
        let mut lacking = LackingLayers::default();
        for image in images {
            let takes_unpacked = image.takes_unpacked(site.node.pulls_twins());
            let platforms = platform_images(image, |blob| self.get_document(blob)).await?;
            for layer in platforms.iter().flat_map(|platform| &platform.layers) {
                for digest in layer.digests() {
                    // An earlier leader may have got it.
                    if !layer.is_held(takes_unpacked, |digest| self.folder.has(digest)) {
                        _ = self.peers.copy(digest).await;
                    }
                }
                let takes_unpacked = takes_unpacked && !wanted.contains(&layer.blob.digest);
                lacking.add(layer, takes_unpacked, |digest| self.folder.has(digest));
            }
        }

        let candidates = lacking.delta_candidates();
        let held = site.holdings().await.manifests;
        if !candidates.is_empty() && !held.is_empty() {
            self.download.show_step(ImageWait::for_deltas());
        }
        let deltas = self
            .transfer
            .lock()
            .await
            .find_deltas(&candidates, &held)
            .await?;

        let left = |blob: BlobRef| blob.size.saturating_sub(self.folder.stored_bytes(blob));
        let steps = lacking.blobs().map(|layer| {
            let delta = deltas.iter().find(|delta| delta.layer == layer.digest);
            let delta = delta.copied().filter(|delta| {
                // A layer takes more room uncompressed, and a store that lacks that gets it whole.
                let fits = self
                    .folder
                    .require_room(&[delta.delta, delta.unpacked])
                    .is_ok();
                fits && left(delta.delta) < left(layer)
            });
            Step { layer, delta }
        });
        Ok(steps.collect())
    }

    /// The total of an earlier attempt stays, so that layers which are done still count.
    fn meter_for(&self, steps: &[Step]) -> ProgressMeter {
        let cargo = steps.iter().map(Step::cargo);
        let planned: u64 = cargo.clone().map(|blob| blob.size).sum();
        let stored: u64 = cargo.map(|blob| self.folder.stored_bytes(blob)).sum();
        let total_bytes = planned.max(self.download.shown_progress().total_bytes);
        let progress = ImageProgress {
            done_bytes: total_bytes - planned + stored,
            total_bytes,
        };
        let status = &self.download.status;
        let shown = match status.image_wait() {
            Some(wait) if wait.is_failure => ImageWait { progress, ..wait },
            _ => ImageWait::downloading(progress),
        };
        status.set_image_wait(Some(shown));
        ProgressMeter {
            progress,
            started: Instant::now(),
            next_report: Instant::now() + FIRST_REPORT_INTERVAL,
        }
    }

    async fn get_document(&self, blob: BlobRef) -> Result<Bytes> {
        if blob.size > MAX_DOCUMENT_BYTES {
            return Err(BlobError::DocumentTooLarge(blob.digest).into());
        }
        if let Ok(content) = self.folder.read_document(blob.digest) {
            return Ok(content);
        }
        self.get_blob(blob, None).await?;
        Ok(self.folder.read_document(blob.digest)?)
    }

    async fn get_by_delta(&self, delta: LayerDelta, meter: &mut ProgressMeter) -> Result<()> {
        // Another release may have made the same layer meanwhile.
        if self.folder.has(delta.unpacked.digest) {
            meter.progress.done_bytes += delta.delta.size;
            return Ok(());
        }
        self.get_blob(delta.delta, Some(meter)).await?;
        let outcome = self.folder.apply_delta(delta).await;
        self.folder
            .remove(delta.delta.digest)
            .map_err(BlobError::from)?;
        Ok(outcome?)
    }

    /// Stores a blob. If it does not match its digest, it is fetched once more, after the hub has
    /// checked its own copy. A blob with no `meter` is small, and waits for no window.
    async fn get_blob(&self, blob: BlobRef, mut meter: Option<&mut ProgressMeter>) -> Result<()> {
        match self.try_blob(blob, false, meter.as_deref_mut()).await {
            Err(DownloadError::Blob(BlobError::WrongDigest(_))) => {
                if let Some(meter) = &mut meter {
                    meter.progress.total_bytes += blob.size;
                }
                self.try_blob(blob, true, meter).await
            }
            outcome => outcome,
        }
    }

    async fn try_blob(
        &self,
        blob: BlobRef,
        is_suspect: bool,
        mut meter: Option<&mut ProgressMeter>,
    ) -> Result<()> {
        let counted = self.folder.stored_bytes(blob);
        let partial = self.folder.begin(blob).await?;
        let Some(mut partial) = partial else {
            self.count(meter, blob.size.saturating_sub(counted));
            return Ok(());
        };
        if !is_suspect {
            self.peers.resume(blob, &mut partial).await;
        }
        self.count(
            meter.as_deref_mut(),
            partial.offset().saturating_sub(counted),
        );
        self.receive(blob, &mut partial, is_suspect, meter).await?;
        Ok(partial.finish().await?)
    }

    async fn receive(
        &self,
        blob: BlobRef,
        partial: &mut PartialBlob,
        mut is_suspect: bool,
        mut meter: Option<&mut ProgressMeter>,
    ) -> Result<()> {
        let pacer = self.download.pacer;
        let mut transfer = self.transfer.lock().await;
        let mut requested = partial.offset();
        let mut under_way = VecDeque::new();
        while partial.remaining() > 0 {
            let is_closed = meter.is_some() && self.download.closed_window().is_some();
            let unrequested = blob.size - requested;
            let turn = match under_way.len() {
                0 if is_closed => return Err(DownloadError::WindowClosed),
                0 => Some(pacer.turn(unrequested).await),
                _ if is_closed || unrequested == 0 => None,
                _ => pacer.spare_turn(unrequested).await,
            };

            if let Some(turn) = turn {
                transfer.request_piece(blob.digest, requested, turn.length, is_suspect);
                is_suspect = false;
                requested += u64::from(turn.length);
                under_way.push_back(turn);
            } else if let Some(turn) = under_way.pop_front() {
                let piece = transfer.next_piece(turn.length).await?;
                let length = u64::from(turn.length);
                pacer.finish(turn);
                if let Err(error) = partial.append(piece).await {
                    // The call must not be left with an answer that a later request would take.
                    for turn in under_way {
                        transfer.next_piece(turn.length).await?;
                    }
                    return Err(error.into());
                }
                self.count(meter.as_deref_mut(), length);
            }
        }
        Ok(())
    }

    fn count(&self, meter: Option<&mut ProgressMeter>, bytes: u64) {
        let Some(meter) = meter.filter(|_| bytes > 0) else {
            return;
        };
        meter.progress.done_bytes += bytes;
        if Instant::now() >= meter.next_report {
            let interval = meter.started.elapsed() / REPORTS_PER_DOUBLING;
            meter.next_report =
                Instant::now() + interval.clamp(FIRST_REPORT_INTERVAL, LONGEST_REPORT_INTERVAL);
            let wait = ImageWait::downloading(meter.progress);
            self.download.status.set_image_wait(Some(wait));
        }
    }
}
