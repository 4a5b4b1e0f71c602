//! The hub's Ed25519 key for signing bundles.
//!
//! When the key is rotated, the old key endorses the new one, and every signature carries that
//! whole chain. A site that trusts an old key can therefore accept the next bundle, and nobody has
//! to bring it the new key first.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize};
use towline_model::{Digest, Invalid, Sensitive};

use super::random::random;

/// The first part of a key's text, which names its format.
const KEY_PREFIX: &str = "tlb1";

// Each sort of message has its own prefix, so that no signature can pass for the other sort.
const BUNDLE_CONTEXT: &[u8] = b"towline bundle\0";
const ENDORSEMENT_CONTEXT: &[u8] = b"towline bundle key\0";

/// The public half of a [`BundleSigner`]'s key. It is written `tlb1.<hex>`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct BundleKey([u8; 32]);

impl BundleKey {
    fn from_seed(seed: &[u8; 32]) -> Self {
        let key_pair = key_pair(seed);
        let bytes = key_pair.public_key().as_ref().try_into();
        Self(bytes.expect("an Ed25519 key has 32 bytes"))
    }

    fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, self.0)
            .verify(message, signature)
            .is_ok()
    }
}

impl FromStr for BundleKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut bytes = [0; 32];
        if let Some((KEY_PREFIX, digits)) = text.trim().split_once('.')
            && hex::decode_to_slice(digits, &mut bytes).is_ok()
        {
            return Ok(Self(bytes));
        }
        let message =
            "it is not a bundle key; copy the whole line that `towline bundle key` prints";
        Err(Invalid(message.to_owned()))
    }
}

impl fmt::Display for BundleKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{KEY_PREFIX}.{}", hex::encode(self.0))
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

/// One key in the chain of all that a hub has had.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct EndorsedKey {
    key: BundleKey,
    /// The signature of this key by the key before it. It is empty for the first.
    #[serde(with = "hex")]
    endorsement: Vec<u8>,
}

/// The signature of a bundle's manifest, with the chain of keys that leads to its signer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// Every key that the hub has had, oldest first. The last one made `signature`.
    keys: Vec<EndorsedKey>,
    #[serde(with = "hex")]
    signature: Vec<u8>,
}

impl Signature {
    /// The key that signed `manifest`. `None` if the signature or an endorsement is wrong. Anyone
    /// can make a valid signature, so check [`Self::descends_from`] too.
    pub fn signer(&self, manifest: &[u8]) -> Option<BundleKey> {
        let signer = self.keys.last()?.key;
        if !signer.has_signed(&bundle_message(&self.keys, manifest), &self.signature) {
            return None;
        }
        for [predecessor, successor] in self.keys.array_windows() {
            let message = endorsement_message(successor.key);
            if !predecessor.key.has_signed(&message, &successor.endorsement) {
                return None;
            }
        }
        Some(signer)
    }

    /// Whether the signer is `trusted`, or a successor of it. The answer means something only once
    /// [`Self::signer`] has checked the chain.
    pub fn descends_from(&self, trusted: BundleKey) -> bool {
        self.keys.iter().any(|endorsed| endorsed.key == trusted)
    }
}

/// The hub's private key for bundles. It keeps only the public halves of its earlier keys.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BundleSigner {
    /// The current private key.
    seed: Sensitive<[u8; 32]>,
    /// Every key so far, oldest first. The last is the public half of `seed`.
    keys: Vec<EndorsedKey>,
}

impl BundleSigner {
    /// Makes a new random key, with no predecessor.
    pub fn generate() -> Self {
        let seed = random();
        let first_key = EndorsedKey {
            key: BundleKey::from_seed(&seed),
            endorsement: Vec::new(),
        };
        Self {
            seed: Sensitive::new(seed),
            keys: vec![first_key],
        }
    }

    /// Replaces the key with a new one, which the old key endorses.
    pub fn rotate(&mut self) {
        let seed = random();
        let key = BundleKey::from_seed(&seed);
        let endorsement = self.sign_message(&endorsement_message(key));
        self.keys.push(EndorsedKey { key, endorsement });
        self.seed = Sensitive::new(seed);
    }

    /// The current public key.
    pub fn key(&self) -> BundleKey {
        BundleKey::from_seed(self.seed.expose())
    }

    /// Whether `key` is the current key, or one of its predecessors.
    pub fn is_current_or_earlier_key(&self, key: BundleKey) -> bool {
        self.keys.iter().any(|endorsed| endorsed.key == key)
    }

    /// Signs the bytes of a bundle's manifest.
    pub fn sign(&self, manifest: &[u8]) -> Signature {
        Signature {
            keys: self.keys.clone(),
            signature: self.sign_message(&bundle_message(&self.keys, manifest)),
        }
    }

    fn sign_message(&self, message: &[u8]) -> Vec<u8> {
        let signature = key_pair(self.seed.expose()).sign(message);
        signature.as_ref().to_vec()
    }
}

fn key_pair(seed: &[u8; 32]) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are a seed")
}

/// The bytes that are signed for a bundle. They cover the chain of keys too, so that nobody can
/// take a key off it.
fn bundle_message(keys: &[EndorsedKey], manifest: &[u8]) -> Vec<u8> {
    let mut chain = Vec::new();
    for endorsed in keys {
        chain.extend_from_slice(&endorsed.key.0);
        chain.extend_from_slice(&endorsed.endorsement);
    }
    let chain_digest = Digest::of(&chain).hex();
    [BUNDLE_CONTEXT, chain_digest.as_bytes(), manifest].concat()
}

/// The bytes that a key signs to endorse its `successor`.
fn endorsement_message(successor: BundleKey) -> Vec<u8> {
    [ENDORSEMENT_CONTEXT, &successor.0].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANIFEST: &[u8] = b"manifest";

    fn successor_of(signer: &BundleSigner) -> BundleSigner {
        let mut successor = signer.clone();
        successor.rotate();
        successor
    }

    #[test]
    fn trust_passes_to_a_successor_and_to_nobody_else() {
        let old = BundleSigner::generate();
        let new = successor_of(&old);

        let signature = new.sign(MANIFEST);
        assert_eq!(signature.signer(MANIFEST), Some(new.key()));
        assert_eq!(signature.signer(b"another manifest"), None);
        assert!(signature.descends_from(old.key()));
        assert!(!signature.descends_from(BundleSigner::generate().key()));
        assert!(!old.sign(MANIFEST).descends_from(new.key()));
    }

    #[test]
    fn a_key_cannot_join_a_chain_without_an_endorsement() {
        let trusted = BundleSigner::generate();
        let mut impostor = BundleSigner::generate();
        impostor.keys = [trusted.keys, impostor.keys].concat();

        assert_eq!(impostor.sign(MANIFEST).signer(MANIFEST), None);
    }

    #[test]
    fn no_key_can_be_taken_off_a_chain() {
        let mut signature = successor_of(&BundleSigner::generate()).sign(MANIFEST);
        signature.keys.remove(0);

        assert_eq!(signature.signer(MANIFEST), None);
    }
}
