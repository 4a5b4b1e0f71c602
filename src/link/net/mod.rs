//! The connections between the hub and its callers, which are agents, operators and other replicas.
//!
//! Every connection is gRPC in mutual TLS. That TLS runs from end to end on any byte stream, called
//! a [`Transport`]: plain TCP, a proxy's tunnel, or a WebSocket that passes through an ingress.
//!
//! - A caller starts at [`dial()`], with a [`HubUrl`] and its [`HubCredentials`].
//! - The hub makes [`IncomingTransports`] of its ports, and accepts them with a [`server_config`].
//!   Each connection holds a [`Slot`], which bounds their number.
//! - Both ends learn from an [`Activity`] that the other has fallen silent.
//!
//! Four helpers stand apart. [`Retry`] spaces out attempts, [`pipe`] carries a tunnel's bytes in
//! gRPC messages, [`endpoints`] serves metrics and probes, and [`proxy_for`] chooses the proxy of
//! any HTTP client.

mod activity;
mod bind;
mod client_tls;
mod crypto;
mod dial;
pub mod endpoints;
mod handshake;
mod listen;
mod no_proxy;
pub mod pipe;
mod proxy;
mod retry;
mod server_tls;
mod slots;
mod transport;
mod url;
mod web_ca;
mod web_socket;

pub use activity::Activity;
pub use bind::own_address_towards;
pub use client_tls::HubCredentials;
pub use crypto::{TlsConfigError, install_crypto};
pub use dial::{DialError, dial, dial_on_thread, dial_watched};
pub use handshake::Accepted;
pub use listen::{IncomingTransports, accept_tls, listen, tcp_transports};
pub use proxy::{ProxyPolicy, proxy_for, proxy_for_api_server};
pub use retry::Retry;
pub use server_tls::server_config;
pub use slots::{Slot, Stage};
pub use transport::Transport;
pub use url::{HubUrl, InvalidHubUrl, is_loopback, is_loopback_address};
pub use web_ca::{WebCa, WebCaError};
