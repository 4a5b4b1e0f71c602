//! Decides which servers' certificates are trusted, as Go programs such as Helm do.

use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use x509_parser::time::ASN1Time;

/// Whom a client trusts besides the system's CAs, which `SSL_CERT_FILE` and `SSL_CERT_DIR` replace.
#[derive(Default)]
pub struct Trust {
    /// Each is a CA's certificate, or a server's own.
    pub certificates: Vec<CertificateDer<'static>>,
    pub accepts_any_certificate: bool,
}

impl Trust {
    pub(super) fn into_client_config(self) -> Result<ClientConfig, rustls::Error> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let mut trusted = self.certificates;
        if !self.accepts_any_certificate {
            // A machine with no CAs at all can still use plain HTTP or a private CA.
            trusted.extend(rustls_native_certs::load_native_certs().certs);
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());

        let verifier = Verifier {
            trusted,
            roots,
            accepts_any_certificate: self.accepts_any_certificate,
            algorithms: provider.signature_verification_algorithms,
        };
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(config)
    }
}

/// Differs from rustls's own verifier in one way: a server may show one of the trusted certificates
/// itself. rustls refuses that if it is marked as a CA, as those from `openssl req -x509` are.
#[derive(Debug)]
struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    accepts_any_certificate: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.accepts_any_certificate {
            return Ok(ServerCertVerified::assertion());
        }

        let parsed = ParsedCertificate::try_from(leaf)?;
        if self.trusted.iter().any(|trusted| trusted == leaf) {
            check_dates_and_purpose(leaf, now)?;
        } else {
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                chain,
                now,
                algorithms,
            )?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        // "Any certificate" includes those that rustls cannot parse, such as X.509 version 1.
        if self.accepts_any_certificate {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.accepts_any_certificate {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Makes the checks that the search for a chain would have made on the certificate itself.
pub fn check_dates_and_purpose(der: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let (_, certificate) =
        x509_parser::parse_x509_certificate(der).map_err(|_| CertificateError::BadEncoding)?;

    let not_before = unix_time(certificate.validity().not_before);
    let not_after = unix_time(certificate.validity().not_after);
    if now < not_before {
        return Err(CertificateError::NotValidYetContext {
            time: now,
            not_before,
        });
    }
    if now > not_after {
        return Err(CertificateError::ExpiredContext {
            time: now,
            not_after,
        });
    }

    match certificate.extended_key_usage() {
        Ok(None) => Ok(()),
        Ok(Some(usage)) if usage.value.server_auth || usage.value.any => Ok(()),
        _ => Err(CertificateError::InvalidPurpose),
    }
}

fn unix_time(time: ASN1Time) -> UnixTime {
    let seconds = time.timestamp().try_into().unwrap_or(0);
    UnixTime::since_unix_epoch(Duration::from_secs(seconds))
}
