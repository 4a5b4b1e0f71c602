//! Opens connections to the API server: TCP, perhaps a proxy's tunnel, and then TLS.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use kube::Config;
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
    /// As with kubectl, an `https://` proxy gets the cluster's settings: its CA, its
    /// `tls-server-name` and the user's certificate.
    tls: Option<ServerTls>,
}

impl Connector {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let server = config.cluster_url.clone();
        let proxy = config.proxy_url.as_ref().map(|url| Proxy::new(url, config));
        Ok(Self {
            proxy: proxy.transpose()?,
            tls: ServerTls::for_url(&server, config)?,
            server,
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
        start_tls(self.tls.as_ref(), stream).await
    }
}

impl ServerTls {
    /// Returns `None` unless `url` is `https://`.
    fn for_url(url: &Uri, config: &Config) -> anyhow::Result<Option<Self>> {
        if url.scheme_str() != Some("https") {
            return Ok(None);
        }
        let host = url.host().unwrap_or_default();
        let name = config.tls_server_name.as_deref().unwrap_or(host);
        let name = ServerName::try_from(name.trim_matches(['[', ']']).to_owned())
            .map_err(|_| anyhow!("the server's name {name} is not a name or an IP address"))?;
        Ok(Some(Self {
            connector: Arc::new(tls::client_config(config)?).into(),
            name,
        }))
    }
}

async fn start_tls(
    tls: Option<&ServerTls>,
    stream: Box<dyn Transport>,
) -> Result<Box<dyn Transport>, BoxError> {
    match tls {
        Some(tls) => Ok(Box::new(
            tls.connector.connect(tls.name.clone(), stream).await?,
        )),
        None => Ok(stream),
    }
}

impl Proxy {
    fn new(url: &Uri, config: &Config) -> anyhow::Result<Self> {
        // The matcher only takes the proxy's URL apart.
        let matcher = Matcher::builder().all(url.to_string()).build();
        let address_and_login = matcher
            .intercept(&config.cluster_url)
            .context("the API server's proxy must be http://, https:// or socks5://")?;
        Ok(Self {
            tls: ServerTls::for_url(address_and_login.uri(), config)?,
            address_and_login,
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

        let tcp = tcp_connector().call(address.clone()).await?.into_inner();
        let stream = start_tls(self.tls.as_ref(), Box::new(tcp)).await?;
        // `Tunnel` wants to dial for itself, and does so once.
        let mut stream = Some(TokioIo::new(stream));
        let connector =
            tower::service_fn(move |_: Uri| ready(stream.take().ok_or("the connection has ended")));
        let mut tunnel = Tunnel::new(address, connector);
        if let Some(login) = self.address_and_login.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        Ok(tunnel.call(server).await?.into_inner())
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

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use rustls::pki_types::PrivateKeyDer;
    use rustls::server::WebPkiClientVerifier;
    use rustls::{RootCertStore, ServerConfig};
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;
    use tokio_rustls::TlsAcceptor;

    use super::*;

    #[tokio::test]
    async fn an_https_proxy_gets_the_users_certificate_and_the_clusters_server_name() {
        towline_link::net::install_crypto();
        let server = rcgen::generate_simple_self_signed(["api.test".to_owned()]).unwrap();
        let user = rcgen::generate_simple_self_signed(["user.test".to_owned()]).unwrap();
        let mut users = RootCertStore::empty();
        users.add(user.cert.der().clone()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(users.into(), provider.clone());
        let key = PrivateKeyDer::Pkcs8(server.signing_key.serialize_der().into());
        let proxy_tls = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier.build().unwrap())
            .with_single_cert(vec![server.cert.der().clone()], key)
            .unwrap();

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy_url = format!("https://{}", listener.local_addr().unwrap());
        let proxying = async {
            let (tcp, _) = listener.accept().await.unwrap();
            let stream = TlsAcceptor::from(Arc::new(proxy_tls)).accept(tcp).await;
            let mut stream = BufReader::new(stream.unwrap());
            let mut request_line = String::new();
            stream.read_line(&mut request_line).await.unwrap();
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            stream.flush().await.unwrap();
            (request_line, stream)
        };

        let mut config = Config::new("http://api.invalid:8001".parse().unwrap());
        config.proxy_url = Some(proxy_url.parse().unwrap());
        config.root_cert = Some(vec![server.cert.der().to_vec()]);
        config.tls_server_name = Some("api.test".to_owned());
        let user_key = BASE64_STANDARD.encode(user.signing_key.serialize_pem());
        config.auth_info.client_key_data = Some(user_key.into());
        config.auth_info.client_certificate_data = Some(BASE64_STANDARD.encode(user.cert.pem()));
        let connector = Connector::new(&config).unwrap();

        let ((request_line, _stream), connection) = tokio::join!(proxying, connector.connect());
        connection.unwrap();
        assert_eq!(request_line, "CONNECT api.invalid:8001 HTTP/1.1\r\n");
    }
}
