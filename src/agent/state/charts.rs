//! Reads charts from the cluster's own copy, and fills that copy from the hub. A transfer resumes
//! where it broke, also after a restart.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Semaphore, watch};
use tonic::transport::Channel;
use towline_link::net::Retry;
use towline_link::wire::v1::FetchChartRequest;
use towline_link::wire::v1::agent_service_client::AgentServiceClient;
use towline_model::{ChartRef, Digest, Release, ReleaseContent};
use towline_render::chart::Renderer;

use super::blobs::{BlobStore, CHUNK_BYTES};
use crate::release::{Error, RenderSource, Result};
use crate::retry::WarningLog;

/// These are few enough to leave a slow link room for heartbeats.
const PARALLEL_TRANSFERS: usize = 4;

/// A connection to the hub over which charts and images can be fetched.
#[derive(Clone)]
pub struct HubSource {
    pub client: AgentServiceClient<Channel>,
    /// The id that the hub gave this connection in its welcome.
    pub session: String,
}

/// A chart's archive. The first reader fills it while the others wait for the lock.
type SharedArchive = tokio::sync::Mutex<Option<Bytes>>;

/// The charts of this site.
pub struct ChartStore {
    blobs: BlobStore,
    /// Holds `None` while the link is down.
    source: watch::Sender<Option<HubSource>>,
    /// The charts that are being read, so that all who want one at the same time share one read.
    reads: Mutex<HashMap<Digest, Weak<SharedArchive>>>,
    transfer_slots: Semaphore,
}

/// How much of a chart has come so far.
struct Download<'a> {
    chart: &'a ChartRef,
    /// The chunks that are stored in the cluster.
    stored: Vec<u8>,
    /// The start of the next chunk. A bad link may need many tries for one chunk.
    unstored: Vec<u8>,
}

impl Download<'_> {
    /// Returns how many bytes are still to be stored.
    fn remaining(&self) -> usize {
        (self.chart.size as usize).saturating_sub(self.stored.len())
    }
}

/// Why a transfer stopped.
#[derive(Debug, thiserror::Error)]
enum TransferError {
    /// Holds the message of the call's status.
    #[error("{0}")]
    Call(String),
    #[error("the hub sent too little")]
    Truncated,
    #[error(transparent)]
    Storage(#[from] Error),
}

impl From<tonic::Status> for TransferError {
    fn from(status: tonic::Status) -> Self {
        Self::Call(status.message().to_owned())
    }
}

impl ChartStore {
    /// Makes a store that has no link to fetch from yet.
    pub fn new(blobs: BlobStore) -> Self {
        Self {
            blobs,
            source: watch::Sender::default(),
            reads: Mutex::default(),
            transfer_slots: Semaphore::new(PARALLEL_TRANSFERS),
        }
    }

    /// Sets where missing charts come from. Transfers over the last connection are cancelled.
    pub fn set_source(&self, source: Option<HubSource>) {
        self.source.send_replace(source);
    }

    /// Watches the connection to the hub.
    pub fn subscribe_to_source(&self) -> watch::Receiver<Option<HubSource>> {
        self.source.subscribe()
    }

    /// Returns a chart's archive. If it is not stored, this waits for the hub, however long it
    /// takes.
    pub async fn get(&self, chart: &ChartRef) -> Result<Bytes> {
        let shared = self.shared_archive(chart.digest);
        let mut shared = shared.lock().await;
        if let Some(archive) = &*shared {
            return Ok(archive.clone());
        }

        let mut download = Download {
            chart,
            stored: self.blobs.read(chart.into()).await?,
            unstored: Vec::new(),
        };
        self.complete(&mut download).await?;

        if Digest::of(&download.stored) != chart.digest {
            self.blobs.delete(chart.digest).await?;
            return Err(Error::new(
                format!("the stored chart does not have the digest {}", chart.digest),
                "it will be fetched again",
            ));
        }
        let archive = Bytes::from(download.stored);
        *shared = Some(archive.clone());
        Ok(archive)
    }

