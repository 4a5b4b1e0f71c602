//! Opens one connection to the hub.
//!
//! The layers are, from the outside in: TCP, perhaps a proxy's tunnel, perhaps a WebSocket with or
//! without TLS to an ingress, and then always the hub's own TLS with HTTP/2 in it.

use std::error::Error;
use std::future::ready;
use std::io;
use std::time::Duration;

use http::Uri;
use http::uri::Authority;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};
use tower::{Service, ServiceExt};

use super::activity::{Activity, Watched};
use super::client_tls::{HubCredentials, UntrustedHub};
use super::proxy::{ProxyPolicy, proxy_with_policy};
use super::transport::Transport;
use super::url::{HubScheme, HubUrl, without_brackets};
use super::web_ca::WebCa;
use super::web_socket::{self, WebSocketError};

/// The time for all the layers together.
const DIAL_TIMEOUT: Duration = Duration::from_secs(15);
/// HTTP/2's window for one stream. It bounds how much of a chart can queue ahead of an assignment
/// on a slow link.
const STREAM_WINDOW_BYTES: u32 = 128 << 10;

/// A failure to connect to the hub. Its message names the address, any proxy, and the cause.
#[derive(Debug, thiserror::Error)]
#[error("cannot connect to the hub at {url}{}: {cause}", describe_route(.proxy.as_ref()))]
pub struct DialError {
    url: HubUrl,
    /// The host and port of the proxy that was used.
    proxy: Option<Authority>,
    cause: DialFailure,
}

impl DialError {
    /// Whether a towline hub answered, but not with the CA that the caller trusts.
    pub fn is_another_hub(&self) -> bool {
        matches!(
            self.cause,
            DialFailure::Untrusted(UntrustedHub::AnotherHub { .. })
        )
    }
}

fn describe_route(proxy: Option<&Authority>) -> String {
    match proxy {
        Some(proxy) => format!(" through the proxy {proxy}"),
        None => String::new(),
    }
}

/// What failed in a [`DialError`].
#[derive(Debug, thiserror::Error)]
enum DialFailure {
    #[error("no answer within {} s", DIAL_TIMEOUT.as_secs())]
    TimedOut,

    #[error("only http:// and https:// proxies are supported; change HTTPS_PROXY")]
    UnsupportedProxy,

    /// TLS with an ingress or a proxy has failed.
    #[error(
        "no TLS with {host}: {error}; \
         if its CA is private, give that as --web-ca, or in SSL_CERT_DIR"
    )]
    OuterTls { host: String, error: io::Error },

    #[error(transparent)]
    WebSocket(WebSocketError),

    #[error(transparent)]
    Untrusted(UntrustedHub),

    /// A library has failed, with this as its innermost cause.
    #[error("{0}")]
    Library(String),
}

impl DialFailure {
    /// Keeps only the innermost cause, since the outer ones say little more than "transport error".
    fn from_library(error: impl Error + 'static) -> Self {
        let mut innermost: &dyn Error = &error;
        while let Some(cause) = innermost.source() {
            innermost = cause;
        }
        Self::Library(innermost.to_string())
    }
}

/// Connects to the hub. The channel has this one connection and never dials again, so its owner
/// sees every break.
pub async fn dial(
    url: &HubUrl,
    credentials: &HubCredentials,
    proxies: ProxyPolicy,
) -> Result<Channel, DialError> {
    dial_watched(url, credentials, proxies, Activity::default()).await
}

/// Like [`dial`], and records in `activity` whenever bytes arrive from the hub.
pub async fn dial_watched(
    url: &HubUrl,
    credentials: &HubCredentials,
    proxies: ProxyPolicy,
    activity: Activity,
) -> Result<Channel, DialError> {
    let proxy = choose_proxy(url, proxies);
    let connecting = connect(url, credentials, proxy.as_ref(), activity);
    let outcome = tokio::time::timeout(DIAL_TIMEOUT, connecting)
        .await
        .unwrap_or(Err(DialFailure::TimedOut));

    outcome.map_err(|cause| DialError {
        url: url.clone(),
        proxy: proxy.and_then(|proxy| proxy.uri().authority().cloned()),
        cause,
    })
}

/// Like [`dial`], for a caller whose future must be `Send`. The compiler cannot prove that of
/// [`dial`], so this runs it on a blocking thread.
pub async fn dial_on_thread(
    url: HubUrl,
    credentials: HubCredentials,
    proxies: ProxyPolicy,
) -> anyhow::Result<Channel> {
    let runtime = tokio::runtime::Handle::current();
    let dialling = tokio::task::spawn_blocking(move || {
        let channel = runtime.block_on(dial(&url, &credentials, proxies))?;
        Ok(channel)
    });
    dialling.await?
}

