//! Copies blobs from the other nodes' agents. Those serve them over plain HTTP to whoever has the
//! catalog's token, and the receiver checks each digest.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST, RANGE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;
use towline_artifacts::blobs::{BlobError, BlobFolder, PartialBlob};
use towline_artifacts::stored::platform_images;
use towline_model::text::root_cause;
use towline_model::{BlobRef, Digest, PinnedImage};

use super::catalog::ImageCatalog;

/// The header with the catalog's token. An API server's proxy would drop `Authorization`.
pub const TOKEN_HEADER: &str = "towline-image-token";
/// A blob's path is this and its digest. With `?size=N`, a GET also gives the start of a blob that
/// is not whole. A PUT takes one piece, and has `?size=N&offset=N`.
pub const BLOB_PATH: &str = "/towline/blobs/";
/// The most that one PUT may carry.
pub const MAX_UPLOAD_BYTES: usize = 2 << 20;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a blob could not be copied.
#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error("no node has {0}")]
    Nowhere(Digest),
    #[error("cannot copy from the agent at {address}: {cause}; nodes must reach that port")]
    Unreachable { address: String, cause: String },
    #[error(transparent)]
    Blob(#[from] BlobError),
}

/// Sends one request to an agent, over a connection of its own and never through a proxy.
pub async fn send(address: &str, request: Request<Bytes>) -> std::io::Result<Response<Incoming>> {
    let socket = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await;
    let (mut sender, connection) = handshake.map_err(std::io::Error::other)?;
    // It ends when the response has been read or dropped.
    tokio::spawn(connection);

    let mut request = request.map(Full::new);
    let host = HeaderValue::from_str(address).map_err(std::io::Error::other)?;
    request.headers_mut().insert(HOST, host);
    let response = sender.send_request(request).await;
    response.map_err(std::io::Error::other)
}

/// The other nodes, for one round of copying.
pub struct Peers<'a> {
    folder: &'a BlobFolder,
    token: &'a str,
    addresses: Vec<&'a str>,
    /// The peers that have failed to answer, and are not waited for again in this round.
    silent: Mutex<BTreeSet<(&'a str, String)>>,
}

impl<'a> Peers<'a> {
    pub fn new(folder: &'a BlobFolder, catalog: &'a ImageCatalog, own_address: &str) -> Self {
        let addresses = catalog.peers.iter().map(String::as_str);
        Self {
            folder,
            token: &catalog.token,
            addresses: addresses.filter(|one| *one != own_address).collect(),
            silent: Mutex::default(),
        }
    }

    /// Copies whatever the folder lacks of an image. Each layer may come in either form.
    pub async fn copy_image(&self, image: &PinnedImage) -> Result<(), CopyError> {
        let read = async |blob: BlobRef| {
            if let Ok(content) = self.folder.read_document(blob.digest) {
                return Ok(content);
            }
            self.copy(blob.digest).await?;
            Ok::<_, CopyError>(self.folder.read_document(blob.digest)?)
        };
        for platform in platform_images(image, &read).await? {
            for layer in platform.layers {
                if layer.is_held(true, |digest| self.folder.has(digest)) {
                    continue;
                }
                let packed = self.copy(layer.blob.digest).await;
                if let (Err(_), Some(unpacked)) = (&packed, layer.unpacked) {
                    match self.copy(unpacked).await {
                        Err(CopyError::Nowhere(_)) => packed?,
                        outcome => outcome?,
                    }
                } else {
                    packed?;
                }
            }
        }
        Ok(())
    }

    /// Copies a blob from the first peer that has it.
    pub async fn copy(&self, digest: Digest) -> Result<(), CopyError> {
        let mut failure = CopyError::Nowhere(digest);
        for address in &self.addresses {
            if self.folder.has(digest) {
                break;
            }
            match self.copy_from(address, digest).await {
                Err(CopyError::Blob(error)) if error.is_lack_of_room() => return Err(error.into()),
                Ok(()) | Err(CopyError::Nowhere(_)) => {}
                Err(error) => failure = error,
            }
        }
        self.folder.has(digest).then_some(()).ok_or(failure)
    }

    async fn copy_from(&self, address: &'a str, digest: Digest) -> Result<(), CopyError> {
        let found = self.ask(address, Method::HEAD, digest, "", 0).await?;
        let length = found.headers().get(CONTENT_LENGTH);
        let size = length.and_then(|length| length.to_str().ok()?.parse().ok());
        let size = size.ok_or(CopyError::Nowhere(digest))?;
        let Some(mut partial) = self.folder.begin(BlobRef { digest, size }).await? else {
            return Ok(());
        };
        self.append_from(address, digest, "", &mut partial).await?;
        Ok(partial.finish().await?)
    }

    /// Takes over what an earlier leader had downloaded of `blob`. It is no loss if that fails.
    pub async fn resume(&self, blob: BlobRef, partial: &mut PartialBlob) {
        let query = format!("?size={}", blob.size);
        for address in &self.addresses {
            _ = self
                .append_from(address, blob.digest, &query, partial)
                .await;
        }
    }

    async fn append_from(
        &self,
        address: &'a str,
        digest: Digest,
        query: &str,
        partial: &mut PartialBlob,
    ) -> Result<(), CopyError> {
        if partial.remaining() == 0 {
            return Ok(());
        }
        let asking = self.ask(address, Method::GET, digest, query, partial.offset());
        let mut body = asking.await?.into_body();
        loop {
            let frame = match timeout(SILENCE_TIMEOUT, body.frame()).await {
                Ok(None) => return Ok(()),
                Ok(Some(frame)) => {
                    frame.map_err(|error| unreachable(address, root_cause(&error)))?
                }
                Err(_) => return Err(unreachable(address, "it fell silent".to_owned())),
            };
            partial
                .append(frame.into_data().unwrap_or_default())
                .await?;
        }
    }

    async fn ask(
        &self,
        address: &'a str,
        method: Method,
        digest: Digest,
        query: &str,
        offset: u64,
    ) -> Result<Response<Incoming>, CopyError> {
        let silent = || self.silent.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, cause)) = silent().iter().find(|(one, _)| *one == address) {
            return Err(unreachable(address, cause.clone()));
        }

        let mut request = Request::builder()
            .method(method)
            .uri(format!("{BLOB_PATH}{digest}{query}"))
            .header(TOKEN_HEADER, self.token);
        if offset > 0 {
            request = request.header(RANGE, format!("bytes={offset}-"));
        }
        let request = request.body(Bytes::new());
        let request = request.map_err(|error| unreachable(address, error.to_string()))?;
        let cause = match timeout(SILENCE_TIMEOUT, send(address, request)).await {
            Ok(Ok(response)) => match response.status() {
                status if status.is_success() => return Ok(response),
                StatusCode::NOT_FOUND | StatusCode::RANGE_NOT_SATISFIABLE => {
                    return Err(CopyError::Nowhere(digest));
                }
                status => format!("it answered {status}"),
            },
            Ok(Err(error)) => root_cause(&error),
            Err(_) => "it did not answer".to_owned(),
        };
        silent().insert((address, cause.clone()));
        Err(unreachable(address, cause))
    }
}

fn unreachable(address: &str, cause: String) -> CopyError {
    let address = address.to_owned();
    CopyError::Unreachable { address, cause }
}
