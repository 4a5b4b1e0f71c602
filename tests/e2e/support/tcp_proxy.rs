//! A middle box that can misbehave. It forwards to one address only, whatever it is asked for.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{RUNTIME, block_on, own_address};

/// A private CA, and a server certificate from it, in PEM.
pub struct Certificates {
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

impl Certificates {
    pub fn new(host: IpAddr) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "Corporate CA");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([host.to_string()])
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();
        Self {
            ca: authority.pem(),
            certificate: certificate.pem(),
            key: key.serialize_pem(),
        }
    }
}

#[derive(Clone)]
enum Front {
    Plain,
    Connect,
    Tls(TlsAcceptor),
    TlsConnect(TlsAcceptor),
}

/// What befalls the connections that are open now. Later ones get a new one.
#[derive(Clone, Default)]
struct Fate {
    swallowed: CancellationToken,
    reset: CancellationToken,
}

#[derive(Default)]
struct Shared {
    fate: Mutex<Fate>,
    heads: Mutex<Vec<String>>,
    /// The first megabyte that has gone towards clients.
    recording: Mutex<Vec<u8>>,
    bytes_down: AtomicUsize,
    /// 0 for no limit.
    bytes_per_connection: AtomicUsize,
    /// The same.
    bytes_in_all: AtomicUsize,
}

pub struct Proxy {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<()>,
}

impl Proxy {
    pub fn to(target: SocketAddr) -> Self {
        Self::start(own_address(), target, Front::Plain)
    }

    /// Speaks HTTP CONNECT.
    pub fn tunnelling_to(target: SocketAddr) -> Self {
        Self::start(own_address(), target, Front::Connect)
    }

    /// Terminates TLS with a certificate from a private CA, which it returns.
    pub fn terminating_for(target: SocketAddr) -> (Self, String) {
        Self::with_tls(target, Front::Tls)
    }

    /// Speaks HTTP CONNECT over such TLS.
    pub fn securely_tunnelling_to(target: SocketAddr) -> (Self, String) {
        Self::with_tls(target, Front::TlsConnect)
    }

    fn with_tls(target: SocketAddr, front: fn(TlsAcceptor) -> Front) -> (Self, String) {
        let address = own_address();
        let Certificates {
            ca,
            certificate,
            key,
        } = Certificates::new(address.ip());
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
        towline_link::net::install_crypto();
        let builder = rustls::ServerConfig::builder_with_provider(
            rustls::crypto::CryptoProvider::get_default()
                .unwrap()
                .clone(),
        );
        let config = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap();
        (
            Self::start(address, target, front(Arc::new(config).into())),
            ca,
        )
    }

    fn start(address: SocketAddr, target: SocketAddr, front: Front) -> Self {
        let listener = block_on(TcpListener::bind(address)).unwrap();
        let shared = Arc::<Shared>::default();
        let state = shared.clone();
        let server = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(serve(client, target, front.clone(), state.clone()));
            }
        });
        Self {
            address,
            shared,
            _server: AbortOnDropHandle::new(server),
        }
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// Open connections stay open, and nothing more gets through them.
    pub fn swallow(&self) {
        std::mem::take(&mut self.shared.fate.lock().unwrap().swallowed).cancel();
    }

    /// The same for later connections too, until `reset`.
    pub fn hang(&self) {
        self.shared.fate.lock().unwrap().swallowed.cancel();
    }

    pub fn reset(&self) {
        std::mem::take(&mut *self.shared.fate.lock().unwrap())
            .reset
            .cancel();
    }

    /// Ends each connection once it has carried this much towards the client.
    pub fn cut_after(&self, bytes: usize) {
        self.shared
            .bytes_per_connection
            .store(bytes, Ordering::SeqCst);
    }

    /// Carries nothing more towards clients once `bytes_down` has reached this.
    pub fn stall_after(&self, bytes: usize) {
        self.shared.bytes_in_all.store(bytes, Ordering::SeqCst);
    }

    pub fn bytes_down(&self) -> usize {
        self.shared.bytes_down.load(Ordering::SeqCst)
    }

    pub fn recording(&self) -> Vec<u8> {
        self.shared.recording.lock().unwrap().clone()
    }

    /// The CONNECT requests that it has seen.
    pub fn heads(&self) -> Vec<String> {
        self.shared.heads.lock().unwrap().clone()
    }
}

async fn serve(
    client: TcpStream,
    target: SocketAddr,
    front: Front,
    shared: Arc<Shared>,
) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    match front {
        Front::Plain => relay(client, target, &shared).await,
        Front::Connect => tunnel(client, target, &shared).await,
        Front::Tls(acceptor) => relay(acceptor.accept(client).await?, target, &shared).await,
        Front::TlsConnect(acceptor) => {
            tunnel(acceptor.accept(client).await?, target, &shared).await
        }
    }
}

async fn tunnel(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    target: SocketAddr,
    shared: &Shared,
) -> std::io::Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await?.into());
    }
    shared.heads.lock().unwrap().push(head);
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    client.flush().await?;
    relay(client, target, shared).await
}

async fn relay(
    client: impl AsyncRead + AsyncWrite,
    target: SocketAddr,
    shared: &Shared,
) -> std::io::Result<()> {
    let fate = shared.fate.lock().unwrap().clone();
    let server = TcpStream::connect(target).await?;
    server.set_nodelay(true)?;
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_server, mut to_server) = server.into_split();
    let down = async {
        let mut buffer = vec![0; 64 << 10];
        let mut carried = 0;
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            to_client.write_all(&buffer[..length]).await?;
            to_client.flush().await?;
            let total = shared.bytes_down.fetch_add(length, Ordering::SeqCst) + length;
            if (1..=total).contains(&shared.bytes_in_all.load(Ordering::SeqCst)) {
                std::future::pending::<()>().await;
            }
            if total <= 1 << 20 {
                shared.recording.lock().unwrap().extend(&buffer[..length]);
            }
            carried += length;
            if (1..=carried).contains(&shared.bytes_per_connection.load(Ordering::SeqCst)) {
                break;
            }
        }
        Ok(())
    };
    tokio::select! {
        biased;
        () = fate.reset.cancelled() => Ok(()),
        () = fate.swallowed.cancelled() => {
            fate.reset.cancelled().await;
            Ok(())
        }
        ended = tokio::io::copy(&mut from_client, &mut to_server) => ended.map(drop),
        ended = down => ended,
    }
}
