//! The ECDSA P-256 keys of agents and operators. They authenticate TLS, and sign receipts.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use rcgen::{
    CertificateParams, CertificateSigningRequestParams, KeyPair, PublicKeyData, SigningKey,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use towline_model::Sensitive;
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

use super::error::TrustError;

/// The SHA-256 of a certificate, or of a public key's SubjectPublicKeyInfo.
pub type Fingerprint = towline_model::Digest;

/// Makes a P-256 key. The curve is named, because rcgen's default is another one.
pub(super) fn generate_key_pair() -> Result<KeyPair, TrustError> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

/// An ECDSA P-256 key, in PEM. It is parsed when it is used, so a damaged one fails only then.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PrivateKey(Sensitive<String>);

impl PrivateKey {
    /// Makes a new random key.
    pub fn generate() -> Result<Self, TrustError> {
        let pem = generate_key_pair()?.serialize_pem();
        Ok(Self(Sensitive::new(pem)))
    }

    /// The key in PEM. It must not be logged.
    pub fn pem(&self) -> &str {
        self.0.expose()
    }

    /// The key as rustls takes it.
    pub fn der(&self) -> Result<PrivateKeyDer<'static>, TrustError> {
        Ok(PrivateKeyDer::from_pem_slice(self.pem().as_bytes())?)
    }

    /// The public half of the key.
    pub fn public(&self) -> Result<PublicKey, TrustError> {
        Ok(PublicKey(self.key_pair()?.subject_public_key_info()))
    }

    /// Signs `message`, so that [`PublicKey::has_signed`] can check it.
    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>, TrustError> {
        Ok(self.key_pair()?.sign(message)?)
    }

    /// Makes a certificate signing request, in DER. It only proves that the caller has the key,
    /// since the hub chooses everything else in the certificate.
    pub fn signing_request(&self) -> Result<Vec<u8>, TrustError> {
        let request = CertificateParams::default().serialize_request(&self.key_pair()?)?;
        Ok(request.der().to_vec())
    }

    fn key_pair(&self) -> Result<KeyPair, TrustError> {
        Ok(KeyPair::from_pem(self.pem())?)
    }
}

/// A public key, as a SubjectPublicKeyInfo in DER.
#[derive(Debug, Clone)]
pub struct PublicKey(Vec<u8>);

impl PublicKey {
    /// Takes the key from a certificate signing request, after checking the request's signature.
    /// The names and rights that the request asks for are dropped.
    pub fn from_signing_request(der: &[u8]) -> Result<Self, TrustError> {
        let request = CertificateSigningRequestParams::from_der(&der.into())?;
        Ok(Self(request.public_key.subject_public_key_info()))
    }

    /// Wraps a SubjectPublicKeyInfo without checking it.
    pub fn from_der(der: Vec<u8>) -> Self {
        Self(der)
    }

    /// The key's SubjectPublicKeyInfo.
    pub fn der(&self) -> &[u8] {
        &self.0
    }

    /// Whether `signature` is this key's signature of `message`.
    pub fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        let Ok((_rest, info)) = SubjectPublicKeyInfo::from_der(&self.0) else {
            return false;
        };
        UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &info.subject_public_key.data)
            .verify(message, signature)
            .is_ok()
    }

    /// The digest by which the hub knows the key, whichever certificate it is in.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_holds_for_its_key_and_message_alone() {
        let key = PrivateKey::generate().unwrap();
        let other_key = PrivateKey::generate().unwrap();
        let signature = key.sign(b"receipt").unwrap();

        for (case, key, message, expected) in [
            ("the same key and message", &key, "receipt", true),
            ("another message", &key, "deceit", false),
            ("another key", &other_key, "receipt", false),
        ] {
            let public_key = key.public().unwrap();
            let has_signed = public_key.has_signed(message.as_bytes(), &signature);
            assert_eq!(has_signed, expected, "{case}");
        }
    }

    #[test]
    fn a_request_must_be_signed_by_its_key() {
        let mut request = PrivateKey::generate().unwrap().signing_request().unwrap();
        // The signature comes last.
        *request.last_mut().unwrap() ^= 1;
        assert!(PublicKey::from_signing_request(&request).is_err());
    }
}
