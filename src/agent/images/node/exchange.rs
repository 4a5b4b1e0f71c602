//! Answers the other agents, which copy blobs, and `bundle import`, which uploads them.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use towline_model::{BlobRef, Digest};

use super::NodeStore;
use super::blob_response::blob_reply;
use super::server::{Reply, plain_reply, query_parameter};
use super::sweep::make_room;
use crate::images::peers::{BLOB_PATH, MAX_UPLOAD_BYTES, TOKEN_HEADER};

/// Answers a request below [`BLOB_PATH`].
pub async fn respond(node: Arc<NodeStore>, request: Request<Incoming>) -> Reply {
    let (request, body) = request.into_parts();
    if !has_token(&node, &request) {
        return plain_reply(StatusCode::FORBIDDEN, "the token is wrong");
    }
    let name = request.uri.path().strip_prefix(BLOB_PATH);
    let Some(Ok(digest)) = name.map(str::parse::<Digest>) else {
        return plain_reply(StatusCode::NOT_FOUND, "");
    };
    let number = |name| query_parameter(&request.uri, name)?.parse().ok();
    let blob = number("size").map(|size| BlobRef { digest, size });

    match (&request.method, blob, number("offset")) {
        (&Method::GET | &Method::HEAD, ..) => {
            if let Ok(file) = node.folder.open_blob(digest) {
                blob_reply(node, &request, file, Some(digest))
            } else if let Some(file) = blob.and_then(|blob| node.folder.open_partial(blob)) {
                blob_reply(node, &request, file, None)
            } else {
                plain_reply(StatusCode::NOT_FOUND, "")
            }
        }
        (&Method::PUT, Some(blob), Some(offset)) => receive(&node, blob, offset, body).await,
        _ => plain_reply(StatusCode::BAD_REQUEST, ""),
    }
}

/// Digests are compared, so that the time taken shows nothing of the token.
fn has_token(node: &NodeStore, request: &Parts) -> bool {
    let token = &node.current_catalog().token;
    let given = request.headers.get(TOKEN_HEADER);
    !token.is_empty()
        && given.is_some_and(|one| Digest::of(one.as_bytes()) == Digest::of(token.as_bytes()))
}

/// Stores one piece, and answers with the number of bytes that the folder then has.
async fn receive(node: &NodeStore, blob: BlobRef, offset: u64, body: Incoming) -> Reply {
    let Ok(data) = Limited::new(body, MAX_UPLOAD_BYTES).collect().await else {
        return plain_reply(
            StatusCode::BAD_REQUEST,
            "the piece is too large, or cut short",
        );
    };
    let data = data.to_bytes();
    let storing = async {
        // Importing again is also how a damaged blob is mended.
        if data.is_empty() {
            node.folder.verify(blob.digest).await?;
        }
        if node.folder.require_room(&[blob]).is_err() {
            make_room(&node.folder, &node.current_catalog()).await?;
        }
        node.folder.receive(blob, offset, data).await
    };
    match storing.await {
        Ok(stored) => plain_reply(StatusCode::OK, stored.to_string()),
        Err(error) => plain_reply(StatusCode::UNPROCESSABLE_ENTITY, error.to_string()),
    }
}
