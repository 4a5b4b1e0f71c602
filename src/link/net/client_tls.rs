//! A caller's side of the hub's TLS. It trusts one CA, which it knows by its fingerprint.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, OtherError, RootCertStore,
    SignatureScheme,
};
use tokio_rustls::TlsConnector;

use super::crypto::{ALPN_HTTP2, TlsConfigError, provider};
use crate::trust::{self, Fingerprint, HUB_NAME, PrivateKey};

/// What a caller needs to recognise its hub, and to prove who it is.
#[derive(Clone)]
pub struct HubCredentials(Arc<ClientConfig>);

impl HubCredentials {
    /// `authority` is the fingerprint of the hub's CA. `identity` is the caller's certificate in
    /// PEM, with its key. A caller without one can do little more than enrol.
    pub fn new(
        authority: Fingerprint,
        identity: Option<(&str, &PrivateKey)>,
    ) -> Result<Self, TlsConfigError> {
        let verifier = HubVerifier {
            authority,
            algorithms: provider().signature_verification_algorithms,
        };
        // A hub speaks only TLS 1.3 and HTTP/2. TLS 1.2 and HTTP/1.1 are offered too, so that an
        // intercepting proxy which speaks nothing else shows its certificate, and can be named.
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some((certificate_pem, key)) => {
                let chain = vec![trust::certificate_from_pem(certificate_pem)?];
                builder.with_client_auth_cert(chain, key.der()?)?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![ALPN_HTTP2.to_vec(), b"http/1.1".to_vec()];
        Ok(Self(Arc::new(config)))
    }

    pub(super) fn connector(&self) -> TlsConnector {
        TlsConnector::from(self.0.clone())
    }
}

/// Why the other end was not accepted as the hub.
#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum UntrustedHub {
    /// The certificate is a towline hub's, from a CA other than the trusted one.
    #[error(
        "its certificate comes from \"{issuer}\", not from the CA that we trust: \
         it is another hub, or that CA is retired"
    )]
    AnotherHub { issuer: String },

    /// The certificate is not a towline hub's at all.
    #[error(
        "its certificate comes from \"{issuer}\", not from the CA that we trust: \
         something on the way intercepts TLS; \
         start the hub with --web-listen behind an ingress, and dial that as wss://HOST"
    )]
    Intercepted { issuer: String },

    /// The hub renews its certificate every day, so the fault is with the caller's clock.
    #[error(
        "its certificate is valid from {from} to {to}, and this machine's clock says {today}: \
         set the clock"
    )]
    WrongClock {
        from: String,
        to: String,
        today: String,
    },
}

impl From<UntrustedHub> for rustls::Error {
    fn from(reason: UntrustedHub) -> Self {
        Self::InvalidCertificate(CertificateError::Other(OtherError(Arc::new(reason))))
    }
}

impl UntrustedHub {
    /// Finds the reason again in the error of a failed handshake. `None` if that had another cause.
    pub fn find_in(error: &io::Error) -> Option<Self> {
        let tls_error = error.get_ref()?.downcast_ref::<rustls::Error>()?;
        let rustls::Error::InvalidCertificate(CertificateError::Other(other)) = tls_error else {
            return None;
        };
        other.0.downcast_ref().cloned()
    }
}

/// Accepts a certificate for [`HUB_NAME`] from the CA with one fingerprint, whatever was dialled.
#[derive(Debug)]
struct HubVerifier {
    authority: Fingerprint,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for HubVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _dialled_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let hub_name = ServerName::try_from(HUB_NAME)
            .map_err(|error| rustls::Error::General(error.to_string()))?;

        // The hub sends its CAs in the chain, so the fingerprint is enough to find the trusted one.
        let authority = chain
            .iter()
            .find(|certificate| Fingerprint::of(certificate) == self.authority)
            .ok_or_else(|| diagnose_unknown_issuer(leaf, &hub_name))?;
        let mut roots = RootCertStore::empty();
        roots.add(authority.clone())?;

        check_clock(leaf, now)?;
        let leaf = ParsedCertificate::try_from(leaf)?;
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, chain, now, self.algorithms.all)?;
        verify_server_name(&leaf, &hub_name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _message: &[u8],
        _certificate: &CertificateDer<'_>,
        _signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let message = "a hub speaks only TLS 1.3";
        Err(rustls::Error::General(message.to_owned()))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Tells another hub from an intercepting proxy, by whether the certificate has the hub's name.
fn diagnose_unknown_issuer(leaf: &CertificateDer<'_>, hub_name: &ServerName<'_>) -> UntrustedHub {
    let issuer = trust::issuer_of(leaf);
    let is_of_a_hub = ParsedCertificate::try_from(leaf)
        .is_ok_and(|parsed| verify_server_name(&parsed, hub_name).is_ok());
    if is_of_a_hub {
        UntrustedHub::AnotherHub { issuer }
    } else {
        UntrustedHub::Intercepted { issuer }
    }
}

/// Checks the certificate's dates before rustls does, to give an error that names the remedy.
fn check_clock(leaf: &CertificateDer<'_>, now: UnixTime) -> Result<(), UntrustedHub> {
    let now = now.as_secs() as i64;
    match trust::validity_of(leaf) {
        Some(validity) if !validity.contains(&now) => Err(UntrustedHub::WrongClock {
            from: format_date(*validity.start()),
            to: format_date(*validity.end()),
            today: format_date(now),
        }),
        _ => Ok(()),
    }
}

fn format_date(unix_seconds: i64) -> String {
    let time = jiff::Timestamp::from_second(unix_seconds).unwrap_or_default();
    time.strftime("%F").to_string()
}