    /// Returns what `release` is rendered from. It waits for a chart as [`Self::get`] does, and
    /// never for plain objects.
    pub async fn render_source<'a>(
        &self,
        release: &'a Release,
        renderer: &'a Renderer,
    ) -> Result<RenderSource<'a>> {
        match &release.content {
            ReleaseContent::Chart { chart, .. } => {
                let archive = self.get(chart).await?;
                Ok(RenderSource::with_archive(release, archive, renderer))
            }
            ReleaseContent::Objects(objects) => Ok(RenderSource::Objects(objects)),
        }
    }

    /// Returns a chart's archive if it is stored whole. It fetches and deletes nothing.
    pub async fn get_if_stored(&self, chart: &ChartRef) -> Result<Option<Vec<u8>>> {
        let archive = self.blobs.read(chart.into()).await?;
        Ok((Digest::of(&archive) == chart.digest).then_some(archive))
    }

    /// Fetches a chart that is not needed yet, unless it is stored.
    pub async fn prefetch(&self, chart: &ChartRef) -> Result<()> {
        if !self.blobs.is_complete(chart.into()).await? {
            self.get(chart).await?;
        }
        Ok(())
    }

    fn shared_archive(&self, digest: Digest) -> Arc<SharedArchive> {
        let mut reads = self.reads.lock().unwrap_or_else(PoisonError::into_inner);
        reads.retain(|_, read| read.strong_count() > 0);
        let under_way = reads.get(&digest).and_then(Weak::upgrade);
        let shared = under_way.unwrap_or_default();
        reads.insert(digest, Arc::downgrade(&shared));
        shared
    }

    /// Transfers the rest of a chart, over as many connections as that takes.
    async fn complete(&self, download: &mut Download<'_>) -> Result<()> {
        let chart = download.chart;
        let mut sources = self.source.subscribe();
        let mut backoff = Retry::new(Duration::from_secs(1), Duration::from_secs(30));
        let mut warnings = WarningLog::default();
        while download.remaining() > 0 {
            let Some(source) = sources.borrow_and_update().clone() else {
                _ = sources.changed().await;
                continue;
            };

            // A call on a dead connection just hangs. It is the link that notices.
            let outcome = tokio::select! {
                outcome = self.transfer(source, download) => outcome,
                _ = sources.changed() => continue,
            };
            match outcome {
                Ok(()) => {}
                Err(TransferError::Storage(error)) => return Err(error),
                Err(cause) => {
                    warnings.warn(format!(
                        "the transfer of chart {} {} stopped, and will resume: {cause}",
                        chart.name, chart.version
                    ));
                    _ = tokio::time::timeout(backoff.next_delay(), sources.changed()).await;
                }
            }
        }
        Ok(())
    }

    /// Makes one call for the rest of a chart, and stores each chunk as soon as it is whole.
    async fn transfer(
        &self,
        mut source: HubSource,
        download: &mut Download<'_>,
    ) -> std::result::Result<(), TransferError> {
        let _slot = self.transfer_slots.acquire().await;
        let digest = download.chart.digest;
        let request = FetchChartRequest {
            session: source.session,
            digest: digest.to_string(),
            offset: (download.stored.len() + download.unstored.len()) as u64,
        };
        let mut parts = source.client.fetch_chart(request).await?.into_inner();

        while download.remaining() > 0 {
            let chunk_size = CHUNK_BYTES.min(download.remaining());
            while download.unstored.len() < chunk_size {
                let part = parts.message().await?.ok_or(TransferError::Truncated)?;
                download.unstored.extend_from_slice(&part.data);
            }

            let index = download.stored.len() / CHUNK_BYTES;
            let chunk = &download.unstored[..chunk_size];
            self.blobs.write_chunk(digest, index, chunk).await?;
            download
                .stored
                .extend(download.unstored.drain(..chunk_size));
        }
        Ok(())
    }
}
