//! `/metrics`, `/healthz` and `/readyz`, over plain HTTP.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};

/// What a process can say of itself.
pub trait Observable: Sync {
    /// In the OpenMetrics text format.
    fn metrics(&self) -> String;

    fn readiness(&self) -> Result<(), String>;
}

const MAX_CONNECTIONS: usize = 256;
const CONNECTION_TIME: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_secs(1);

/// Returns only if `address` can never be used. On the host's network, the pod that this one replaces may still have it.
pub async fn serve_port(address: &str, vitals: &dyn Observable) -> anyhow::Result<Infallible> {
    let mut has_warned = false;
    let listener = loop {
        match TcpListener::bind(address).await {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("{address} is in use; metrics will be served once it is free");
                }
            }
            other => break other.with_context(|| format!("cannot listen on {address}"))?,
        }
        tokio::time::sleep(PAUSE).await;
    };
    Ok(serve(async || Ok(listener.accept().await?.0), vitals).await)
}

/// A socket in Linux's abstract namespace, which needs no port and no file.
pub async fn serve_socket(name: &str, vitals: &dyn Observable) -> anyhow::Result<Infallible> {
    let listener = UnixListener::bind(format!("\0{name}"))
        .with_context(|| format!("cannot listen on the socket {name}"))?;
    Ok(serve(async || Ok(listener.accept().await?.0), vitals).await)
}

async fn serve<S: AsyncRead + AsyncWrite + Unpin>(
    accept: impl AsyncFn() -> io::Result<S>,
    vitals: &dyn Observable,
) -> Infallible {
    let service = hyper::service::service_fn(|request: http::Request<_>| {
        std::future::ready(Ok::<_, Infallible>(answer(request.uri().path(), vitals)))
    });
    let converse = async |accepted: io::Result<S>| {
        let Ok(socket) = accepted else {
            return tokio::time::sleep(PAUSE).await;
        };
        let serving = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(16 << 10)
            .serve_connection(TokioIo::new(socket), service);
        _ = tokio::time::timeout(CONNECTION_TIME, serving).await;
    };
    stream::repeat(())
        .then(|()| accept())
        .for_each_concurrent(MAX_CONNECTIONS, converse)
        .await;
    std::future::pending().await
}

fn answer(path: &str, vitals: &dyn Observable) -> Response<String> {
    const TEXT: &str = "text/plain; charset=utf-8";
    let (status, content_type, body) = match (path, vitals.readiness()) {
        ("/metrics", _) => (
            StatusCode::OK,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
            vitals.metrics(),
        ),
        ("/healthz", _) | ("/readyz", Ok(())) => (StatusCode::OK, TEXT, "ok\n".to_owned()),
        ("/readyz", Err(reason)) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, reason + "\n"),
        _ => (
            StatusCode::NOT_FOUND,
            TEXT,
            "try /metrics, /healthz or /readyz\n".to_owned(),
        ),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
