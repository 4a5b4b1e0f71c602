//! Trust in what stands between a caller and the hub, such as an ingress or an HTTPS proxy.
//!
//! TLS with those proves nothing about the hub. The hub's own TLS runs inside it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::{self, PemObject};
use rustls::{ClientConfig, RootCertStore};

use super::crypto::provider;

/// The CAs of `--web-ca`, which are trusted for an ingress or a proxy besides the system's CAs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct WebCa(Arc<[CertificateDer<'static>]>);

/// Why the file of `--web-ca` cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum WebCaError {
    #[error("cannot read --web-ca {}", path.display())]
    Unreadable { path: PathBuf, source: pem::Error },
    #[error("--web-ca {} holds no certificate in PEM", path.display())]
    NoCertificate { path: PathBuf },
}

impl WebCa {
    /// Reads a PEM file, which must have at least one certificate. With no path there are no CAs.
    pub fn read(path: Option<&Path>) -> Result<Self, WebCaError> {
        let Some(path) = path else {
            return Ok(Self::default());
        };
        let certificates: Arc<[CertificateDer]> = CertificateDer::pem_file_iter(path)
            .and_then(|certificates| certificates.collect())
            .map_err(|source| WebCaError::Unreadable {
                path: path.to_owned(),
                source,
            })?;
        if certificates.is_empty() {
            return Err(WebCaError::NoCertificate {
                path: path.to_owned(),
            });
        }
        Ok(Self(certificates))
    }

    /// A TLS configuration that trusts these CAs and the system's. `SSL_CERT_FILE` and
    /// `SSL_CERT_DIR` replace the system's CAs.
    pub(super) fn client_config(&self) -> Result<Arc<ClientConfig>, rustls::Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots.add_parsable_certificates(self.0.iter().cloned());

        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Arc::new(config))
    }
}
