//! Classic chart repositories: an index, and archives that it points to.

use std::collections::BTreeMap;
use std::io::{self, BufReader};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures::StreamExt;
use reqwest::{Certificate, Response, StatusCode};
use tokio_util::io::{StreamReader, SyncIoBridge};
use towline_model::text::{one_line, root_cause};
use towline_model::{Repository, RepositoryAccess};
use towline_render::version;
use url::Url;

use super::access::{Login, host_of};
use super::index::{self, Entry, Index};
use super::{
    CONNECT_TIMEOUT, Error, Fetch, Mirror, READ_TIMEOUT, USER_AGENT, append, mirror,
    no_such_version, oci, refused, unreachable, verify,
};

const MAX_INDEX_BYTES: usize = 512 << 20;
/// How long an index may answer for an exact version that it lists.
const INDEX_LIFETIME: Duration = Duration::from_secs(300);

struct Reading {
    started: Instant,
    index: Result<Index, Error>,
}

type Slot = Arc<tokio::sync::Mutex<Option<Reading>>>;

/// The last reading of each repository's index. Its lock makes concurrent fetches share one reading.
#[derive(Default)]
pub struct Indexes(Mutex<BTreeMap<(Repository, RepositoryAccess), Slot>>);

impl Indexes {
    fn slot(&self, fetch: &Fetch) -> Slot {
        let mut slots = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_stale = |slot: &Slot| {
            slot.try_lock().is_ok_and(|last| {
                last.as_ref()
                    .is_none_or(|last| last.started.elapsed() > INDEX_LIFETIME)
            })
        };
        slots.retain(|_, slot| Arc::strong_count(slot) > 1 || !is_stale(slot));
        slots
            .entry((
                fetch.request.repository.clone(),
                fetch.request.access.clone(),
            ))
            .or_default()
            .clone()
    }

    async fn entry(&self, client: &Client, fetch: &Fetch<'_>) -> Result<Entry, Error> {
        let request = fetch.request;
        let slot = self.slot(fetch);
        let mut last = slot.lock().await;
        let answers = |reading: &Reading| match reading
            .index
            .as_ref()
            .map(|index| index.get(&request.name))
        {
            Ok(None) => false,
            Ok(Some(entries))
                if entries
                    .iter()
                    .any(|entry| version::same(&entry.version, &request.version)) =>
            {
                true
            }
            _ => reading.started >= fetch.asked,
        };
        let reading = match last.take().filter(answers) {
            Some(reading) => reading,
            None => Reading {
                started: Instant::now(),
                index: client.index(fetch).await,
            },
        };
        let index = last.insert(reading).index.as_ref().map_err(Error::clone)?;
        let entries = index.get(&request.name).map_or(&[][..], Vec::as_slice);
        let chosen = version::choose(&request.version, entries, |entry| &entry.version);
        chosen
            .cloned()
            .ok_or_else(|| no_such_version(entries.iter().map(|entry| entry.version.as_str())))
    }
}

pub async fn fetch(
    location: &str,
    mirrors: &[Mirror],
    indexes: &Indexes,
    fetch: &Fetch<'_>,
) -> Result<Option<(String, Vec<u8>)>, Error> {
    let client = Client::new(location, fetch)?;
    let entry = indexes.entry(&client, fetch).await?;
    if fetch.held.contains(&entry.version) {
        return Ok(None);
    }
    let downloaded = download(&client, mirrors, &entry, fetch).await;
    if downloaded.is_err() {
        // The index may have been corrected since.
        indexes.slot(fetch).lock().await.take();
    }
    Ok(Some((entry.version, downloaded?)))
}

async fn download(
    client: &Client,
    mirrors: &[Mirror],
    entry: &Entry,
    fetch: &Fetch<'_>,
) -> Result<Vec<u8>, Error> {
    // A mirror's copy of an index still points at the original's archives.
    let url = client.resolve(&mirror::apply(mirrors, &entry.url))?;
    if url.scheme() == "oci" {
        // There the index's digest is the manifest's, and the registry's own digests are checked instead.
        let anonymous =
            !client.to_any_host && host_of(url.as_str()) != host_of(client.base.as_str());
        return oci::pull_reference(
            url.as_str().trim_start_matches("oci://"),
            &entry.version,
            anonymous,
            fetch,
        )
        .await;
    }
    let mut response = client.get(url).await?;
    let mut archive = Vec::new();
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(|error| unreachable(&error))?
    {
        append(&mut archive, &chunk)?;
    }
    entry
        .digest
        .as_deref()
        .map_or(Ok(()), |digest| verify(&archive, digest))?;
    Ok(archive)
}

