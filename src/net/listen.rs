//! The hub's side of TLS.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt, stream};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig, SignatureScheme};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::{ALPN_HTTP2, provider};
use crate::trust::{self, Authority};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 4_096;
const REISSUE_AFTER: Duration = Duration::from_secs(86_400);

/// `hosts` go in the certificate for clients, such as grpcurl, that check the name they dialled.
pub fn server_config(authority: Arc<Authority>, hosts: Vec<String>) -> anyhow::Result<ServerConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(authority.certificate().clone())?;
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?;
    let current = Mutex::new((Instant::now(), certified_key(&authority, &hosts)?));
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(Arc::new(OptionalAndTimeless(verifier)))
        .with_cert_resolver(Arc::new(SelfRenewing { authority, hosts, current }));
    config.alpn_protocols = vec![ALPN_HTTP2.to_vec()];
    // Every connection proves its key afresh.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

/// Connections that have finished their handshake. One that stalls delays no other.
pub fn accept(listener: TcpListener, config: ServerConfig) -> impl Stream<Item = TlsStream<TcpStream>> {
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let sockets = stream::unfold(listener, |listener| async {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => return Some((socket, listener)),
                Err(error) => {
                    // Mostly a shortage of file descriptors, which passes.
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    });
    let handshake = move |socket: TcpStream| {
        _ = socket.set_nodelay(true);
        tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket))
    };
    sockets.map(handshake).buffer_unordered(MAX_HANDSHAKES).filter_map(|result| async {
        result.ok()?.inspect_err(|error| tracing::debug!("a TLS handshake failed: {error}")).ok()
    })
}

fn certified_key(authority: &Authority, hosts: &[String]) -> anyhow::Result<Arc<CertifiedKey>> {
    let identity = authority.server_identity(hosts)?;
    Ok(Arc::new(CertifiedKey::from_der(identity.chain, identity.key, &provider())?))
}

struct SelfRenewing {
    authority: Arc<Authority>,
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
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if current.0.elapsed() > REISSUE_AFTER {
            match certified_key(&self.authority, &self.hosts) {
                Ok(key) => *current = (Instant::now(), key),
                Err(error) => tracing::error!("cannot renew the hub's certificate: {error:#}"),
            }
        }
        Some(current.1.clone())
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
        let issued = *trust::validity_of(leaf).ok_or(rustls::CertificateError::BadEncoding)?.start();
        self.0.verify_client_cert(leaf, chain, UnixTime::since_unix_epoch(Duration::from_secs(issued.max(0) as u64)))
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
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
