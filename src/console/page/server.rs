//! A read-only web page on loopback. Only a caller that has the secret in its URL, and names this host, is answered.

mod clusters;
mod details;
mod map;
mod overview;
mod parts;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use clusters::Filter;
use http::header::{self, HeaderValue};
use http::{Method, StatusCode};
use maud::Markup;
use tokio::sync::watch;
use towline_link::client::{self, Client, FleetCache, HubAddress};
use towline_link::trust::random_id;
use towline_model::Digest;

/// For what a page asks the hub itself.
const PATIENCE: Duration = Duration::from_secs(15);
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const ASSETS: [(&str, &str, &str); 3] = [
    (
        "page.css",
        "text/css; charset=utf-8",
        include_str!("page.css"),
    ),
    (
        "page.js",
        "text/javascript; charset=utf-8",
        include_str!("page.js"),
    ),
    ("icon.svg", "image/svg+xml", include_str!("icon.svg")),
];

struct Server {
    secret: String,
    fleet: watch::Receiver<FleetCache>,
}

/// What one page is made from.
struct View {
    /// The path that every link starts with.
    root: String,
    fleet: FleetCache,
    filter: Filter,
}

impl View {
    fn client(&self) -> anyhow::Result<Client> {
        self.fleet.client.clone().context("This needs the hub.")
    }

    /// `None` if there is no such page.
    async fn page(&self, path: &str) -> anyhow::Result<Option<(String, Markup)>> {
        Ok(match path.split_once('/').unwrap_or((path, "")) {
            ("", "") => Some(("Fleet".to_owned(), overview::fleet(self).await)),
            ("clusters", "") => Some(("Clusters".to_owned(), clusters::list(self))),
            ("events", "") => Some(("Events".to_owned(), overview::all_events(self).await?)),
            ("clusters", name) => details::cluster(self, name)
                .await?
                .map(|body| (name.to_owned(), body)),
            ("profiles", name) if !name.is_empty() => details::profile(self, name)
                .await?
                .map(|body| (name.to_owned(), body)),
            _ => None,
        })
    }
}

/// A name that an attacker's DNS points here is not one of these. The port is left aside, since ssh may forward another.
fn is_own_host(request: &Request) -> bool {
    let host = request
        .headers()
        .get(header::HOST)
        .and_then(|host| host.to_str().ok()?.parse::<http::uri::Authority>().ok());
    host.is_some_and(|host| {
        towline_link::net::is_loopback(host.host()) && !host.as_str().contains('@')
    })
}

async fn route(server: &Server, request: Request) -> Response {
    let uri = request.uri().clone();
    let root = format!("/{}/", server.secret);
    let (secret, path) = uri
        .path()
        .trim_start_matches('/')
        .split_once('/')
        .unwrap_or_default();
    // Digests, so that the time which a comparison takes says nothing.
    if !is_own_host(&request)
        || Digest::of(secret.as_bytes()) != Digest::of(server.secret.as_bytes())
    {
        return (
            StatusCode::FORBIDDEN,
            "Use the URL that `towline ui` printed.\n",
        )
            .into_response();
    } else if ![Method::GET, Method::HEAD].contains(request.method()) {
        return (
            StatusCode::METHOD_NOT_ALLOWED,
            [(header::ALLOW, "GET, HEAD")],
            "This page changes nothing.\n",
        )
            .into_response();
    } else if let Some((_, kind, text)) = ASSETS.iter().find(|(name, ..)| *name == path) {
        return ([(header::CONTENT_TYPE, *kind)], *text).into_response();
    }
    let view = View {
        root,
        fleet: server.fleet.borrow().clone(),
        filter: Filter::from_query(uri.query().unwrap_or_default()),
    };
    let page = tokio::time::timeout(PATIENCE, view.page(path))
        .await
        .context("The hub does not answer.")
        .flatten();
    let (status, (title, body)) = match page {
        Ok(Some(page)) => (StatusCode::OK, page),
        Ok(None) => (
            StatusCode::NOT_FOUND,
            parts::notice("Not found", "The hub has nothing of this name."),
        ),
        Err(error) => (
            StatusCode::BAD_GATEWAY,
            parts::notice("No answer", &error.to_string()),
        ),
    };
    (
        status,
        axum::response::Html(parts::frame(&view, path, &title, &body).into_string()),
    )
        .into_response()
}

async fn answer(State(server): State<Arc<Server>>, request: Request) -> Response {
    let mut response = route(&server, request).await;
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Serves the page until the future is dropped. `announce` gets the page's URL once the hub has answered.
pub async fn serve(
    hub: &HubAddress,
    listen: SocketAddr,
    announce: impl FnOnce(String) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let listener = tokio::net::TcpListener::bind(listen)
        .await
        .with_context(|| format!("cannot listen on {listen}"))?;
    let fleet = watch::Sender::<FleetCache>::default();
    let serve = async {
        let mut server = Server {
            secret: random_id(),
            fleet: fleet.subscribe(),
        };
        let problem = server
            .fleet
            .wait_for(|fleet| fleet.client.is_some() || !fleet.problem.is_empty())
            .await?
            .problem
            .clone();
        anyhow::ensure!(problem.is_empty(), problem);
        announce(format!(
            "http://{}/{}/",
            listener.local_addr()?,
            server.secret
        ))?;
        Ok(axum::serve(
            listener,
            axum::Router::new()
                .fallback(answer)
                .with_state(Arc::new(server)),
        )
        .await?)
    };
    tokio::select! {
        ended = serve => ended,
        never = client::follow(hub, &fleet) => match never {},
    }
}
