//! Passes a request to a cluster's agent, whichever replica it is connected to.
//!
//! A request for another replica's agent is written to the database. That replica reads it, asks
//! its agent and writes the answer, for which this one polls.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use towline_link::wire::v1::TunnelCall;
use towline_model::ClusterName;

use super::connectivity::Connectivity;
use super::liveness::REPLICA_HEARTBEAT_INTERVAL;
use super::previews::{PREVIEW_TIMEOUT, Previews};
use super::registry::PROBE_TIMEOUT;
use crate::error::AgentCallError;
use crate::store;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The time for a request and its answer to pass through the database, on top of the agent's own.
const FORWARDING_ALLOWANCE: Duration = REPLICA_HEARTBEAT_INTERVAL;
const TUNNEL_CALL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONCURRENT_REMOTE_PROBES: usize = 64;

/// A request for an agent of another replica. Replicas of other versions read its JSON.
#[derive(Serialize, Deserialize)]
pub enum ForwardedRequest {
    /// Asks whether the agent still answers on the link with this session id.
    Probe {
        cluster: ClusterName,
        session: String,
    },
    /// Carries an encoded `v1::Preview`.
    Preview {
        cluster: ClusterName,
        base64: String,
    },
    /// Carries an encoded `v1::TunnelCall`.
    Tunnel {
        cluster: ClusterName,
        base64: String,
    },
}

/// An answer as the database holds it: a preview's diff or an empty text, or else an error's text.
type ForwardedAnswer = Result<String, String>;

/// Reaches agents directly or through the database.
pub struct AgentRouter {
    connectivity: Arc<Connectivity>,
    previews: Arc<Previews>,
    remote_probe_slots: Semaphore,
}

impl AgentRouter {
    pub fn new(connectivity: Arc<Connectivity>, previews: Arc<Previews>) -> Self {
        Self {
            connectivity,
            previews,
            remote_probe_slots: Semaphore::new(MAX_CONCURRENT_REMOTE_PROBES),
        }
    }

    /// Returns whether the cluster has a link to another replica, and answers a probe on it.
    pub async fn answers_at_other_replica(&self, cluster: &ClusterName) -> store::Result<bool> {
        if self.connectivity.is_database_shared {
            // Opening a transaction brings the copy in memory up to date.
            self.connectivity.store.read().await?;
        }
        // When a replica dies, all of its agents reconnect at once. Its missing heartbeat then
        // settles the question for all of them, without a write for each.
        if !self.wait_for_heartbeat_of_link_holder(cluster).await {
            return Ok(false);
        }

        let _slot = self.remote_probe_slots.acquire().await;
        let Some(link) = self.connectivity.remote_link(cluster) else {
            return Ok(false);
        };
        let probe = ForwardedRequest::Probe {
            cluster: cluster.clone(),
            session: link.session,
        };
        let timeout = PROBE_TIMEOUT + FORWARDING_ALLOWANCE;
        let answer = self.ask_replica(&link.replica, &probe, timeout).await?;
        Ok(matches!(answer, Some(Ok(_))))
    }

