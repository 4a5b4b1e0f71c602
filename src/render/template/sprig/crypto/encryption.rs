//! `encryptAES` and `decryptAES`. The ciphertext is the base64 of a random initialisation vector
//! followed by AES-256 in CBC mode. An empty text stays empty in both directions.

use aes::Aes256;
use aes::cipher::block_padding::{NoPadding, Pkcs7};
use aes::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::template::sprig::encodings::decode_base64;
use crate::template::{Error, Result};

const KEY_BYTES: usize = 32;
const IV_BYTES: usize = 16;

/// Implements `encryptAES`.
pub fn encrypt(password: &[u8], plaintext: &[u8]) -> String {
    if plaintext.is_empty() {
        return String::new();
    }
    let iv: [u8; IV_BYTES] = rand::random();
    let encryptor = cbc::Encryptor::<Aes256>::new(&key_from(password).into(), &iv.into());
    let blocks = encryptor.encrypt_padded_vec::<Pkcs7>(plaintext);
    BASE64_STANDARD.encode([&iv[..], &blocks].concat())
}

/// Implements `decryptAES`. Nothing authenticates the text, so a wrong password may give garbage
/// and no error.
pub fn decrypt(password: &[u8], ciphertext: &[u8]) -> Result<Vec<u8>> {
    if ciphertext.is_empty() {
        return Ok(Vec::new());
    }
    let bytes = decode_base64(ciphertext).map_err(Error::new)?;
    decrypt_bytes(password, &bytes)
        .ok_or_else(|| Error::new("the text was not encrypted with this password"))
}

fn decrypt_bytes(password: &[u8], bytes: &[u8]) -> Option<Vec<u8>> {
    let (iv, blocks) = bytes.split_first_chunk::<IV_BYTES>()?;
    let decryptor = cbc::Decryptor::<Aes256>::new(&key_from(password).into(), iv.into());
    let mut plaintext = decryptor.decrypt_padded_vec::<NoPadding>(blocks).ok()?;

    // Sprig takes the length of the padding from its last byte, and does not check the others.
    let padding = usize::from(*plaintext.last()?);
    plaintext.truncate(plaintext.len().checked_sub(padding)?);
    Some(plaintext)
}

/// Sprig does not derive a key. It uses the password itself, cut short or filled with zeros.
fn key_from(password: &[u8]) -> [u8; KEY_BYTES] {
    std::array::from_fn(|index| password.get(index).copied().unwrap_or(0))
}
