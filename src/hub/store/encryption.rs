//! Encryption at rest: a format byte, a random nonce, then AES-256-GCM over JSON.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use aws_lc_rs::rand::{SecureRandom, SystemRandom};
use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_model::Digest;

use super::{Error, Result};

const FORMAT: u8 = 1;

pub struct DataKey(LessSafeKey, hmac::Key);

impl DataKey {
    /// `None` unless it is 32 bytes long.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let naming = hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, bytes),
            b"towline digests",
        );
        Some(Self(
            LessSafeKey::new(UnboundKey::new(&AES_256_GCM, bytes).ok()?),
            hmac::Key::new(hmac::HMAC_SHA256, naming.as_ref()),
        ))
    }

    /// Keyed, so that a database which leaks alone confirms no guess at a password.
    pub(super) fn digest(&self, bytes: &[u8]) -> Digest {
        Digest::of(hmac::sign(&self.1, bytes).as_ref())
    }

    /// `row` is authenticated too, so that one row's content cannot be moved to another.
    pub(super) fn seal(&self, row: &str, value: &impl Serialize) -> Result<Vec<u8>> {
        self.seal_bytes(row, serde_json::to_vec(value)?)
    }

    pub(super) fn seal_bytes(&self, row: &str, mut data: Vec<u8>) -> Result<Vec<u8>> {
        let mut nonce = [0; NONCE_LEN];
        SystemRandom::new()
            .fill(&mut nonce)
            .and_then(|()| {
                self.0.seal_in_place_append_tag(
                    Nonce::assume_unique_for_key(nonce),
                    Aad::from(row),
                    &mut data,
                )
            })
            .map_err(|_| Error::Unreadable(format!("{row} cannot be encrypted")))?;
        Ok([&[FORMAT][..], &nonce, &data].concat())
    }

    pub(super) fn open<T: DeserializeOwned>(&self, row: &str, mut sealed: Vec<u8>) -> Result<T> {
        let Some(([FORMAT, nonce @ ..], data)) =
            sealed.split_first_chunk_mut::<{ 1 + NONCE_LEN }>()
        else {
            return Err(Error::Unreadable(row.to_owned()));
        };
        let json = self
            .0
            .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(row), data);
        Ok(serde_json::from_slice(
            json.map_err(|_| Error::WrongKey(row.to_owned()))?,
        )?)
    }
}
