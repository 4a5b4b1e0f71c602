//! Streams one blob from a registry into a bundle, and resumes a download that breaks.

use std::io::{self, Write};
use std::time::Duration;

use futures::StreamExt;
use oci_client::Reference;
use oci_client::client::BlobResponse;
use towline_link::bundle::BundleWriter;
use towline_link::net::Retry;
use towline_model::Digest;
use towline_model::text::root_cause;

use crate::Progress;
use crate::images::error::ImageError;
use crate::images::registry::{Registry, STALL_TIMEOUT};

/// A download is given up after this many attempts in a row that each gained no byte.
const MAX_ATTEMPTS_WITHOUT_PROGRESS: u32 = 4;
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);

/// A configuration or a layer that is still in its registry.
pub(super) struct RemoteBlob {
    pub size: u64,
    pub registry: Registry,
    /// An image whose repository has the blob.
    pub image: Reference,
}

/// How far one request for a blob got.
struct DownloadAttempt {
    new_bytes: u64,
    /// Why the request ended. It matters only if the blob is still incomplete.
    stop_reason: String,
}

impl RemoteBlob {
    /// Writes the whole blob to the current part of `writer`, which checks its digest.
    pub async fn download(
        &self,
        digest: Digest,
        writer: &mut BundleWriter<impl Write>,
        progress: &dyn Progress,
    ) -> Result<(), ImageError> {
        let mut written = 0;
        let mut attempts_without_progress = 0;
        let mut retry = Retry::new(FIRST_RETRY_DELAY, MAX_RETRY_DELAY);
        while written < self.size {
            let attempt = self
                .download_from(digest, written, writer, progress)
                .await?;
            if attempt.new_bytes > 0 {
                written += attempt.new_bytes;
                attempts_without_progress = 0;
                continue;
            }

            attempts_without_progress += 1;
            if attempts_without_progress >= MAX_ATTEMPTS_WITHOUT_PROGRESS {
                return Err(ImageError::PullBlob {
                    blob: digest,
                    image: self.image.to_string(),
                    cause: attempt.stop_reason,
                });
            }
            retry.wait().await;
        }
        Ok(())
    }

    /// Asks for the blob from `offset` on, and writes whatever arrives. Only a failure to write is
    /// an error, since any other is worth another attempt.
    async fn download_from(
        &self,
        digest: Digest,
        offset: u64,
        writer: &mut BundleWriter<impl Write>,
        progress: &dyn Progress,
    ) -> io::Result<DownloadAttempt> {
        let digest = digest.to_string();
        let client = &self.registry.client;
        let request = client.pull_blob_stream_partial(&self.image, digest.as_str(), offset, None);
        let (mut stream, mut bytes_to_skip) = match self.registry.call(request).await {
            Ok(BlobResponse::Partial(blob)) => (blob.stream, 0),
            // A registry that ignores the range starts from the beginning.
            Ok(BlobResponse::Full(blob)) => (blob.stream, offset),
            Err(error) => {
                return Ok(DownloadAttempt {
                    new_bytes: 0,
                    stop_reason: error.to_string(),
                });
            }
        };

        let mut new_bytes = 0;
        let stop_reason = loop {
            let chunk = match tokio::time::timeout(STALL_TIMEOUT, stream.next()).await {
                Ok(Some(Ok(chunk))) => chunk,
                Ok(Some(Err(error))) => break root_cause(&error),
                Ok(None) => break "the registry sent too little".to_owned(),
                Err(_) => break "the registry stopped sending".to_owned(),
            };
            let skipped = bytes_to_skip.min(chunk.len() as u64);
            bytes_to_skip -= skipped;

            let new = &chunk[skipped as usize..];
            writer.write_to_part(new)?;
            progress.advance(new.len() as u64);
            new_bytes += new.len() as u64;
        };
        Ok(DownloadAttempt {
            new_bytes,
            stop_reason,
        })
    }
}
