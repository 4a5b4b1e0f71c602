//! The Ed25519 key that signs bundles. Each key endorses its successor, so a site follows a rotation with no second trip.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize};
use towline_model::{Digest, Invalid, Sensitive};

use super::random;

const FORMAT: &str = "tlb1";
const BUNDLE_CONTEXT: &[u8] = b"towline bundle\0";
const SUCCESSOR_CONTEXT: &[u8] = b"towline bundle key\0";

/// The public half, written `tlb1.<hex>`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct BundleKey([u8; 32]);

impl BundleKey {
    fn has_signed(&self, message: &[&[u8]], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, self.0)
            .verify(&message.concat(), signature)
            .is_ok()
    }
}

impl FromStr for BundleKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut key = [0; 32];
        match text.trim().split_once('.') {
            Some((FORMAT, digits)) if hex::decode_to_slice(digits, &mut key).is_ok() => {
                Ok(Self(key))
            }
            _ => Err(Invalid(
                "it is not a bundle key; copy the whole line that `towline bundle key` prints"
                    .to_owned(),
            )),
        }
    }
}

impl fmt::Display for BundleKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{FORMAT}.{}", hex::encode(self.0))
    }
}

impl TryFrom<String> for BundleKey {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<BundleKey> for String {
    fn from(key: BundleKey) -> Self {
        key.to_string()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Generation {
    key: BundleKey,
    /// By the key before it; empty for the first.
    #[serde(with = "hex")]
    endorsement: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// Oldest first. The last one signed.
    keys: Vec<Generation>,
    #[serde(with = "hex")]
    signature: Vec<u8>,
}

/// Signed too, so that none can be taken off the list.
fn digest_of(keys: &[Generation]) -> String {
    Digest::of(&Vec::from_iter(keys.iter().flat_map(|generation| {
        [&generation.key.0[..], &generation.endorsement].concat()
    })))
    .hex()
}

impl Signature {
    /// The key that signed `message`, if one did. It says nothing of whose key that is.
    pub fn signer(&self, message: &[u8]) -> Option<BundleKey> {
        let is_endorsed = |pair: &[Generation]| {
            pair[0]
                .key
                .has_signed(&[SUCCESSOR_CONTEXT, &pair[1].key.0], &pair[1].endorsement)
        };
        let last = self.keys.last()?.key;
        let keys = digest_of(&self.keys);
        (last.has_signed(&[BUNDLE_CONTEXT, keys.as_bytes(), message], &self.signature)
            && self.keys.windows(2).all(is_endorsed))
        .then_some(last)
    }

    /// Whether the signer is `trusted` or a successor of it.
    pub fn descends_from(&self, trusted: BundleKey) -> bool {
        self.keys.iter().any(|generation| generation.key == trusted)
    }
}

/// It keeps no earlier private key.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Signer {
    seed: Sensitive<[u8; 32]>,
    keys: Vec<Generation>,
}

fn key_pair(seed: &[u8; 32]) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are a seed")
}

fn public(seed: &[u8; 32]) -> BundleKey {
    BundleKey(
        key_pair(seed)
            .public_key()
            .as_ref()
            .try_into()
            .expect("an Ed25519 key has 32 bytes"),
    )
}

impl Signer {
    pub fn generate() -> Self {
        let seed = random();
        Self {
            keys: vec![Generation {
                key: public(&seed),
                endorsement: Vec::new(),
            }],
            seed: Sensitive::new(seed),
        }
    }

    fn sign_parts(&self, message: &[&[u8]]) -> Vec<u8> {
        key_pair(self.seed.expose())
            .sign(&message.concat())
            .as_ref()
            .to_vec()
    }

    pub fn rotate(&mut self) {
        let seed = random();
        let key = public(&seed);
        self.keys.push(Generation {
            key,
            endorsement: self.sign_parts(&[SUCCESSOR_CONTEXT, &key.0]),
        });
        self.seed = Sensitive::new(seed);
    }

    pub fn key(&self) -> BundleKey {
        public(self.seed.expose())
    }

    pub fn has_had(&self, key: BundleKey) -> bool {
        self.keys.iter().any(|generation| generation.key == key)
    }

    pub fn sign(&self, message: &[u8]) -> Signature {
        let keys = digest_of(&self.keys);
        Signature {
            keys: self.keys.clone(),
            signature: self.sign_parts(&[BUNDLE_CONTEXT, keys.as_bytes(), message]),
        }
    }
}

#[test]
fn trust_passes_to_a_successor_and_to_nobody_else() {
    let old = Signer::generate();
    let stranger = Signer::generate();
    let mut new = old.clone();
    new.rotate();
    let signature = new.sign(b"orders");
    assert_eq!(
        (signature.signer(b"orders"), signature.signer(b"other")),
        (Some(new.key()), None)
    );
    assert!(signature.descends_from(old.key()) && !signature.descends_from(stranger.key()));
    assert!(!old.sign(b"orders").descends_from(new.key()));

    let impostor = Signer {
        keys: [old.keys, stranger.keys.clone()].concat(),
        ..stranger
    };
    assert_eq!(impostor.sign(b"orders").signer(b"orders"), None);
    assert_eq!(
        Signature {
            keys: signature.keys[1..].to_vec(),
            ..signature
        }
        .signer(b"orders"),
        None
    );
}
