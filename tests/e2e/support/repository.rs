//! An HTTP chart repository.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use bytes::Bytes;
use tokio_util::task::AbortOnDropHandle;
use towline_model::Digest;
use towline_render::chart::{Chart, Metadata};

use super::{RUNTIME, block_on, own_address};

#[derive(Default)]
pub struct Content {
    pub files: HashMap<String, Bytes>,
    /// By chart, the lines of its entries.
    pub entries: HashMap<String, String>,
    /// Goes under `entries` too.
    pub padding: String,
    /// The `Authorization` header that it insists on.
    pub authorization: Option<String>,
    /// Each path, with whether credentials came with it.
    pub requests: Vec<(String, bool)>,
}

pub struct Repository {
    pub address: SocketAddr,
    content: Arc<Mutex<Content>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

async fn serve(
    State(content): State<Arc<Mutex<Content>>>,
    request: Request,
) -> Result<Bytes, StatusCode> {
    let mut content = content.lock().unwrap();
    let path = request.uri().path();
    let authorization = request
        .headers()
        .get("authorization")
        .map(|value| value.to_str().unwrap());
    content
        .requests
        .push((path.to_owned(), authorization.is_some()));
    if content
        .authorization
        .as_deref()
        .is_some_and(|needed| Some(needed) != authorization)
    {
        return Err(StatusCode::UNAUTHORIZED);
    }
    if path == "/index.yaml" {
        let entries: String = content
            .entries
            .iter()
            .map(|(name, lines)| format!("  {name}:\n{lines}"))
            .collect();
        return Ok(format!("apiVersion: v1\nentries:\n{}{entries}", content.padding).into());
    }
    content
        .files
        .get(path)
        .cloned()
        .ok_or(StatusCode::NOT_FOUND)
}

impl Repository {
    pub fn start() -> Self {
        Self::start_at(own_address())
    }

    pub fn start_at(address: SocketAddr) -> Self {
        let content = Arc::<Mutex<Content>>::default();
        let listener = block_on(tokio::net::TcpListener::bind(address)).unwrap();
        let server = axum::serve(
            listener,
            axum::Router::new()
                .fallback(serve)
                .with_state(content.clone()),
        );
        Self {
            address,
            content,
            _server: AbortOnDropHandle::new(RUNTIME.spawn(server.into_future())),
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn content(&self) -> MutexGuard<'_, Content> {
        self.content.lock().unwrap()
    }

    pub fn publish(&self, archive: &[u8]) {
        self.publish_under("", archive);
    }

    /// The index points to `base` and the file's name.
    pub fn publish_under(&self, base: &str, archive: &[u8]) {
        let Metadata { name, version, .. } = Chart::load(archive).unwrap().metadata;
        let file = format!("{name}-{version}.tgz");
        let digest = Digest::of(archive).hex();
        let mut content = self.content();
        content
            .files
            .insert(format!("/{file}"), archive.to_vec().into());
        content.entries.entry(name).or_default().push_str(&format!(
            "  - {{version: {version}, digest: '{digest}', urls: ['{base}{file}']}}\n"
        ));
    }

    pub fn hits(&self, path: &str) -> usize {
        self.content()
            .requests
            .iter()
            .filter(|(requested, _)| requested == path)
            .count()
    }
}
