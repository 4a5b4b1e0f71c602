//! The digests by which a registry names its content.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest;
use serde::Deserialize;
use towline_model::Digest;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Algorithm {
    Sha256,
    Sha384,
    Sha512,
}

impl Algorithm {
    const ALL: [Self; 3] = [Self::Sha256, Self::Sha384, Self::Sha512];

    fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "sha256",
            Self::Sha384 => "sha384",
            Self::Sha512 => "sha512",
        }
    }

    fn function(self) -> &'static digest::Algorithm {
        match self {
            Self::Sha256 => &digest::SHA256,
            Self::Sha384 => &digest::SHA384,
            Self::Sha512 => &digest::SHA512,
        }
    }
}

/// A digest such as `sha512:HEX`. Unlike a [`Digest`], it need not be SHA-256.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct ContentDigest {
    algorithm: Algorithm,
    hex: String,
}

/// The text is not a digest of a known algorithm.
#[derive(Debug, thiserror::Error)]
#[error("not a SHA-256, SHA-384 or SHA-512 digest")]
pub struct InvalidDigest;

impl ContentDigest {
    /// Fails unless this is the digest of `content`.
    pub fn verify(&self, content: &[u8]) -> Result<(), super::Error> {
        let actual = Self {
            algorithm: self.algorithm,
            hex: hex::encode(digest::digest(self.algorithm.function(), content)),
        };
        if actual != *self {
            return Err(super::Error::WrongDigest {
                expected: self.clone(),
                actual,
            });
        }
        Ok(())
    }

    /// Returns `None` if this has another algorithm.
    pub fn as_sha256(&self) -> Option<Digest> {
        self.to_string().parse().ok()
    }
}

impl From<Digest> for ContentDigest {
    fn from(sha256: Digest) -> Self {
        Self {
            algorithm: Algorithm::Sha256,
            hex: sha256.hex(),
        }
    }
}

impl FromStr for ContentDigest {
    type Err = InvalidDigest;

    fn from_str(text: &str) -> Result<Self, InvalidDigest> {
        let (name, digits) = text.split_once(':').ok_or(InvalidDigest)?;
        let known = Algorithm::ALL
            .into_iter()
            .find(|known| known.name() == name);
        let algorithm = known.ok_or(InvalidDigest)?;
        match hex::decode(digits) {
            Ok(bytes) if bytes.len() == algorithm.function().output_len() => Ok(Self {
                algorithm,
                hex: hex::encode(bytes),
            }),
            _ => Err(InvalidDigest),
        }
    }
}

impl TryFrom<String> for ContentDigest {
    type Error = InvalidDigest;

    fn try_from(text: String) -> Result<Self, InvalidDigest> {
        text.parse()
    }
}

impl fmt::Display for ContentDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.algorithm.name(), self.hex)
    }
}
