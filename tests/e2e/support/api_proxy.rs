//! An HTTP proxy between an agent and the real API server. It records each write, and can make one
//! of them fail or hang.

use std::sync::{Arc, Mutex};

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use http::StatusCode;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::environment::RUNTIME;
use super::{Cluster, block_on, unique_address};

/// How a request goes wrong.
#[derive(Debug, Clone, Copy)]
pub struct Fault {
    /// Whether the request reaches the API server all the same.
    pub takes_effect: bool,
    /// The HTTP status of the answer. With `None`, there is never an answer.
    pub code: Option<u16>,
    /// Whether every later request hangs too, until the fault is cleared.
    pub hangs_later_requests: bool,
}

/// The request is neither forwarded nor answered.
const HANG: Fault = Fault {
    takes_effect: false,
    code: None,
    hangs_later_requests: false,
};

/// The proxy, which stops when this is dropped.
pub struct ApiProxy {
    /// A kubeconfig that leads through the proxy.
    pub kubeconfig: NamedTempFile,
    state: Arc<Mutex<ProxyState>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl ApiProxy {
    /// Starts a proxy that forwards to `cluster` with an administrator's credentials.
    pub fn in_front_of(cluster: &Cluster) -> Self {
        let address = unique_address();
        let state = Arc::<Mutex<ProxyState>>::default();
        let listener = block_on(tokio::net::TcpListener::bind(address))
            .unwrap()
            .tap_io(|stream| _ = stream.set_nodelay(true));
        let router = axum::Router::new()
            .fallback(serve)
            .with_state((cluster.client_without_retries(), state.clone()));
        let server = RUNTIME.spawn(axum::serve(listener, router).into_future());

        let kubeconfig = NamedTempFile::new().unwrap();
        let config = json!({
            "current-context": "gate",
            "clusters": [{"name": "gate", "cluster": {"server": format!("http://{address}")}}],
            "users": [{"name": "nobody", "user": {}}],
            "contexts": [{"name": "gate", "context": {"cluster": "gate", "user": "nobody"}}],
        });
        serde_json::to_writer(&kubeconfig, &config).unwrap();
        Self {
            kubeconfig,
            state,
            _server: AbortOnDropHandle::new(server),
        }
    }

    /// Returns the method and URL of each write since the last call.
    pub fn take_writes(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().writes)
    }

    /// Lets `after_writes` more writes through, and gives the next one `fault`. Writes of Events do
    /// not count, since they come at no fixed point.
    pub fn schedule_fault(&self, after_writes: usize, fault: Fault) {
        self.state.lock().unwrap().scheduled = Some(ScheduledFault {
            after_writes,
            fault,
        });
    }

    /// Sets whether requests about Leases hang.
    pub fn set_lease_requests_hang(&self, withholds: bool) {
        self.state.lock().unwrap().hangs_lease_requests = withholds;
    }

    /// Holds back each request whose URL contains `part`, until this is called with `None`.
    pub fn hold_requests(&self, part: Option<&str>) {
        let state = self.state.lock().unwrap();
        state.held_url_part.send_replace(part.map(str::to_owned));
    }

    /// Makes the API server answer discovery as it did before Kubernetes 1.27.
    pub fn hide_aggregated_discovery(&self) {
        self.state.lock().unwrap().hides_aggregated_discovery = true;
    }

    /// Returns the method and path of the request that got the fault. If that request is to take
    /// effect, this stays `None` until the API server has answered it.
    pub fn faulted_request(&self) -> Option<String> {
        self.state.lock().unwrap().faulted_request.clone()
    }

    /// Lets requests through again, and cancels a fault that has not happened yet. It returns
    /// whether all requests were hanging.
    pub fn clear_fault(&self) -> bool {
        let mut state = self.state.lock().unwrap();
        state.scheduled = None;
        state.faulted_request = None;
        std::mem::take(&mut state.hangs_all_requests)
    }
}

struct ScheduledFault {
    after_writes: usize,
    fault: Fault,
}

#[derive(Default)]
struct ProxyState {
    writes: Vec<String>,
    scheduled: Option<ScheduledFault>,
    faulted_request: Option<String>,
    hangs_all_requests: bool,
    hangs_lease_requests: bool,
    held_url_part: watch::Sender<Option<String>>,
    hides_aggregated_discovery: bool,
}

impl ProxyState {
    /// Records the request if it is a write, and returns the fault that it must get.
    fn record(&mut self, request: &Request) -> Option<Fault> {
        let path = request.uri().path();
        let is_lease = path.contains("/leases");
        if self.hangs_all_requests || (is_lease && self.hangs_lease_requests) {
            return Some(HANG);
        }
        // The Lease and the status Secret are written at no fixed point, and change no release.
        if request.method() == "GET" || is_lease || path.ends_with("/towline.status") {
            return None;
        }

        let write = format!("{} {}", request.method(), request.uri());
        let is_event = write.contains("/events");
        self.writes.push(write);
        if is_event {
            return None;
        }

        let scheduled = self.scheduled.as_mut()?;
        if scheduled.after_writes > 0 {
            scheduled.after_writes -= 1;
            return None;
        }
        let fault = scheduled.fault;
        self.scheduled = None;
        self.hangs_all_requests = fault.hangs_later_requests;
        Some(fault)
    }
}

async fn serve(
    State((client, state)): State<(kube::Client, Arc<Mutex<ProxyState>>)>,
    request: Request,
) -> Response {
    let description = format!("{} {}", request.method(), request.uri().path());
    let fault = state.lock().unwrap().record(&request);

    let (mut head, body) = request.into_parts();
    let url = head.uri.to_string();
    let mut held_part = state.lock().unwrap().held_url_part.subscribe();
    let is_let_through =
        |part: &Option<String>| !part.as_ref().is_some_and(|part| url.contains(part));
    _ = held_part.wait_for(is_let_through).await.map(drop);
    if state.lock().unwrap().hides_aggregated_discovery
        && matches!(head.uri.path(), "/api" | "/apis")
    {
        head.headers.remove("accept");
    }
    head.headers.remove("host");
    head.headers.remove("accept-encoding");
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let forward = client.send(http::Request::from_parts(head, body.to_vec().into()));

    let Some(fault) = fault else {
        return match forward.await {
            Ok(answer) => answer.map(Body::new),
            Err(_) => StatusCode::BAD_GATEWAY.into_response(),
        };
    };
    if fault.takes_effect {
        _ = forward.await;
    }

    // A request that hangs only because of an earlier fault must not replace that one's record.
    let follows_earlier_fault = !fault.hangs_later_requests
        && fault.code.is_none()
        && state.lock().unwrap().hangs_all_requests;
    if !follows_earlier_fault {
        state.lock().unwrap().faulted_request = Some(description);
    }
    match fault.code {
        Some(code) => injected_failure(code),
        None => std::future::pending().await,
    }
}

fn injected_failure(code: u16) -> Response {
    let status = json!({
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "code": code,
        "reason": "Injected",
        "message": "injected",
    });
    (StatusCode::from_u16(code).unwrap(), status.to_string()).into_response()
}
