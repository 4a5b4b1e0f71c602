//! Serves HTTP on a tunnel, and makes each request anew to the API server in the operator's name.

use std::convert::Infallible;

use futures::future::BoxFuture;
use http::header::InvalidHeaderValue;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use kube::client::Body;
use tokio::io::DuplexStream;
use tokio::sync::watch;
use towline_link::net::pipe;
use towline_model::text::root_cause;
use towline_model::{OperatorName, OperatorRole};

use super::headers::forwarded_headers;

/// This is a little more than the 3 MiB that the API server takes.
const MAX_BODY_BYTES: usize = 4 << 20;

/// Why a request was not forwarded. The operator gets the text with the status 502.
#[derive(Debug, thiserror::Error)]
enum ForwardError {
    #[error("a tunnel leads only to the API server")]
    NotForApiServer,
    #[error(transparent)]
    InvalidRequest(#[from] http::Error),
    #[error(transparent)]
    InvalidHeader(#[from] InvalidHeaderValue),
    #[error("cannot take a request of at most 4 MiB: {0}")]
    Body(Box<dyn std::error::Error + Send + Sync>),
    #[error("{}", root_cause(.0))]
    ApiServer(kube::Error),
}

/// The two connections of an `exec` or a `port-forward`, once the API server has agreed to it.
struct Upgrade {
    operator: OnUpgrade,
    api_server: OnUpgrade,
}

/// The HTTP server for one tunnel.
pub struct ApiProxy {
    api: kube::Client,
    operator: OperatorName,
    role: OperatorRole,
    /// Is set by the request that leaves HTTP, which is the last one on the tunnel.
    upgrade: watch::Sender<Option<Upgrade>>,
}

impl ApiProxy {
    /// Makes a proxy that impersonates `operator`, in the group of `role`.
    pub fn new(api: kube::Client, operator: OperatorName, role: OperatorRole) -> Self {
        Self {
            api,
            operator,
            role,
            upgrade: watch::Sender::default(),
        }
    }

    /// Serves `connection` until either end leaves. An error only says how that end left.
    pub fn serve(&self, connection: DuplexStream) -> BoxFuture<'_, hyper::Result<()>> {
        let service = hyper::service::service_fn(|request| self.answer(request));
        let serving = http1::Builder::new().serve_connection(TokioIo::new(connection), service);
        Box::pin(async move {
            serving.with_upgrades().await?;
            if let Some(upgrade) = self.upgrade.send_replace(None) {
                let operator = TokioIo::new(upgrade.operator.await?);
                let api_server = TokioIo::new(upgrade.api_server.await?);
                pipe::splice(operator, api_server).await;
            }
            Ok(())
        })
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        Ok(self.forward(request).await.unwrap_or_else(bad_gateway))
    }

    async fn forward(
        &self,
        mut received: Request<Incoming>,
    ) -> Result<Response<Body>, ForwardError> {
        let mut request = Request::builder()
            .method(received.method())
            .uri(api_path(&received)?)
            .body(Body::empty())?;
        *request.headers_mut() = forwarded_headers(received.headers(), &self.operator, self.role)?;

        let operator = hyper::upgrade::on(&mut received);
        let body = Limited::new(received.into_body(), MAX_BODY_BYTES);
        let body = body.collect().await.map_err(ForwardError::Body)?;
        *request.body_mut() = body.to_bytes().into();

        let sending = self.api.send(request);
        let mut response = sending.await.map_err(ForwardError::ApiServer)?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let api_server = hyper::upgrade::on(&mut response);
            self.upgrade.send_replace(Some(Upgrade {
                operator,
                api_server,
            }));
        }
        Ok(response)
    }
}

/// Returns the path and the query of a request. Any host that it names is ignored.
fn api_path(request: &Request<Incoming>) -> Result<String, ForwardError> {
    match request.uri().path_and_query().map(ToString::to_string) {
        Some(path) if path.starts_with('/') && request.method() != Method::CONNECT => Ok(path),
        _ => Err(ForwardError::NotForApiServer),
    }
}

fn bad_gateway(error: ForwardError) -> Response<Body> {
    let text = format!("the towline agent: {error}\n");
    let mut response = Response::new(text.into_bytes().into());
    *response.status_mut() = StatusCode::BAD_GATEWAY;
    response
}
