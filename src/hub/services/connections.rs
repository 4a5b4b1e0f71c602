//! Serves HTTP/2 on each connection that has finished its handshake, and limits what one caller
//! can hold. This takes the place of tonic's server, which treats all connections alike.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::{Stream, StreamExt};
use http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;
use tonic::transport::server::Connected;
use tower::ServiceExt;
use towline_link::net::{Accepted, Activity, Slot, Stage};
use towline_link::trust::{Peer, PeerRole};
use towline_model::Digest;

use crate::supervisor;

const MAX_STREAMS: u32 = 64;
/// A caller without a certificate makes one call, or with grpcurl two.
const MAX_ANONYMOUS_STREAMS: u32 = 4;
/// How much the hub holds of what such a caller has sent, and of what it has yet to read.
const ANONYMOUS_BUFFER_BYTES: u32 = 64 << 10;
const MAX_ANONYMOUS_HEADER_BYTES: u32 = 4 << 10;
/// How long such a caller may be silent. An agent waits as long for the answer to its enrolment.
const ANONYMOUS_SILENCE_LIMIT: Duration = Duration::from_secs(60);
/// A site has its link and up to 32 tunnels. The rest is for dead connections that linger.
const MAX_CONNECTIONS_PER_SITE: usize = 128;
/// Many jobs may share one operator config.
const MAX_CONNECTIONS_PER_OPERATOR: usize = 1_024;
/// HTTP/2 pings find dead connections that have no stream left to miss a heartbeat.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(300);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(120);
const REFLECTION_PATH_PREFIX: &str = "/grpc.reflection.";

/// The connection that a request came on. Every request has it among its extensions.
#[derive(Clone)]
pub struct Connection {
    pub slot: Arc<Slot>,
    pub activity: Activity,
}

/// Serves `routes` on `incoming`, until `shutdown` is cancelled and the open calls have ended.
pub async fn serve(
    routes: Routes,
    incoming: impl Stream<Item = Accepted>,
    shutdown: &CancellationToken,
) {
    let counts = ConnectionsByKey::default();
    let open = TaskTracker::new();
    // The ports close when this statement ends, so that no caller waits on them in vain.
    incoming
        .take_until(shutdown.cancelled())
        .for_each(async |accepted| {
            let peer = peer_of(&accepted);
            let counted = match peer.map(|peer| counts.add(&peer)) {
                Some(None) => return,
                counted => counted.flatten(),
            };
            let serving = serve_connection(accepted, counted, routes.clone(), shutdown.clone());
            supervisor::spawn_worker("connection", open.track_future(serving));
        })
        .await;
    open.close();
    open.wait().await;
}

fn peer_of(accepted: &Accepted) -> Option<Peer> {
    let (_, session) = accepted.stream.get_ref();
    Peer::from_certificate(session.peer_certificates()?.first()?).ok()
}

/// `counted` is `None` for a caller without a certificate.
// As an `async fn` it would keep room for its arguments for as long as the connection lasts.
fn serve_connection(
    accepted: Accepted,
    counted: Option<CountedConnection>,
    routes: Routes,
    shutdown: CancellationToken,
) -> impl Future<Output = ()> {
    let is_anonymous = counted.is_none();
    let certificates = accepted.stream.connect_info();
    let connection = Connection {
        slot: Arc::new(accepted.slot),
        activity: accepted.activity,
    };
    let for_requests = connection.clone();
    let service = service_fn(move |mut request: Request<Incoming>| {
        if is_anonymous && request.uri().path().starts_with(REFLECTION_PATH_PREFIX) {
            for_requests.slot.advance(Stage::Reflecting);
        }
        request.extensions_mut().insert(certificates.clone());
        request.extensions_mut().insert(for_requests.clone());
        routes.clone().oneshot(request)
    });
    let stream = TokioIo::new(Box::new(accepted.stream));
    let mut serving = Box::pin(http2_settings(is_anonymous).serve_connection(stream, service));

    async move {
        let _counted = counted;
        let mut must_close = pin!(wait_until_unwanted(&connection, is_anonymous));
        tokio::select! {
            biased;
            _ = &mut serving => return,
            () = &mut must_close => return,
            () = shutdown.cancelled() => serving.as_mut().graceful_shutdown(),
        }
        _ = serving.await;
    }
}

fn http2_settings(is_anonymous: bool) -> http2::Builder<TokioExecutor> {
    let mut settings = http2::Builder::new(TokioExecutor::new());
    settings
        .timer(TokioTimer::new())
        .max_concurrent_streams(MAX_STREAMS)
        .keep_alive_interval(KEEPALIVE_INTERVAL)
        .keep_alive_timeout(KEEPALIVE_TIMEOUT);
    if is_anonymous {
        settings
            .max_concurrent_streams(MAX_ANONYMOUS_STREAMS)
            .max_header_list_size(MAX_ANONYMOUS_HEADER_BYTES)
            .initial_connection_window_size(ANONYMOUS_BUFFER_BYTES)
            .initial_stream_window_size(ANONYMOUS_BUFFER_BYTES)
            .max_send_buf_size((ANONYMOUS_BUFFER_BYTES / MAX_ANONYMOUS_STREAMS) as usize);
    }
    settings
}

/// Returns when the connection is evicted, or when a stranger has left it idle.
async fn wait_until_unwanted(connection: &Connection, is_anonymous: bool) {
    if is_anonymous {
        let silence = Box::pin(connection.activity.silence(ANONYMOUS_SILENCE_LIMIT));
        tokio::select! {
            () = connection.slot.evicted() => return,
            () = silence => {}
        }
        if !connection.slot.is_trusted() {
            return;
        }
    }
    connection.slot.evicted().await;
}

/// How many connections are open with each key.
#[derive(Clone, Default)]
struct ConnectionsByKey(Arc<Mutex<HashMap<Digest, usize>>>);

impl ConnectionsByKey {
    fn lock(&self) -> MutexGuard<'_, HashMap<Digest, usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts one more connection, unless `peer` has too many. It is the newest that is refused, so
    /// that a stolen key cannot push the real site off its link.
    fn add(&self, peer: &Peer) -> Option<CountedConnection> {
        let limit = match peer.role {
            PeerRole::Agent => MAX_CONNECTIONS_PER_SITE,
            PeerRole::Operator | PeerRole::Replica => MAX_CONNECTIONS_PER_OPERATOR,
        };
        let key = peer.key.fingerprint();
        let mut counts = self.lock();
        let count = counts.entry(key).or_default();
        if *count >= limit {
            return None;
        }
        *count += 1;
        if *count == limit {
            tracing::warn!(
                "the {} {} has {limit} connections, and gets no more until it closes some",
                peer.role.as_str(),
                peer.name
            );
        }
        Some(CountedConnection {
            counts: self.clone(),
            key,
        })
    }
}

/// Takes a connection off its key's count when it is dropped.
struct CountedConnection {
    counts: ConnectionsByKey,
    key: Digest,
}

impl Drop for CountedConnection {
    fn drop(&mut self) {
        let mut counts = self.counts.lock();
        match counts.get_mut(&self.key) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = counts.remove(&self.key),
        }
    }
}
