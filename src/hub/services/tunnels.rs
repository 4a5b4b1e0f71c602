//! Joins the two ends of a tunnel from an operator to a cluster's API server.
//!
//! The operator's call waits under a ticket, which the hub sends to the agent over its link. The
//! agent dials in with that ticket. If it reaches another replica, that one relays its stream here.
//! Each end is then given the other's stream, so the hub buffers nothing of its own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use tokio::sync::oneshot;
use tonic::transport::Channel;
use tonic::{Status, Streaming};
use towline_link::net::{self, HubCredentials, ProxyPolicy, pipe};
use towline_link::trust::{Peer, random_id};
use towline_link::wire::v1::relay_service_client::RelayServiceClient;
use towline_link::wire::v1::{RelayRequest, Ticket, TunnelCall};
use towline_model::{ClusterName, Operator};

use crate::access::Authenticator;
use crate::admin;
use crate::error::{Error, Result, TunnelError};
use crate::hub::Hub;

/// How long a stream's first message may take, and how long an agent may take to dial in.
const OPEN_TIMEOUT: Duration = Duration::from_secs(30);
/// How often the operator of an open tunnel is authenticated again.
const ACCESS_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// The bytes that travel one way through a tunnel. A status from one end is passed to the other.
pub type ByteStream = BoxStream<'static, Result<Bytes, Status>>;

/// An operator's end that waits for the agent's.
struct WaitingOperator {
    cluster: ClusterName,
    from_operator: ByteStream,
    from_agent: oneshot::Sender<ByteStream>,
}

/// The tunnels that are being opened at this replica.
pub struct Tunnels {
    hub: Arc<Hub>,
    waiting_by_ticket: Mutex<HashMap<String, WaitingOperator>>,
}

/// Forgets a ticket when it is dropped, so that a cancelled call leaves nothing behind.
struct RemoveOnDrop<'a> {
    tunnels: &'a Tunnels,
    ticket_id: &'a str,
}

impl Drop for RemoveOnDrop<'_> {
    fn drop(&mut self) {
        self.tunnels.lock().remove(self.ticket_id);
    }
}

impl Tunnels {
    pub fn new(hub: Arc<Hub>) -> Self {
        Self {
            hub,
            waiting_by_ticket: Mutex::default(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, WaitingOperator>> {
        self.waiting_by_ticket
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Opens the operator's end, and returns the bytes from the agent once that has dialled in.
    /// `certificate` is the operator's.
    pub async fn open(
        &self,
        operator: &Operator,
        certificate: Peer,
        cluster: &str,
        from_operator: ByteStream,
    ) -> Result<ByteStream> {
        let hub = &self.hub;
        let cluster = admin::clusters::permit_tunnel(hub, operator, cluster).await?;

        let ticket_id = random_id();
        let _cleanup = RemoveOnDrop {
            tunnels: self,
            ticket_id: &ticket_id,
        };
        let (agent_sender, agent_receiver) = oneshot::channel();
        // The agent closes the tunnel when the operator's stream ends.
        let access_lost = wait_until_refused(hub.authenticator.clone(), certificate);
        let waiting = WaitingOperator {
            cluster: cluster.clone(),
            from_operator: from_operator.take_until(access_lost).boxed(),
            from_agent: agent_sender,
        };
        self.lock().insert(ticket_id.clone(), waiting);

        let call = TunnelCall {
            ticket: Some(Ticket {
                id: ticket_id.clone(),
                replica: hub.replica_id.clone(),
            }),
            operator: operator.name.to_string(),
            role: operator.role.to_string(),
        };
        hub.router
            .call_for_tunnel(&cluster, call)
            .await
            .map_err(TunnelError::AgentUnreachable)?;

        match tokio::time::timeout(OPEN_TIMEOUT, agent_receiver).await {
            Ok(Ok(from_agent)) => Ok(from_agent),
            _ => Err(Error::Tunnel(TunnelError::AgentTimedOut {
                cluster: cluster.to_string(),
                timeout: OPEN_TIMEOUT,
            })),
        }
    }

    /// Connects the agent's end to the operator's, at whichever replica that waits. Returns the
    /// bytes from the operator.
    pub async fn join(
        &self,
        ticket: Ticket,
        cluster: String,
        from_agent: ByteStream,
    ) -> Result<ByteStream, Status> {
        if ticket.replica == self.hub.replica_id {
            return Ok(self.join_here(&ticket.id, &cluster, from_agent)?);
        }

        let channel = self.connect_to_replica(&ticket.replica).await?;
        let first = RelayRequest {
            id: ticket.id,
            cluster,
            data: Bytes::new(),
        };
        // A request stream cannot carry an error, so one from the agent just ends it.
        let rest = from_agent
            .take_while(|data| std::future::ready(data.is_ok()))
            .map(|data| RelayRequest {
                data: data.unwrap_or_default(),
                ..RelayRequest::default()
            });
        let response = RelayServiceClient::new(channel)
            .relay(pipe::RequestStream::new(first, rest))
            .await?;
        Ok(response.into_inner().map_ok(|message| message.data).boxed())
    }

    /// Does as [`Self::join`], for an operator that waits at this replica.
    pub fn join_here(
        &self,
        ticket_id: &str,
        cluster: &str,
        from_agent: ByteStream,
    ) -> Result<ByteStream> {
        let waiting = self.lock().remove(ticket_id);
        if let Some(waiting) = waiting
            && waiting.cluster.as_str() == cluster
            && waiting.from_agent.send(from_agent).is_ok()
        {
            return Ok(waiting.from_operator);
        }
        Err(TunnelError::UnknownTicket.into())
    }

    async fn connect_to_replica(&self, replica_id: &str) -> Result<Channel> {
        let url = self.hub.store.replica_url(replica_id).await?;
        let url = url.ok_or(TunnelError::UnknownTicket)?;
        self.dial(&url).await.map_err(|error| {
            tracing::warn!(
                "cannot reach another replica, whose --peer-address may be wrong: {error:#}"
            );
            TunnelError::ReplicaUnreachable.into()
        })
    }

    async fn dial(&self, url: &str) -> anyhow::Result<Channel> {
        let authority = self.hub.keys.current().authorities.current.fingerprint();
        let credentials = HubCredentials::new(authority, None)?;
        let url = url.parse()?;
        net::dial_on_thread(url, credentials, ProxyPolicy::Never).await
    }
}

/// Returns once the certificate is no longer accepted. An outage of the database does not count,
/// since it says nothing of the operator's rights.
async fn wait_until_refused(authenticator: Arc<Authenticator>, certificate: Peer) {
    loop {
        if let Err(error) = authenticator.authenticate(&certificate).await
            && !error.is_database_unavailable()
        {
            return;
        }
        tokio::time::sleep(ACCESS_CHECK_INTERVAL).await;
    }
}

/// Reads the message that says which tunnel a stream is for. An empty stream gives an empty one.
pub async fn first_message<T: Default>(messages: &mut Streaming<T>) -> Result<T, Status> {
    match tokio::time::timeout(OPEN_TIMEOUT, messages.message()).await {
        Ok(message) => Ok(message?.unwrap_or_default()),
        Err(_) => Err(Error::from(TunnelError::NoFirstMessage).into()),
    }
}
