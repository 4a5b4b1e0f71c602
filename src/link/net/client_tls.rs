//! A caller's side of TLS: it trusts one CA, which it knows by fingerprint.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, OtherError, RootCertStore, SignatureScheme};

use super::{ALPN_HTTP2, WebCa, provider};
use crate::trust::{self, Fingerprint, HUB_NAME, PrivateKey};

#[derive(Clone)]
pub struct Credentials(pub(super) Arc<ClientConfig>);

impl Credentials {
    /// `identity` is a certificate in PEM, with its key. Only enrolment does without.
    pub fn new(
        authority: Fingerprint,
        identity: Option<(&str, &PrivateKey)>,
    ) -> anyhow::Result<Self> {
        let verifier = PinnedAuthority {
            authority,
            algorithms: provider().signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some((certificate, key)) => builder.with_client_auth_cert(
                vec![trust::certificate_from_pem(certificate)?],
                key.der()?,
            )?,
            None => builder.with_no_client_auth(),
        };
        // TLS 1.2 and HTTP/1.1 are offered only so that a box which speaks nothing else shows its certificate.
        config.alpn_protocols = vec![ALPN_HTTP2.to_vec(), b"http/1.1".to_vec()];
        Ok(Self(Arc::new(config)))
    }
}

/// For what stands between us and the hub. `SSL_CERT_FILE` and `SSL_CERT_DIR` replace the system's CAs.
pub(super) fn trusting_the_system(also: &WebCa) -> Result<Arc<ClientConfig>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.add_parsable_certificates(also.0.iter().cloned());
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(
        builder.with_root_certificates(roots).with_no_client_auth(),
    ))
}

/// Why the other end was not accepted as the hub.
#[derive(Debug, Clone, thiserror::Error)]
pub enum UntrustedHub {
    #[error(
        "its certificate comes from \"{0}\", not from the CA that we trust: it is another hub, or that CA is retired"
    )]
    AnotherHub(String),
    #[error(
        "its certificate comes from \"{0}\", not from the CA that we trust: something on the way intercepts TLS; \
         start the hub with --web-listen behind an ingress, and dial that as wss://HOST"
    )]
    Intercepted(String),
    #[error(
        "its certificate is valid from {from} to {to}, and this machine's clock says {today}: set the clock"
    )]
    Clock {
        from: String,
        to: String,
        today: String,
    },
}

impl From<UntrustedHub> for rustls::Error {
    fn from(distrust: UntrustedHub) -> Self {
        Self::InvalidCertificate(rustls::CertificateError::Other(OtherError(Arc::new(
            distrust,
        ))))
    }
}

impl UntrustedHub {
    pub(super) fn within(error: &std::io::Error) -> Option<Self> {
        match error.get_ref()?.downcast_ref()? {
            rustls::Error::InvalidCertificate(rustls::CertificateError::Other(other)) => {
                other.0.downcast_ref().cloned()
            }
            _ => None,
        }
    }
}

#[derive(Debug)]
struct PinnedAuthority {
    authority: Fingerprint,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for PinnedAuthority {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _dialled: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let authority = chain
            .iter()
            .find(|certificate| Fingerprint::of(certificate) == self.authority);
        let mut roots = RootCertStore::empty();
        let parsed = ParsedCertificate::try_from(leaf);
        let name = ServerName::try_from(HUB_NAME)
            .map_err(|error| rustls::Error::General(error.to_string()))?;
        let is_a_hub = parsed
            .as_ref()
            .is_ok_and(|leaf| verify_server_name(leaf, &name).is_ok());
        let foreign = || {
            (if is_a_hub {
                UntrustedHub::AnotherHub
            } else {
                UntrustedHub::Intercepted
            })(trust::issuer_of(leaf))
        };
        roots.add(authority.ok_or_else(foreign)?.clone())?;
        let seconds = now.as_secs() as i64;
        if let Some(validity) =
            trust::validity_of(leaf).filter(|validity| !validity.contains(&seconds))
        {
            let date = |seconds| {
                jiff::Timestamp::from_second(seconds)
                    .unwrap_or_default()
                    .strftime("%F")
                    .to_string()
            };
            return Err(UntrustedHub::Clock {
                from: date(*validity.start()),
                to: date(*validity.end()),
                today: date(seconds),
            }
            .into());
        }
        let leaf = parsed?;
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, chain, now, self.algorithms.all)?;
        verify_server_name(&leaf, &name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::Error::General(
            "a hub speaks only TLS 1.3".to_owned(),
        ))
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
