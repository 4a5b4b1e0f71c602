//! Gets one blob into a repository of the site's registry.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use towline_link::bundle::{Bundle, read_range};
use towline_model::Digest;

use crate::Progress;
use crate::http::{ByteStream, StreamedBody};
use crate::images::error::ImageError;
use crate::images::registry::RegistryError;
use crate::registry::RegistryClient;

/// How much of a blob is read from the bundle at a time.
const CHUNK_BYTES: u64 = 256 << 10;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// A blob that a repository lacks.
pub(super) struct BlobUpload {
    pub target: RegistryClient,
    pub digest: Digest,
    pub source: BlobSource,
}

/// Where the bytes of a blob are.
pub(super) enum BlobSource {
    /// They are at this position in the bundle's file.
    Bundle { offset: u64, size: u64 },
    /// They are in another repository of the same registry.
    OtherRepository(RegistryClient),
}

impl BlobUpload {
    /// Puts the blob in its repository. Only bytes from the bundle count as progress.
    pub async fn run(&self, bundle: &Bundle, progress: &dyn Progress) -> Result<(), ImageError> {
        let uploaded = match &self.source {
            BlobSource::Bundle { offset, size } => {
                let furthest_read = Arc::new(AtomicU64::new(0));
                let content = read_from_bundle(bundle, *offset, *size, furthest_read.clone())?;
                let upload = self.target.push_blob(self.digest, content);
                with_progress(upload, &furthest_read, progress).await
            }
            BlobSource::OtherRepository(other) => self.target.copy_blob(self.digest, other).await,
        };
        uploaded.map_err(|source| ImageError::PushBlob {
            blob: self.digest,
            repository: self.target.repository().to_owned(),
            source: RegistryError::of_push(source),
        })
    }
}

/// Streams a part of the bundle. The HTTP client takes the stream over, so the count of bytes comes
/// back through `furthest_read`. An upload that starts again does not count them twice.
fn read_from_bundle(
    bundle: &Bundle,
    offset: u64,
    size: u64,
    furthest_read: Arc<AtomicU64>,
) -> std::io::Result<StreamedBody> {
    let file = Arc::new(bundle.file.try_clone()?);
    let open = Arc::new(move || -> ByteStream {
        let file = file.clone();
        let furthest_read = furthest_read.clone();
        let chunk_starts = (0..size).step_by(CHUNK_BYTES as usize);
        let chunks = chunk_starts.map(move |start| {
            let length = CHUNK_BYTES.min(size - start);
            furthest_read.fetch_max(start + length, Relaxed);
            read_range(&file, offset + start, length).map(Bytes::from)
        });
        stream::iter(chunks).boxed()
    });
    Ok(StreamedBody { size, open })
}

/// Awaits `work`, and meanwhile reports how `bytes_done` grows.
async fn with_progress<T>(
    work: impl Future<Output = T>,
    bytes_done: &AtomicU64,
    progress: &dyn Progress,
) -> T {
    let mut work = pin!(work);
    let mut reported = 0;
    loop {
        let polled = tokio::time::timeout(PROGRESS_INTERVAL, &mut work).await;
        let done = bytes_done.load(Relaxed);
        progress.advance(done - reported);
        reported = done;
        if let Ok(output) = polled {
            return output;
        }
    }
}
