//! Carries the hub's TLS inside an HTTP/1.1 WebSocket, for routes on which an ingress or a proxy
//! ends TLS itself.
//!
//! Binary frames hold the bare bytes of the stream, so nothing above this file knows of them.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use http::header::{CONNECTION, HOST, HeaderValue, InvalidHeaderValue};
use http::{Request, Response, StatusCode, Uri};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Interval, MissedTickBehavior};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};

use super::transport::Transport;

/// The largest frame that is sent. A connection's write buffer keeps the size of its largest frame.
const SENT_FRAME_BYTES: usize = 4 << 10;
/// The largest frame that is accepted. It leaves room for a proxy that joins frames.
const MAX_FRAME_BYTES: usize = 256 << 10;
/// The hub has one read buffer for each connected site, so it is small.
const READ_BUFFER_BYTES: usize = 4 << 10;

/// Why a caller got no WebSocket.
#[derive(Debug, thiserror::Error)]
pub(super) enum WebSocketError {
    #[error("{0}")]
    InvalidUrl(Box<tungstenite::Error>),

    #[error("{0}")]
    InvalidHost(InvalidHeaderValue),

    /// Something answered in HTTP, but not with an upgrade.
    #[error(
        "the answer is {0}, and no WebSocket; \
         check that all on the way pass the Upgrade header, to the hub's --web-listen"
    )]
    NotUpgraded(StatusCode),

    #[error("no WebSocket: {0}; check that this leads to the hub's --web-listen")]
    Handshake(Box<tungstenite::Error>),
}

/// Asks for a WebSocket at `uri`, on a `stream` that already leads to its host.
pub(super) async fn connect(
    uri: &Uri,
    stream: Box<dyn Transport>,
) -> Result<Box<dyn Transport>, WebSocketError> {
    let mut request = uri
        .into_client_request()
        .map_err(|error| WebSocketError::InvalidUrl(error.into()))?;
    // Some ingresses find no route for a host whose default port is spelt out.
    if has_default_port(uri) {
        let host = HeaderValue::from_str(uri.host().unwrap_or_default())
            .map_err(WebSocketError::InvalidHost)?;
        request.headers_mut().insert(HOST, host);
    }

    match tokio_tungstenite::client_async_with_config(request, stream, Some(config())).await {
        Ok((socket, _response)) => Ok(Box::new(WebSocketTransport::new(socket, None))),
        Err(tungstenite::Error::Http(response)) => {
            Err(WebSocketError::NotUpgraded(response.status()))
        }
        Err(error) => Err(WebSocketError::Handshake(error.into())),
    }
}

/// Serves one HTTP request on `stream`. Returns the WebSocket if the request asked for one.
pub(super) async fn accept(
    stream: Box<dyn Transport>,
    ping_after: Duration,
) -> Option<Box<dyn Transport>> {
    let upgraded = TokioIo::new(serve_upgrade(stream).await?);
    let socket = WebSocketStream::from_raw_socket(upgraded, Role::Server, Some(config())).await;

    let mut ping_timer = tokio::time::interval_at(Instant::now() + ping_after, ping_after);
    ping_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    Some(Box::new(WebSocketTransport::new(socket, Some(ping_timer))))
}

/// Answers one HTTP request, and returns the connection if that has upgraded it.
async fn serve_upgrade(stream: Box<dyn Transport>) -> Option<Upgraded> {
    // hyper hands the connection over only after it has been served, so the claim on it waits here.
    let pending_upgrade = OnceLock::new();
    let service = service_fn(|mut request: Request<_>| {
        let response = match create_response_with_body(&request, String::new) {
            Ok(switching_protocols) => {
                _ = pending_upgrade.set(hyper::upgrade::on(&mut request));
                switching_protocols
            }
            Err(_) => health_check_response(),
        };
        std::future::ready(Ok::<_, Infallible>(response))
    });

    http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await
        .ok()?;
    pending_upgrade.into_inner()?.await.ok()
}

/// Any request that asks for no WebSocket gets a 200, for the health checks of load balancers.
fn health_check_response() -> Response<String> {
    let mut response = Response::new("This is a towline hub.\n".to_owned());
    let close = HeaderValue::from_static("close");
    response.headers_mut().insert(CONNECTION, close);
    response
}

fn has_default_port(uri: &Uri) -> bool {
    matches!(
        (uri.scheme_str(), uri.port_u16()),
        (Some("wss"), Some(443)) | (Some("ws"), Some(80))
    )
}

fn config() -> WebSocketConfig {
    WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        // Each frame is written at once.
        .write_buffer_size(0)
        .max_write_buffer_size(MAX_FRAME_BYTES)
        .max_frame_size(Some(MAX_FRAME_BYTES))
        .max_message_size(Some(MAX_FRAME_BYTES))
}

/// Presents a WebSocket as a stream of bytes.
struct WebSocketTransport<S> {
    socket: WebSocketStream<S>,
    /// What is left of the last frame that was received.
    unread: Bytes,
    /// It ticks when nothing has been written for a while, as in a tunnel whose user is thinking.
    /// Only the hub has one.
    ping_timer: Option<Interval>,
}

impl<S: Transport> WebSocketTransport<S> {
    fn new(socket: WebSocketStream<S>, ping_timer: Option<Interval>) -> Self {
        Self {
            socket,
            unread: Bytes::new(),
            ping_timer,
        }
    }

    /// Sends a ping if one is due, and has the task woken when the next one is.
    fn send_due_pings(&mut self, context: &mut Context<'_>) {
        let Some(timer) = &mut self.ping_timer else {
            return;
        };
        while timer.poll_tick(context).is_ready() {
            // A socket that is full is not idle, and any error will come up again in the read.
            if let Poll::Ready(Ok(())) = self.socket.poll_ready_unpin(context) {
                _ = self.socket.start_send_unpin(Message::Ping(Bytes::new()));
                _ = self.socket.poll_flush_unpin(context);
            }
        }
    }
}

impl<S: Transport> AsyncRead for WebSocketTransport<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // An idle connection is always waiting in a read, so the pings are sent from here.
        self.send_due_pings(context);

        while self.unread.is_empty() {
            match ready!(self.socket.poll_next_unpin(context)) {
                Some(Ok(Message::Binary(bytes))) => self.unread = bytes,
                // A read that adds nothing to the buffer signals the end of the stream.
                Some(Ok(Message::Close(_))) | None => return Poll::Ready(Ok(())),
                Some(Ok(_)) => {}
                Some(Err(error)) => return Poll::Ready(Err(io::Error::other(error))),
            }
        }

        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl<S: Transport> AsyncWrite for WebSocketTransport<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_ready_unpin(context)).map_err(io::Error::other)?;

        let frame = &bytes[..bytes.len().min(SENT_FRAME_BYTES)];
        self.socket
            .start_send_unpin(Message::binary(frame.to_vec()))
            .map_err(io::Error::other)?;
        if let Some(timer) = &mut self.ping_timer {
            timer.reset();
        }
        Poll::Ready(Ok(frame.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket
            .poll_flush_unpin(context)
            .map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket
            .poll_close_unpin(context)
            .map_err(io::Error::other)
    }
}
