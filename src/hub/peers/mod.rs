//! Calls between the replicas of one hub, through which they share the work of planning.
//!
//! [`Peers::live`] lists the replicas that can help, and [`PeerReplica::expand`] hands one of them
//! a request. That replica passes it to the function from [`Peers::set_handler`]. Requests and
//! answers are just bytes here. `exchange` carries them.
//!
//! Both ends prove in TLS that they hold the hub's CA. The caller does so with a certificate of the
//! role `replica`, which it issues to itself for each connection.

mod exchange;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tonic::Streaming;
use tonic::transport::Channel;
use towline_link::net::{self, HubCredentials, ProxyPolicy};
use towline_link::trust::{PeerRole, PrivateKey};
use towline_link::wire::v1::{ExpandRequest, ExpandResponse};

use self::exchange::{Handler, MAX_BYTES, MAX_SILENCE, Responses};
use crate::error::{PeerError, Result};
use crate::keys::KeyRing;
use crate::links::Connectivity;

/// How long a replica that has failed is left out. A dead one has lost its heartbeat by then.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(20);
/// A replica of another version stays one until it restarts, and then it has a new id.
const PAUSE_FOR_OTHER_VERSION: Duration = Duration::from_secs(86_400);
/// This is below the hub's limit on the streams of one connection. A call that waited for a stream
/// would take the wait for silence.
const MAX_CALLS_PER_REPLICA: usize = 32;
/// A connection whose certificate has expired is refused, and then replaced.
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(86_400);

/// The other replicas of this hub.
pub struct Peers {
    connectivity: Arc<Connectivity>,
    keys: Arc<KeyRing>,
    by_id: Mutex<BTreeMap<String, PeerReplica>>,
    handler: OnceLock<Handler>,
}

impl Peers {
    pub fn new(connectivity: Arc<Connectivity>, keys: Arc<KeyRing>) -> Self {
        Self {
            connectivity,
            keys,
            by_id: Mutex::default(),
            handler: OnceLock::new(),
        }
    }

    /// Sets the function that answers other replicas' requests. Call it once, before the hub
    /// serves. Each request runs on a task of its own, which is aborted if its caller leaves.
    pub fn set_handler<F>(&self, handler: impl Fn(Vec<u8>) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<Vec<u8>>> + Send + 'static,
    {
        let boxed: Handler = Arc::new(move |request| handler(request).boxed());
        _ = self.handler.set(boxed);
    }

    /// Returns the other replicas that run and have not just failed. It does no I/O. With SQLite
    /// there are none.
    pub fn live(&self) -> Vec<PeerReplica> {
        let running = self.connectivity.other_running_replicas();
        let mut by_id = lock(&self.by_id);
        by_id.retain(|id, _| running.contains(id));
        for id in running {
            by_id.entry(id).or_insert_with_key(|id| self.new_peer(id));
        }
        let usable = by_id.values().filter(|peer| !peer.is_left_out());
        usable.cloned().collect()
    }

    fn new_peer(&self, id: &str) -> PeerReplica {
        let dialler = Dialler {
            connectivity: self.connectivity.clone(),
            keys: self.keys.clone(),
            replica_id: id.to_owned(),
        };
        PeerReplica::new(id, Box::new(move || dialler.clone().dial().boxed()))
    }

    /// Answers another replica's call.
    pub async fn answer(&self, requests: Streaming<ExpandRequest>) -> Result<Responses> {
        let handler = self.handler.get().ok_or(PeerError::NotReady)?;
        let own_id = &self.connectivity.replica_id;
        Ok(exchange::answer(requests, own_id, handler.clone()).await?)
    }
}

/// Opens connections to one other replica.
#[derive(Clone)]
struct Dialler {
    connectivity: Arc<Connectivity>,
    keys: Arc<KeyRing>,
    replica_id: String,
}

impl Dialler {
    async fn dial(self) -> anyhow::Result<Channel> {
        let url = self
            .connectivity
            .store
            .replica_url(&self.replica_id)
            .await?;
        let url = url.context("the database no longer lists the replica")?;
        net::dial_on_thread(url.parse()?, self.credentials()?, ProxyPolicy::Never).await
    }