/// Finds the proxy for `url` in the environment. `None` means that the hub is dialled directly.
fn choose_proxy(url: &HubUrl, proxies: ProxyPolicy) -> Option<Intercept> {
    let proxy_for_scheme = |scheme| {
        let destination = url.origin(scheme).to_string().parse().ok()?;
        proxy_with_policy(&destination, proxies)
    };
    let mut proxy = proxy_for_scheme("https");
    // A `ws://` URL is plain HTTP on the outside, so `HTTP_PROXY` may serve it too.
    if proxy.is_none() && url.scheme() == HubScheme::WebSocket {
        proxy = proxy_for_scheme("http");
    }

    // The matcher only takes the proxy's URL apart, into an address and a login.
    let matcher = Matcher::builder().all(proxy?.as_str()).build();
    matcher.intercept(&url.origin("https"))
}

/// Sets up every layer of the connection, from the outside in.
async fn connect(
    url: &HubUrl,
    credentials: &HubCredentials,
    proxy: Option<&Intercept>,
    activity: Activity,
) -> Result<Channel, DialFailure> {
    let mut stream = match proxy {
        Some(proxy) => connect_through_proxy(url, proxy).await?,
        None => connect_tcp(url.origin("https")).await?,
    };
    if url.scheme() == HubScheme::SecureWebSocket {
        stream = start_outer_tls(stream, url.host(), &url.web_ca).await?;
    }
    if url.scheme() != HubScheme::Direct {
        stream = web_socket::connect(&url.uri, stream)
            .await
            .map_err(DialFailure::WebSocket)?;
    }

    let stream = Watched {
        transport: stream,
        activity,
    };
    let handshake = credentials
        .connector()
        .connect(server_name(url.host())?, stream);
    let stream = handshake
        .await
        .map_err(|error| match UntrustedHub::find_in(&error) {
            Some(reason) => DialFailure::Untrusted(reason),
            None => DialFailure::from_library(error),
        })?;

    // The stream has TLS already, and an https endpoint would make tonic add its own.
    Endpoint::from_static("http://hub")
        .origin(url.origin("https"))
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .connect_with_connector(single_use_connector(stream))
        .await
        .map_err(DialFailure::from_library)
}

async fn connect_tcp(uri: Uri) -> Result<Box<dyn Transport>, DialFailure> {
    let mut connector = HttpConnector::new();
    // This lets it take an https URI. It still opens only TCP.
    connector.enforce_http(false);
    connector.set_nodelay(true);
    let connected = connector.oneshot(uri).await;
    let stream = connected.map_err(DialFailure::from_library)?.into_inner();
    Ok(Box::new(stream))
}

/// Asks `proxy` for a tunnel to the host of `url`, with HTTP's `CONNECT`.
async fn connect_through_proxy(
    url: &HubUrl,
    proxy: &Intercept,
) -> Result<Box<dyn Transport>, DialFailure> {
    let proxy_uri = proxy.uri();
    let stream = match proxy_uri.scheme_str() {
        Some("http") => connect_tcp(proxy_uri.clone()).await?,
        Some("https") => {
            let stream = connect_tcp(proxy_uri.clone()).await?;
            let proxy_host = proxy_uri.host().unwrap_or_default();
            start_outer_tls(stream, proxy_host, &url.web_ca).await?
        }
        _ => return Err(DialFailure::UnsupportedProxy),
    };

    let mut tunnel = Tunnel::new(proxy_uri.clone(), single_use_connector(stream));
    if let Some(authorization) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(authorization.clone());
    }
    let tunnelled = tunnel.oneshot(url.origin("https")).await;
    Ok(tunnelled.map_err(DialFailure::from_library)?.into_inner())
}

/// Starts TLS with an ingress or a proxy. That proves nothing about the hub.
async fn start_outer_tls(
    stream: Box<dyn Transport>,
    host: &str,
    web_ca: &WebCa,
) -> Result<Box<dyn Transport>, DialFailure> {
    let name = server_name(host)?;
    let config = web_ca.client_config().map_err(DialFailure::from_library)?;
    match TlsConnector::from(config).connect(name, stream).await {
        Ok(stream) => Ok(Box::new(stream)),
        Err(error) => Err(DialFailure::OuterTls {
            host: host.to_owned(),
            error,
        }),
    }
}

fn server_name(host: &str) -> Result<ServerName<'static>, DialFailure> {
    ServerName::try_from(without_brackets(host).to_owned()).map_err(DialFailure::from_library)
}

/// Wraps an open `stream` for libraries that want to dial for themselves. The first request for a
/// connection gets the stream, and every later one fails.
fn single_use_connector<S: Transport>(
    stream: S,
) -> impl Service<Uri, Response = TokioIo<S>, Error = &'static str, Future: Send + Unpin> + Send {
    let mut stream = Some(TokioIo::new(stream));
    tower::service_fn(move |_: Uri| ready(stream.take().ok_or("the connection has ended")))
}
