//! Serves HTTP on the mirror's port, and on the peers' if that is another one.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::{NodeStore, exchange, mirror};
use crate::images::peers::BLOB_PATH;

const MAX_CONNECTIONS: usize = 256;
/// How long a connection may stay open without a request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BUFFER_BYTES: usize = 256 << 10;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(200);

/// The answer to any request.
pub type Reply = Response<UnsyncBoxBody<Bytes, std::io::Error>>;

/// Which requests a port answers.
#[derive(Clone, Copy, PartialEq)]
enum Audience {
    Runtime,
    Peers,
    Both,
}

/// Serves until it is dropped. Without a listener `for_peers`, the mirror's serves them too.
pub async fn serve(node: &Arc<NodeStore>, mirror: TcpListener, for_peers: Option<TcpListener>) {
    match for_peers {
        Some(for_peers) => tokio::select! {
            () = accept(node, mirror, Audience::Runtime) => {}
            () = accept(node, for_peers, Audience::Peers) => {}
        },
        None => accept(node, mirror, Audience::Both).await,
    }
}

async fn accept(node: &Arc<NodeStore>, listener: TcpListener, audience: Audience) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((socket, _)) => _ = connections.spawn(converse(node.clone(), socket, audience)),
                Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
            },
            Some(_) = connections.join_next() => if connections.is_empty() {
                towline_render::heap::trim_soon();
            },
        }
    }
}

async fn converse(node: Arc<NodeStore>, socket: TcpStream, audience: Audience) {
    _ = socket.set_nodelay(true);
    let service = service_fn(|request| {
        let node = node.clone();
        async move { Ok::<_, Infallible>(respond(node, request, audience).await) }
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT);
    builder.max_buf_size(MAX_BUFFER_BYTES);
    // A client that fails is simply dropped.
    _ = builder
        .serve_connection(TokioIo::new(socket), service)
        .await;
}

async fn respond(node: Arc<NodeStore>, request: Request<Incoming>, audience: Audience) -> Reply {
    let is_from_peer = request.uri().path().starts_with(BLOB_PATH);
    match (is_from_peer, audience) {
        (true, Audience::Peers | Audience::Both) => exchange::respond(node, request).await,
        (false, Audience::Runtime | Audience::Both) => {
            mirror::respond(node, request.into_parts().0).await
        }
        _ => plain_reply(StatusCode::NOT_FOUND, ""),
    }
}

/// Makes a reply with a short body.
pub fn plain_reply(status: StatusCode, body: impl Into<Bytes>) -> Reply {
    let body = Full::new(body.into()).map_err(|never| match never {});
    let mut reply = Response::new(body.boxed_unsync());
    *reply.status_mut() = status;
    reply
}

/// Returns one parameter of a request's query.
pub fn query_parameter(uri: &http::Uri, name: &str) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(uri.query()?.as_bytes());
    Some(pairs.find(|(key, _)| key == name)?.1.into_owned())
}