    /// Returns whether another replica has the cluster's link, and writes a new heartbeat in time.
    async fn wait_for_heartbeat_of_link_holder(&self, cluster: &ClusterName) -> bool {
        let Some(link) = self.connectivity.remote_link(cluster) else {
            return false;
        };
        let last_heartbeat = || self.connectivity.replica(&link.replica).last_heartbeat;

        let first_seen = last_heartbeat();
        let deadline = Instant::now() + PROBE_TIMEOUT;
        while last_heartbeat() == first_seen {
            if Instant::now() > deadline || self.connectivity.remote_link(cluster).is_none() {
                return false;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        true
    }

    /// Sends an encoded `v1::Preview` to the cluster's agent, and returns its diff.
    pub async fn preview(
        &self,
        cluster: &ClusterName,
        encoded: Vec<u8>,
    ) -> Result<String, AgentCallError> {
        if let Some(link) = self.connectivity.links.get(cluster) {
            return self.previews.ask(cluster, &link, encoded.into()).await;
        }

        let request = ForwardedRequest::Preview {
            cluster: cluster.clone(),
            base64: BASE64_STANDARD.encode(encoded),
        };
        self.forward(cluster, &request, PREVIEW_TIMEOUT + FORWARDING_ALLOWANCE)
            .await
    }

    /// Asks the cluster's agent to dial in for a tunnel. It returns once the call is queued.
    pub async fn call_for_tunnel(
        &self,
        cluster: &ClusterName,
        call: TunnelCall,
    ) -> Result<(), AgentCallError> {
        if let Some(link) = self.connectivity.links.get(cluster) {
            return link.queue_tunnel_call(call);
        }

        let request = ForwardedRequest::Tunnel {
            cluster: cluster.clone(),
            base64: BASE64_STANDARD.encode(call.encode_to_vec()),
        };
        self.forward(cluster, &request, TUNNEL_CALL_TIMEOUT).await?;
        Ok(())
    }

    /// Sends a request to the replica that has the cluster's link.
    async fn forward(
        &self,
        cluster: &ClusterName,
        request: &ForwardedRequest,
        timeout: Duration,
    ) -> Result<String, AgentCallError> {
        let link = self
            .connectivity
            .remote_link(cluster)
            .ok_or(AgentCallError::Disconnected)?;
        match self.ask_replica(&link.replica, request, timeout).await {
            Ok(Some(answer)) => answer.map_err(AgentCallError::Remote),
            Ok(None) => Err(AgentCallError::ReplicaSilent),
            Err(error) => Err(AgentCallError::Forwarding(error.to_string())),
        }
    }

    /// Returns the replica's answer, or `None` if none comes in time.
    async fn ask_replica(
        &self,
        replica_id: &str,
        request: &ForwardedRequest,
        timeout: Duration,
    ) -> store::Result<Option<ForwardedAnswer>> {
        let Connectivity { store, clock, .. } = &*self.connectivity;
        let request_id = store
            .send_replica_request(replica_id, request, clock.now())
            .await?;

        let deadline = Instant::now() + timeout;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let is_last_poll = Instant::now() > deadline;
            let answer = store.take_replica_answer(&request_id, is_last_poll).await?;
            if answer.is_some() || is_last_poll {
                return Ok(answer);
            }
        }
    }

    /// Puts another replica's request to an agent of this process, and stores the answer.
    pub async fn answer_forwarded(self: Arc<Self>, request_id: String, request: ForwardedRequest) {
        let answer = self.ask_own_agent(request).await;
        let answer: ForwardedAnswer = answer.map_err(|error| error.to_string());

        // If the answer cannot be stored, the replica that asked times out.
        let store = &self.connectivity.store;
        _ = store.answer_replica_request(&request_id, &answer).await;
    }

    async fn ask_own_agent(&self, request: ForwardedRequest) -> Result<String, AgentCallError> {
        let (ForwardedRequest::Probe { cluster, .. }
        | ForwardedRequest::Preview { cluster, .. }
        | ForwardedRequest::Tunnel { cluster, .. }) = &request;
        let Some(link) = self.connectivity.links.get(cluster) else {
            return Err(AgentCallError::NoAnswer);
        };

        match &request {
            ForwardedRequest::Probe { session, .. } => {
                if link.session_id == *session && link.answers_probe().await {
                    Ok(String::new())
                } else {
                    Err(AgentCallError::NoAnswer)
                }
            }
            ForwardedRequest::Preview { base64, .. } => {
                let encoded = BASE64_STANDARD.decode(base64).unwrap_or_default();
                self.previews.ask(cluster, &link, encoded.into()).await
            }
            ForwardedRequest::Tunnel { base64, .. } => {
                let encoded = BASE64_STANDARD.decode(base64).unwrap_or_default();
                let call = TunnelCall::decode(encoded.as_slice())
                    .map_err(|error| AgentCallError::Forwarding(error.to_string()))?;
                link.queue_tunnel_call(call)?;
                Ok(String::new())
            }
        }
    }
}
