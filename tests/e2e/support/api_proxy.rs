//! A proxy between an agent and the real API server, which notes each write and can make one of them go wrong.

use std::sync::{Arc, Mutex};

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio_util::task::AbortOnDropHandle;

use super::{Cluster, RUNTIME, block_on, own_address};

#[derive(Debug, Clone, Copy)]
pub struct Fault {
    /// Whether the write reaches the API server first.
    pub takes_effect: bool,
    /// The status to answer with. With none, there is never an answer.
    pub code: Option<u16>,
    /// Whether every later request hangs too, until [`Gate::open`].
    pub closes: bool,
}

#[derive(Default)]
struct Log {
    writes: Vec<String>,
    /// How many writes pass before it. Events do not count, since they come at no fixed point.
    trap: Option<(usize, Fault)>,
    sprung: Option<String>,
    is_closed: bool,
    withholds_lease: bool,
}

pub struct Gate {
    pub kubeconfig: NamedTempFile,
    log: Arc<Mutex<Log>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Log {
    fn note(&mut self, request: &Request) -> Option<Fault> {
        let is_lease = request.uri().path().contains("/leases");
        if self.is_closed || (is_lease && self.withholds_lease) {
            return Some(Fault {
                takes_effect: false,
                code: None,
                closes: false,
            });
        }
        // These two come at no fixed point, and change no release.
        if request.method() == "GET"
            || is_lease
            || request.uri().path().ends_with("/towline.status")
        {
            return None;
        }
        let line = format!("{} {}", request.method(), request.uri());
        self.writes.push(line.clone());
        let (left, fault) = self.trap.take_if(|_| !line.contains("/events"))?;
        if left > 0 {
            self.trap = Some((left - 1, fault));
            return None;
        }
        self.is_closed = fault.closes;
        Some(fault)
    }
}

async fn pass(
    State((client, log)): State<(kube::Client, Arc<Mutex<Log>>)>,
    request: Request,
) -> Response {
    let line = format!("{} {}", request.method(), request.uri().path());
    let fault = log.lock().unwrap().note(&request);
    let (mut head, body) = request.into_parts();
    ["host", "accept-encoding"]
        .into_iter()
        .for_each(|name| _ = head.headers.remove(name));
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let forward = client.send(http::Request::from_parts(head, body.to_vec().into()));
    let Some(fault) = fault else {
        return forward.await.map_or_else(
            |_| http::StatusCode::BAD_GATEWAY.into_response(),
            |answer| answer.map(Body::new),
        );
    };
    if fault.takes_effect {
        _ = forward.await;
    }
    if fault.closes || fault.code.is_some() || !log.lock().unwrap().is_closed {
        log.lock().unwrap().sprung = Some(line);
    }
    let Some(code) = fault.code else {
        return std::future::pending().await;
    };
    let status = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": "Injected", "message": "injected"});
    (
        http::StatusCode::from_u16(code).unwrap(),
        status.to_string(),
    )
        .into_response()
}

impl Gate {
    pub fn before(cluster: &Cluster) -> Self {
        let address = own_address();
        let log = Arc::<Mutex<Log>>::default();
        let listener = block_on(tokio::net::TcpListener::bind(address)).unwrap();
        let listener =
            axum::serve::ListenerExt::tap_io(listener, |stream| _ = stream.set_nodelay(true));
        let server = axum::serve(
            listener,
            axum::Router::new()
                .fallback(pass)
                .with_state((cluster.client.clone(), log.clone())),
        );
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
            log,
            _server: AbortOnDropHandle::new(RUNTIME.spawn(server.into_future())),
        }
    }

    /// Those since the last call, as method and URL.
    pub fn take_writes(&self) -> Vec<String> {
        std::mem::take(&mut self.log.lock().unwrap().writes)
    }

    pub fn set_trap(&self, after_writes: usize, fault: Fault) {
        self.log.lock().unwrap().trap = Some((after_writes, fault));
    }

    /// While it does, no call about a Lease is answered.
    pub fn withhold_lease(&self, withholds: bool) {
        self.log.lock().unwrap().withholds_lease = withholds;
    }

    /// The write that met the trap, once its fate is sealed.
    pub fn sprung(&self) -> Option<String> {
        self.log.lock().unwrap().sprung.clone()
    }

    /// Also takes away a trap that has not sprung. Whether it was closed.
    pub fn open(&self) -> bool {
        let mut log = self.log.lock().unwrap();
        log.trap = None;
        log.sprung = None;
        std::mem::take(&mut log.is_closed)
    }
}
