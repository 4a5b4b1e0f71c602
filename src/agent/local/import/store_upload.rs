//! Puts a bundle's images in the site's image store, by way of the leader's port for its peers.
//!
//! That port is reached through the API server if the agent runs in a pod, so an import needs no
//! more than its kubeconfig. An upload that broke off resumes.

use std::collections::BTreeSet;
use std::future::ready;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Limited};
use towline_artifacts::blobs::BlobError;
use towline_artifacts::stored::{PlatformMissing, for_platforms, parse_manifest};
use towline_artifacts::{Progress, Transfer};
use towline_link::bundle::{Bundle, BundleError, BundledImages, blob_path, delta_path, read_range};
use towline_link::client::BoxError;
use towline_model::text::{one_line, root_cause};
use towline_model::{BlobRef, Platform};

use crate::images::peers::{self, BLOB_PATH, MAX_UPLOAD_BYTES, TOKEN_HEADER};
use crate::images::{ImageCatalog, NodeRecord};
use crate::local::connection::{AGENT_TIMEOUT, LocalAgent, POLL_INTERVAL};
use crate::{release, site_status};

const MAX_ANSWER_BYTES: usize = 4 << 10;
const PIECE_TIMEOUT: Duration = Duration::from_secs(600);

/// Why the images did not reach the store. In the messages, "it" is the bundle.
#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error(transparent)]
    Bundle(#[from] BundleError),
    #[error(transparent)]
    Blob(#[from] BlobError),
    #[error(transparent)]
    Platform(#[from] PlatformMissing),
    #[error(transparent)]
    Cluster(#[from] release::Error),
    #[error("the agent's image store is not ready; see the agent's log")]
    NotReady,
    #[error("cannot reach the image store of {instance} at {address}: {cause}")]
    Unreachable {
        instance: String,
        address: String,
        cause: String,
    },
    #[error("the agent cannot store its images: {0}")]
    Refused(String),
}

/// One blob to upload, and where it is in the bundle's file.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct BundledBlob {
    offset: u64,
    blob: BlobRef,
}

/// Lists what the bundle holds of its images for these platforms, in the order of the file.
pub async fn blobs_to_upload(
    bundle: &Bundle,
    images: &BundledImages,
    platforms: &[Platform],
) -> Result<BTreeSet<BundledBlob>, UploadError> {
    let read = |blob: BlobRef| {
        let content = bundle.read(&blob_path(blob.digest))?;
        Ok::<_, UploadError>(Bytes::from(content.ok_or(BlobError::Missing(blob.digest))?))
    };
    let mut needed = BTreeSet::new();
    for image in images.all() {
        let chosen = for_platforms(image, platforms, |blob| ready(read(blob))).await?;
        for blob in chosen.into_iter().flat_map(|image| image.manifests) {
            let manifest = parse_manifest(read(blob)?)?;
            needed.extend(manifest.blobs().chain([blob]));
        }
    }

    let mut paths: Vec<_> = needed
        .iter()
        .map(|one| (blob_path(one.digest), *one))
        .collect();
    for delta in &images.deltas {
        if needed.iter().any(|blob| blob.digest == delta.layer) {
            paths.push((delta_path(delta.delta.digest), delta.delta));
        }
    }
    let located = paths.into_iter().filter_map(|(path, blob)| {
        let (offset, _) = bundle
            .locate(&path)
            .filter(|(_, size)| *size == blob.size)?;
        Some(BundledBlob { offset, blob })
    });
    Ok(located.collect())
}

/// The leader's image store.
pub struct StoreUploader<'a> {
    agent: &'a LocalAgent,
    record: NodeRecord,
    catalog: ImageCatalog,
    /// Whether requests go through the API server.
    is_proxied: bool,
}

impl<'a> StoreUploader<'a> {
    /// Finds the leader's store. It may need a moment if it has just been started.
    pub async fn find(agent: &'a LocalAgent) -> Result<Self, UploadError> {
        let waiting = async {
            loop {
                let catalog = ImageCatalog::read(&agent.store).await?;
                let status = site_status::read_last(&agent.store).await?;
                let leader = status.map(|status| status.instance).unwrap_or_default();
                let record = NodeRecord::read(&agent.store, &leader).await?;
                // A node takes the token with the first version of the catalog that it reads.
                if let Some(catalog) = catalog.filter(|one| !one.platforms.is_empty())
                    && let Some(record) = record.filter(|one| one.version > 0)
                {
                    let is_proxied = record.is_pod;
                    return Ok(Self {
                        agent,
                        record,
                        catalog,
                        is_proxied,
                    });
                }
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        let found = tokio::time::timeout(AGENT_TIMEOUT, waiting).await;
        found.map_err(|_| UploadError::NotReady)?
    }

    /// Uploads whatever the store lacks of the bundle's images.
    pub async fn upload(
        &mut self,
        bundle: &Bundle,
        images: &BundledImages,
        progress: &dyn Progress,
    ) -> Result<(), UploadError> {
        let blobs = blobs_to_upload(bundle, images, &self.catalog.platforms).await?;
        progress.start_transfer(
            Transfer::Pushing,
            blobs.iter().map(|one| one.blob.size).sum(),
        );
        for BundledBlob { offset, blob } in blobs {
            let mut stored = self.put(blob, 0, Vec::new()).await?;
            progress.advance(stored);
            while stored < blob.size {
                let length = (MAX_UPLOAD_BYTES as u64).min(blob.size - stored);
                let piece = read_range(&bundle.file, offset + stored, length);
                stored = self
                    .put(blob, stored, piece.map_err(BundleError::from)?)
                    .await?;
                progress.advance(length);
            }
        }
        progress.finish_transfer();
        Ok(())
    }

    /// Sends one piece, and returns how many bytes of the blob the store then has.
    async fn put(
        &mut self,
        blob: BlobRef,
        offset: u64,
        piece: Vec<u8>,
    ) -> Result<u64, UploadError> {
        let path = format!(
            "{BLOB_PATH}{}?size={}&offset={offset}",
            blob.digest, blob.size
        );
        let piece = Bytes::from(piece);
        let mut outcome = self.send(&path, piece.clone()).await;
        // Some API servers cannot reach the nodes, while the person who imports can.
        if let (Err(proxy_cause), true) = (&outcome, self.is_proxied) {
            let proxy_cause = format!("through the API server, {proxy_cause}");
            self.is_proxied = false;
            let direct = self.send(&path, piece).await;
            outcome = direct.map_err(|cause| format!("{proxy_cause}; directly, {cause}"));
        }
        outcome.map_err(|cause| UploadError::Unreachable {
            instance: self.record.instance.clone(),
            address: self.record.address.clone(),
            cause,
        })?
    }

    /// The outer error says why the store did not answer.
    async fn send(&self, path: &str, piece: Bytes) -> Result<Result<u64, UploadError>, String> {
        let exchange = tokio::time::timeout(PIECE_TIMEOUT, self.exchange(path, piece));
        let answered = exchange.await.map_err(|_| "it did not answer".to_owned())?;
        let (status, body) = answered.map_err(|error| root_cause(&*error))?;
        let text = String::from_utf8_lossy(&body);
        match text.parse() {
            Ok(stored) if status.is_success() => Ok(Ok(stored)),
            _ if status == http::StatusCode::UNPROCESSABLE_ENTITY => {
                Ok(Err(UploadError::Refused(one_line(&text, MAX_ANSWER_BYTES))))
            }
            _ => Err(format!("the answer was {status}")),
        }
    }

    async fn exchange(
        &self,
        path: &str,
        piece: Bytes,
    ) -> Result<(http::StatusCode, Bytes), BoxError> {
        let NodeRecord {
            instance, address, ..
        } = &self.record;
        let request = Request::builder()
            .method("PUT")
            .header(TOKEN_HEADER, &self.catalog.token);
        if !self.is_proxied {
            let response = peers::send(address, request.uri(path).body(piece)?).await?;
            return read_answer(response).await;
        }
        let port = address.rsplit(':').next().unwrap_or_default();
        let namespace = &self.agent.namespace;
        let uri = format!("/api/v1/namespaces/{namespace}/pods/{instance}:{port}/proxy{path}");
        let request = request.uri(uri).body(piece.into())?;
        read_answer(self.agent.api.client.send(request).await?).await
    }
}

async fn read_answer<B>(response: http::Response<B>) -> Result<(http::StatusCode, Bytes), BoxError>
where
    B: hyper::body::Body<Error: Into<BoxError>>,
{
    let status = response.status();
    let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES)
        .collect()
        .await?;
    Ok((status, body.to_bytes()))
}
