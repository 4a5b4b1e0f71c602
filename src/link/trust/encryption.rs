//! Encryption for a site, in the age format. Its keys are post-quantum, since a bundle on a stick can be kept for years.

use std::io::{BufRead, Read, Write};
use std::str::FromStr;

use age::secrecy::ExposeSecret;
use age::{pq, scrypt};
use serde::{Deserialize, Serialize};
use towline_model::{Invalid, Sensitive};

/// scrypt then takes 64 MiB, which leaves a small machine room for the rest.
const WORK_FACTOR: u8 = 16;
/// What a later version may ask for.
const MAX_WORK_FACTOR: u8 = 20;

/// The public half, written `age1pq1…`.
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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DecryptionKey(Sensitive<String>);

impl DecryptionKey {
    pub fn generate() -> Self {
        Self(Sensitive::new(
            pq::Identity::generate()
                .to_string()
                .expose_secret()
                .to_owned(),
        ))
    }

    fn identity(&self) -> Option<pq::Identity> {
        self.0.expose().parse().ok()
    }

    /// Empty if the key is damaged.
    pub fn recipient(&self) -> String {
        self.identity()
            .map(|identity| identity.to_public().to_string())
            .unwrap_or_default()
    }

    /// `None` if it was encrypted for others.
    pub fn decrypt(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        age::decrypt(&self.identity()?, sealed).ok()
    }

    pub fn lock(&self, passphrase: &str) -> anyhow::Result<Vec<u8>> {
        let mut writer = locking(passphrase, Vec::new())?;
        writer.write_all(self.0.expose().as_bytes())?;
        Ok(writer.finish()?)
    }

    /// `None` if the passphrase is wrong.
    pub fn unlock(locked: &[u8], passphrase: &str) -> Option<Self> {
        Some(Self(Sensitive::new(
            std::io::read_to_string(unlocking(passphrase, locked).ok()?).ok()?,
        )))
    }
}

/// What age's files start with.
pub const AGE_MAGIC: &[u8] = b"age-encryption.org/";

/// Its `finish` must be called.
pub fn locking<W: Write>(
    passphrase: &str,
    output: W,
) -> anyhow::Result<age::stream::StreamWriter<W>> {
    let mut recipient = scrypt::Recipient::new(passphrase.into());
    recipient.set_work_factor(WORK_FACTOR);
    Ok(age::Encryptor::with_recipients([&recipient as _].into_iter())?.wrap_output(output)?)
}

pub fn unlocking<R: BufRead>(passphrase: &str, input: R) -> anyhow::Result<impl Read + use<R>> {
    let mut identity = scrypt::Identity::new(passphrase.into());
    identity.set_max_work_factor(MAX_WORK_FACTOR);
    age::Decryptor::new_buffered(input)?
        .decrypt([&identity as _].into_iter())
        .map_err(|_| anyhow::anyhow!("the passphrase is wrong"))
}

pub fn encrypt(recipients: &[Recipient], plain: &[u8]) -> anyhow::Result<Vec<u8>> {
    let encryptor =
        age::Encryptor::with_recipients(recipients.iter().map(|recipient| &recipient.0 as _))?;
    let mut writer = encryptor.wrap_output(Vec::new())?;
    writer.write_all(plain)?;
    Ok(writer.finish()?)
}
