//! Streams a blob from a registry, and resumes where a connection breaks.

use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{CONTENT_RANGE, HeaderValue, RANGE};
use reqwest::{Method, StatusCode};
use towline_link::net::Retry;
use url::Url;

use super::client::{Access, RegistryClient};
use super::digest::ContentDigest;
use super::error::Error;
use super::manifest::Descriptor;
use crate::http::{HttpError, MIN_BYTES_PER_PERIOD, Request, Response};

/// A download is given up after this many failures with no real progress between them.
const MAX_FAILURES: u32 = 6;
/// A failure that took a whole timeout counts as this many.
const FAILURES_PER_TIMEOUT: u32 = 3;
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(10);

/// A blob that is being downloaded. Its size is checked here. Its digest is left to the caller,
/// which hashes what it stores anyway.
pub struct BlobDownload {
    client: RegistryClient,
    url: Url,
    size: u64,
    /// How many bytes the caller has.
    offset: u64,
    response: Option<Response>,
    /// How much of the response comes before `offset`. A registry may ignore a range.
    bytes_to_skip: u64,
    failures: u32,
    offset_at_last_progress: u64,
    retry: Retry,
}

impl RegistryClient {
    /// Prepares to download a blob of the repository. Nothing is sent until a piece is asked for.
    pub fn download_blob(&self, digest: &ContentDigest, size: u64) -> BlobDownload {
        self.download_url(self.blob_url(digest), size)
    }

    /// Like [`Self::download_blob`], for one of a foreign layer's URLs.
    pub fn download_url(&self, url: Url, size: u64) -> BlobDownload {
        BlobDownload {
            client: self.clone(),
            url,
            size,
            offset: 0,
            response: None,
            bytes_to_skip: 0,
            failures: 0,
            offset_at_last_progress: 0,
            retry: Retry::new(FIRST_RETRY_DELAY, LONGEST_RETRY_DELAY),
        }
    }

    /// Downloads a blob into memory, and checks its digest. The caller must have checked that the
    /// descriptor's size is acceptable.
    pub async fn read_blob(&self, blob: &Descriptor) -> Result<Vec<u8>, Error> {
        let mut download = self.download_blob(&blob.digest, blob.size);
        let mut content = Vec::new();
        while let Some(piece) = download.next_piece().await? {
            content.extend_from_slice(&piece);
        }
        blob.digest.verify(&content)?;
        Ok(content)
    }

    /// Returns whether the repository has a blob.
    pub async fn has_blob(&self, digest: &ContentDigest) -> Result<bool, Error> {
        let url = self.blob_url(digest);
        match self.send(Request::new(Method::HEAD, url.clone())).await {
            Ok(_) => Ok(true),
            Err(error) if error.is_not_found() && self.access == Access::Push => Ok(false),
            // A cache may know only what it has been asked to GET, and a signed URL may be valid
            // only for that method.
            Err(error) if error.is_rejection() => self.serves(url).await,
            Err(error) => Err(error),
        }
    }

