//! An HTTP chart repository, whose content a test can change while it is being served.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use bytes::Bytes;
use tokio_util::task::AbortOnDropHandle;
use towline_model::Digest;
use towline_render::chart::{Chart, ChartMetadata};

use super::environment::RUNTIME;
use super::{block_on, unique_address};

/// What the repository serves, and what it has been asked for.
#[derive(Default)]
pub struct RepositoryContent {
    /// The files other than the index, by their path with its leading slash.
    pub files: HashMap<String, Bytes>,
    /// For each chart's name, the YAML lines that list its versions in the index.
    pub entries: HashMap<String, String>,
    /// More YAML for the index's `entries`, which comes before the charts and makes it large.
    pub padding: String,
    /// The `Authorization` header that every request must have, if any.
    pub authorization: Option<String>,
    /// The path of each request so far, and whether credentials came with it.
    pub requests: Vec<(String, bool)>,
}

impl RepositoryContent {
    fn index(&self) -> String {
        let mut index = format!("apiVersion: v1\nentries:\n{}", self.padding);
        for (name, versions) in &self.entries {
            index.push_str(&format!("  {name}:\n{versions}"));
        }
        index
    }
}

/// A server in this process, which stops when this is dropped.
pub struct Repository {
    pub address: SocketAddr,
    content: Arc<Mutex<RepositoryContent>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Repository {
    /// Starts an empty repository.
    pub fn start() -> Self {
        Self::start_at(unique_address())
    }

    /// Starts an empty repository on a given address.
    pub fn start_at(address: SocketAddr) -> Self {
        let content = Arc::<Mutex<RepositoryContent>>::default();
        let listener = block_on(tokio::net::TcpListener::bind(address)).unwrap();
        let router = axum::Router::new()
            .fallback(serve)
            .with_state(content.clone());
        let server = RUNTIME.spawn(axum::serve(listener, router).into_future());
        Self {
            address,
            content,
            _server: AbortOnDropHandle::new(server),
        }
    }

    /// Returns the `repositoryURL` for profiles.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Locks the content. The server answers nothing until the guard is dropped.
    pub fn content(&self) -> MutexGuard<'_, RepositoryContent> {
        self.content.lock().unwrap()
    }

    /// Serves a chart, and lists it in the index with a relative URL.
    pub fn publish(&self, archive: &[u8]) {
        self.publish_under("", archive);
    }

    /// Serves a chart, and lists it in the index as `base_url` followed by its file name.
    pub fn publish_under(&self, base_url: &str, archive: &[u8]) {
        let ChartMetadata { name, version, .. } = Chart::load(archive).unwrap().metadata;
        let file = format!("{name}-{version}.tgz");
        let digest = Digest::of(archive).hex();
        let entry =
            format!("  - {{version: {version}, digest: '{digest}', urls: ['{base_url}{file}']}}\n");

        let mut content = self.content();
        let bytes = Bytes::copy_from_slice(archive);
        content.files.insert(format!("/{file}"), bytes);
        content.entries.entry(name).or_default().push_str(&entry);
    }

    /// Returns how many requests there have been for `path`.
    pub fn request_count(&self, path: &str) -> usize {
        self.content()
            .requests
            .iter()
            .filter(|(requested, _)| requested == path)
            .count()
    }
}

async fn serve(
    State(content): State<Arc<Mutex<RepositoryContent>>>,
    request: Request,
) -> Result<Bytes, StatusCode> {
    let mut content = content.lock().unwrap();
    let path = request.uri().path();
    let header = request.headers().get("authorization");
    let authorization = header.map(|value| value.to_str().unwrap());
    content.requests.push((path.to_owned(), header.is_some()));

    if let Some(required) = &content.authorization
        && authorization != Some(required)
    {
        return Err(StatusCode::UNAUTHORIZED);
    }
    if path == "/index.yaml" {
        return Ok(content.index().into());
    }
    let file = content.files.get(path);
    file.cloned().ok_or(StatusCode::NOT_FOUND)
}
