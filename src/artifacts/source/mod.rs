//! Fetches charts from HTTP repositories and OCI registries, and manifests from URLs.
//!
//! Start with the fetcher in this file. It applies the hub's `mirror`s, and downloads the chart
//! from an HTTP `repository` or an OCI `registry` with the profile's `credentials`. It then adds
//! any missing `dependencies`, and checks that the `archive` is a chart.

mod archive;
mod credentials;
mod dependencies;
mod error;
mod image;
mod mirror;
mod registry;
mod remote_url;
mod repository;
mod request;

use std::time::Duration;

use towline_render::version;

use crate::registry::Scheme;
use archive::PublishedArchive;
pub use archive::{ChartArchive, carrier_chart, check_chart};
pub use credentials::RepositorySecrets;
pub use error::Error;
pub use image::open_image_source;
pub use mirror::{ChartMirror, InvalidMirror};
use repository::IndexCache;
pub use request::ChartFetch;

/// The time limit for fetching one chart with all its dependencies.
const FETCH_TIMEOUT: Duration = Duration::from_secs(600);

/// Fetches charts and manifests. One of these serves a whole hub, so that fetches from the same
/// repository share its index.
pub struct SourceFetcher {
    mirrors: Vec<ChartMirror>,
    indexes: IndexCache,
}

impl SourceFetcher {
    /// Makes a fetcher that redirects its requests by these mirrors.
    pub fn new(mirrors: Vec<ChartMirror>) -> Self {
        Self {
            mirrors,
            indexes: IndexCache::default(),
        }
    }

    /// Resolves the requested version, and downloads and checks the chart. Returns `None` if the
    /// request resolves to a version that the caller already has.
    pub async fn fetch_chart(&self, fetch: ChartFetch<'_>) -> Result<Option<ChartArchive>, Error> {
        let cause = match tokio::time::timeout(FETCH_TIMEOUT, self.download_and_check(&fetch)).await
        {
            Ok(Ok(download)) => return Ok(download),
            Ok(Err(error)) => error,
            Err(_elapsed) => Error::TimedOut {
                limit: FETCH_TIMEOUT,
            },
        };

        let request = fetch.request;
        let location = mirror::apply(&self.mirrors, request.repository.as_str());
        let is_mirrored = location != request.repository.as_str();
        Err(Error::InChart {
            name: request.name.clone(),
            version: request.version.clone(),
            repository: request.repository.clone(),
            mirror: is_mirrored.then_some(location),
            cause: Box::new(cause),
        })
    }

    async fn download_and_check(
        &self,
        fetch: &ChartFetch<'_>,
    ) -> Result<Option<ChartArchive>, Error> {
        let request = fetch.request;
        let Some(PublishedArchive { version, mut bytes }) = self.download(fetch).await? else {
            return Ok(None);
        };
        if request.fetches_dependencies {
            bytes = self.add_missing_dependencies(bytes, fetch).await?;
        }
        let mut download = check_chart(bytes).await?;

        // A registry's paths and tags are free to differ from what the chart calls itself.
        let is_as_listed = download.chart.name == request.name
            && version::compare(&download.chart.version, &version).is_eq();
        if !is_as_listed && !request.repository.is_oci() {
            return Err(Error::WrongChart {
                listed_version: version,
                name: download.chart.name,
                version: download.chart.version,
            });
        }

        // Later requests are matched against the repository's spelling, not the chart's own.
        download.chart.name = request.name.clone();
        download.chart.version = version;
        Ok(Some(download))
    }

    /// Downloads the requested archive without opening it. Returns `None` if the request resolves
    /// to a version that the caller already has.
    async fn download(&self, fetch: &ChartFetch<'_>) -> Result<Option<PublishedArchive>, Error> {
        let request = fetch.request;
        let location = mirror::apply(&self.mirrors, request.repository.as_str());
        let (scheme, address) = location.split_once("://").unwrap_or_default();

        // A registry's mirror may be given as http:// or https://, which says how to reach it.
        let scheme = match scheme {
            "oci" => registry::scheme_of(&request.access),
            "http" if request.repository.is_oci() => Scheme::Http,
            _ if request.repository.is_oci() => Scheme::Https,
            _ => return repository::download(&location, &self.mirrors, &self.indexes, fetch).await,
        };
        registry::download(&format!("{address}/{}", request.name), scheme, fetch).await
    }
}