fn no_tls(error: reqwest::Error) -> Error {
    Error(format!("cannot set up TLS: {}", root_cause(&error)))
}

pub fn client(roots: Vec<Certificate>, trusts_any: bool) -> Result<reqwest::Client, Error> {
    let builder = || {
        let builder = reqwest::Client::builder()
            .user_agent(USER_AGENT)
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT);
        builder.tls_danger_accept_invalid_certs(trusts_any)
    };
    // A machine with no system roots at all can still use plain HTTP or a private CA.
    builder()
        .tls_certs_merge(roots.clone())
        .build()
        .or_else(|_| builder().tls_certs_only(roots).build())
        .map_err(no_tls)
}

struct Client {
    http: reqwest::Client,
    base: Url,
    login: Option<Login>,
    to_any_host: bool,
}

impl Client {
    fn new(location: &str, fetch: &Fetch) -> Result<Self, Error> {
        let access = &fetch.request.access;
        let base = Url::parse(&format!("{location}/")).map_err(|error| Error(error.to_string()))?;
        let roots = fetch.secrets.roots(access)?;
        let roots = roots
            .iter()
            .map(|der| Certificate::from_der(der))
            .collect::<Result<_, _>>()
            .map_err(no_tls)?;
        let http = client(roots, access.insecure_skip_tls_verify)?;
        let login = fetch.secrets.login(
            access,
            [location, fetch.request.repository.as_str()].map(host_of),
        )?;
        Ok(Self {
            http,
            base,
            login,
            to_any_host: access.to_any_host,
        })
    }

    fn resolve(&self, reference: &str) -> Result<Url, Error> {
        self.base
            .join(reference)
            .map_err(|error| Error(format!("the index has an unusable URL: {error}")))
    }

    /// Unless a profile says otherwise, credentials go only to the repository's origin. reqwest drops them on a redirect to another.
    async fn get(&self, url: Url) -> Result<Response, Error> {
        let file = one_line(url.path(), 200);
        let login = self
            .login
            .as_ref()
            .filter(|_| self.to_any_host || url.origin() == self.base.origin());
        let mut request = self.http.get(url);
        if let Some(login) = login {
            request = request.basic_auth(&login.username, Some(&login.password));
        }
        let response = request
            .send()
            .await
            .map_err(|error| unreachable(&error.without_url()))?;
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::UNAUTHORIZED => Err(refused(login.is_some())),
            status => Err(Error(format!(
                "the repository answered {status} for {file}"
            ))),
        }
    }

    async fn index(&self, fetch: &Fetch<'_>) -> Result<Index, Error> {
        let mut received = 0;
        let body = self
            .get(self.resolve("index.yaml")?)
            .await?
            .bytes_stream()
            .map(move |chunk| {
                let chunk =
                    chunk.map_err(|error| io::Error::other(root_cause(&error.without_url())))?;
                received += chunk.len();
                if received > MAX_INDEX_BYTES {
                    return Err(io::Error::other(format!(
                        "it is larger than the limit of {} MiB",
                        MAX_INDEX_BYTES >> 20
                    )));
                }
                Ok(chunk)
            });
        // Ends the blocking reader if this future is dropped.
        let stop = tokio_util::sync::CancellationToken::new();
        let body = Box::pin(body.take_until(stop.clone().cancelled_owned()));
        let _stop_on_drop = stop.drop_guard();
        let reader = BufReader::with_capacity(64 << 10, SyncIoBridge::new(StreamReader::new(body)));
        let mut wanted = fetch.siblings.clone();
        wanted.insert(fetch.request.name.clone());
        let reading = tokio::task::spawn_blocking(move || index::read(reader, &wanted));
        let index = reading.await.map_err(|error| Error(error.to_string()))?;
        let index = index.map_err(|error| Error(format!("cannot read index.yaml: {error}")))?;
        index.ok_or_else(|| {
            Error("index.yaml is not a chart repository's index; check repositoryURL".to_owned())
        })
    }
}
