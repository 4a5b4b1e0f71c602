//! Makes HTTP requests to the API server, with the credentials and the other settings of a
//! configuration.

use std::sync::Arc;

use anyhow::Context;
use futures::FutureExt;
use http::{Request, Response, Uri};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::retry::RetryPolicy;
use kube::client::{Body, ConfigExt, DynBody};
use tower::retry::RetryLayer;
use tower::util::BoxService;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_http::decompression::DecompressionLayer;

use super::connector::Connector;

pub type ApiService = BoxService<Request<Body>, Response<Box<DynBody>>, BoxError>;

/// Returns the service that a `kube::Client` is made from. It has its own pool of connections, and
/// sets no deadline on a request.
pub fn api_service(config: &Config) -> anyhow::Result<ApiService> {
    stack_layers(config).context("cannot set up the Kubernetes client")
}

fn stack_layers(config: &Config) -> anyhow::Result<ApiService> {
    let connector = Arc::new(Connector::new(config)?);
    let connect = tower::service_fn(move |_: Uri| {
        let connector = Arc::clone(&connector);
        async move { connector.connect().await }.boxed()
    });
    let connections: Client<_, Body> = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(connect);

    let retries = config.default_retry.then(RetryPolicy::server_retry);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(DecompressionLayer::new().gzip(!config.disable_compression))
        .option_layer(retries.map(RetryLayer::new))
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(connections)
        .map_response(|response| {
            response.map(|body| Box::new(body.map_err(BoxError::from)) as Box<DynBody>)
        });
    Ok(BoxService::new(service))
}
