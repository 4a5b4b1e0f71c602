//! Brings the two ends of a tunnel together. Each is given the other's stream, so the hub buffers nothing of its own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use tokio::sync::oneshot;
use tonic::{Request, Response, Status, Streaming};
use towline_link::net::{self, Credentials, Proxies, pipe};
use towline_link::trust::{Peer, random_id};
use towline_link::wire::v1::relay_service_client::RelayServiceClient;
use towline_link::wire::v1::relay_service_server::RelayService;
use towline_link::wire::v1::{RelayRequest, RelayResponse, Ticket, TunnelCall};
use towline_model::{ClusterName, Operator, TUNNEL};

use super::change::Change;
use super::{Hub, admin, guard};

const PATIENCE: Duration = Duration::from_secs(30);
/// How often the operator of an open tunnel is checked again.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub type Flow = BoxStream<'static, Result<Bytes, Status>>;

struct Waiting {
    cluster: ClusterName,
    from_operator: Flow,
    from_agent: oneshot::Sender<Flow>,
}

#[derive(Default)]
pub struct Tunnels(Mutex<HashMap<String, Waiting>>);

/// Ends a wait, however its caller goes.
struct Wait<'a>(&'a Tunnels, String);

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.0.waiting().remove(&self.1);
    }
}

fn unknown() -> Status {
    Status::not_found("nobody waits for that tunnel")
}

impl Tunnels {
    fn waiting(&self) -> MutexGuard<'_, HashMap<String, Waiting>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn join(&self, id: &str, cluster: &str, from_agent: Flow) -> Result<Flow, Status> {
        let waiting = self
            .waiting()
            .remove(id)
            .filter(|waiting| waiting.cluster.as_str() == cluster)
            .ok_or_else(unknown)?;
        waiting
            .from_agent
            .send(from_agent)
            .map(|()| waiting.from_operator)
            .map_err(|_| unknown())
    }
}

/// The operator's end.
pub async fn open(
    hub: &Arc<Hub>,
    by: &Operator,
    peer: Peer,
    name: &str,
    from_operator: Flow,
) -> Result<Flow, Status> {
    let change = Change::begin(hub).await?;
    let cluster = admin::find_cluster(&change.tx, name)?.cluster.clone();
    if !hub.contact(&cluster).connected {
        return Err(Status::failed_precondition(format!(
            "the cluster {name} is not connected"
        )));
    } else if !cluster
        .agent
        .capabilities
        .iter()
        .any(|capability| capability == TUNNEL)
    {
        return Err(Status::failed_precondition(format!(
            "the site {name} does not allow tunnels; its agent needs --allow-tunnel, which is allowTunnel in agent-chart"
        )));
    }
    change
        .commit_as(by, "connect", &format!("cluster/{name}"))
        .await?;

    let wait = Wait(&hub.tunnels, random_id());
    let (from_agent, arrival) = oneshot::channel();
    let from_operator = while_authorised(hub.clone(), peer, from_operator);
    hub.tunnels.waiting().insert(
        wait.1.clone(),
        Waiting {
            cluster: cluster.name.clone(),
            from_operator,
            from_agent,
        },
    );
    let ticket = Some(Ticket {
        id: wait.1.clone(),
        replica: hub.replica.clone(),
    });
    let call = TunnelCall {
        ticket,
        operator: by.name.to_string(),
        role: by.rank.to_string(),
    };
    hub.call_for_tunnel(&cluster.name, call)
        .await
        .map_err(Status::unavailable)?;
    let late = || {
        Status::deadline_exceeded(format!(
            "the agent of {name} did not open the tunnel within {PATIENCE:?}; its log says why"
        ))
    };
    tokio::time::timeout(PATIENCE, arrival)
        .await
        .ok()
        .and_then(Result::ok)
        .ok_or_else(late)
}

/// The agent ends the tunnel when this does.
fn while_authorised(hub: Arc<Hub>, peer: Peer, flow: Flow) -> Flow {
    let revoked = async move {
        while !matches!(guard::authorise(&hub, &peer).await, Err(status) if status.code() != tonic::Code::Unavailable)
        {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    };
    flow.take_until(revoked).boxed()
}

/// The agent's end, at whichever hub it has reached.
pub async fn carry(
    hub: &Hub,
    cluster: String,
    Ticket { id, replica }: Ticket,
    from_agent: Flow,
) -> Result<Flow, Status> {
    if replica == hub.replica {
        return hub.tunnels.join(&id, &cluster, from_agent);
    }
    let url = hub.store.url_of(&replica).await?.ok_or_else(unknown)?;
    let dialling = async {
        let credentials = Credentials::new(hub.keys.get().authorities.current.fingerprint(), None)?;
        net::dial_apart(
            url.parse().map_err(anyhow::Error::msg)?,
            credentials,
            Proxies::Never,
        )
        .await
    };
    let channel = dialling.await.map_err(|error| {
        tracing::warn!(
            "cannot reach another replica, whose --peer-address may be wrong: {error:#}"
        );
        Status::unavailable("this hub cannot reach the one that has the operator; see its log")
    })?;
    let parts = from_agent.take_while(|part| std::future::ready(part.is_ok()));
    let requests = pipe::Requests::new(
        RelayRequest {
            id,
            cluster,
            data: Bytes::new(),
        },
        parts.map(|part| RelayRequest {
            data: part.unwrap_or_default(),
            ..RelayRequest::default()
        }),
    );
    Ok(RelayServiceClient::new(channel)
        .relay(requests)
        .await?
        .into_inner()
        .map_ok(|part| part.data)
        .boxed())
}

/// The message that opens a stream.
pub async fn first<T: Default>(parts: &mut Streaming<T>) -> Result<T, Status> {
    let late = |_| Status::deadline_exceeded("the first message did not come");
    Ok(tokio::time::timeout(PATIENCE, parts.message())
        .await
        .map_err(late)??
        .unwrap_or_default())
}

pub struct Service(pub Arc<Hub>);

#[tonic::async_trait]
impl RelayService for Service {
    type RelayStream = BoxStream<'static, Result<RelayResponse, Status>>;

    async fn relay(
        &self,
        request: Request<Streaming<RelayRequest>>,
    ) -> Result<Response<Self::RelayStream>, Status> {
        let mut parts = request.into_inner();
        let RelayRequest { id, cluster, .. } = first(&mut parts).await?;
        let from_operator =
            self.0
                .tunnels
                .join(&id, &cluster, parts.map_ok(|part| part.data).boxed())?;
        Ok(Response::new(
            from_operator.map_ok(|data| RelayResponse { data }).boxed(),
        ))
    }
}
