//! Puts blobs and manifests into a repository.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, LOCATION};
use reqwest::{Method, StatusCode};
use towline_model::Digest;
use towline_model::text::one_line;
use url::Url;

use super::client::{RegistryClient, resolve_url};
use super::download::{BlobDownload, time_to_move};
use super::error::Error;
use super::manifest::stated_digest;
use crate::http::{
    ByteStream, HttpError, Request, RequestBody, Response, RetrySchedule, StreamedBody,
    is_transient,
};

/// This is longer than for other requests, because what has been written may still be in buffers
/// on a slow link.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_QUOTED_BYTES: usize = 100;

impl RegistryClient {
    /// Uploads a blob. After a failure it starts again, since the registry may keep what it got.
    pub async fn push_blob(&self, digest: Digest, content: StreamedBody) -> Result<(), Error> {
        let mut schedule = RetrySchedule::default();
        loop {
            let started = self.send(self.upload_request()).await?;
            let mut request = Request::new(Method::PUT, completion_url(&started, digest)?);
            let bytes_type = HeaderValue::from_static("application/octet-stream");
            request.headers.insert(CONTENT_TYPE, bytes_type);
            request.response_timeout = UPLOAD_TIMEOUT + time_to_move(content.size);
            request.body = RequestBody::Streamed(content.clone());

            let Err(error) = self.send(request).await else {
                return Ok(());
            };
            let delay = match &error {
                Error::Http(HttpError::Interrupted(_)) => schedule.next_delay(None),
                Error::Refused(refusal) if is_transient(refusal.status) => {
                    schedule.next_delay(refusal.retry_after)
                }
                // A registry that has restarted no longer knows the upload.
                Error::Refused(refusal) if refusal.codes.contains(&"BLOB_UPLOAD_UNKNOWN") => {
                    schedule.next_delay(None)
                }
                _ => None,
            };
            tokio::time::sleep(delay.ok_or(error)?).await;
        }
    }

    /// Gets a blob from `source`, which is another repository of the same registry. If the registry
    /// will not link it from there, it is downloaded and uploaded again.
    pub async fn copy_blob(&self, digest: Digest, source: &Self) -> Result<(), Error> {
        if self.mount_blob(digest, source.repository()).await {
            return Ok(());
        }

        let size = source.blob_size(digest).await?;
        let source = source.clone();
        let open = Arc::new(move || into_stream(source.download_blob(&digest.into(), size)));
        self.push_blob(digest, StreamedBody { size, open }).await
    }

    /// Asks the registry to link a blob from another repository, and returns whether it did.
    async fn mount_blob(&self, digest: Digest, source: &str) -> bool {
        let mut request = self.upload_request();
        request
            .url
            .query_pairs_mut()
            .append_pair("mount", &digest.to_string())
            .append_pair("from", source);

        let mut client = self.clone();
        let source_scope = format!("repository:{source}:pull");
        client.authorizer = Arc::new(self.authorizer.with_scope(source_scope));
        let result = client.send(request).await;
        result.is_ok_and(|response| response.status == StatusCode::CREATED)
    }

    async fn blob_size(&self, digest: Digest) -> Result<u64, Error> {
        let url = self.url(&["blobs", &digest.to_string()]);
        let response = match self.send(Request::new(Method::HEAD, url.clone())).await {
            Err(error) if error.is_rejection() => self.send(Request::get(url)).await?,
            result => result?,
        };
        let length = response.header(CONTENT_LENGTH);
        length
            .and_then(|text| text.parse().ok())
            .ok_or(Error::NoSize)
    }

    fn upload_request(&self) -> Request {
        Request::new(Method::POST, self.url(&["blobs", "uploads", ""]))
    }

    /// Stores a manifest under a tag or under its digest. The reply needs no `Location`.
    pub async fn push_manifest(
        &self,
        tag_or_digest: &str,
        media_type: &str,
        bytes: &Bytes,
    ) -> Result<(), Error> {
        let content_type = HeaderValue::from_str(media_type)
            .map_err(|_| Error::InvalidMediaType(one_line(media_type, MAX_QUOTED_BYTES)))?;
        let mut request = Request::new(Method::PUT, self.url(&["manifests", tag_or_digest]));
        request.headers.insert(CONTENT_TYPE, content_type);
        request.response_timeout = UPLOAD_TIMEOUT;
        request.body = RequestBody::Bytes(bytes.clone());

        match self.send(request).await {
            Ok(response) => match stated_digest(&response) {
                Some(stored) if stored.verify(bytes).is_err() => {
                    Err(Error::ManifestChanged(stored))
                }
                _ => Ok(()),
            },
            // A registry with immutable tags may refuse even the manifest that the tag has already.
            Err(error) if error.is_rejection() => match self.manifest(tag_or_digest).await {
                Ok(stored) if stored.bytes == bytes => Ok(()),
                _ => Err(error),
            },
            Err(error) => Err(error),
        }
    }
}

/// Returns where to send a blob, given the response that began its upload. The location's own query
/// is kept byte for byte, because it may be signed.
fn completion_url(started: &Response, digest: Digest) -> Result<Url, Error> {
    let location = started.header(LOCATION).ok_or(Error::NoUploadLocation)?;
    let mut url = resolve_url(&started.url, location).ok_or(Error::NoUploadLocation)?;
    url.query_pairs_mut()
        .append_pair("digest", &digest.to_string());
    Ok(url)
}

fn into_stream(download: BlobDownload) -> ByteStream {
    let pieces = stream::try_unfold(download, |mut download| async move {
        let piece = download.next_piece().await?;
        Ok::<_, Error>(piece.map(|piece| (piece, download)))
    });
    pieces.map_err(std::io::Error::other).boxed()
}
