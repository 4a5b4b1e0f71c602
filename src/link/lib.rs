//! How hubs, agents and operators reach each other.
//!
//! From the bottom up:
//!
//! - [`trust`] has the identities: the hub's CA, the keys that it certifies, and join tokens.
//! - [`net`] opens and accepts connections, which use mutual TLS with those identities.
//! - [`wire`] has the gRPC messages that travel on them. Start there to change the protocol.
//! - [`client`] is an operator's connection to the hub.
//!
//! [`bundle`] has the signed files that take the place of a connection for an air-gapped site.

pub mod bundle;
pub mod client;
pub mod net;
pub mod trust;
pub mod wire;