    /// Returns whether there is something to download at `url`, by asking for its first byte.
    pub async fn serves(&self, url: Url) -> Result<bool, Error> {
        let mut request = Request::get(url);
        let first_byte = HeaderValue::from_static("bytes=0-0");
        request.headers.insert(RANGE, first_byte);
        match self.send(request).await {
            Ok(_) => Ok(true),
            Err(error) if error.is_not_found() => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn blob_url(&self, digest: &ContentDigest) -> Url {
        self.url(&["blobs", &digest.to_string()])
    }
}

impl BlobDownload {
    /// Leaves out the first `offset` bytes, which the caller has from an earlier download.
    pub fn starting_at(mut self, offset: u64) -> Self {
        self.offset = offset;
        self.offset_at_last_progress = offset;
        self
    }

    /// Returns the next piece, or `None` once the blob is complete.
    pub async fn next_piece(&mut self) -> Result<Option<Bytes>, Error> {
        while self.offset < self.size {
            match self.read_piece().await {
                Ok(piece) => return Ok(Some(piece)),
                Err(Error::Http(error)) if self.may_resume_after(&error) => self.retry.wait().await,
                Err(error) => return Err(error),
            }
        }
        // Reading to the end of the response lets its connection be used again.
        if let Some(mut response) = self.response.take()
            && let Ok(Some(excess)) = response.next_piece().await
            && !excess.is_empty()
        {
            return Err(self.wrong_size());
        }
        Ok(None)
    }

    /// Reads from the current response, or from a new one if the last has failed.
    async fn read_piece(&mut self) -> Result<Bytes, Error> {
        let mut response = match self.response.take() {
            Some(response) => response,
            None => self.request_rest().await?,
        };
        let Some(piece) = response.next_piece().await? else {
            let cause = format!("it sent {} of {} bytes", self.offset, self.size);
            return Err(HttpError::Interrupted(cause).into());
        };
        self.response = Some(response);

        let skipped = self.bytes_to_skip.min(piece.len() as u64);
        self.bytes_to_skip -= skipped;
        let new = piece.slice(skipped as usize..);
        self.offset += new.len() as u64;
        if self.offset > self.size {
            return Err(self.wrong_size());
        }
        Ok(new)
    }

    /// Asks the registry again each time, since a token or a signed URL may have expired.
    async fn request_rest(&mut self) -> Result<Response, Error> {
        let mut request = Request::get(self.url.clone());
        request.response_timeout += time_to_move(self.size);
        if self.offset > 0 {
            let range = HeaderValue::try_from(format!("bytes={}-", self.offset));
            let range = range.map_err(|_| Error::WrongRange)?;
            request.headers.insert(RANGE, range);
        }

        let response = match self.client.send(request).await {
            Err(Error::Refused(refusal)) if refusal.status == StatusCode::RANGE_NOT_SATISFIABLE => {
                return Err(self.wrong_size());
            }
            result => result?,
        };
        let start = match response.header(CONTENT_RANGE) {
            Some(range) => range_start(range).ok_or(Error::WrongRange)?,
            None if response.status == StatusCode::PARTIAL_CONTENT => self.offset,
            None => 0,
        };
        self.bytes_to_skip = self.offset.checked_sub(start).ok_or(Error::WrongRange)?;
        Ok(response)
    }

    /// Counts a failure, and returns whether to try again.
    fn may_resume_after(&mut self, error: &HttpError) -> bool {
        if self.offset - self.offset_at_last_progress >= MIN_BYTES_PER_PERIOD as u64 {
            self.offset_at_last_progress = self.offset;
            self.failures = 0;
            self.retry.reset();
        }
        self.failures += match error {
            HttpError::Unreachable(_) | HttpError::Interrupted(_) => 1,
            HttpError::TimedOut(_) | HttpError::Stalled { .. } => FAILURES_PER_TIMEOUT,
            _ => MAX_FAILURES,
        };
        self.failures < MAX_FAILURES
    }

    fn wrong_size(&self) -> Error {
        Error::WrongSize {
            expected: self.size,
        }
    }
}

/// Returns how much longer a registry may take to answer for a blob of this size. A cache may fetch
/// all of it before it sends any, and a registry may copy an upload before it confirms it.
pub(super) fn time_to_move(size: u64) -> Duration {
    const BYTES_PER_SECOND: u64 = 1 << 20;
    const LONGEST: Duration = Duration::from_secs(480);

    Duration::from_secs(size / BYTES_PER_SECOND).min(LONGEST)
}

/// Returns the first offset of a `Content-Range` such as `bytes 100-199/200`.
fn range_start(content_range: &str) -> Option<u64> {
    let (start, _) = content_range.strip_prefix("bytes")?.split_once('-')?;
    start.trim_start_matches([' ', '=']).parse().ok()
}
