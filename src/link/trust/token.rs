//! Join tokens: `tl1.<id>.<secret>.<fingerprint of the hub's CA>`.

use std::str::FromStr;

use towline_model::{Digest, Invalid, Sensitive};

use super::{Fingerprint, random, random_id};

const FORMAT: &str = "tl1";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JoinToken {
    /// Public: it names the token in lists and messages.
    pub id: String,
    secret: Sensitive<String>,
    pub authority: Fingerprint,
}

impl JoinToken {
    pub fn generate(authority: Fingerprint) -> Self {
        Self {
            id: hex::encode(random::<6>()),
            secret: Sensitive::new(random_id()),
            authority,
        }
    }

    /// All that is ever stored of a token.
    pub fn hash(&self) -> Digest {
        Digest::of(self.expose().as_bytes())
    }

    pub fn expose(&self) -> String {
        format!(
            "{FORMAT}.{}.{}.{}",
            self.id,
            self.secret.expose(),
            self.authority.hex()
        )
    }
}

impl FromStr for JoinToken {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_hex = |text: &str, length| {
            text.len() == length && text.bytes().all(|b| b.is_ascii_hexdigit())
        };
        match text.trim().split('.').collect::<Vec<_>>()[..] {
            [FORMAT, id, secret, authority] if is_hex(id, 12) && is_hex(secret, 32) && is_hex(authority, 64) => {
                Ok(Self { id: id.to_owned(), secret: Sensitive::new(secret.to_owned()), authority: authority.parse()? })
            }
            _ => Err(Invalid(
                "the join token is not valid: copy the whole line that `towline token create` prints".to_owned(),
            )),
        }
    }
}
