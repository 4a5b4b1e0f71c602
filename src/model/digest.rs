//! SHA-256 digests, which identify charts, image layers and the sources of a revision.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::text::one_line;

const DIGEST_BYTES: usize = 32;
/// In hex this is 40 characters, and a Kubernetes label value may have 63.
const SHORT_DIGEST_BYTES: usize = 20;

/// A SHA-256 digest. It is displayed and serialised as `sha256:<hex>`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest([u8; DIGEST_BYTES]);

/// Computes the [`Digest`] of data that arrives in pieces.
pub struct DigestHasher(aws_lc_rs::digest::Context);

impl Default for DigestHasher {
    fn default() -> Self {
        Self(aws_lc_rs::digest::Context::new(&aws_lc_rs::digest::SHA256))
    }
}

impl DigestHasher {
    /// Adds the next piece of the data.
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// Returns the digest of all the pieces.
    pub fn finish(self) -> Digest {
        let mut digest = [0; DIGEST_BYTES];
        digest.copy_from_slice(self.0.finish().as_ref());
        Digest(digest)
    }
}

impl Digest {
    /// Computes the digest of `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        let mut hasher = DigestHasher::default();
        hasher.update(bytes);
        hasher.finish()
    }

    pub fn as_bytes(&self) -> &[u8; DIGEST_BYTES] {
        &self.0
    }

    /// Returns the digest in hex, without the `sha256:` prefix.
    pub fn hex(&self) -> String {
        hex::encode(self.0)
    }

    /// Returns the first 160 bits in hex, which fit in a Kubernetes label value.
    pub fn short_hex(&self) -> String {
        hex::encode(&self.0[..SHORT_DIGEST_BYTES])
    }
}

impl FromStr for Digest {
    type Err = Invalid;

    /// The `sha256:` prefix is optional, because the indexes of chart repositories leave it out.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let digits = text.strip_prefix("sha256:").unwrap_or(text);
        let mut digest = [0; DIGEST_BYTES];
        hex::decode_to_slice(digits, &mut digest)
            .map_err(|_| Invalid(format!("{:?} is not a SHA-256 digest", one_line(text, 80))))?;
        Ok(Self(digest))
    }
}

impl TryFrom<String> for Digest {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
