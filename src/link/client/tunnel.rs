//! Serves a cluster's API server on a loopback port, through the hub and the cluster's agent.
//!
//! Each connection to the port gets a tunnel of its own. The port demands a client certificate from
//! a CA that exists only in this process, so other users of the machine cannot use it.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, TryStreamExt};
use rustls::ServerConfig;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::watch;
use towline_model::ClusterName;

use super::address::HubAddress;
use super::calls::call;
use super::error::{BoxError, ClientError};
use crate::net::{self, Transport, pipe};
use crate::trust::{self, Authorities, Authority, PeerRole, PrivateKey};
use crate::wire::v1::TunnelRequest;

/// The certificate is worthless once this process ends, so it only has to outlast any command.
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(365 * 86_400);

/// Why the loopback port could not be set up.
#[derive(Debug, thiserror::Error)]
pub enum TunnelError {
    #[error(transparent)]
    Hub(#[from] ClientError),
    #[error(transparent)]
    Listen(#[from] std::io::Error),
    #[error(transparent)]
    Certificate(#[from] trust::TrustError),
    #[error(transparent)]
    Tls(BoxError),
}

/// A loopback port that leads to one cluster's API server.
pub struct TunnelPort<'a> {
    hub: &'a HubAddress,
    cluster: &'a ClusterName,
    listener: TcpListener,
    tls: ServerConfig,
    kubeconfig: String,
    /// The tunnel for the first connection, which is open already.
    first_tunnel: Box<dyn Transport>,
}

impl<'a> TunnelPort<'a> {
    /// Opens a first tunnel, and then the port. If the hub or the site refuses tunnels, the user
    /// thus gets that reason from here, and not a broken connection from kubectl.
    pub async fn open(hub: &'a HubAddress, cluster: &'a ClusterName) -> Result<Self, TunnelError> {
        let first_tunnel = open_tunnel(hub, cluster).await?;

        let authority = Authority::from_pem(&Authority::generate_pem()?)?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let kubeconfig = kubeconfig(cluster, listener.local_addr()?.port(), &authority)?;

        let authorities = Arc::new(Authorities {
            earlier: Vec::new(),
            current: authority,
        });
        let mut tls = net::server_config(authorities, Vec::new())
            .map_err(|error| TunnelError::Tls(error.into()))?;
        // Without ALPN, clients speak HTTP/1.1.
        tls.alpn_protocols.clear();

        Ok(Self {
            hub,
            cluster,
            listener,
            tls,
            kubeconfig,
            first_tunnel,
        })
    }

    /// Returns a kubeconfig for this port. It holds the client's private key.
    pub fn kubeconfig(&self) -> &str {
        &self.kubeconfig
    }

    /// Accepts connections, and returns only if the port closes. A connection for which no tunnel
    /// can be opened is dropped, and `on_error` is told why.
    pub async fn serve(self, on_error: impl Fn(ClientError)) {
        let tls = watch::Sender::new(Arc::new(self.tls));
        let connections = net::accept_tls(net::tcp_transports(self.listener), tls.subscribe());
        // The hub's TLS settings admit clients without a certificate, since those enrol there.
        let authenticated = connections.filter(|connection| {
            let (_, session) = connection.get_ref();
            std::future::ready(session.peer_certificates().is_some())
        });

        let mut first_tunnel = Some(self.first_tunnel);
        let on_error = &on_error;
        let forward = |connection| {
            let open_already = first_tunnel.take();
            async move {
                let tunnel = match open_already {
                    Some(tunnel) => Ok(tunnel),
                    None => open_tunnel(self.hub, self.cluster).await,
                };
                match tunnel {
                    Ok(tunnel) => pipe::splice(connection, tunnel).await,
                    Err(error) => on_error(error),
                }
            }
        };
        authenticated.for_each_concurrent(None, forward).await;
    }
}

/// Opens a byte stream to the cluster's API server, on a new connection to the hub.
async fn open_tunnel(
    hub: &HubAddress,
    cluster: &ClusterName,
) -> Result<Box<dyn Transport>, ClientError> {
    let (writer, written_bytes) = pipe::outbound_parts();
    let header = TunnelRequest {
        cluster: cluster.to_string(),
        ..Default::default()
    };
    let data = written_bytes.map(|data| TunnelRequest {
        cluster: String::new(),
        data,
    });

    let mut client = hub.connect().await?;
    let responses = call(
        client
            .admin()
            .tunnel(pipe::RequestStream::new(header, data)),
    )
    .await?;
    let received_bytes = responses.map_ok(|response| response.data);
    Ok(Box::new(pipe::join(received_bytes, writer)))
}

fn kubeconfig(
    cluster: &ClusterName,
    port: u16,
    authority: &Authority,
) -> Result<String, trust::TrustError> {
    let key = PrivateKey::generate()?;
    let certificate = authority.certify(
        PeerRole::Operator,
        "connect",
        &key.public()?,
        CERTIFICATE_LIFETIME,
    )?;

    let server = json!({
        "server": format!("https://127.0.0.1:{port}"),
        "certificate-authority-data": BASE64_STANDARD.encode(authority.certificate_pem()),
    });
    let user = json!({
        "client-certificate-data": BASE64_STANDARD.encode(&certificate),
        "client-key-data": BASE64_STANDARD.encode(key.pem()),
    });
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": cluster, "cluster": server}],
        "users": [{"name": "towline", "user": user}],
        "contexts": [{"name": cluster, "context": {"cluster": cluster, "user": "towline"}}],
        "current-context": cluster,
    });
    Ok(kubeconfig.to_string())
}