    fn credentials(&self) -> anyhow::Result<HubCredentials> {
        let keys = self.keys.current();
        let authority = &keys.authorities.current;
        let key = PrivateKey::generate()?;
        let certificate = authority.certify(
            PeerRole::Replica,
            &self.connectivity.replica_id,
            &key.public()?,
            CERTIFICATE_LIFETIME,
        )?;
        let identity = Some((certificate.as_str(), &key));
        Ok(HubCredentials::new(authority.fingerprint(), identity)?)
    }
}

type Dial = Box<dyn Fn() -> BoxFuture<'static, anyhow::Result<Channel>> + Send + Sync>;

/// One other replica. Clones share one connection to it.
#[derive(Clone)]
pub struct PeerReplica(Arc<PeerState>);

struct PeerState {
    id: String,
    dial: Dial,
    /// This is locked while dialling, so that calls which start together share the result.
    connection: tokio::sync::Mutex<Option<Arc<Channel>>>,
    call_slots: Semaphore,
    left_out_until: Mutex<Option<Instant>>,
}

impl PeerReplica {
    fn new(id: &str, dial: Dial) -> Self {
        Self(Arc::new(PeerState {
            id: id.to_owned(),
            dial,
            connection: tokio::sync::Mutex::default(),
            call_slots: Semaphore::new(MAX_CALLS_PER_REPLICA),
            left_out_until: Mutex::default(),
        }))
    }

    /// Has the replica's handler answer `request`. The handler may take any time, but a replica
    /// that is dead or frozen fails the call within seconds. After a failure, which is logged here,
    /// the caller should do the work itself. Dropping the future stops the handler.
    pub async fn expand(&self, request: Vec<u8>) -> Result<Vec<u8>> {
        if request.len() > MAX_BYTES {
            return Err(PeerError::TooLarge.into());
        }
        let _slot = self.0.call_slots.acquire().await;
        if self.is_left_out() {
            return Err(PeerError::LeftOut.into());
        }

        let outcome = self.call(request.into()).await;
        if let Err(error) = &outcome {
            self.leave_out(error);
        }
        Ok(outcome?)
    }

    async fn call(&self, request: Bytes) -> Result<Vec<u8>, PeerError> {
        let opened = timeout(MAX_SILENCE, self.open(request)).await;
        exchange::read_answer(opened.map_err(|_| PeerError::Silent)??).await
    }

    /// Begins a call. The connection of earlier calls may have ended since, so a failure on it is
    /// followed by one attempt on a new connection.
    async fn open(&self, request: Bytes) -> Result<Streaming<ExpandResponse>, PeerError> {
        let earlier = self.0.connection.lock().await.clone();
        if let Some(channel) = &earlier
            && let Ok(responses) = exchange::send(channel, &self.0.id, request.clone()).await
        {
            return Ok(responses);
        }
        let channel = self.replace_connection(earlier).await?;
        exchange::send(&channel, &self.0.id, request).await
    }

    /// Dials, unless another call has already put a new connection in place of `unusable`.
    async fn replace_connection(
        &self,
        unusable: Option<Arc<Channel>>,
    ) -> Result<Arc<Channel>, PeerError> {
        let mut connection = self.0.connection.lock().await;
        if let Some(current) = &*connection
            && !unusable.is_some_and(|unusable| Arc::ptr_eq(&unusable, current))
        {
            return Ok(current.clone());
        }

        let dialled = (self.0.dial)().await;
        let channel = dialled.map_err(|error| PeerError::Unreachable(format!("{error:#}")))?;
        Ok(connection.insert(Arc::new(channel)).clone())
    }

    fn leave_out(&self, error: &PeerError) {
        let pause = match error {
            // The fault is with this one piece of work.
            PeerError::TooLarge => Duration::ZERO,
            PeerError::Incompatible(_) => PAUSE_FOR_OTHER_VERSION,
            _ => PAUSE_AFTER_FAILURE,
        };
        if self.is_left_out() {
            return;
        }
        tracing::warn!("planning without the replica {}: {error}", self.0.id);
        *lock(&self.0.left_out_until) = Some(Instant::now() + pause);

        // A connection whose packets are lost on the way would stay open, and fail every call.
        if matches!(error, PeerError::Silent)
            && let Ok(mut connection) = self.0.connection.try_lock()
        {
            *connection = None;
        }
    }

    fn is_left_out(&self) -> bool {
        lock(&self.0.left_out_until).is_some_and(|until| Instant::now() < until)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
