//! Accepts the hub's connections. Handshakes run side by side, so one that stalls delays no other.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::stream::{self, FuturesUnordered};
use futures::{Stream, StreamExt};
use rustix::process::{Resource, getrlimit, setrlimit};
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::server::TlsStream;

use super::bind::{bind, count_queued};
use super::handshake::{self, Accepted, Protocol};
use super::slots::{Limits, Slot, Slots};
use super::transport::Transport;

/// Binds `address`, which is `HOST:PORT`, or `:PORT` for every address of both families. It also
/// raises this process's limit on open files as far as the system allows.
pub async fn listen(address: &str) -> io::Result<TcpListener> {
    let mut open_files = getrlimit(Resource::Nofile);
    open_files.current = open_files.maximum;
    // If this fails, the hub still serves as many connections as the old limit allows.
    _ = setrlimit(Resource::Nofile, open_files);
    bind(address).await
}

/// The connections to one or more ports, on which the hub's TLS has yet to start.
pub struct IncomingTransports {
    /// The ports take turns, so that a flood of one does not hold up another.
    ports: Vec<(TcpListener, Protocol)>,
    slots: Arc<Slots>,
}

/// The TCP connections of `listener`.
pub fn tcp_transports(listener: TcpListener) -> IncomingTransports {
    IncomingTransports {
        ports: vec![(listener, Protocol::Tls)],
        slots: Slots::new(Limits::for_callers),
    }
}

impl IncomingTransports {
    /// Adds the connections of `listener` that upgrade to a WebSocket. One on which the hub has
    /// written nothing for `ping_after` gets a ping, so that nothing on the way closes it as idle.
    pub fn add_web_sockets(&mut self, listener: TcpListener, ping_after: Duration) {
        let protocol = Protocol::WebSocket { ping_after };
        self.ports.push((listener, protocol));
    }

    /// The connections that finish the hub's TLS handshake. Each uses the `config` that is current
    /// when it arrives, so a new CA needs no restart.
    pub fn accept(
        self,
        config: watch::Receiver<Arc<ServerConfig>>,
    ) -> impl Stream<Item = Accepted> {
        let sockets = stream::unfold(self, |mut incoming| async {
            let socket = incoming.next_socket().await;
            Some((socket, incoming))
        });
        let mut sockets = sockets.boxed();
        let mut handshakes = FuturesUnordered::new();

        // A socket is accepted only while no handshake has work to do. When a fleet connects at
        // once, its sockets therefore wait in the kernel, and do not crowd each other out.
        stream::poll_fn(move |context| {
            loop {
                match handshakes.poll_next_unpin(context) {
                    Poll::Ready(Some(Ok(accepted))) => return Poll::Ready(Some(accepted)),
                    Poll::Ready(Some(Err(error))) => {
                        tracing::debug!("a handshake failed: {error}");
                        continue;
                    }
                    Poll::Ready(None) | Poll::Pending => {}
                }
                let Some((socket, protocol, slot)) = ready!(sockets.poll_next_unpin(context))
                else {
                    return Poll::Ready(None);
                };
                let config = config.borrow().clone();
                handshakes.push(handshake::run(socket, protocol, config, slot));
            }
        })
    }

    async fn next_socket(&mut self) -> (TcpStream, Protocol, Slot) {
        loop {
            match poll_fn(|context| self.poll_accept(context)).await {
                (Ok((socket, peer)), protocol) => {
                    _ = socket.set_nodelay(true);
                    let slot = self.slots.take(peer.ip(), || self.count_queued()).await;
                    return (socket, protocol, slot);
                }
                (Err(error), _) => self.slots.recover_from(&error).await,
            }
        }
    }

    fn poll_accept(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<(io::Result<(TcpStream, SocketAddr)>, Protocol)> {
        self.ports.rotate_left(1);
        for (listener, protocol) in &self.ports {
            if let Poll::Ready(accepted) = listener.poll_accept(context) {
                return Poll::Ready((accepted, *protocol));
            }
        }
        Poll::Pending
    }

    fn count_queued(&self) -> usize {
        let ports = self.ports.iter();
        ports.map(|(listener, _)| count_queued(listener)).sum()
    }
}

/// Does as [`IncomingTransports::accept`], for a server that puts no limit on the connections that
/// have finished the handshake.
pub fn accept_tls(
    sockets: IncomingTransports,
    config: watch::Receiver<Arc<ServerConfig>>,
) -> impl Stream<Item = TlsStream<Box<dyn Transport>>> {
    sockets.accept(config).map(|accepted| accepted.stream)
}
