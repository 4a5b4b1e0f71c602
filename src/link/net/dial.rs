//! Opens one connection to the hub, directly or through an HTTP proxy, and perhaps inside a WebSocket.

use std::error::Error;
use std::time::Duration;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;

use super::client_tls::{Credentials, UntrustedHub, trusting_the_system};
use super::{HubUrl, Transport, WebCa, is_loopback, web};

const DIAL_TIMEOUT: Duration = Duration::from_secs(15);
/// Bounds what a chart transfer can queue ahead of a heartbeat on a slow link.
const STREAM_WINDOW: u32 = 128 << 10;

/// When `HTTPS_PROXY` applies. `NO_PROXY` exempts hosts either way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Proxies {
    Always,
    /// As kubectl does.
    ExceptLoopback,
    Never,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot connect to the hub at {url}{route}: {cause}")]
pub struct DialError {
    url: HubUrl,
    route: String,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("{0}")]
    Distrust(UntrustedHub),
    #[error("{0}")]
    Transport(String),
}

impl DialError {
    pub fn is_another_hub(&self) -> bool {
        matches!(self.cause, Cause::Distrust(UntrustedHub::AnotherHub(_)))
    }
}

fn transport(error: impl Error + 'static) -> Cause {
    let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    Cause::Transport(causes.last().map(ToString::to_string).unwrap_or_default())
}

/// The channel has one connection and does not redial, so its owner sees every break.
pub async fn dial(
    url: &HubUrl,
    credentials: &Credentials,
    proxies: Proxies,
) -> Result<Channel, DialError> {
    let direct = proxies == Proxies::Never
        || (proxies == Proxies::ExceptLoopback && is_loopback(url.host()));
    let matcher = Matcher::from_env();
    let is_plain = url.uri.scheme_str() == Some("ws");
    let proxy = matcher
        .intercept(&url.origin("https"))
        .or_else(|| matcher.intercept(&url.origin("http")).filter(|_| is_plain));
    let proxy = proxy.filter(|_| !direct);
    let route = proxy
        .as_ref()
        .and_then(|proxy| proxy.uri().authority())
        .map(|proxy| format!(" through the proxy {proxy}"));
    let connecting = async {
        let mut stream = open(url, proxy).await?;
        if url.uri.scheme_str() == Some("wss") {
            stream = secure(stream, url.host(), &url.web_ca).await?;
        }
        if url.is_web() {
            stream = web::open(url, stream).await.map_err(Cause::Transport)?;
        }
        let name = ServerName::try_from(url.host().to_owned()).map_err(transport)?;
        let secured = TlsConnector::from(credentials.0.clone())
            .connect(name, stream)
            .await;
        let mut stream = Some(secured.map_err(|error| {
            UntrustedHub::within(&error).map_or_else(|| transport(error), Cause::Distrust)
        })?);
        let once = tower::service_fn(move |_| {
            std::future::ready(
                stream
                    .take()
                    .map(TokioIo::new)
                    .ok_or("the connection has ended"),
            )
        });
        // TLS is already on the stream, and an https endpoint would make tonic add its own.
        let endpoint = Endpoint::from_static("http://hub")
            .origin(url.origin("https"))
            .initial_stream_window_size(STREAM_WINDOW);
        endpoint
            .connect_with_connector(once)
            .await
            .map_err(transport)
    };
    let silent = || Cause::Transport(format!("no answer within {} s", DIAL_TIMEOUT.as_secs()));
    let connected = tokio::time::timeout(DIAL_TIMEOUT, connecting)
        .await
        .unwrap_or_else(|_| Err(silent()));
    connected.map_err(|cause| DialError {
        url: url.clone(),
        route: route.unwrap_or_default(),
        cause,
    })
}

/// For a caller that must be `Send`, which the compiler cannot prove of [`dial`].
pub async fn dial_apart(
    url: HubUrl,
    credentials: Credentials,
    proxies: Proxies,
) -> anyhow::Result<Channel> {
    let runtime = tokio::runtime::Handle::current();
    tokio::task::spawn_blocking(move || Ok(runtime.block_on(dial(&url, &credentials, proxies))?))
        .await?
}

async fn open_tcp(uri: Uri) -> Result<TcpStream, Cause> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    Ok(tcp.oneshot(uri).await.map_err(transport)?.into_inner())
}

/// TLS with something on the way, which proves nothing about the hub.
async fn secure(
    stream: Box<dyn Transport>,
    host: &str,
    web_ca: &WebCa,
) -> Result<Box<dyn Transport>, Cause> {
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(transport)?;
    let secured = TlsConnector::from(trusting_the_system(web_ca).map_err(transport)?)
        .connect(name, stream)
        .await;
    let advise = |error| {
        format!(
            "no TLS with {host}: {error}; if its CA is private, give that as --web-ca, or in SSL_CERT_DIR"
        )
    };
    Ok(Box::new(
        secured.map_err(|error| Cause::Transport(advise(error)))?,
    ))
}

async fn open_proxy(uri: &Uri, web_ca: &WebCa) -> Result<Box<dyn Transport>, Cause> {
    match uri.scheme_str() {
        Some("http") => Ok(Box::new(open_tcp(uri.clone()).await?)),
        Some("https") => {
            secure(
                Box::new(open_tcp(uri.clone()).await?),
                uri.host().unwrap_or_default(),
                web_ca,
            )
            .await
        }
        _ => Err(Cause::Transport(
            "only http:// and https:// proxies are supported; change HTTPS_PROXY".to_owned(),
        )),
    }
}

async fn open(url: &HubUrl, proxy: Option<Intercept>) -> Result<Box<dyn Transport>, Cause> {
    let Some(proxy) = proxy else {
        return Ok(Box::new(open_tcp(url.origin("https")).await?));
    };
    let mut stream = Some(TokioIo::new(open_proxy(proxy.uri(), &url.web_ca).await?));
    let opened = tower::service_fn(move |_| {
        std::future::ready(stream.take().ok_or("the connection has ended"))
    });
    let mut tunnel = Tunnel::new(proxy.uri().clone(), opened);
    if let Some(authorization) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(authorization.clone());
    }
    Ok(tunnel
        .oneshot(url.origin("https"))
        .await
        .map_err(transport)?
        .into_inner())
}
