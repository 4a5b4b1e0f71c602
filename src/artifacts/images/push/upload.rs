//! Gets one blob into a repository of the site's registry.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use oci_client::Reference;
use tokio::time::Instant;
use towline_link::bundle::{Bundle, read_range};
use towline_model::Digest;

use crate::Progress;
use crate::images::error::ImageError;
use crate::images::registry::{Registry, STALL_TIMEOUT};

/// How much of a blob is read from the bundle at a time.
const CHUNK_BYTES: u64 = 1 << 20;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// This is longer than for a download, because after the last byte the registry may have to move
/// the whole blob before it answers.
const UPLOAD_STALL_TIMEOUT: Duration = STALL_TIMEOUT.saturating_mul(5);

/// A blob that a repository lacks.
pub(super) struct BlobUpload {
    pub repository: Reference,
    pub digest: Digest,
    pub source: BlobSource,
}

/// Where the bytes of a blob are.
pub(super) enum BlobSource {
    /// They are at this position in the bundle's file.
    Bundle { offset: u64, size: u64 },
    /// They are in another repository of the same registry.
    OtherRepository(Reference),
}

impl BlobUpload {
    /// Puts the blob in its repository. Only bytes from the bundle count as progress.
    pub async fn run(
        &self,
        registry: &Registry,
        bundle: &Bundle,
        progress: &dyn Progress,
    ) -> Result<(), ImageError> {
        let uploaded = match &self.source {
            BlobSource::Bundle { offset, size } => {
                self.upload_from_bundle(registry, bundle, *offset, *size, progress)
                    .await
            }
            BlobSource::OtherRepository(other) => self.mount_or_copy(registry, other).await,
        };
        uploaded.map_err(|error| ImageError::PushBlob {
            blob: self.digest,
            repository: self.repository.repository().to_owned(),
            source: Box::new(error),
        })
    }

    async fn upload_from_bundle(
        &self,
        registry: &Registry,
        bundle: &Bundle,
        offset: u64,
        size: u64,
        progress: &dyn Progress,
    ) -> Result<(), ImageError> {
        let file = bundle.file.try_clone()?;
        let chunk_starts = (0..size).step_by(CHUNK_BYTES as usize);
        let chunks = stream::iter(chunk_starts.map(move |start| {
            let length = CHUNK_BYTES.min(size - start);
            read_range(&file, offset + start, length).map(Bytes::from)
        }));
        let on_sent = |bytes| progress.advance(bytes);
        self.send(registry, Some(size), chunks, on_sent).await
    }

    /// Asks the registry to link the blob from `other`. A registry that wants a token for each
    /// repository refuses that, and the blob is then downloaded and uploaded again.
    async fn mount_or_copy(
        &self,
        registry: &Registry,
        other: &Reference,
    ) -> Result<(), ImageError> {
        let digest = self.digest.to_string();
        let mounting = registry.client.mount_blob(&self.repository, other, &digest);
        if registry.call(mounting).await.is_ok() {
            return Ok(());
        }

        let downloading = registry.client.pull_blob_stream(other, digest.as_str());
        let blob = registry.call(downloading).await?;
        self.send(registry, blob.content_length, blob.stream, |_| {})
            .await
    }

    /// Uploads `chunks`. That may take any time, as long as bytes keep moving.
    async fn send(
        &self,
        registry: &Registry,
        size: Option<u64>,
        chunks: impl Stream<Item = std::io::Result<Bytes>> + Send + 'static,
        on_sent: impl Fn(u64),
    ) -> Result<(), ImageError> {
        // The HTTP client takes the stream over, so the count comes back through shared memory.
        let unreported_bytes = Arc::new(AtomicU64::new(0));
        let counter = unreported_bytes.clone();
        let counted_chunks = chunks.map(move |chunk| {
            let chunk = chunk?;
            counter.fetch_add(chunk.len() as u64, Relaxed);
            Ok(chunk)
        });

        let digest = self.digest.to_string();
        let client = &registry.client;
        let upload = client.push_blob_stream(&self.repository, counted_chunks, &digest, size);
        let mut upload = Box::pin(upload);

        let mut last_movement = Instant::now();
        loop {
            let polled = tokio::time::timeout(PROGRESS_INTERVAL, &mut upload).await;
            let sent = unreported_bytes.swap(0, Relaxed);
            on_sent(sent);

            if let Ok(response) = polled {
                response.map_err(|error| registry.explain(error))?;
                return Ok(());
            }
            if sent > 0 {
                last_movement = Instant::now();
            } else if last_movement.elapsed() >= UPLOAD_STALL_TIMEOUT {
                return Err(ImageError::UploadStalled);
            }
        }
    }
}
