//! The TLS settings that the hub and its callers share.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};

/// The ALPN name of HTTP/2, which gRPC runs on.
pub(super) const ALPN_HTTP2: &[u8] = b"h2";

/// Chooses the cryptography for the libraries that take rustls's default, such as the Kubernetes
/// client. Call it before anything uses TLS.
pub fn install_crypto() {
    // An error means only that a default is installed already.
    _ = aws_lc_rs::default_provider().install_default();
}

/// The cryptography of every TLS configuration that this module makes.
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

/// Why keys and certificates do not make a TLS configuration.
#[derive(Debug, thiserror::Error)]
pub enum TlsConfigError {
    /// A key or a certificate cannot be read or issued.
    #[error(transparent)]
    Trust(#[from] crate::trust::TrustError),
    /// rustls refuses them, as it does a key that is not the certificate's.
    #[error(transparent)]
    Refused(#[from] rustls::Error),
    /// The CAs cannot be used to check callers.
    #[error(transparent)]
    Verifier(#[from] rustls::server::VerifierBuilderError),
}
