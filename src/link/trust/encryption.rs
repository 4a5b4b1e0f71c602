//! Encryption in the age format, for a site's key or with a passphrase.
//!
//! A site's key is post-quantum, because someone can keep a copy of a bundle for years.

use std::io::{self, BufRead, Read, Write};
use std::str::FromStr;

use age::secrecy::ExposeSecret;
use age::stream::StreamWriter;
use age::{Decryptor, Encryptor, pq, scrypt};
use serde::{Deserialize, Serialize};
use towline_model::{Invalid, Sensitive};

/// The bytes that every age file starts with.
pub const AGE_MAGIC: &[u8] = b"age-encryption.org/";

/// The base-2 logarithm of scrypt's cost. It then takes 64 MiB, which a small machine can spare.
const SCRYPT_WORK_FACTOR: u8 = 16;
/// The highest work factor that a file may ask for. It leaves room for a later version.
const MAX_SCRYPT_WORK_FACTOR: u8 = 20;

/// Why something cannot be encrypted or decrypted.
#[derive(Debug, thiserror::Error)]
pub enum EncryptionError {
    /// age refuses the recipients, as it does if there are none.
    #[error(transparent)]
    Recipients(#[from] age::EncryptError),
    /// The encrypted output cannot be written.
    #[error(transparent)]
    Write(#[from] io::Error),
    /// The input does not start with a valid age header.
    #[error(transparent)]
    Header(#[from] age::DecryptError),
    #[error("the passphrase is wrong")]
    WrongPassphrase,
}

/// The public half of a [`DecryptionKey`]. It is written `age1pq1…`.
#[derive(Debug, Clone)]
pub struct Recipient(pq::Recipient);

impl FromStr for Recipient {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.parse()
            .map(Self)
            .map_err(|_| Invalid("the encryption key is not an age recipient".to_owned()))
    }
}

/// A private age key. Each site has one, and a bundle with a passphrase carries its own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DecryptionKey(Sensitive<String>);

impl DecryptionKey {
    /// Makes a new random key.
    pub fn generate() -> Self {
        let text = pq::Identity::generate().to_string();
        Self(Sensitive::new(text.expose_secret().to_owned()))
    }

    /// The text of the key's [`Recipient`]. It is empty if the key is damaged.
    pub fn recipient(&self) -> String {
        self.identity()
            .map(|identity| identity.to_public().to_string())
            .unwrap_or_default()
    }

    /// Decrypts what [`encrypt`] gave. `None` if that was for other keys, or is damaged.
    pub fn decrypt(&self, ciphertext: &[u8]) -> Option<Vec<u8>> {
        age::decrypt(&self.identity()?, ciphertext).ok()
    }

    /// Encrypts the key itself with a passphrase.
    pub fn encrypt_with_passphrase(&self, passphrase: &str) -> Result<Vec<u8>, EncryptionError> {
        let mut writer = passphrase_writer(passphrase, Vec::new())?;
        writer.write_all(self.0.expose().as_bytes())?;
        Ok(writer.finish()?)
    }

    /// Decrypts what [`Self::encrypt_with_passphrase`] gave. `None` if the passphrase is wrong.
    pub fn decrypt_with_passphrase(ciphertext: &[u8], passphrase: &str) -> Option<Self> {
        let reader = passphrase_reader(passphrase, ciphertext).ok()?;
        let text = io::read_to_string(reader).ok()?;
        Some(Self(Sensitive::new(text)))
    }

    fn identity(&self) -> Option<pq::Identity> {
        self.0.expose().parse().ok()
    }
}

/// Encrypts `plaintext` so that the key of any one of `recipients` can decrypt it.
pub fn encrypt(recipients: &[Recipient], plaintext: &[u8]) -> Result<Vec<u8>, EncryptionError> {
    let recipients = recipients
        .iter()
        .map(|recipient| &recipient.0 as &dyn age::Recipient);
    let mut writer = Encryptor::with_recipients(recipients)?.wrap_output(Vec::new())?;
    writer.write_all(plaintext)?;
    Ok(writer.finish()?)
}

/// Returns a writer that encrypts into `output` with a passphrase. The caller must call its
/// `finish`, or the output cannot be decrypted.
pub fn passphrase_writer<W: Write>(
    passphrase: &str,
    output: W,
) -> Result<StreamWriter<W>, EncryptionError> {
    let mut recipient = scrypt::Recipient::new(passphrase.into());
    recipient.set_work_factor(SCRYPT_WORK_FACTOR);
    let recipients = std::iter::once(&recipient as &dyn age::Recipient);
    Ok(Encryptor::with_recipients(recipients)?.wrap_output(output)?)
}

/// Returns a reader that decrypts `input` with a passphrase.
pub fn passphrase_reader<R: BufRead>(
    passphrase: &str,
    input: R,
) -> Result<impl Read + use<R>, EncryptionError> {
    let mut identity = scrypt::Identity::new(passphrase.into());
    identity.set_max_work_factor(MAX_SCRYPT_WORK_FACTOR);
    let identities = std::iter::once(&identity as &dyn age::Identity);
    Decryptor::new_buffered(input)?
        .decrypt(identities)
        .map_err(|_| EncryptionError::WrongPassphrase)
}
