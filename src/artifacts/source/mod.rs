//! Fetches charts from HTTP repositories and OCI registries, and checks them.

mod access;
mod cosign;
mod dependencies;
mod http;
mod index;
mod mirror;
mod oci;
mod text;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

pub use access::Secrets;
pub use mirror::Mirror;
pub use oci::{describe, is_denied, is_not_found};
use towline_model::{ChartRef, ChartRequest, Digest, MAX_CHART_BYTES};
use towline_render::chart::{self, Chart, Metadata};
use towline_render::version;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const FETCH_TIMEOUT: Duration = Duration::from_secs(600);
pub const USER_AGENT: &str = concat!("towline/", env!("CARGO_PKG_VERSION"));

/// A message for the operator. It never holds a credential.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

pub struct Fetch<'a> {
    pub request: &'a ChartRequest,
    pub secrets: Secrets,
    /// Versions that need no download.
    pub held: BTreeSet<String>,
    /// Every chart that is wanted from this repository, so that one reading of its index serves them all.
    pub siblings: BTreeSet<String>,
    /// An index read after this moment is fresh.
    pub asked: Instant,
}

pub struct Download {
    pub chart: ChartRef,
    pub archive: Vec<u8>,
}

pub struct Sources {
    mirrors: Vec<Mirror>,
    indexes: http::Indexes,
}

impl Sources {
    pub fn new(mirrors: Vec<Mirror>) -> Self {
        Self {
            mirrors,
            indexes: http::Indexes::default(),
        }
    }

    /// The version as the repository spells it, and the archive, which may not be a chart at all.
    async fn download(&self, fetch: &Fetch<'_>) -> Result<Option<(String, Vec<u8>)>, Error> {
        let request = fetch.request;
        let location = mirror::apply(&self.mirrors, request.repository.as_str());
        match location.strip_prefix("oci://") {
            Some(path) => oci::fetch(&format!("{path}/{}", request.name), None, fetch).await,
            None if request.repository.is_oci() => {
                // A registry's mirror may be given as http://, which says how to reach it.
                let (scheme, path) = location.split_once("://").unwrap_or_default();
                oci::fetch(
                    &format!("{path}/{}", request.name),
                    Some(scheme == "http"),
                    fetch,
                )
                .await
            }
            None => http::fetch(&location, &self.mirrors, &self.indexes, fetch).await,
        }
    }

    /// `None` if the version that the request resolves to is held already.
    pub async fn fetch(&self, fetch: Fetch<'_>) -> Result<Option<Download>, Error> {
        let request = fetch.request;
        let location = mirror::apply(&self.mirrors, request.repository.as_str());
        let fetching = async {
            let Some((version, mut archive)) = self.download(&fetch).await? else {
                return Ok(None);
            };
            if request.fetches_dependencies {
                archive = self.complete(archive, &fetch).await?;
            }
            let mut download = check(archive).await?;
            // A registry's paths and tags are free to differ from what the chart calls itself.
            let differs = download.chart.name != request.name
                || version::compare(&download.chart.version, &version).is_ne();
            if differs && !request.repository.is_oci() {
                return Err(Error(format!(
                    "the archive for version {version} holds {} {}",
                    download.chart.name, download.chart.version
                )));
            }
            // Later requests are matched against the repository's spelling.
            download.chart.name = request.name.clone();
            download.chart.version = version;
            Ok(Some(download))
        };
        let late = |_| {
            Err(Error(format!(
                "the fetch took longer than the limit of {} s",
                FETCH_TIMEOUT.as_secs()
            )))
        };
        tokio::time::timeout(FETCH_TIMEOUT, fetching)
            .await
            .unwrap_or_else(late)
            .map_err(|error| {
                let through = if location == request.repository.as_str() {
                    String::new()
                } else {
                    format!(" (mirrored at {location})")
                };
                Error(format!(
                    "chart {} {} from {}{through}: {error}",
                    request.name, request.version, request.repository
                ))
            })
    }
}

/// The chart that carries a profile's `policyRefs`. Each of its values is one object.
pub async fn resources_chart() -> Result<Download, Error> {
    let ChartRequest { name, version, .. } = ChartRequest::for_resources();
    let metadata = format!("apiVersion: v2\nname: {name}\nversion: {version}\n");
    let files = [
        ("Chart.yaml", metadata.as_str()),
        (
            "templates/objects.yaml",
            "{{- range .Values.objects }}\n---\n{{ . }}\n{{- end }}\n",
        ),
    ];
    check(chart::pack_files(&files).map_err(|error| Error(error.to_string()))?).await
}

/// Checks that `archive` is a chart that can be installed.
pub async fn check(archive: Vec<u8>) -> Result<Download, Error> {
    on_chart(|| {
        let Metadata { name, version, .. } = Chart::load(&archive)?.metadata;
        Ok(Download {
            chart: ChartRef {
                name,
                version,
                digest: Digest::of(&archive),
                size: archive.len() as u64,
            },
            archive,
        })
    })
    .await
}

async fn on_chart<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, chart::Error> + Send + 'static,
) -> Result<T, Error> {
    let result = tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Error(error.to_string()))?;
    result.map_err(|error| Error(format!("not a valid chart: {error}")))
}

fn verify(archive: &[u8], published: &str) -> Result<(), Error> {
    let expected = published
        .parse::<Digest>()
        .map_err(|error| Error(error.0))?;
    let actual = Digest::of(archive);
    if expected != actual {
        return Err(Error(format!(
            "the download has the digest {actual}, and the repository lists {expected}"
        )));
    }
    Ok(())
}

fn append(archive: &mut Vec<u8>, chunk: &[u8]) -> Result<(), Error> {
    if archive.len() + chunk.len() > MAX_CHART_BYTES {
        return Err(Error(format!(
            "the archive is larger than the limit of {} MiB",
            MAX_CHART_BYTES >> 20
        )));
    }
    archive.extend_from_slice(chunk);
    Ok(())
}

fn no_such_version<'a>(published: impl Iterator<Item = &'a str>) -> Error {
    let mut published: Vec<_> = published
        .filter(|text| version::parse(text).is_ok())
        .collect();
    published.sort_by(|left, right| version::compare(right, left));
    published.truncate(5);
    if published.is_empty() {
        return Error(
            "the repository has no such chart; check chartName and repositoryURL".to_owned(),
        );
    }
    Error(format!(
        "the repository has no such version; its newest are {}",
        published.join(", ")
    ))
}

fn unreachable(error: &reqwest::Error) -> Error {
    let cause = towline_model::text::root_cause(error);
    let remedy = if cause.contains("certificate") {
        "name its CA in registryCredentialsConfig.ca"
    } else if cause.contains("InvalidContentType") {
        "it does not speak TLS, so use http://, or plainHTTP for a registry"
    } else {
        "the hub keeps trying"
    };
    Error(format!("cannot reach the repository: {cause}; {remedy}"))
}

fn refused(has_credentials: bool) -> Error {
    Error(if has_credentials {
        "the repository refused the credentials; apply a Secret with current ones".to_owned()
    } else {
        "the repository needs credentials; name a Secret in registryCredentialsConfig.credentials"
            .to_owned()
    })
}
