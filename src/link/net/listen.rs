//! The hub's side of TLS.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt, stream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{
    ClientHello, NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier,
};
use rustls::sign::CertifiedKey;
use rustls::{
    DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig, SignatureScheme,
};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::{ALPN_HTTP2, Transport, provider};
use crate::trust::{self, Authorities};

pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const MAX_HANDSHAKES: usize = 4_096;
const REISSUE_AFTER: Duration = Duration::from_secs(86_400);

/// `hosts` go in the certificate for clients, such as grpcurl, that check the name they dialled.
pub fn server_config(
    authorities: Arc<Authorities>,
    hosts: Vec<String>,
) -> anyhow::Result<ServerConfig> {
    let mut roots = RootCertStore::empty();
    authorities
        .all()
        .try_for_each(|authority| roots.add(authority.certificate().clone()))?;
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?;
    let current = Mutex::new((Instant::now(), certified_key(&authorities, &hosts)?));
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(Arc::new(OptionalAndTimeless(verifier)))
        .with_cert_resolver(Arc::new(SelfRenewing {
            authorities,
            hosts,
            current,
        }));
    config.alpn_protocols = vec![ALPN_HTTP2.to_vec()];
    // Every connection proves its key afresh.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

/// With room for a fleet that comes at once, and for as many connections as the system allows this process.
pub async fn listen(address: &str) -> std::io::Result<TcpListener> {
    let files = getrlimit(Resource::Nofile);
    _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: files.maximum,
            ..files
        },
    );
    let listener = TcpListener::bind(address).await?;
    rustix::net::listen(&listener, MAX_HANDSHAKES as i32)?;
    Ok(listener)
}

pub type Sockets = stream::BoxStream<'static, Box<dyn Transport>>;

pub fn sockets(listener: TcpListener) -> Sockets {
    let next = |listener: TcpListener| async {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => {
                    _ = socket.set_nodelay(true);
                    return Some((Box::new(socket) as Box<dyn Transport>, listener));
                }
                Err(error) => {
                    // Mostly a shortage of file descriptors, which passes.
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    };
    stream::unfold(listener, next).boxed()
}

/// Connections that have finished their handshake, each by the newest `config`. One that stalls delays no other.
pub fn accept(
    sockets: Sockets,
    config: watch::Receiver<Arc<ServerConfig>>,
) -> impl Stream<Item = TlsStream<Box<dyn Transport>>> {
    let handshake = move |socket| {
        tokio::time::timeout(
            HANDSHAKE_TIMEOUT,
            TlsAcceptor::from(config.borrow().clone()).accept(socket),
        )
    };
    sockets
        .map(handshake)
        .buffer_unordered(MAX_HANDSHAKES)
        .filter_map(|result| async {
            result
                .ok()?
                .inspect_err(|error| tracing::debug!("a TLS handshake failed: {error}"))
                .ok()
        })
}

fn certified_key(authorities: &Authorities, hosts: &[String]) -> anyhow::Result<Arc<CertifiedKey>> {
    let identity = authorities
        .current
        .server_identity(hosts, &authorities.earlier)?;
    Ok(Arc::new(CertifiedKey::from_der(
        identity.chain,
        identity.key,
        &provider(),
    )?))
}

struct SelfRenewing {
    authorities: Arc<Authorities>,
    hosts: Vec<String>,
    current: Mutex<(Instant, Arc<CertifiedKey>)>,
}

impl std::fmt::Debug for SelfRenewing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SelfRenewing").finish_non_exhaustive()
    }
}

impl ResolvesServerCert for SelfRenewing {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.at(Instant::now()))
    }
}

impl SelfRenewing {
    fn at(&self, now: Instant) -> Arc<CertifiedKey> {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if now - current.0 > REISSUE_AFTER {
            match certified_key(&self.authorities, &self.hosts) {
                Ok(key) => *current = (now, key),
                Err(error) => tracing::error!("cannot renew the hub's certificate: {error:#}"),
            }
        }
        current.1.clone()
    }
}

/// Admits callers with no certificate, who may enrol, and with an expired one, who may renew.
/// Each call checks role, expiry and revocation for itself.
#[derive(Debug)]
struct OptionalAndTimeless(Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for OptionalAndTimeless {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let issued = *trust::validity_of(leaf)
            .ok_or(rustls::CertificateError::BadEncoding)?
            .start();
        self.0.verify_client_cert(
            leaf,
            chain,
            UnixTime::since_unix_epoch(Duration::from_secs(issued.max(0) as u64)),
        )
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

#[test]
fn the_server_certificate_is_issued_again_each_day() {
    let pem = crate::trust::Authority::generate_pem().unwrap();
    let authorities = Arc::new(Authorities {
        earlier: Vec::new(),
        current: crate::trust::Authority::from_pem(&pem).unwrap(),
    });
    let began = Instant::now();
    let renewing = SelfRenewing {
        current: Mutex::new((began, certified_key(&authorities, &[]).unwrap())),
        authorities,
        hosts: Vec::new(),
    };
    let [first, same, next] = [0, 23, 25]
        .map(|hours| renewing.at(began + Duration::from_secs(hours * 3_600)).cert[0].clone());
    assert!(first == same && same != next);
}
