//! Encryption at rest. A sealed value is a format byte, a random nonce, and then JSON or other bytes,
//! encrypted with AES-256-GCM.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac::{self, HMAC_SHA256};
use aws_lc_rs::rand::{SecureRandom, SystemRandom};
use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_model::Digest;

use super::{Error, Result};

const SEALED_FORMAT: u8 = 1;
const HEADER_BYTES: usize = 1 + NONCE_LEN;
/// The digest key is the HMAC of this text under the data key.
const DIGEST_KEY_CONTEXT: &[u8] = b"towline digests";

/// The key in `keys/data.key`, which encrypts the `sealed` columns.
pub struct DataKey {
    cipher: LessSafeKey,
    digest_key: hmac::Key,
}

impl DataKey {
    /// Returns `None` unless there are exactly 32 bytes.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let cipher_key = UnboundKey::new(&AES_256_GCM, bytes).ok()?;
        let derived = hmac::sign(&hmac::Key::new(HMAC_SHA256, bytes), DIGEST_KEY_CONTEXT);
        Some(Self {
            cipher: LessSafeKey::new(cipher_key),
            digest_key: hmac::Key::new(HMAC_SHA256, derived.as_ref()),
        })
    }

    /// Returns a digest that depends on the key. Someone who has only the database therefore cannot
    /// use it to test a guess at a password in the content.
    pub(super) fn keyed_digest(&self, bytes: &[u8]) -> Digest {
        Digest::of(hmac::sign(&self.digest_key, bytes).as_ref())
    }

    /// Encrypts a value. `label` names its row and is authenticated too, so that one row's content
    /// cannot be moved to another.
    pub(super) fn seal(&self, label: &str, value: &impl Serialize) -> Result<Vec<u8>> {
        self.seal_bytes(label, serde_json::to_vec(value)?)
    }

    /// Works like [`Self::seal`], for bytes that are encoded already.
    pub(super) fn seal_bytes(&self, label: &str, mut data: Vec<u8>) -> Result<Vec<u8>> {
        let failed = |_| Error::Unreadable(format!("{label} cannot be encrypted"));

        let mut nonce_bytes = [0; NONCE_LEN];
        SystemRandom::new().fill(&mut nonce_bytes).map_err(failed)?;
        let nonce = Nonce::assume_unique_for_key(nonce_bytes);
        self.cipher
            .seal_in_place_append_tag(nonce, Aad::from(label), &mut data)
            .map_err(failed)?;
        Ok([&[SEALED_FORMAT][..], &nonce_bytes, &data].concat())
    }

    /// Decrypts a value that was sealed under the same `label`.
    pub(super) fn unseal<T: DeserializeOwned>(&self, label: &str, sealed: Vec<u8>) -> Result<T> {
        Ok(serde_json::from_slice(&self.unseal_bytes(label, sealed)?)?)
    }

    /// Undoes [`Self::seal_bytes`].
    pub(super) fn unseal_bytes(&self, label: &str, mut sealed: Vec<u8>) -> Result<Vec<u8>> {
        let Some(([SEALED_FORMAT, nonce_bytes @ ..], ciphertext)) =
            sealed.split_first_chunk_mut::<HEADER_BYTES>()
        else {
            return Err(Error::Unreadable(label.to_owned()));
        };
        let nonce = Nonce::assume_unique_for_key(*nonce_bytes);
        let plain = self
            .cipher
            .open_in_place(nonce, Aad::from(label), ciphertext)
            .map_err(|_| Error::WrongKey(label.to_owned()))?;
        let end = HEADER_BYTES + plain.len();
        sealed.truncate(end);
        sealed.drain(..HEADER_BYTES);
        Ok(sealed)
    }
}
