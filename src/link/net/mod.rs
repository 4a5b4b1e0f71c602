//! Connections between the hub and its callers: mutual TLS on any byte stream, proxies, and trying again.

mod client_tls;
mod dial;
pub mod endpoints;
mod listen;
pub mod pipe;
mod retry;
mod url;
#[path = "web_socket.rs"]
mod web;

pub use client_tls::Credentials;
pub use dial::{DialError, Proxies, dial, dial_apart};
pub use listen::{Sockets, accept, listen, server_config, sockets};
pub use retry::Retry;
use tokio::io::{AsyncRead, AsyncWrite};
pub use url::{HubUrl, WebCa, is_loopback};
pub use web::web_sockets;

/// Whatever carries the TLS between the hub and a caller.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

impl tonic::transport::server::Connected for Box<dyn Transport> {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

/// Call before anything that uses TLS.
pub fn install_crypto() {
    // An error means only that it is installed already.
    _ = provider().as_ref().clone().install_default();
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but keeps the binary small and free of a second crypto library"
)]
fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    std::sync::Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

const ALPN_HTTP2: &[u8] = b"h2";
