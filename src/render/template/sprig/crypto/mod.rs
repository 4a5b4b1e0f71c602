//! Keys, certificates, password hashes and AES.

mod certificates;
mod keys;
mod passwords;

use aes::Aes256;
use aes::cipher::block_padding::{NoPadding, Pkcs7};
use aes::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use aws_lc_rs::rsa::KeySize;
use base64::prelude::{BASE64_STANDARD, Engine};
use certificates::{Certificate, Request};
use keys::Key;

use super::encodings::decode_base64;
use crate::template::{Error, Function, List, Result, Text, function};

pub static FUNCTIONS: &[Function] = &[
    function!("genPrivateKey", |kind: &Text| keys::generate(kind)?),
    function!("genCA", |name: &Text, days: i64| Request::authority(
        name, days
    )
    .issue(&Key::rsa(KeySize::Rsa2048)?, None)?),
    function!("genCAWithKey", |name: &Text, days: i64, key: &Text| {
        Request::authority(name, days).issue(&Key::parse(key)?, None)?
    }),
    function!(
        "genSelfSignedCert",
        |name: &Text, addresses: &List, hosts: &List, days: i64| {
            Request::leaf(name, addresses, hosts, days)?
                .issue(&Key::rsa(KeySize::Rsa2048)?, None)?
        }
    ),
    function!(
        "genSelfSignedCertWithKey",
        |name: &Text, addresses: &List, hosts: &List, days: i64, key: &Text| {
            Request::leaf(name, addresses, hosts, days)?.issue(&Key::parse(key)?, None)?
        }
    ),
    function!(
        "genSignedCert",
        |name: &Text, addresses: &List, hosts: &List, days: i64, issuer: Certificate| {
            Request::leaf(name, addresses, hosts, days)?
                .issue(&Key::rsa(KeySize::Rsa2048)?, Some(issuer))?
        }
    ),
    function!(
        "genSignedCertWithKey",
        |name: &Text,
         addresses: &List,
         hosts: &List,
         days: i64,
         issuer: Certificate,
         key: &Text| {
            Request::leaf(name, addresses, hosts, days)?.issue(&Key::parse(key)?, Some(issuer))?
        }
    ),
    function!("buildCustomCert", |certificate: &Text, key: &Text| {
        let decode = |text, what| {
            decode_base64(text).map_err(|_| Error::new(format!("unable to decode base64 {what}")))
        };
        Certificate {
            pem: decode(certificate, "certificate")?.into(),
            key: decode(key, "private key")?.into(),
        }
        .checked()?
    }),
    function!("bcrypt", |password: &Text| passwords::bcrypt(password)?),
    function!(
        "htpasswd",
        |user: &Text, password: &Text| match user.contains(&b':') {
            true => [b"invalid username: ", &**user].concat(),
            false => [user, &b":"[..], passwords::bcrypt(password)?.as_bytes()].concat(),
        }
    ),
    function!(
        "derivePassword",
        |counter: u32, kind: &Text, password: &Text, user: &Text, site: &Text| {
            passwords::derive(counter, kind, password, user, site)?
        }
    ),
    function!(
        "encryptAES",
        |password: &Text, text: &Text| if text.is_empty() {
            String::new()
        } else {
            encrypt(password, text)
        }
    ),
    function!(
        "decryptAES",
        |password: &Text, text: &Text| if text.is_empty() {
            Vec::new()
        } else {
            decrypt(password, text)?
        }
    ),
];

/// Sprig derives nothing: the password, cut or filled with zeros, is the key.
fn aes_key(password: &[u8]) -> [u8; 32] {
    std::array::from_fn(|index| password.get(index).copied().unwrap_or(0))
}

fn encrypt(password: &[u8], text: &[u8]) -> String {
    let vector: [u8; 16] = rand::random();
    let encrypted = cbc::Encryptor::<Aes256>::new(&aes_key(password).into(), &vector.into())
        .encrypt_padded_vec::<Pkcs7>(text);
    BASE64_STANDARD.encode([&vector[..], &encrypted].concat())
}

/// As in Sprig, only the last byte of the padding is read.
fn decrypt(password: &[u8], text: &[u8]) -> Result<Vec<u8>> {
    let bytes = decode_base64(text).map_err(Error::new)?;
    let decrypted = bytes
        .split_first_chunk::<16>()
        .and_then(|(vector, encrypted)| {
            let decryptor = cbc::Decryptor::<Aes256>::new(&aes_key(password).into(), vector.into());
            let mut plain = decryptor.decrypt_padded_vec::<NoPadding>(encrypted).ok()?;
            plain.truncate(plain.len().checked_sub((*plain.last()?).into())?);
            Some(plain)
        });
    decrypted.ok_or_else(|| Error::new("the text was not encrypted with this password"))
}
