//! Answers containerd, as a registry that can only be pulled from.
//!
//! It says at once that it lacks an image which is not in the catalog, and containerd then goes on
//! to the next mirror or to the registry itself.

use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use serde_json::json;
use tokio::time::{sleep, timeout};
use towline_artifacts::stored::parse_manifest;
use towline_model::{Digest, PinnedImage};

use super::NodeStore;
use super::blob_response::blob_reply;
use super::server::{Reply, plain_reply, query_parameter};
use super::twin::store_twin;
use crate::images::content::read_platforms;
use crate::images::peers::Peers;

const DIGEST_HEADER: &str = "docker-content-digest";
/// How long a request waits for a layer that no node has. The download goes on after that, and the
/// kubelet asks again.
const LAYER_WAIT: Duration = Duration::from_secs(20);
const LAYER_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Answers a request of the OCI distribution API. The parameter `ns` names the original registry.
pub async fn respond(node: Arc<NodeStore>, request: Parts) -> Reply {
    if !matches!(request.method, Method::GET | Method::HEAD) {
        return refusal(StatusCode::METHOD_NOT_ALLOWED, "UNSUPPORTED");
    }
    let path = request.uri.path();
    if path == "/v2/" || path == "/v2" {
        return json_reply(StatusCode::OK, "{}".to_owned());
    }

    let rest = path.strip_prefix("/v2/").unwrap_or_default();
    let segments: Vec<_> = rest.rsplitn(3, '/').collect();
    match segments[..] {
        [name, "manifests", repository] => {
            let registry = query_parameter(&request.uri, "ns");
            let found = find_manifest(&node, registry.as_deref(), repository, name).await;
            let reply = found.and_then(|digest| manifest_reply(&node, digest));
            reply.unwrap_or_else(|| refusal(StatusCode::NOT_FOUND, "MANIFEST_UNKNOWN"))
        }
        [name, "blobs", _] => {
            let reply = layer_reply(node, &request, name).await;
            reply.unwrap_or_else(|| refusal(StatusCode::NOT_FOUND, "BLOB_UNKNOWN"))
        }
        _ => refusal(StatusCode::NOT_FOUND, "UNSUPPORTED"),
    }
}

/// Returns the digest of the manifest to serve for a tag or a digest.
async fn find_manifest(
    node: &Arc<NodeStore>,
    registry: Option<&str>,
    repository: &str,
    name: &str,
) -> Option<Digest> {
    let catalog = node.current_catalog();
    if !name.contains(':') {
        let image = catalog.find_tag(registry, repository, name)?;
        copy_image(node, image).await?;
        let twin = store_twin(&node.folder, image).await.ok()?;
        return twin.or(Some(image.manifests.first()?.digest));
    }

    let digest = name.parse().ok()?;
    // A twin's manifests are in the folder, and not in the catalog.
    if let Some(image) = catalog.find_manifest(digest).cloned() {
        // A layer that is lacking may be one that the runtime has, or that the hub can send.
        copy_image(node, &image).await;
        let node = node.clone();
        // The pull goes on if containerd gives up on this request, so that its next one is quick.
        let pulling = tokio::spawn(async move { node.pull_twin(&image).await });
        if let Ok(Err(error)) = pulling.await {
            tracing::warn!("{error}");
        }
    }
    Some(digest)
}

/// Gets an image that this node has not copied yet. Returns `None` if that fails.
async fn copy_image(node: &NodeStore, image: &PinnedImage) -> Option<()> {
    let catalog = node.current_catalog();
    let peers = Peers::new(&node.folder, &catalog, &node.address());
    let copied = peers.copy_image(image).await;
    copied.inspect_err(|_| node.blob_lost.notify_one()).ok()
}

/// hyper sends no body in reply to a HEAD.
fn manifest_reply(node: &NodeStore, digest: Digest) -> Option<Reply> {
    let manifest = parse_manifest(node.folder.read_document(digest).ok()?).ok()?;
    let length = manifest.bytes.len();
    let mut reply = plain_reply(StatusCode::OK, manifest.bytes);
    let headers = reply.headers_mut();
    headers.insert(CONTENT_TYPE, manifest.media_type.try_into().ok()?);
    headers.insert(CONTENT_LENGTH, length.into());
    headers.insert(DIGEST_HEADER, digest.to_string().try_into().ok()?);
    Some(reply)
}

async fn layer_reply(node: Arc<NodeStore>, request: &Parts, name: &str) -> Option<Reply> {
    let digest = name.parse().ok()?;
    if !node.folder.has(digest) && is_layer_of_site(&node, digest).await {
        fetch_original(&node, digest).await;
    }
    let file = node.folder.open_blob(digest).ok()?;
    let mut reply = blob_reply(node, request, file, Some(digest));
    reply
        .headers_mut()
        .insert(DIGEST_HEADER, digest.to_string().try_into().ok()?);
    Some(reply)
}

async fn is_layer_of_site(node: &NodeStore, digest: Digest) -> bool {
    let catalog = node.current_catalog();
    let images: Vec<_> = catalog.served_images().collect();
    for image in images {
        let platforms = read_platforms(&node.folder, image)
            .await
            .unwrap_or_default();
        let mut layers = platforms.iter().flat_map(|platform| &platform.layers);
        if layers.any(|layer| layer.blob.digest == digest) {
            return true;
        }
    }
    false
}

/// Gets a compressed layer that came as a delta: from another node, or through the leader.
async fn fetch_original(node: &NodeStore, digest: Digest) {
    let catalog = node.current_catalog();
    let peers = Peers::new(&node.folder, &catalog, &node.address());
    let is_here = async || node.folder.has(digest) || peers.copy(digest).await.is_ok();
    let fetching = async {
        while !is_here().await {
            node.record
                .send_if_modified(|record| record.wanted.insert(digest));
            sleep(LAYER_POLL_INTERVAL).await;
        }
    };
    _ = timeout(LAYER_WAIT, fetching).await;
}

fn refusal(status: StatusCode, code: &str) -> Reply {
    let message = "the site's image store does not have this";
    let body = json!({"errors": [{"code": code, "message": message}]});
    json_reply(status, body.to_string())
}

fn json_reply(status: StatusCode, body: String) -> Reply {
    let mut reply = plain_reply(status, body);
    let media_type = HeaderValue::from_static("application/json");
    reply.headers_mut().insert(CONTENT_TYPE, media_type);
    reply
}
