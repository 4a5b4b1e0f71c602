//! Join tokens, with which agents enrol. One is written `tl1.<id>.<secret>.<fingerprint>`.

use std::str::FromStr;

use towline_model::{Digest, Invalid, Sensitive};

use super::keys::Fingerprint;
use super::random::random;

/// The first part of a token, which names its format.
const TOKEN_PREFIX: &str = "tl1";

// The sizes of the other three parts, each of which is written in hex.
const ID_BYTES: usize = 6;
const SECRET_BYTES: usize = 16;
const FINGERPRINT_BYTES: usize = 32;

/// A token that lets an agent enrol, and lets it recognise its hub.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JoinToken {
    /// The name of the token in lists and messages. It is not secret.
    pub id: String,
    secret: Sensitive<String>,
    /// The fingerprint of the hub's CA. An agent shows the token only to a hub that has this CA.
    pub authority: Fingerprint,
}

impl JoinToken {
    /// Makes a new random token for the hub that has this CA.
    pub fn generate(authority: Fingerprint) -> Self {
        Self {
            id: hex::encode(random::<ID_BYTES>()),
            secret: Sensitive::new(hex::encode(random::<SECRET_BYTES>())),
            authority,
        }
    }

    /// The digest that is stored in place of the token, which itself never is.
    pub fn hash(&self) -> Digest {
        Digest::of(self.expose().as_bytes())
    }

    /// The token's text, with its secret. It must not be logged.
    pub fn expose(&self) -> String {
        let secret = self.secret.expose();
        let authority = self.authority.hex();
        format!("{TOKEN_PREFIX}.{}.{secret}.{authority}", self.id)
    }
}

impl FromStr for JoinToken {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parts: Vec<&str> = text.trim().split('.').collect();
        if let [TOKEN_PREFIX, id, secret, authority] = parts[..]
            && is_hex_of(id, ID_BYTES)
            && is_hex_of(secret, SECRET_BYTES)
            && is_hex_of(authority, FINGERPRINT_BYTES)
        {
            return Ok(Self {
                id: id.to_owned(),
                secret: Sensitive::new(secret.to_owned()),
                authority: authority.parse()?,
            });
        }
        let message =
            "the join token is not valid: copy the whole line that `towline token create` prints";
        Err(Invalid(message.to_owned()))
    }
}

fn is_hex_of(text: &str, byte_count: usize) -> bool {
    text.len() == 2 * byte_count && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}
