//! Serves `/metrics`, `/healthz` and `/readyz` over plain HTTP, for the hub and for the agent.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use anyhow::Context;
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};

use super::bind::{bind, count_queued};
use super::slots::{Limits, Slot, Slots};

const MAX_REQUEST_BYTES: usize = 16 << 10;
/// How long a connection may take for its one request and the answer.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after a failure to bind the port.
const RETRY_DELAY: Duration = Duration::from_secs(1);

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A process that reports on itself.
pub trait Observable: Sync {
    /// Its metrics, in the OpenMetrics text format. Other requests are served while they are made.
    fn metrics(&self) -> BoxFuture<'_, String>;

    /// Whether it is ready.
    fn readiness(&self) -> Result<(), NotReady>;
}

/// A process is not ready.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct NotReady {
    /// The sentence that `/readyz` shows.
    pub reason: String,
}

/// Serves on a TCP port. It returns only if `address` can never be used.
pub async fn serve_port(address: &str, process: &dyn Observable) -> anyhow::Result<Infallible> {
    let listener = bind_when_free(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
    let accept = async || {
        let (socket, peer) = listener.accept().await?;
        Ok((socket, peer.ip()))
    };
    Ok(serve(accept, || count_queued(&listener), process).await)
}

/// Serves on a socket in Linux's abstract namespace, which needs no port and no file. It returns
/// only if `name` cannot be bound.
pub async fn serve_socket(name: &str, process: &dyn Observable) -> anyhow::Result<Infallible> {
    let listener = UnixListener::bind(format!("\0{name}"))
        .with_context(|| format!("cannot listen on the socket {name}"))?;
    let accept = async || {
        let (socket, _peer) = listener.accept().await?;
        Ok((socket, Ipv4Addr::LOCALHOST.into()))
    };
    Ok(serve(accept, || count_queued(&listener), process).await)
}

/// Waits while the port is in use. On the host's network, the pod that this one replaces may still
/// have it.
pub async fn bind_when_free(address: &str) -> io::Result<TcpListener> {
    let mut has_warned = false;
    loop {
        match bind(address).await {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            result => return result,
        }
        if !has_warned {
            tracing::warn!("{address} is in use; it will be served once it is free");
            has_warned = true;
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

/// Serves the connections that `accept` gives, for ever.
async fn serve<S: AsyncRead + AsyncWrite + Unpin>(
    accept: impl AsyncFn() -> io::Result<(S, IpAddr)>,
    count_queued: impl Fn() -> usize,
    process: &dyn Observable,
) -> Infallible {
    let slots = Slots::new(Limits::for_metrics);
    let next_connection = async || loop {
        match accept().await {
            Ok((socket, peer)) => return (socket, slots.take(peer, &count_queued).await),
            Err(error) => slots.recover_from(&error).await,
        }
    };
    stream::repeat(())
        .then(|()| next_connection())
        .for_each_concurrent(None, |(socket, slot)| {
            serve_connection(socket, slot, process)
        })
        .await;
    // The stream above never ends, but its type does not say so.
    std::future::pending().await
}

/// Answers one request. A client that fails or is too slow is simply dropped.
async fn serve_connection(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    slot: Slot,
    process: &dyn Observable,
) {
    let service = service_fn(|request: Request<_>| {
        let path = request.uri().path().to_owned();
        async move { Ok::<_, Infallible>(respond(&path, process).await) }
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(socket), service);
    tokio::select! {
        biased;
        _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection) => {}
        () = slot.evicted() => {}
    }
}

async fn respond(path: &str, process: &dyn Observable) -> Response<String> {
    match path {
        "/metrics" => response(StatusCode::OK, OPEN_METRICS, process.metrics().await),
        "/healthz" => line_response(StatusCode::OK, "ok"),
        "/readyz" => match process.readiness() {
            Ok(()) => line_response(StatusCode::OK, "ok"),
            Err(NotReady { reason }) => line_response(StatusCode::SERVICE_UNAVAILABLE, &reason),
        },
        _ => line_response(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
    }
}

fn line_response(status: StatusCode, line: &str) -> Response<String> {
    response(status, PLAIN_TEXT, format!("{line}\n"))
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let content_type = HeaderValue::from_static(content_type);
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}
