//! The hub's side of its TLS: a certificate that renews itself, and the check of callers'.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{
    ClientHello, NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier,
};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig,
    SignatureScheme,
};

use super::crypto::{ALPN_HTTP2, TlsConfigError, provider};
use crate::trust::{self, Authorities};

/// The age at which the hub's certificate is replaced.
const RENEW_AFTER: Duration = Duration::from_secs(86_400);

/// Makes the hub's TLS configuration. `hosts` go into its certificate, for clients such as grpcurl
/// that check the name which they dialled.
pub fn server_config(
    authorities: Arc<Authorities>,
    hosts: Vec<String>,
) -> Result<ServerConfig, TlsConfigError> {
    let mut roots = RootCertStore::empty();
    for authority in authorities.all() {
        roots.add(authority.certificate().clone())?;
    }
    let standard = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?;
    let certificate = RenewingCertificate::new(authorities, hosts, Instant::now())?;

    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(Arc::new(CallerVerifier { standard }))
        .with_cert_resolver(Arc::new(certificate));
    config.alpn_protocols = vec![ALPN_HTTP2.to_vec()];
    // No session is resumed, so that every connection proves its key afresh.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

/// The hub's certificate. The first handshake after [`RENEW_AFTER`] replaces it.
struct RenewingCertificate {
    authorities: Arc<Authorities>,
    hosts: Vec<String>,
    current: Mutex<IssuedCertificate>,
}

struct IssuedCertificate {
    issued: Instant,
    key: Arc<CertifiedKey>,
}

impl IssuedCertificate {
    fn new(
        authorities: &Authorities,
        hosts: &[String],
        now: Instant,
    ) -> Result<Self, TlsConfigError> {
        let identity = authorities
            .current
            .server_identity(hosts, &authorities.earlier)?;
        let key = CertifiedKey::from_der(identity.chain, identity.key, &provider())?;
        Ok(Self {
            issued: now,
            key: Arc::new(key),
        })
    }
}

impl RenewingCertificate {
    fn new(
        authorities: Arc<Authorities>,
        hosts: Vec<String>,
        now: Instant,
    ) -> Result<Self, TlsConfigError> {
        let first = IssuedCertificate::new(&authorities, &hosts, now)?;
        Ok(Self {
            authorities,
            hosts,
            current: Mutex::new(first),
        })
    }

    /// The certificate to present at `now`. If a renewal fails, the old one serves on.
    fn current_at(&self, now: Instant) -> Arc<CertifiedKey> {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if now - current.issued > RENEW_AFTER {
            match IssuedCertificate::new(&self.authorities, &self.hosts, now) {
                Ok(renewed) => *current = renewed,
                Err(error) => tracing::error!("cannot renew the hub's certificate: {error:#}"),
            }
        }
        current.key.clone()
    }
}

impl ResolvesServerCert for RenewingCertificate {
    fn resolve(&self, _hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current_at(Instant::now()))
    }
}

// rustls requires `Debug`, and the fields hold private keys.
impl fmt::Debug for RenewingCertificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RenewingCertificate")
            .finish_non_exhaustive()
    }
}

/// Checks only that a caller's certificate is from one of the hub's CAs.
///
/// It admits a caller with no certificate, who may enrol, and one with an expired certificate, who
/// may renew it. Each gRPC call must therefore check role, expiry and revocation for itself.
#[derive(Debug)]
struct CallerVerifier {
    standard: Arc<dyn ClientCertVerifier>,
}

impl ClientCertVerifier for CallerVerifier {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        // The certificate is judged as of the moment when it was issued, so it cannot have expired.
        let validity = trust::validity_of(leaf).ok_or(CertificateError::BadEncoding)?;
        let issued_seconds = u64::try_from(*validity.start()).unwrap_or(0);
        let issued = UnixTime::since_unix_epoch(Duration::from_secs(issued_seconds));
        self.standard.verify_client_cert(leaf, chain, issued)
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.standard.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.standard
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.standard
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trust::Authority;

    #[test]
    fn the_hubs_certificate_is_issued_again_each_day() {
        let authorities = Arc::new(Authorities {
            earlier: Vec::new(),
            current: Authority::from_pem(&Authority::generate_pem().unwrap()).unwrap(),
        });
        let start = Instant::now();
        let certificate = RenewingCertificate::new(authorities, Vec::new(), start).unwrap();
        let leaf_after_hours = |hours: u64| {
            let now = start + Duration::from_secs(hours * 3_600);
            certificate.current_at(now).cert[0].clone()
        };

        let first = leaf_after_hours(0);
        assert_eq!(leaf_after_hours(23), first);
        assert_ne!(leaf_after_hours(25), first);
    }
}
