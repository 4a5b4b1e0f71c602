//! The site's end of a tunnel. It reads each request, and makes it anew to the API server in the operator's name.

use std::convert::Infallible;

use anyhow::Context;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use http::header::{CONNECTION, HeaderMap, HeaderValue, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use kube::client::Body;
use tokio::io::DuplexStream;
use tokio::sync::watch;
use towline_link::net::{self, HubUrl, Proxies, pipe};
use towline_link::wire::v1::agent_service_client::AgentServiceClient;
use towline_link::wire::v1::{CarryTunnelRequest, TunnelCall};
use towline_model::text::root_cause;
use towline_model::{OperatorName, OperatorRole};

use super::Agent;

pub const MAX_TUNNELS: usize = 32;
/// The API server takes 3 MiB.
const MAX_BODY_BYTES: usize = 4 << 20;
/// No other header is passed on, so none can say who calls, or make a proxy drop one that does.
const PASSED: [&str; 13] = [
    "accept",
    "accept-encoding",
    "content-type",
    "if-none-match",
    "kubectl-command",
    "kubectl-session",
    "range",
    "sec-websocket-extensions",
    "sec-websocket-key",
    "sec-websocket-version",
    "upgrade",
    "user-agent",
    "x-stream-protocol-version",
];
/// How a browser sends a token with a WebSocket.
const BEARER_PROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";

/// With its own connections, and without the pace that the agent's own calls keep.
pub fn client(config: &kube::Config) -> kube::Result<kube::Client> {
    let mut config = super::without_impersonation(config);
    config.default_retry = false;
    config.disable_compression = true;
    config.read_timeout = None;
    config.try_into()
}

fn headers(
    given: &HeaderMap,
    name: &OperatorName,
    rank: OperatorRole,
) -> anyhow::Result<HeaderMap> {
    let passed = given
        .iter()
        .filter(|(name, _)| PASSED.contains(&name.as_str()));
    let mut headers =
        HeaderMap::from_iter(passed.map(|(name, value)| (name.clone(), value.clone())));
    let protocols = given
        .get_all(SEC_WEBSOCKET_PROTOCOL)
        .iter()
        .flat_map(|list| list.to_str().unwrap_or_default().split(','));
    let protocols = Vec::from_iter(
        protocols
            .map(str::trim)
            .filter(|protocol| !protocol.starts_with(BEARER_PROTOCOL)),
    );
    if !protocols.is_empty() {
        headers.insert(SEC_WEBSOCKET_PROTOCOL, protocols.join(", ").parse()?);
    }
    if headers.contains_key(UPGRADE) {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    }
    headers.insert("impersonate-user", format!("towline:{name}").parse()?);
    headers.insert("impersonate-group", format!("towline:{rank}s").parse()?);
    Ok(headers)
}

struct Proxy {
    api: kube::Client,
    name: OperatorName,
    rank: OperatorRole,
    /// Both sides of an `exec` or a `port-forward`, once the API server has agreed.
    upgrade: watch::Sender<Option<(OnUpgrade, OnUpgrade)>>,
}

impl Proxy {
    /// An error is only how one end has left.
    fn serve(&self, connection: DuplexStream) -> BoxFuture<'_, hyper::Result<()>> {
        let service = hyper::service::service_fn(|request| self.answer(request));
        let serving = hyper::server::conn::http1::Builder::new()
            .serve_connection(TokioIo::new(connection), service);
        Box::pin(async move {
            serving.with_upgrades().await?;
            if let Some((ours, theirs)) = self.upgrade.send_replace(None) {
                pipe::splice(TokioIo::new(ours.await?), TokioIo::new(theirs.await?)).await;
            }
            Ok(())
        })
    }

    async fn forward(&self, mut given: Request<Incoming>) -> anyhow::Result<Response<Body>> {
        let path = given.uri().path_and_query().map(ToString::to_string);
        let path = path.filter(|path| path.starts_with('/') && given.method() != Method::CONNECT);
        let mut request = Request::builder()
            .method(given.method())
            .uri(path.context("a tunnel leads only to the API server")?)
            .body(Body::empty())?;
        *request.headers_mut() = headers(given.headers(), &self.name, self.rank)?;
        let ours = hyper::upgrade::on(&mut given);
        let body = Limited::new(given.into_body(), MAX_BODY_BYTES)
            .collect()
            .await;
        *request.body_mut() = body
            .map_err(|error| anyhow::anyhow!("cannot take a request of at most 4 MiB: {error}"))?
            .to_bytes()
            .into();
        let mut response = self
            .api
            .send(request)
            .await
            .map_err(|error| anyhow::anyhow!(root_cause(&error)))?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            self.upgrade
                .send_replace(Some((ours, hyper::upgrade::on(&mut response))));
        }
        Ok(response)
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        Ok(self.forward(request).await.unwrap_or_else(|error| {
            let mut response = Response::new(
                format!("the towline agent: {error:#}\n")
                    .into_bytes()
                    .into(),
            );
            *response.status_mut() = StatusCode::BAD_GATEWAY;
            response
        }))
    }
}

/// Until the operator closes it.
pub async fn carry(
    agent: &Agent,
    url: &HubUrl,
    TunnelCall {
        ticket,
        operator,
        role,
    }: TunnelCall,
) -> anyhow::Result<()> {
    let api = agent
        .tunnel_client
        .clone()
        .context("this site does not allow tunnels")?;
    let proxy = Proxy {
        api,
        name: operator.parse()?,
        rank: role.parse()?,
        upgrade: watch::Sender::default(),
    };
    let identity = agent
        .keys
        .borrow()
        .identity
        .clone()
        .context("it has no identity")?;
    let mut hub = AgentServiceClient::new(
        net::dial_apart(url.clone(), identity.credentials()?, Proxies::Always).await?,
    );
    let (outlet, parts) = pipe::outlet();
    let requests = pipe::Requests::new(
        CarryTunnelRequest {
            ticket,
            ..Default::default()
        },
        parts.map(|data| CarryTunnelRequest { ticket: None, data }),
    );
    let inbound = hub
        .carry_tunnel(requests)
        .await
        .map_err(|status| anyhow::anyhow!("{}", status.message()))?
        .into_inner();
    tracing::info!("opened a tunnel for the {role} {operator}");
    let (near, far) = tokio::io::duplex(pipe::PART_BYTES);
    tokio::select! {
        () = pipe::splice(pipe::join(inbound.map_ok(|part| part.data), outlet), near) => {}
        () = proxy.serve(far).then(|_| std::future::pending()) => {}
    }
    Ok(())
}

#[test]
fn the_caller_cannot_say_who_it_is() {
    let given = [
        ("authorization", "Bearer stolen"),
        ("impersonate-user", "root"),
        ("impersonate-group", "system:masters"),
        ("impersonate-extra-scopes", "all"),
        ("x-remote-user", "root"),
        ("connection", "upgrade, impersonate-user"),
        ("upgrade", "websocket"),
        (
            "sec-websocket-protocol",
            "v5.channel.k8s.io, base64url.bearer.authorization.k8s.io.c3RvbGVu",
        ),
    ];
    let given = HeaderMap::from_iter(
        given.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())),
    );
    let made = headers(&given, &"vera".parse().unwrap(), OperatorRole::Viewer).unwrap();
    assert_eq!(
        Vec::from_iter(
            made.iter()
                .map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()))
        ),
        [
            "upgrade: websocket",
            "sec-websocket-protocol: v5.channel.k8s.io",
            "connection: Upgrade",
            "impersonate-user: towline:vera",
            "impersonate-group: towline:viewers"
        ]
    );
}
