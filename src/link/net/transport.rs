//! The byte streams on which the hub's TLS can run.

use hyper_util::client::legacy::connect::{Connected, Connection};
use tokio::io::{AsyncRead, AsyncWrite};

/// Any byte stream that can carry the TLS between the hub and a caller.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

// tonic serves only streams that have this trait. The hub knows a caller by its certificate, so the
// transport has nothing to add.
impl tonic::transport::server::Connected for Box<dyn Transport> {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

// hyper's client wants this of its streams. It has nothing to learn from one either.
impl Connection for Box<dyn Transport> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
