//! Opens connections to the API server: TCP, perhaps a proxy's tunnel, and then TLS.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use kube::Config;
use kube::client::ConfigExt;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;
use tower::{BoxError, Service};
use towline_link::net::Transport;
use towline_model::text::root_cause;

use super::tls;

/// The time for all the layers together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Connects to one API server.
pub struct Connector {
    server: Uri,
    proxy: Option<Proxy>,
    /// This is `None` for an `http://` server, such as `kubectl proxy`.
    tls: Option<ServerTls>,
}

struct ServerTls {
    connector: TlsConnector,
    /// The name that the server's certificate must have.
    name: ServerName<'static>,
}

struct Proxy {
    address_and_login: Intercept,
    /// As with kubectl, an `https://` proxy is trusted through the cluster's CA.
    trust: Config,
}

impl Connector {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let server = config.cluster_url.clone();
        let proxy = config.proxy_url.as_ref().map(|url| Proxy::new(url, config));
        let tls = (server.scheme_str() == Some("https")).then(|| ServerTls::new(config));
        Ok(Self {
            server,
            proxy: proxy.transpose()?,
            tls: tls.transpose()?,
        })
    }

    pub async fn connect(&self) -> Result<TokioIo<Box<dyn Transport>>, BoxError> {
        match tokio::time::timeout(CONNECT_TIMEOUT, self.open_layers()).await {
            Ok(stream) => Ok(TokioIo::new(stream?)),
            Err(_) => Err(format!("no connection within {} s", CONNECT_TIMEOUT.as_secs()).into()),
        }
    }

    async fn open_layers(&self) -> Result<Box<dyn Transport>, BoxError> {
        let server = self.server.clone();
        let stream: Box<dyn Transport> = match &self.proxy {
            Some(proxy) => proxy.tunnel_to(server).await.map_err(|error| {
                let address = proxy.address_and_login.uri();
                format!("through the proxy {address}: {}", root_cause(&*error))
            })?,
            None => Box::new(tcp_connector().call(server).await?.into_inner()),
        };
        match &self.tls {
            Some(tls) => Ok(Box::new(
                tls.connector.connect(tls.name.clone(), stream).await?,
            )),
            None => Ok(stream),
        }
    }
}

impl ServerTls {
    fn new(config: &Config) -> anyhow::Result<Self> {
        let host = config.cluster_url.host().unwrap_or_default();
        let name = config.tls_server_name.as_deref().unwrap_or(host);
        let name = ServerName::try_from(name.trim_matches(['[', ']']).to_owned())
            .map_err(|_| anyhow!("the API server's name {name} is not a name or an IP address"))?;
        Ok(Self {
            connector: Arc::new(tls::client_config(config)?).into(),
            name,
        })
    }
}

impl Proxy {
    fn new(url: &Uri, config: &Config) -> anyhow::Result<Self> {
        // The matcher only takes the proxy's URL apart.
        let matcher = Matcher::builder().all(url.to_string()).build();
        let address_and_login = matcher
            .intercept(&config.cluster_url)
            .context("the API server's proxy must be http://, https:// or socks5://")?;

        let mut trust = Config::new(address_and_login.uri().clone());
        trust.accept_invalid_certs = config.accept_invalid_certs;
        // With an empty list, a plain proxy works on a machine that has no CAs of its own.
        trust.root_cert = match url.scheme_str() {
            Some("https") => config.root_cert.clone(),
            _ => Some(Vec::new()),
        };
        Ok(Self {
            address_and_login,
            trust,
        })
    }

    async fn tunnel_to(&self, server: Uri) -> Result<Box<dyn Transport>, BoxError> {
        let address = self.address_and_login.uri().clone();
        if matches!(address.scheme_str(), Some("socks5" | "socks5h")) {
            let mut socks = SocksV5::new(address, tcp_connector());
            if let Some((user, password)) = self.address_and_login.raw_auth() {
                socks = socks.with_auth(user.to_owned(), password.to_owned());
            }
            return Ok(Box::new(socks.call(server).await?.into_inner()));
        }

        let connector = self
            .trust
            .rustls_https_connector_with_connector(tcp_connector())?;
        let mut tunnel = Tunnel::new(address, connector);
        if let Some(login) = self.address_and_login.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        Ok(Box::new(TokioIo::new(tunnel.call(server).await?)))
    }
}

/// Opens TCP whatever a URL's scheme is. If a name has both IPv4 and IPv6 addresses, it takes the
/// family that answers.
fn tcp_connector() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector
}
