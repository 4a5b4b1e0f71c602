//! The error of operations on keys and certificates.

/// Why a key or a certificate cannot be made or used.
#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    /// Generating, parsing or signing has failed.
    #[error("unusable key or certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    /// The text does not have the PEM section that it should.
    #[error("unusable PEM text: {0}")]
    Pem(#[from] rustls::pki_types::pem::Error),
    /// The certificate is missing, or lacks something that a hub puts into all of its own.
    #[error("the certificate is not one that a towline hub issues")]
    NotIssuedByHub,
}
