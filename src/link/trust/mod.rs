//! The hub's certificate authority, the keys that it certifies, join tokens, and the keys of bundles.

mod authority;
mod encryption;
mod operator_config;
mod peer;
mod signing;
mod token;

pub use authority::{Authorities, Authority, HUB_NAME, ServerIdentity};
use aws_lc_rs::rand::{SecureRandom, SystemRandom};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
pub use encryption::{AGE_MAGIC, DecryptionKey, Recipient, encrypt, locking, unlocking};
pub use operator_config::OperatorConfig;
pub use peer::{Peer, PeerRole, issuer_of, validity_of};
use rcgen::{
    CertificateParams, CertificateSigningRequestParams, KeyPair, PublicKeyData, SigningKey,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
pub use signing::{BundleKey, Signature, Signer};
pub use token::JoinToken;
use towline_model::Sensitive;

/// The SHA-256 of a certificate, or of a public key's SubjectPublicKeyInfo.
pub type Fingerprint = towline_model::Digest;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("unusable key or certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("unusable PEM text: {0}")]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error("the certificate is not one that a towline hub issues")]
    Foreign,
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new()
        .fill(&mut bytes)
        .expect("the operating system gives random bytes");
    bytes
}

pub fn random_id() -> String {
    hex::encode(random::<16>())
}

pub fn certificate_from_pem(pem: &str) -> Result<CertificateDer<'static>, Error> {
    Ok(CertificateDer::from_pem_slice(pem.as_bytes())?)
}

/// The hub sends an agent's certificate together with that of the CA which the agent is to trust from then on.
pub fn authority_after(certificate_pem: &str) -> Option<Fingerprint> {
    Some(Fingerprint::of(
        &CertificateDer::pem_slice_iter(certificate_pem.as_bytes())
            .nth(1)?
            .ok()?,
    ))
}

/// The curve is named, because rcgen's default is another one.
fn generate_key() -> Result<KeyPair, Error> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

/// An ECDSA P-256 key, in PEM.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct PrivateKey(Sensitive<String>);

impl PrivateKey {
    pub fn generate() -> Result<Self, Error> {
        Ok(Self(Sensitive::new(generate_key()?.serialize_pem())))
    }

    pub fn pem(&self) -> &str {
        self.0.expose()
    }

    pub fn der(&self) -> Result<PrivateKeyDer<'static>, Error> {
        Ok(PrivateKeyDer::from_pem_slice(self.0.expose().as_bytes())?)
    }

    pub fn public(&self) -> Result<PublicKey, Error> {
        Ok(PublicKey(
            KeyPair::from_pem(self.0.expose())?.subject_public_key_info(),
        ))
    }

    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(KeyPair::from_pem(self.0.expose())?.sign(message)?)
    }

    pub fn signing_request(&self) -> Result<Vec<u8>, Error> {
        Ok(CertificateParams::default()
            .serialize_request(&KeyPair::from_pem(self.0.expose())?)?
            .der()
            .to_vec())
    }
}

/// A SubjectPublicKeyInfo, in DER.
#[derive(Debug, Clone)]
pub struct PublicKey(Vec<u8>);

impl PublicKey {
    /// Checks the request's signature, and drops the names and rights that it asks for.
    pub fn from_signing_request(der: &[u8]) -> Result<Self, Error> {
        Ok(Self(
            CertificateSigningRequestParams::from_der(&der.into())?
                .public_key
                .subject_public_key_info(),
        ))
    }

    pub fn from_der(der: Vec<u8>) -> Self {
        Self(der)
    }

    pub fn der(&self) -> &[u8] {
        &self.0
    }

    pub fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};
        SubjectPublicKeyInfo::from_der(&self.0).is_ok_and(|(_, info)| {
            UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &info.subject_public_key.data)
                .verify(message, signature)
                .is_ok()
        })
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_certificate_says_what_the_hub_chose_and_not_what_was_asked_for() {
        let authority = Authority::from_pem(&Authority::generate_pem().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let mut greedy = CertificateParams::new([HUB_NAME.to_owned()]).unwrap();
        greedy
            .distinguished_name
            .push(rcgen::DnType::OrganizationalUnitName, "operator");
        let public =
            PublicKey::from_signing_request(greedy.serialize_request(&key).unwrap().der()).unwrap();

        let pem = authority
            .certify(
                PeerRole::Agent,
                "shop-17",
                &public,
                Duration::from_secs(100),
            )
            .unwrap();
        let peer = Peer::from_certificate(&certificate_from_pem(&pem).unwrap()).unwrap();
        assert_eq!(
            (peer.role, peer.name.as_str()),
            (PeerRole::Agent, "shop-17")
        );
        assert_eq!(
            peer.key.fingerprint(),
            Fingerprint::of(&key.subject_public_key_info())
        );
        assert_eq!(
            (
                peer.is_half_spent(peer.expires - 51),
                peer.is_half_spent(peer.expires - 50)
            ),
            (false, true)
        );
    }

    #[test]
    fn a_signature_holds_for_its_key_and_message_alone() {
        let [key, other] = [(); 2].map(|()| PrivateKey::generate().unwrap());
        let signature = key.sign(b"receipt").unwrap();
        assert!(key.public().unwrap().has_signed(b"receipt", &signature));
        assert!(!key.public().unwrap().has_signed(b"deceit", &signature));
        assert!(!other.public().unwrap().has_signed(b"receipt", &signature));
    }

    #[test]
    fn a_request_must_be_signed_by_its_key() {
        let mut request = PrivateKey::generate().unwrap().signing_request().unwrap();
        *request.last_mut().unwrap() ^= 1;
        assert!(PublicKey::from_signing_request(&request).is_err());
    }
}
