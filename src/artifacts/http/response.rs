//! A response, whose body may take any time as long as it keeps up a least rate.

use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use jiff::Timestamp;
use reqwest::StatusCode;
use reqwest::header::{DATE, HeaderMap, HeaderName, RETRY_AFTER};
use tokio::time::Instant;
use url::Url;

use super::error::HttpError;
use super::retry::parse_retry_after;

/// A body that brings less than this in one period has stalled. It is about 1 kbit/s.
pub const MIN_BYTES_PER_PERIOD: usize = 4 << 10;
const PERIOD: Duration = Duration::from_secs(30);
/// The time limit for the whole body of a small document, such as a manifest or a token.
const DOCUMENT_TIMEOUT: Duration = Duration::from_secs(60);

/// It has no `Debug`, so that its URL cannot be logged.
pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// The URL that answered, after any redirects.
    pub url: Url,
    body: Pin<Box<dyn Stream<Item = Result<Bytes, HttpError>> + Send + Sync>>,
    bytes_in_period: usize,
    /// Only the time spent waiting counts, so a reader that is slow itself causes no failure.
    waited_in_period: Duration,
}

impl Response {
    pub(super) fn new(response: reqwest::Response) -> Self {
        Self {
            status: response.status(),
            headers: response.headers().clone(),
            url: response.url().clone(),
            body: Box::pin(response.bytes_stream().map_err(HttpError::from)),
            bytes_in_period: 0,
            waited_in_period: Duration::ZERO,
        }
    }

    /// Returns the first header of this name, if it is text.
    pub fn header(&self, name: HeaderName) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }

    /// Returns each header of this name that is text.
    pub fn all_headers(&self, name: HeaderName) -> impl Iterator<Item = &str> {
        let values = self.headers.get_all(name).into_iter();
        values.filter_map(|value| str::from_utf8(value.as_bytes()).ok())
    }

    /// Returns how long the server asks to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        parse_retry_after(
            self.header(RETRY_AFTER)?,
            self.header(DATE),
            Timestamp::now(),
        )
    }

    /// Returns the next piece of the body, or `None` at its end.
    pub async fn next_piece(&mut self) -> Result<Option<Bytes>, HttpError> {
        let started = Instant::now();
        let time_left = PERIOD.saturating_sub(self.waited_in_period);
        let Ok(piece) = tokio::time::timeout(time_left, self.body.try_next()).await else {
            return Err(HttpError::Stalled {
                bytes: MIN_BYTES_PER_PERIOD,
                period: PERIOD,
            });
        };
        let piece = piece?;

        self.waited_in_period += started.elapsed();
        self.bytes_in_period += piece.as_ref().map_or(0, Bytes::len);
        if self.bytes_in_period >= MIN_BYTES_PER_PERIOD {
            self.bytes_in_period = 0;
            self.waited_in_period = Duration::ZERO;
        }
        Ok(piece)
    }

    /// Reads the whole body, and fails as soon as it is larger than `limit_bytes`.
    pub async fn read_to_end(&mut self, limit_bytes: usize) -> Result<Vec<u8>, HttpError> {
        let mut body = Vec::new();
        while let Some(piece) = self.next_piece().await? {
            if body.len() + piece.len() > limit_bytes {
                return Err(HttpError::TooLarge { limit_bytes });
            }
            body.extend_from_slice(&piece);
        }
        Ok(body)
    }

    /// Reads a body that ought to be small, with a limit on the time for all of it.
    pub async fn read_document(&mut self, limit_bytes: usize) -> Result<Vec<u8>, HttpError> {
        tokio::time::timeout(DOCUMENT_TIMEOUT, self.read_to_end(limit_bytes))
            .await
            .map_err(|_| HttpError::TimedOut(DOCUMENT_TIMEOUT))?
    }
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream};

    use super::*;

    /// Returns a response that sends 1,000 pieces of `bytes`, each after `seconds`.
    fn response_at_rate(bytes: usize, seconds: u64) -> Response {
        let body = stream::iter(0..1_000).then(move |_| async move {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            Ok(Bytes::from(vec![0; bytes]))
        });
        Response {
            status: StatusCode::OK,
            headers: HeaderMap::new(),
            url: "http://a.invalid".parse().unwrap(),
            body: Box::pin(body),
            bytes_in_period: 0,
            waited_in_period: Duration::ZERO,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_body_arrives_and_one_that_stalls_or_trickles_does_not() {
        let stalled = Err(HttpError::Stalled {
            bytes: MIN_BYTES_PER_PERIOD,
            period: PERIOD,
        });
        let limit_bytes = 1 << 20;
        let too_large = Err(HttpError::TooLarge { limit_bytes });
        for (case, bytes, seconds, expected, expected_seconds) in [
            ("a slow link", 300, 1, Ok(300_000), 1_000),
            ("a stall", 100_000, 3_600, stalled.clone(), 30),
            ("a trickle", 1, 7, stalled, 30),
            ("too much", 600_000, 1, too_large, 2),
        ] {
            let started = Instant::now();
            let mut response = response_at_rate(bytes, seconds);
            let result = response.read_to_end(limit_bytes).await;
            assert_eq!(result.map(|body| body.len()), expected, "{case}");
            assert_eq!(started.elapsed().as_secs(), expected_seconds, "{case}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_document_has_a_deadline_and_a_slow_reader_is_no_stall() {
        let result = response_at_rate(300, 1).read_document(1 << 20).await;
        assert_eq!(result, Err(HttpError::TimedOut(DOCUMENT_TIMEOUT)));

        let mut response = response_at_rate(1, 1);
        for _ in 0..3 {
            assert!(response.next_piece().await.unwrap().is_some());
            tokio::time::sleep(PERIOD * 2).await;
        }
    }
}
