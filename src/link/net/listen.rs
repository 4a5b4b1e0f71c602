//! Accepts the hub's connections. Handshakes run side by side, so one that stalls delays no other.

use std::future::ready;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use rustix::process::{Resource, getrlimit, setrlimit};
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::bind::bind;
use super::transport::Transport;
use super::web_socket;

/// How long a caller has for its TLS handshake, and for its WebSocket upgrade.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How many handshakes may be under way.
const MAX_HANDSHAKES: usize = 4_096;
/// The pause after the listener has failed to accept a connection.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_secs(1);

/// An endless stream of connections on which the hub's TLS has yet to start.
pub type IncomingTransports = BoxStream<'static, Box<dyn Transport>>;

/// Binds `address`, which is `HOST:PORT`, or `:PORT` for every address of both families. It also
/// raises this process's limit on open files as far as the system allows.
pub async fn listen(address: &str) -> io::Result<TcpListener> {
    let mut open_files = getrlimit(Resource::Nofile);
    open_files.current = open_files.maximum;
    // If this fails, the hub still serves as many connections as the old limit allows.
    _ = setrlimit(Resource::Nofile, open_files);
    bind(address).await
}

/// The TCP connections of `listener`.
pub fn tcp_transports(listener: TcpListener) -> IncomingTransports {
    let connections = stream::unfold(listener, |listener| async {
        let socket = next_socket(&listener).await;
        Some((socket, listener))
    });
    connections.boxed()
}

async fn next_socket(listener: &TcpListener) -> Box<dyn Transport> {
    loop {
        match listener.accept().await {
            Ok((socket, _peer_address)) => {
                _ = socket.set_nodelay(true);
                return Box::new(socket);
            }
            Err(error) => {
                // The cause is mostly a shortage of file descriptors, which passes.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

/// The connections of `listener` that upgrade to a WebSocket. One on which the hub has written
/// nothing for `ping_after` gets a ping, so that nothing on the way closes it as idle.
pub fn web_socket_transports(listener: TcpListener, ping_after: Duration) -> IncomingTransports {
    tcp_transports(listener)
        .map(move |socket| timeout(HANDSHAKE_TIMEOUT, web_socket::accept(socket, ping_after)))
        .buffer_unordered(MAX_HANDSHAKES)
        .filter_map(|upgraded| ready(upgraded.ok().flatten()))
        .boxed()
}

/// The connections among `sockets` that finish the hub's TLS handshake. Each uses the `config` that
/// is current when it arrives, so a new CA needs no restart.
pub fn accept_tls(
    sockets: IncomingTransports,
    config: watch::Receiver<Arc<ServerConfig>>,
) -> impl Stream<Item = TlsStream<Box<dyn Transport>>> {
    let start_handshake = move |socket| {
        let acceptor = TlsAcceptor::from(config.borrow().clone());
        timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket))
    };
    sockets
        .map(start_handshake)
        .buffer_unordered(MAX_HANDSHAKES)
        .filter_map(|outcome| async {
            match outcome {
                Ok(Ok(connection)) => Some(connection),
                Ok(Err(error)) => {
                    tracing::debug!("a TLS handshake failed: {error}");
                    None
                }
                Err(_timed_out) => None,
            }
        })
}
