//! Knows the operators' calls that are under way by their ids, so that `WatchCall` can find them.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{Stream, stream};
use tonic::body::Body;
use tonic::server::NamedService;
use tower::Service;
use towline_link::wire::CALL_ID_METADATA_KEY;
use towline_link::wire::v1::WatchCallResponse;
use towline_model::Operator;

use crate::progress::CallProgress;

const REPORT_INTERVAL: Duration = Duration::from_millis(250);

/// The caller chooses a call's id, so it counts only among the calls of the same operator.
#[derive(Clone, PartialEq, Eq, Hash)]
struct CallKey {
    operator: String,
    id: String,
}

impl CallKey {
    fn of(request: &http::Request<Body>) -> Option<Self> {
        let operator = request.extensions().get::<Operator>()?;
        let id = request.headers().get(CALL_ID_METADATA_KEY)?.to_str().ok()?;
        Some(Self {
            operator: operator.name.to_string(),
            id: id.to_owned(),
        })
    }
}

/// The calls with an id that are under way at this replica.
#[derive(Default)]
pub struct OpenCalls(Mutex<HashMap<CallKey, CallProgress>>);

impl OpenCalls {
    /// Reports the progress of one of the operator's calls, until that call has ended.
    pub fn watch(
        self: &Arc<Self>,
        operator: &Operator,
        id: String,
    ) -> impl Stream<Item = WatchCallResponse> + use<> {
        let key = CallKey {
            operator: operator.name.to_string(),
            id,
        };
        let start = (self.clone(), key, Duration::ZERO);
        stream::unfold(start, |(calls, key, pause)| async move {
            tokio::time::sleep(pause).await;
            let report = calls.lock().get(&key)?.report();
            Some((report, (calls, key, REPORT_INTERVAL)))
        })
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<CallKey, CallProgress>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Forgets a call when it is dropped, so that a cancelled call leaves nothing behind.
struct OpenCall {
    calls: Arc<OpenCalls>,
    key: CallKey,
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.calls.lock().remove(&self.key);
    }
}

/// Wraps a service so that its calls can be watched. It belongs inside `Authenticated`, which says
/// who the operator is.
#[derive(Clone)]
pub struct Watchable<S> {
    calls: Arc<OpenCalls>,
    inner: S,
}

impl<S> Watchable<S> {
    pub fn new(calls: Arc<OpenCalls>, inner: S) -> Self {
        Self { calls, inner }
    }
}

impl<S: NamedService> NamedService for Watchable<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<http::Request<Body>> for Watchable<S>
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible>,
    S::Future: Send + 'static,
{
    type Response = S::Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<S::Response, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let Some(key) = CallKey::of(&request) else {
            return Box::pin(self.inner.call(request));
        };
        let progress = CallProgress::default();
        self.calls.lock().insert(key.clone(), progress.clone());
        let open_call = OpenCall {
            calls: self.calls.clone(),
            key,
        };

        let response = self.inner.call(request);
        Box::pin(async move {
            let _open_call = open_call;
            progress.track(response).await
        })
    }
}
