//! A TCP proxy that can stand in for a bad network or a corporate proxy. It forwards to one address
//! only, whatever a client asks for.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::certificates::Certificates;
use super::environment::RUNTIME;
use super::{block_on, unique_address};

const MAX_RECORDED_BYTES: usize = 1 << 20;

/// The proxy, which stops when this is dropped. "Down" is the direction from server to client.
pub struct TcpProxy {
    pub address: SocketAddr,
    state: Arc<ProxyState>,
    _server: AbortOnDropHandle<()>,
}

/// What the proxy speaks with a client before it starts to forward bytes.
#[derive(Clone)]
enum Handshake {
    None,
    Connect,
    Tls(TlsAcceptor),
    TlsThenConnect(TlsAcceptor),
}

/// Signals to the connections that are open. Each connection takes a copy when it opens, so
/// replacing a token spares later connections.
#[derive(Clone, Default)]
struct ConnectionSignals {
    /// The connection stays open and forwards nothing more.
    freeze: CancellationToken,
    close: CancellationToken,
}

#[derive(Default)]
struct ProxyState {
    signals: Mutex<ConnectionSignals>,
    connect_requests: Mutex<Vec<String>>,
    recording: Mutex<Vec<u8>>,
    bytes_down: AtomicUsize,
    bytes_up: AtomicUsize,
    close_after: ByteLimit,
    stall_after: ByteLimit,
}

/// A limit that can change while connections are open. Zero means no limit.
#[derive(Default)]
struct ByteLimit(AtomicUsize);

impl ByteLimit {
    fn set(&self, bytes: usize) {
        self.0.store(bytes, SeqCst);
    }

    fn is_reached_by(&self, bytes: usize) -> bool {
        let limit = self.0.load(SeqCst);
        limit != 0 && bytes >= limit
    }
}

impl TcpProxy {
    /// Starts a proxy that forwards bytes as they are.
    pub fn to(target: SocketAddr) -> Self {
        Self::start(unique_address(), target, Handshake::None)
    }

    /// Starts a proxy that speaks HTTP CONNECT.
    pub fn tunnelling_to(target: SocketAddr) -> Self {
        Self::tunnelling_at(unique_address(), target)
    }

    /// Starts such a proxy on a given address.
    pub fn tunnelling_at(address: SocketAddr, target: SocketAddr) -> Self {
        Self::start(address, target, Handshake::Connect)
    }

    /// Starts a proxy that terminates TLS, and returns it with its private CA's certificate.
    pub fn terminating_for(target: SocketAddr) -> (Self, String) {
        Self::start_with_tls(target, Handshake::Tls)
    }

    /// Starts a proxy that speaks HTTP CONNECT over TLS, and returns it with its CA's certificate.
    pub fn tunnelling_over_tls_to(target: SocketAddr) -> (Self, String) {
        Self::start_with_tls(target, Handshake::TlsThenConnect)
    }

    fn start_with_tls(
        target: SocketAddr,
        handshake: fn(TlsAcceptor) -> Handshake,
    ) -> (Self, String) {
        let address = unique_address();
        let certificates = Certificates::new(address.ip());
        let proxy = Self::start(address, target, handshake(tls_acceptor(&certificates)));
        (proxy, certificates.ca)
    }

