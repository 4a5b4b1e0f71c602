//! The hub's TLS inside an HTTP/1.1 WebSocket, for ways on which something else ends TLS. Frames carry bare bytes.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use http::header::{HOST, HeaderValue};
use http::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpListener;
use tokio::time::{Interval, MissedTickBehavior};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::listen::{HANDSHAKE_TIMEOUT, MAX_HANDSHAKES};
use super::{HubUrl, Sockets, Transport};

const FRAME_BYTES: usize = 32 << 10;
/// With room for a middle box that joins frames.
const MAX_FRAME_BYTES: usize = 8 * FRAME_BYTES;

fn config() -> Option<WebSocketConfig> {
    let config = WebSocketConfig::default()
        .read_buffer_size(4 << 10)
        .write_buffer_size(0);
    let config = config.max_write_buffer_size(MAX_FRAME_BYTES);
    Some(
        config
            .max_frame_size(Some(MAX_FRAME_BYTES))
            .max_message_size(Some(MAX_FRAME_BYTES)),
    )
}

struct Frames<S> {
    socket: WebSocketStream<S>,
    unread: Bytes,
    /// At the hub. It ticks when nothing has been written for a while, as in a tunnel whose user is thinking.
    pings: Option<Interval>,
}

impl<S: Transport> AsyncRead for Frames<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self
            .pings
            .as_mut()
            .is_some_and(|pings| pings.poll_tick(context).is_ready())
        {
            // If the socket is full it is not idle, and any error comes up in the read.
            if let Poll::Ready(Ok(())) = self.socket.poll_ready_unpin(context) {
                _ = self.socket.start_send_unpin(Message::Ping(Bytes::new()));
                _ = self.socket.poll_flush_unpin(context);
            }
        }
        while self.unread.is_empty() {
            match ready!(self.socket.poll_next_unpin(context))
                .transpose()
                .map_err(io::Error::other)?
            {
                Some(Message::Binary(bytes)) => self.unread = bytes,
                Some(Message::Close(_)) | None => break,
                Some(_) => {}
            }
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl<S: Transport> AsyncWrite for Frames<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_ready_unpin(context)).map_err(io::Error::other)?;
        let frame = &bytes[..bytes.len().min(FRAME_BYTES)];
        self.socket
            .start_send_unpin(Message::binary(frame.to_vec()))
            .map_err(io::Error::other)?;
        self.pings.iter_mut().for_each(Interval::reset);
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

pub(super) async fn open(
    url: &HubUrl,
    carrier: Box<dyn Transport>,
) -> Result<Box<dyn Transport>, String> {
    let mut request = (&url.uri)
        .into_client_request()
        .map_err(|error| error.to_string())?;
    // Some front ends find no site for a host with its usual port spelt out.
    if let (Some("wss"), Some(443)) | (Some("ws"), Some(80)) =
        (url.uri.scheme_str(), url.uri.port_u16())
    {
        let host = HeaderValue::from_str(url.uri.host().unwrap_or_default())
            .map_err(|error| error.to_string())?;
        request.headers_mut().insert(HOST, host);
    }
    match tokio_tungstenite::client_async_with_config(request, carrier, config()).await {
        Ok((socket, _)) => Ok(Box::new(Frames {
            socket,
            unread: Bytes::new(),
            pings: None,
        })),
        Err(Error::Http(response)) => Err(format!(
            "the answer is {}, and no WebSocket; check that all on the way pass the Upgrade header, to the hub's --web-listen",
            response.status()
        )),
        Err(error) => Err(format!(
            "no WebSocket: {error}; check that this leads to the hub's --web-listen"
        )),
    }
}

/// Any other request gets a 200, for load balancers' health checks.
async fn upgrade(socket: Box<dyn Transport>, idle: Duration) -> Option<Box<dyn Transport>> {
    let upgrade = OnceLock::new();
    let answer = |mut request: Request<_>| {
        let response = create_response_with_body(&request, String::new)
            .inspect(|_| _ = upgrade.set(hyper::upgrade::on(&mut request)));
        let plain = || {
            Response::builder()
                .header("connection", "close")
                .body("This is a towline hub.\n".to_owned())
        };
        std::future::ready(Ok::<_, Infallible>(
            response.or_else(|_| plain()).unwrap_or_default(),
        ))
    };
    let mut http = hyper::server::conn::http1::Builder::new();
    http.max_buf_size(32 << 10)
        .serve_connection(TokioIo::new(socket), hyper::service::service_fn(answer))
        .with_upgrades()
        .await
        .ok()?;
    let socket = WebSocketStream::from_raw_socket(
        TokioIo::new(upgrade.into_inner()?.await.ok()?),
        Role::Server,
        config(),
    )
    .await;
    let mut pings = tokio::time::interval_at(tokio::time::Instant::now() + idle, idle);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    Some(Box::new(Frames {
        socket,
        unread: Bytes::new(),
        pings: Some(pings),
    }))
}

/// One that has been `idle` for that long gets a ping, so that nothing on the way closes it.
pub fn web_sockets(listener: TcpListener, idle: Duration) -> Sockets {
    let upgrading = super::sockets(listener)
        .map(move |socket| tokio::time::timeout(HANDSHAKE_TIMEOUT, upgrade(socket, idle)));
    upgrading
        .buffer_unordered(MAX_HANDSHAKES)
        .filter_map(|socket| std::future::ready(socket.ok().flatten()))
        .boxed()
}
