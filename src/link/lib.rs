//! How hubs, agents and operators reach each other: the protocol, identities, connections and bundle files.

pub mod bundle;
pub mod client;
pub mod net;
pub mod trust;
pub mod wire;
