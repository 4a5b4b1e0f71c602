//! Reads facts from X.509 certificates. Nothing here checks a signature; TLS does that.

use std::ops::RangeInclusive;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use towline_model::text::one_line;
use x509_parser::prelude::{FromDer, X509Certificate};

use super::error::TrustError;
use super::keys::Fingerprint;

/// An issuer's name may be a stranger's text, and goes into messages.
const MAX_ISSUER_BYTES: usize = 200;

/// Decodes the first certificate in `pem`.
pub fn certificate_from_pem(pem: &str) -> Result<CertificateDer<'static>, TrustError> {
    Ok(CertificateDer::from_pem_slice(pem.as_bytes())?)
}

/// The fingerprint of the second certificate in `chain_pem`, if there is one.
///
/// The hub sends an agent's new certificate together with that of the CA which the agent is to
/// trust from then on.
pub fn authority_in_chain(chain_pem: &str) -> Option<Fingerprint> {
    let mut certificates = CertificateDer::pem_slice_iter(chain_pem.as_bytes());
    let authority = certificates.nth(1)?.ok()?;
    Some(Fingerprint::of(&authority))
}

/// When a certificate is valid, in Unix seconds. `None` if it cannot be parsed.
pub fn validity_of(der: &[u8]) -> Option<RangeInclusive<i64>> {
    let certificate = parse(der)?;
    let validity = certificate.validity();
    Some(validity.not_before.timestamp()..=validity.not_after.timestamp())
}

/// The name of a certificate's issuer, such as `CN=towline CA 1a2b3c4d`, fit for a message.
pub fn issuer_of(der: &[u8]) -> String {
    match parse(der) {
        Some(certificate) => issuer_name(&certificate),
        None => "an unknown issuer".to_owned(),
    }
}

pub(super) fn issuer_name(certificate: &X509Certificate<'_>) -> String {
    one_line(&certificate.issuer().to_string(), MAX_ISSUER_BYTES)
}

pub(super) fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    let (_rest, certificate) = X509Certificate::from_der(der).ok()?;
    Some(certificate)
}
