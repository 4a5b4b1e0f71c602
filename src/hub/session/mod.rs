//! Serves the `Sync` stream of one agent, from its hello until the link ends.
//!
//! This file opens and closes the link, and `running` has the loops that work in between.
//! `inbound` notices silence, and slows down an agent that floods. `outbox` is the queue of
//! messages to the agent, and `delivery` decides how much of an assignment goes into it.

mod delivery;
mod inbound;
mod outbox;
mod running;

use std::sync::Arc;

use delivery::AgentCopy;
pub use delivery::ScriptsCache;
use futures::stream::BoxStream;
use inbound::Inbound;
use outbox::Outbox;
use running::{AgentSession, Greeting};
use towline_link::net::Activity;
use towline_link::trust::Peer;
use towline_link::wire::v1::{SyncRequest, SyncResponse, sync_request};
use towline_model::ClusterName;

use crate::error::{Error, LinkError, Result};
use crate::hub::Hub;
use crate::links::Link;
use crate::reports::{self, LinkEvent, LinkIdentity, PendingReport, StoredLink};
use crate::supervisor;

/// Starts serving an authenticated agent, and returns the messages to send to it. The last item is
/// the reason why the link ended.
pub fn start(
    hub: Arc<Hub>,
    peer: Peer,
    requests: BoxStream<'static, Result<SyncRequest, LinkError>>,
    activity: Activity,
) -> BoxStream<'static, Result<SyncResponse>> {
    let (outbox, responses) = Outbox::new(hub.settings.heartbeat);
    let inbound = Inbound::new(requests, activity, hub.settings.silence_limit);
    // The task ends by itself when the stream ends or falls silent, or when the hub stops.
    supervisor::spawn_worker("agent session", async move {
        let reason = serve(&hub, &peer, inbound, &outbox).await;
        outbox.close_with(reason);
    });
    responses
}

/// Serves the agent, and returns why its link has ended.
async fn serve(hub: &Hub, peer: &Peer, mut inbound: Inbound, outbox: &Outbox) -> Error {
    // The box keeps the large state of this step out of the task, which lives as long as the link.
    let greeting = match Box::pin(accept_hello(hub, peer, &mut inbound)).await {
        Ok(greeting) => greeting,
        Err(error) => return error,
    };
    let Greeting {
        identity,
        link,
        report,
        mut agent_copy,
    } = greeting;

    let session = AgentSession::new(hub, peer, &identity, &link, outbox, report);
    let Err(reason) = tokio::select! {
        ended = session.run(&mut inbound, &mut agent_copy) => ended,
        () = link.ended.cancelled() => Err(LinkError::Replaced.into()),
        () = hub.shutdown.cancelled() => Err(Error::ShuttingDown),
    };

    hub.links.release(&identity.cluster, &link);
    record_end_of_link(hub, &identity, &link, outbox, &reason).await;
    reason
}

/// Reads the hello, and claims the cluster's link unless another agent answers on it.
async fn accept_hello(hub: &Hub, peer: &Peer, inbound: &mut Inbound) -> Result<Greeting> {
    let cluster: ClusterName = peer.name.parse()?;
    let key = peer.key.fingerprint();
    let Some(sync_request::Message::Hello(hello)) = inbound.receive().await?.message else {
        return Err(LinkError::NoHello.into());
    };
    let gives_way_to_leader = hello.yields;
    let agent_copy = AgentCopy::from_hello(&hello)?;
    let report = PendingReport::from_hello(hello, hub.clock.now())?;

    if !hub.router.answers_at_other_replica(&cluster).await?
        && let Some(link) = hub.links.claim(&cluster, key).await
    {
        let identity = LinkIdentity {
            cluster,
            key,
            session_id: link.session_id.clone(),
        };
        return Ok(Greeting {
            identity,
            link,
            report,
            agent_copy,
        });
    }

    if gives_way_to_leader {
        return Err(LinkError::OtherLeader.into());
    }
    reports::record_clone(&hub.reconciler, peer, &report.agent.instance).await?;
    let cluster = peer.name.clone();
    Err(LinkError::CloneRefused { cluster }.into())
}

/// Stores that the link has ended, and tells the agent after the first attempt.
///
/// Other replicas take the cluster for connected until this is stored, so it is retried. It is
/// needed even if writing the hello seemed to fail, since that may have been committed anyway.
async fn record_end_of_link(
    hub: &Hub,
    identity: &LinkIdentity,
    link: &Link,
    outbox: &Outbox,
    reason: &Error,
) {
    let write_disconnect = || {
        let event = LinkEvent::Disconnected {
            last_heard: link.last_heard().unwrap_or_else(|| hub.clock.now()),
            cause: reason.to_string(),
        };
        hub.report_writer.write(identity, event)
    };

    let mut is_stored = write_disconnect().await.is_ok();
    outbox.close_with(reason.clone());
    while !is_stored && is_listed_as_connected(hub, identity) && !hub.shutdown.is_cancelled() {
        is_stored = write_disconnect().await.is_ok();
    }
}

fn is_listed_as_connected(hub: &Hub, identity: &LinkIdentity) -> bool {
    let row = hub.store.cache.row(&identity.cluster);
    row.is_some_and(|row| StoredLink::of(&row.cluster, &identity.session_id) == StoredLink::This)
}
