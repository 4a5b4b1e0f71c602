//! The site's end of a tunnel, through which an operator's kubectl reaches the API server.
//!
//! This file dials the hub for the tunnel's bytes. `proxy` reads them as HTTP, and makes each
//! request anew in the operator's name, with only the `headers` that are safe to pass on.

mod headers;
mod proxy;

use futures::{FutureExt, StreamExt, TryStreamExt};
use proxy::ApiProxy;
use towline_link::net::{self, HubUrl, ProxyPolicy, pipe};
use towline_link::wire::PART_BYTES;
use towline_link::wire::v1::agent_service_client::AgentServiceClient;
use towline_link::wire::v1::{CarryTunnelRequest, TunnelCall};
use towline_model::Invalid;

use crate::access::{self, without_impersonation};
use crate::state::KeyStore;

/// Why a tunnel could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum TunnelError {
    #[error("this site does not allow tunnels")]
    NotAllowed,
    #[error(transparent)]
    InvalidOperator(#[from] Invalid),
    #[error("it has no identity")]
    NoIdentity,
    #[error("{0}")]
    Credentials(net::TlsConfigError),
    #[error("{0:#}")]
    Dial(anyhow::Error),
    /// Holds the message of the call's status.
    #[error("{0}")]
    CallFailed(String),
}

/// Makes the client for operators' requests. It has its own connections, and passes answers on as
/// they come: without retries, decompression or a read timeout.
pub fn tunnel_client(config: &kube::Config) -> anyhow::Result<kube::Client> {
    let mut config = without_impersonation(config);
    config.default_retry = false;
    config.disable_compression = true;
    access::client(&config)
}

/// Opens the tunnel that the hub has asked for, on a new connection to `url`, and serves it until
/// the operator closes it. `api` is `None` if the site does not allow tunnels.
pub async fn serve(
    api: Option<&kube::Client>,
    keys: &KeyStore,
    url: &HubUrl,
    call: TunnelCall,
) -> Result<(), TunnelError> {
    let api = api.ok_or(TunnelError::NotAllowed)?;
    let proxy = ApiProxy::new(api.clone(), call.operator.parse()?, call.role.parse()?);
    let identity = keys.current().identity.ok_or(TunnelError::NoIdentity)?;
    let credentials = identity.credentials().map_err(TunnelError::Credentials)?;
    let channel = net::dial_on_thread(url.clone(), credentials, ProxyPolicy::Always)
        .await
        .map_err(TunnelError::Dial)?;

    // The first message carries the ticket, by which the hub finds the operator's end.
    let first_message = CarryTunnelRequest {
        ticket: call.ticket,
        ..Default::default()
    };
    let (to_hub, outbound) = pipe::outbound_parts();
    let data_messages = outbound.map(|data| CarryTunnelRequest { ticket: None, data });
    let mut hub = AgentServiceClient::new(channel);
    let response = hub
        .carry_tunnel(pipe::RequestStream::new(first_message, data_messages))
        .await
        .map_err(|status| TunnelError::CallFailed(status.message().to_owned()))?;
    let from_hub = response.into_inner().map_ok(|part| part.data);
    tracing::info!("opened a tunnel for the {} {}", call.role, call.operator);

    // When the proxy is done, its last bytes still have to reach the hub, so only the splice ends
    // the tunnel.
    let (hub_side, proxy_side) = tokio::io::duplex(PART_BYTES);
    tokio::select! {
        () = pipe::splice(pipe::join(from_hub, to_hub), hub_side) => {}
        () = proxy.serve(proxy_side).then(|_| std::future::pending()) => {}
    }
    Ok(())
}
