//! Makes the requests to one HTTP repository, and decides which of them carry its credentials.

use std::collections::BTreeSet;
use std::io::{self, BufReader};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use reqwest::StatusCode;
use reqwest::header::HeaderValue;
use tokio_util::io::{StreamReader, SyncIoBridge};
use tokio_util::sync::CancellationToken;
use towline_model::MAX_CHART_BYTES;
use towline_model::text::one_line;
use url::Url;

use super::index::{self, Index};
use crate::http::{HttpClient, HttpError, Request, Response};
use crate::registry::host_of;
use crate::source::error::Error;
use crate::source::registry::Authentication;
use crate::source::request::ChartFetch;

const MAX_INDEX_BYTES: usize = 512 << 20;
const INDEX_BUFFER_BYTES: usize = 64 << 10;
/// How much of a URL's path an error quotes.
const MAX_QUOTED_PATH_BYTES: usize = 200;

/// A client for one fetch, so that it always has the current credentials.
pub struct RepositoryClient {
    http: HttpClient,
    /// The repository's URL, with a slash at its end.
    base: Url,
    login: Option<HeaderValue>,
    /// Whether the profile lets the login go to any host that the index points to.
    sends_login_to_any_host: bool,
}

impl RepositoryClient {
    /// Makes a client for the repository at `location`. It sends no request yet.
    pub fn new(location: &str, fetch: &ChartFetch) -> Result<Self, Error> {
        let access = &fetch.request.access;
        let base = Url::parse(&format!("{location}/")).map_err(Error::InvalidUrl)?;

        let http = fetch.http_client()?;
        let login = match fetch.credentials_for(location)? {
            Some(credentials) => credentials.basic_authorization()?,
            None => None,
        };
        Ok(Self {
            http,
            base,
            login,
            sends_login_to_any_host: access.sends_credentials_to_any_host,
        })
    }

    /// Resolves a URL from the index, which may be relative to the repository.
    pub fn resolve(&self, reference: &str) -> Result<Url, Error> {
        self.base.join(reference).map_err(Error::InvalidUrlInIndex)
    }

    /// Decides whether a registry that the index points to gets this repository's credentials.
    pub fn authentication_at_registry(&self, url: &Url) -> Authentication {
        if self.sends_login_to_any_host || host_of(url.as_str()) == host_of(self.base.as_str()) {
            Authentication::ProfileCredentials
        } else {
            Authentication::Anonymous
        }
    }

    /// Downloads a chart's archive, up to the limit on its size.
    pub async fn download_archive(&self, url: Url) -> Result<Vec<u8>, Error> {
        let mut response = self.get(url).await?;
        match response.read_to_end(MAX_CHART_BYTES).await {
            Err(HttpError::TooLarge { .. }) => Err(Error::ArchiveTooLarge),
            result => Ok(result?),
        }
    }

    /// Downloads `index.yaml`, and returns its entries for `chart_names`. The index can be very
    /// large, so a blocking thread parses it as it arrives.
    pub async fn download_index(&self, chart_names: BTreeSet<String>) -> Result<Index, Error> {
        let response = self.get(self.resolve("index.yaml")?).await?;

        // If this future is dropped, the guard ends the stream, and so the blocking thread too.
        let cancellation = CancellationToken::new();
        let body = limited_index_body(response).take_until(cancellation.clone().cancelled_owned());
        let _cancel_on_drop = cancellation.drop_guard();

        let blocking_body = SyncIoBridge::new(StreamReader::new(Box::pin(body)));
        let reader = BufReader::with_capacity(INDEX_BUFFER_BYTES, blocking_body);
        tokio::task::spawn_blocking(move || index::read(reader, &chart_names))
            .await
            .map_err(Error::task_failed)?
            .map_err(Error::UnreadableIndex)?
            .ok_or(Error::NotAnIndex)
    }

    /// Sends a request, and fails unless it succeeds.
    ///
    /// Unless the profile says otherwise, the login goes only to the repository's own origin.
    /// It never follows a redirect to another.
    async fn get(&self, url: Url) -> Result<Response, Error> {
        let path = one_line(url.path(), MAX_QUOTED_PATH_BYTES);
        let may_send_login = self.sends_login_to_any_host || url.origin() == self.base.origin();
        let mut request = Request::get(url);
        request.authorization = self.login.clone().filter(|_| may_send_login);
        let has_login = request.authorization.is_some();

        let response = self.http.send(&request).await?;
        match response.status {
            status if status.is_success() => Ok(response),
            StatusCode::UNAUTHORIZED if has_login => Err(Error::CredentialsRefused),
            StatusCode::UNAUTHORIZED => Err(Error::CredentialsRequired),
            status => Err(Error::RepositoryStatus { status, path }),
        }
    }
}

/// Streams the body of an index, and fails once it exceeds the limit on its size.
fn limited_index_body(response: Response) -> impl Stream<Item = io::Result<Bytes>> {
    stream::try_unfold((response, 0), |(mut response, earlier_bytes)| async move {
        let Some(piece) = response.next_piece().await.map_err(io::Error::other)? else {
            return Ok(None);
        };
        let received_bytes = earlier_bytes + piece.len();
        if received_bytes > MAX_INDEX_BYTES {
            return Err(io::Error::other(Error::TooLarge {
                limit_bytes: MAX_INDEX_BYTES,
            }));
        }
        Ok(Some((piece, (response, received_bytes))))
    })
    // The parser reads again after the end.
    .fuse()
}
