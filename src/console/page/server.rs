//! Serves the web page over HTTP, on loopback. It answers only a caller that has the secret in its
//! URL and that names a loopback host.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::{Request, State};
use axum::response::{Html, IntoResponse, Response};
use http::header::{self, HeaderName, HeaderValue};
use http::uri::Authority;
use http::{Method, StatusCode};
use tokio::net::TcpListener;
use tokio::sync::watch;
use towline_link::client::{self, FleetCache, HubAddress};
use towline_link::net::is_loopback;
use towline_link::trust::random_id;
use towline_model::Digest;

use super::context::{PageContext, PageError};
use super::filter::Filter;
use super::layout::{self, Page};
use super::{cluster, cluster_list, events, overview, profile};

/// The time limit for all the calls to the hub that one page makes.
const HUB_TIMEOUT: Duration = Duration::from_secs(15);

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; \
    frame-ancestors 'none'";

/// The headers of every response. The URL holds the secret, so it must reach no other site and no
/// cache.
const SECURITY_HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

/// A file that is built into the binary.
struct Asset {
    path: &'static str,
    content_type: &'static str,
    content: &'static str,
}

const ASSETS: [Asset; 3] = [
    Asset {
        path: "page.css",
        content_type: "text/css; charset=utf-8",
        content: include_str!("page.css"),
    },
    Asset {
        path: "page.js",
        content_type: "text/javascript; charset=utf-8",
        content: include_str!("page.js"),
    },
    Asset {
        path: "icon.svg",
        content_type: "image/svg+xml",
        content: include_str!("icon.svg"),
    },
];

struct Server {
    /// The random first segment of every URL's path.
    secret: String,
    fleet: watch::Receiver<FleetCache>,
}

/// Serves the page until the future is dropped. `announce` gets the page's URL once the hub has
/// answered. It fails if the first attempt to reach the hub does.
pub async fn serve(
    hub: &HubAddress,
    listen: SocketAddr,
    announce: impl FnOnce(String) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let listener = TcpListener::bind(listen)
        .await
        .with_context(|| format!("cannot listen on {listen}"))?;
    let fleet = watch::Sender::<FleetCache>::default();
    tokio::select! {
        result = serve_once_connected(listener, fleet.subscribe(), announce) => result,
        never = client::follow_fleet(hub, &fleet) => match never {},
    }
}

async fn serve_once_connected(
    listener: TcpListener,
    mut fleet: watch::Receiver<FleetCache>,
    announce: impl FnOnce(String) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let problem = fleet
        .wait_for(|fleet| fleet.client.is_some() || !fleet.problem.is_empty())
        .await?
        .problem
        .clone();
    anyhow::ensure!(problem.is_empty(), problem);

    // `localhost` may mean either family, to a browser or to ssh. A machine may also lack IPv6.
    let address = listener.local_addr()?;
    let ipv6_listener = if address.ip() == Ipv4Addr::LOCALHOST {
        TcpListener::bind((Ipv6Addr::LOCALHOST, address.port()))
            .await
            .ok()
    } else {
        None
    };

    let secret = random_id();
    announce(format!("http://{address}/{secret}/"))?;

    let server = Arc::new(Server { secret, fleet });
    let router = Router::new().fallback(handle_request).with_state(server);
    let Some(ipv6_listener) = ipv6_listener else {
        return Ok(axum::serve(listener, router).await?);
    };
    tokio::select! {
        result = axum::serve(listener, router.clone()) => Ok(result?),
        result = axum::serve(ipv6_listener, router) => Ok(result?),
    }
}

async fn handle_request(State(server): State<Arc<Server>>, request: Request) -> Response {
    let mut response = server.respond(request).await;
    for (name, value) in SECURITY_HEADERS {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

impl Server {
    async fn respond(&self, request: Request) -> Response {
        let uri = request.uri().clone();
        let (secret, path) = uri
            .path()
            .trim_start_matches('/')
            .split_once('/')
            .unwrap_or_default();

        if !names_loopback_host(&request) || !self.is_secret(secret) {
            let advice = "Use the URL that `towline ui` printed.\n";
            return (StatusCode::FORBIDDEN, advice).into_response();
        }
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            let allow = [(header::ALLOW, "GET, HEAD")];
            let explanation = "This page changes nothing.\n";
            return (StatusCode::METHOD_NOT_ALLOWED, allow, explanation).into_response();
        }
        if let Some(asset) = ASSETS.iter().find(|asset| asset.path == path) {
            return ([(header::CONTENT_TYPE, asset.content_type)], asset.content).into_response();
        }

        let context = PageContext {
            root: format!("/{}/", self.secret),
            fleet: self.fleet.borrow().clone(),
            filter: Filter::from_query(uri.query().unwrap_or_default()),
        };
        respond_with_page(&context, path).await
    }

    /// Compares digests, so that the time which the comparison takes reveals nothing of the secret.
    fn is_secret(&self, text: &str) -> bool {
        Digest::of(text.as_bytes()) == Digest::of(self.secret.as_bytes())
    }
}

/// Returns whether the `Host` header names a loopback address, which a name that an attacker's DNS
/// points here does not. The port is ignored, because ssh may forward the page to another.
fn names_loopback_host(request: &Request) -> bool {
    let Some(host) = request.headers().get(header::HOST) else {
        return false;
    };
    let Ok(authority) = Authority::try_from(host.as_bytes()) else {
        return false;
    };
    let has_user_name = authority.as_str().contains('@');
    is_loopback(authority.host()) && !has_user_name
}

async fn respond_with_page(context: &PageContext, path: &str) -> Response {
    let result = tokio::time::timeout(HUB_TIMEOUT, route(context, path))
        .await
        .unwrap_or(Err(PageError::HubTimedOut));
    let (status, page) = match result {
        Ok(page) => (StatusCode::OK, page),
        Err(error @ PageError::NotFound) => (
            StatusCode::NOT_FOUND,
            Page::notice("Not found", &error.to_string()),
        ),
        Err(error) => (
            StatusCode::BAD_GATEWAY,
            Page::notice("No answer", &error.to_string()),
        ),
    };
    let document = layout::document(context, path, &page);
    (status, Html(document.into_string())).into_response()
}

/// Makes the page for `path`, which is the part of the URL's path after the secret.
async fn route(context: &PageContext, path: &str) -> Result<Page, PageError> {
    match path.split_once('/').unwrap_or((path, "")) {
        ("", "") => Ok(overview::page(context).await),
        ("events", "") => events::page(context).await,
        ("clusters", "") => Ok(cluster_list::page(context)),
        ("clusters", name) => cluster::page(context, name).await,
        ("profiles", name) if !name.is_empty() => profile::page(context, name).await,
        _ => Err(PageError::NotFound),
    }
}
