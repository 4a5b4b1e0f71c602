//! The identities of hubs, agents and operators, and the keys that protect bundles.
//!
//! Start at [`Authority`], the hub's CA. An agent enrols with a [`JoinToken`], which also tells it
//! the CA's fingerprint. It makes a [`PrivateKey`], and the CA certifies the public half. On each
//! later connection the hub reads a [`Peer`] from that certificate. An operator's certificate and
//! key are in an [`OperatorConfig`] file.
//!
//! Bundles have keys of their own. The hub's [`BundleSigner`] signs them, and a site's
//! [`DecryptionKey`] opens the assignment in them.

mod authority;
mod certificate;
mod encryption;
mod error;
mod keys;
mod operator_config;
mod peer;
mod random;
mod signing;
mod token;

pub use authority::{Authorities, Authority, HUB_NAME, ServerIdentity};
pub use certificate::{authority_in_chain, certificate_from_pem, issuer_of, validity_of};
pub use encryption::{
    AGE_MAGIC, DecryptionKey, EncryptionError, Recipient, encrypt, passphrase_reader,
    passphrase_writer,
};
pub use error::TrustError;
pub use keys::{Fingerprint, PrivateKey, PublicKey};
pub use operator_config::OperatorConfig;
pub use peer::{Peer, PeerRole};
pub use random::{random, random_id};
pub use signing::{BundleKey, BundleSigner, Signature};
pub use token::JoinToken;