    fn start(address: SocketAddr, target: SocketAddr, handshake: Handshake) -> Self {
        let listener = block_on(TcpListener::bind(address)).unwrap();
        let state = Arc::<ProxyState>::default();
        let shared = state.clone();
        let server = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(serve(client, target, handshake.clone(), shared.clone()));
            }
        });
        Self {
            address,
            state,
            _server: AbortOnDropHandle::new(server),
        }
    }

    /// Returns the proxy's address as an HTTPS URL.
    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// Makes the open connections forward nothing more, without closing them. New ones work.
    pub fn hang_open_connections(&self) {
        let mut signals = self.state.signals.lock().unwrap();
        std::mem::take(&mut signals.freeze).cancel();
    }

    /// Makes both open and new connections forward nothing, until [`Self::reset`].
    pub fn hang(&self) {
        self.state.signals.lock().unwrap().freeze.cancel();
    }

    /// Closes the open connections. New ones work.
    pub fn reset(&self) {
        let mut signals = self.state.signals.lock().unwrap();
        std::mem::take(&mut *signals).close.cancel();
    }

    /// Closes each connection once it has carried this many bytes down. Zero lifts the limit.
    pub fn close_after(&self, bytes: usize) {
        self.state.close_after.set(bytes);
    }

    /// Carries nothing more down once [`Self::bytes_down`] has reached this. Zero lifts the limit
    /// for connections that have not stalled yet.
    pub fn stall_after(&self, bytes: usize) {
        self.state.stall_after.set(bytes);
    }

    /// Returns how many bytes all connections together have carried down.
    pub fn bytes_down(&self) -> usize {
        self.state.bytes_down.load(SeqCst)
    }

    /// Returns how many bytes all connections together have carried, in both directions.
    pub fn bytes_both_ways(&self) -> usize {
        self.bytes_down() + self.state.bytes_up.load(SeqCst)
    }

    /// Returns up to the first mebibyte that was carried down.
    pub fn recording(&self) -> Vec<u8> {
        self.state.recording.lock().unwrap().clone()
    }

    /// Returns each CONNECT request so far, with its headers.
    pub fn connect_requests(&self) -> Vec<String> {
        self.state.connect_requests.lock().unwrap().clone()
    }
}

fn tls_acceptor(certificates: &Certificates) -> TlsAcceptor {
    let certificate = CertificateDer::from_pem_slice(certificates.certificate.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(certificates.key.as_bytes()).unwrap();
    towline_link::net::install_crypto();
    let provider = CryptoProvider::get_default().unwrap().clone();
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)
        .unwrap();
    Arc::new(config).into()
}

async fn serve(
    client: TcpStream,
    target: SocketAddr,
    handshake: Handshake,
    state: Arc<ProxyState>,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    match handshake {
        Handshake::None => relay(client, target, &state).await,
        Handshake::Connect => answer_connect_and_relay(client, target, &state).await,
        Handshake::Tls(acceptor) => relay(acceptor.accept(client).await?, target, &state).await,
        Handshake::TlsThenConnect(acceptor) => {
            answer_connect_and_relay(acceptor.accept(client).await?, target, &state).await
        }
    }
}

async fn answer_connect_and_relay(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    target: SocketAddr,
    state: &ProxyState,
) -> io::Result<()> {
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        request.push(client.read_u8().await?.into());
    }
    state.connect_requests.lock().unwrap().push(request);

    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    client.flush().await?;
    relay(client, target, state).await
}

/// Forwards bytes both ways, until either side ends or the test closes the connection.
async fn relay(
    client: impl AsyncRead + AsyncWrite,
    target: SocketAddr,
    state: &ProxyState,
) -> io::Result<()> {
    let signals = state.signals.lock().unwrap().clone();
    let server = TcpStream::connect(target).await?;
    server.set_nodelay(true)?;
    let (from_client, mut to_client) = tokio::io::split(client);
    let mut from_client = InspectReader::new(from_client, |bytes: &[u8]| {
        state.bytes_up.fetch_add(bytes.len(), SeqCst);
    });
    let (mut from_server, mut to_server) = server.into_split();

    tokio::select! {
        biased;
        () = signals.close.cancelled() => Ok(()),
        () = signals.freeze.cancelled() => {
            signals.close.cancelled().await;
            Ok(())
        }
        ended = tokio::io::copy(&mut from_client, &mut to_server) => ended.map(drop),
        ended = copy_down(&mut from_server, &mut to_client, state) => ended,
    }
}

/// Copies from server to client, counting and recording the bytes and applying the limits.
async fn copy_down(
    from_server: &mut (impl AsyncRead + Unpin),
    to_client: &mut (impl AsyncWrite + Unpin),
    state: &ProxyState,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    let mut on_this_connection = 0;
    while let length @ 1.. = from_server.read(&mut buffer).await? {
        let bytes = &buffer[..length];
        to_client.write_all(bytes).await?;
        to_client.flush().await?;

        let total = state.bytes_down.fetch_add(length, SeqCst) + length;
        if state.stall_after.is_reached_by(total) {
            std::future::pending::<()>().await;
        }
        if total <= MAX_RECORDED_BYTES {
            state.recording.lock().unwrap().extend(bytes);
        }
        on_this_connection += length;
        if state.close_after.is_reached_by(on_this_connection) {
            break;
        }
    }
    Ok(())
}
