//! Makes the requests to one HTTP repository, and decides which of them carry its credentials.

use std::collections::BTreeSet;
use std::io::{self, BufReader};

use bytes::Bytes;
use futures::{Stream, StreamExt};
use reqwest::{Certificate, Response, StatusCode};
use tokio_util::io::{StreamReader, SyncIoBridge};
use tokio_util::sync::CancellationToken;
use towline_model::text::{one_line, root_cause};
use url::Url;

use super::index::{self, Index};
use crate::source::archive::append_within_limit;
use crate::source::client::http_client;
use crate::source::credentials::{Login, host_of};
use crate::source::error::Error;
use crate::source::registry::Authentication;
use crate::source::request::ChartFetch;

const MAX_INDEX_BYTES: usize = 512 << 20;
const INDEX_BUFFER_BYTES: usize = 64 << 10;
/// How much of a URL's path an error quotes.
const MAX_QUOTED_PATH_BYTES: usize = 200;

/// A client for one fetch, so that it always has the current credentials.
pub struct RepositoryClient {
    http: reqwest::Client,
    /// The repository's URL, with a slash at its end.
    base: Url,
    login: Option<Login>,
    /// Whether the profile lets the login go to any host that the index points to.
    sends_login_to_any_host: bool,
}

impl RepositoryClient {
    /// Makes a client for the repository at `location`. It sends no request yet.
    pub fn new(location: &str, fetch: &ChartFetch) -> Result<Self, Error> {
        let access = &fetch.request.access;
        let base = Url::parse(&format!("{location}/")).map_err(Error::InvalidUrl)?;

        let mut roots = Vec::new();
        for der in fetch.secrets.ca_certificates(access)? {
            roots.push(Certificate::from_der(&der).map_err(Error::tls_setup)?);
        }
        Ok(Self {
            http: http_client(roots, access.insecure_skip_tls_verify)?,
            base,
            login: fetch.login_for(location)?,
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
        let mut archive = Vec::new();
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(|error| Error::unreachable(&error))?
        {
            append_within_limit(&mut archive, &chunk)?;
        }
        Ok(archive)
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
    /// reqwest drops it when it follows a redirect to another.
    async fn get(&self, url: Url) -> Result<Response, Error> {
        let path = one_line(url.path(), MAX_QUOTED_PATH_BYTES);
        let may_send_login = self.sends_login_to_any_host || url.origin() == self.base.origin();
        let login = if may_send_login {
            self.login.as_ref()
        } else {
            None
        };

        let mut request = self.http.get(url);
        if let Some(login) = login {
            request = request.basic_auth(&login.username, Some(&login.password));
        }
        let response = request
            .send()
            .await
            .map_err(|error| Error::unreachable(&error.without_url()))?;

        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::UNAUTHORIZED if login.is_some() => Err(Error::CredentialsRefused),
            StatusCode::UNAUTHORIZED => Err(Error::CredentialsRequired),
            status => Err(Error::RepositoryStatus { status, path }),
        }
    }
}

/// Streams the body of an index, and fails once it exceeds the limit on its size.
fn limited_index_body(response: Response) -> impl Stream<Item = io::Result<Bytes>> {
    let mut received_bytes = 0;
    response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| io::Error::other(root_cause(&error.without_url())))?;
        received_bytes += chunk.len();
        if received_bytes > MAX_INDEX_BYTES {
            return Err(io::Error::other(Error::TooLarge {
                limit_bytes: MAX_INDEX_BYTES,
            }));
        }
        Ok(chunk)
    })
}
