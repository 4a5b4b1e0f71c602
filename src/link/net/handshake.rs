//! Takes one accepted socket through the WebSocket upgrade, if its port has one, and the hub's TLS.
//! The caller is a stranger until then, so its time and its bytes are limited.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use rustls::ServerConfig;
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use super::activity::{Activity, Watched};
use super::slots::{Slot, Stage};
use super::transport::Transport;
use super::web_socket;

/// How long a caller has for its TLS handshake. A WebSocket has as long again for its upgrade.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How much a caller may send until its handshake is finished. A real one sends about 4 KiB.
const MAX_HANDSHAKE_BYTES: usize = 12 << 10;
const UNLIMITED: usize = usize::MAX;

/// What callers speak on a port.
#[derive(Clone, Copy)]
pub(super) enum Protocol {
    Tls,
    /// TLS inside a WebSocket, which gets a ping when nothing has been written for `ping_after`.
    WebSocket {
        ping_after: Duration,
    },
}

/// Why a socket is closed before its handshake is finished.
#[derive(Debug, thiserror::Error)]
pub(super) enum HandshakeError {
    #[error("it took too long")]
    TimedOut,
    #[error("another connection needed its slot")]
    Evicted,
    #[error("the caller sent more than {MAX_HANDSHAKE_BYTES} bytes")]
    TooLarge,
    #[error("the caller asked for no WebSocket")]
    NotUpgraded,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A connection that has finished the hub's TLS handshake.
pub struct Accepted {
    pub stream: TlsStream<Box<dyn Transport>>,
    /// It is not trusted yet, whether or not the caller has a certificate.
    pub slot: Slot,
    pub activity: Activity,
}

/// Runs the whole handshake.
pub(super) async fn run(
    socket: TcpStream,
    protocol: Protocol,
    config: Arc<ServerConfig>,
    slot: Slot,
) -> Result<Accepted, HandshakeError> {
    let time = match protocol {
        Protocol::Tls => HANDSHAKE_TIMEOUT,
        Protocol::WebSocket { .. } => 2 * HANDSHAKE_TIMEOUT,
    };
    let activity = Activity::default();
    let stream = tokio::select! {
        biased;
        stream = start_tls_within_limit(socket, protocol, config, &slot, &activity) => stream?,
        () = slot.evicted() => return Err(HandshakeError::Evicted),
        () = tokio::time::sleep(time) => return Err(HandshakeError::TimedOut),
    };

    let (_, session) = stream.get_ref();
    slot.advance(match session.peer_certificates() {
        Some(_) => Stage::Certified,
        None => Stage::Anonymous,
    });
    Ok(Accepted {
        stream,
        slot,
        activity,
    })
}

async fn start_tls_within_limit(
    socket: TcpStream,
    protocol: Protocol,
    config: Arc<ServerConfig>,
    slot: &Slot,
    activity: &Activity,
) -> Result<TlsStream<Box<dyn Transport>>, HandshakeError> {
    // The state of the handshake is allocated only after this, so a silent socket costs little.
    socket.peek(&mut [0]).await?;
    let allowance = Arc::new(AtomicUsize::new(MAX_HANDSHAKE_BYTES));
    let socket = LimitedSocket {
        socket,
        allowance: allowance.clone(),
    };
    let mut handshake = Box::pin(start_tls(socket, protocol, config, slot, activity));

    let outcome = poll_fn(|context| match handshake.as_mut().poll(context) {
        Poll::Pending if allowance.load(Relaxed) == 0 => Poll::Ready(Err(HandshakeError::TooLarge)),
        outcome => outcome,
    });
    let stream = outcome.await?;
    allowance.store(UNLIMITED, Relaxed);
    Ok(stream)
}

async fn start_tls(
    socket: LimitedSocket,
    protocol: Protocol,
    config: Arc<ServerConfig>,
    slot: &Slot,
    activity: &Activity,
) -> Result<TlsStream<Box<dyn Transport>>, HandshakeError> {
    let mut transport: Box<dyn Transport> = Box::new(socket);
    if let Protocol::WebSocket { ping_after } = protocol {
        let upgraded = Box::pin(web_socket::accept(transport, ping_after)).await;
        transport = upgraded.ok_or(HandshakeError::NotUpgraded)?;
        slot.advance(Stage::Upgraded);
    }
    let transport: Box<dyn Transport> = Box::new(Watched {
        transport,
        activity: activity.clone(),
    });

    let hello = LazyConfigAcceptor::new(Acceptor::default(), transport).await?;
    slot.advance(Stage::Answered);
    Ok(hello.into_stream(config).await?)
}

/// A socket that stops reading when its allowance is used up.
///
/// That is no error, because TLS reads ahead: a handshake may be finished, and the bytes be those
/// of the first call. Nothing wakes the reader, so its owner must lift the limit or give up.
struct LimitedSocket {
    socket: TcpStream,
    /// How many more bytes may be read. The last read may exceed it.
    allowance: Arc<AtomicUsize>,
}

impl AsyncRead for LimitedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let allowance = self.allowance.load(Relaxed);
        if allowance == 0 {
            return Poll::Pending;
        }
        let filled_before = buffer.filled().len();
        let outcome = Pin::new(&mut self.socket).poll_read(context, buffer);
        if allowance != UNLIMITED {
            let count = buffer.filled().len() - filled_before;
            let remaining = allowance.saturating_sub(count);
            self.allowance.store(remaining, Relaxed);
        }
        outcome
    }
}

impl AsyncWrite for LimitedSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
