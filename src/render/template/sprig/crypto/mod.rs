//! The functions for keys, certificates, password hashes and encryption.
//!
//! `keys` makes and reads private keys, and `request` issues certificates for them, which a
//! template holds as a `certificate`. Both write ASN.1 with the helpers in `der`. `passwords` and
//! `encryption` stand alone, and `cost` says what the slow operations count as against the limits.

mod certificate;
mod cost;
mod der;
mod encryption;
mod keys;
mod passwords;
mod request;

use certificate::Certificate;
use keys::PrivateKey;
use request::CertificateRequest;

use crate::template::{Function, List, Text, functions};

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "genPrivateKey"(algorithm: &Text) => keys::generate_pem(algorithm)?,

    "genCA"(name: &Text, days: i64) => {
        CertificateRequest::for_ca(name, days).self_sign(&PrivateKey::for_certificate()?)?
    },
    "genCAWithKey"(name: &Text, days: i64, key: &Text) => {
        CertificateRequest::for_ca(name, days).self_sign(&PrivateKey::from_pem(key)?)?
    },
    "genSelfSignedCert"(name: &Text, ips: &List, hosts: &List, days: i64) => {
        let request = CertificateRequest::for_leaf(name, ips, hosts, days)?;
        request.self_sign(&PrivateKey::for_certificate()?)?
    },
    "genSelfSignedCertWithKey"(name: &Text, ips: &List, hosts: &List, days: i64, key: &Text) => {
        let request = CertificateRequest::for_leaf(name, ips, hosts, days)?;
        request.self_sign(&PrivateKey::from_pem(key)?)?
    },
    "genSignedCert"(name: &Text, ips: &List, hosts: &List, days: i64, ca: Certificate) => {
        let request = CertificateRequest::for_leaf(name, ips, hosts, days)?;
        request.sign_with_ca(&PrivateKey::for_certificate()?, &ca)?
    },
    "genSignedCertWithKey"(
        name: &Text,
        ips: &List,
        hosts: &List,
        days: i64,
        ca: Certificate,
        key: &Text,
    ) => {
        let request = CertificateRequest::for_leaf(name, ips, hosts, days)?;
        request.sign_with_ca(&PrivateKey::from_pem(key)?, &ca)?
    },
    "buildCustomCert"(certificate: &Text, key: &Text) => {
        Certificate::from_base64(certificate, key)?
    },

    "bcrypt"(password: &Text) => passwords::bcrypt(password)?,
    "htpasswd"(user: &Text, password: &Text) => passwords::htpasswd(user, password)?,
    "derivePassword"(counter: u32, kind: &Text, master: &Text, user: &Text, site: &Text) => {
        passwords::derive(counter, kind, master, user, site)?
    },

    "encryptAES"(password: &Text, plaintext: &Text) => encryption::encrypt(password, plaintext),
    "decryptAES"(password: &Text, ciphertext: &Text) => encryption::decrypt(password, ciphertext)?,
};
