//! One agent's stream. Reading, storing and sending run side by side and share only the newest state,
//! so a slow database or an agent that never reads costs bounded memory and stalls neither of the others.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{BoxStream, StreamExt};
use prost::Message;
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, Streaming};
use towline_link::trust::Peer;
use towline_link::wire::v1::sync_request::Message as Inbound;
use towline_link::wire::v1::sync_response::Message as Outbound;
use towline_link::wire::v1::{
    AssignmentPart, Heartbeat, PartialAssignment, Probe, SyncRequest, SyncResponse, Welcome,
};
use towline_link::wire::{self, PART_BYTES};
use towline_model::{CAPABILITIES, ClusterName, Digest, Stamp};

use super::links::Link;
use super::reports::{self, Account};
use super::scribe::{LinkEvent, replaced};
use super::{Hub, guard, now};
use crate::store::Row;

/// The least time between two writes for one agent.
const STORE_INTERVAL: Duration = Duration::from_millis(100);
/// What a message and each of its bytes take from an agent's share of the hub, and how much it may have saved up.
const MESSAGE_COST: Duration = Duration::from_millis(20);
const BYTE_COST: Duration = Duration::from_nanos(500);
const SAVINGS: Duration = Duration::from_secs(2);
/// For one message to an agent that still sends, and does not read.
const SEND_PATIENCE: Duration = Duration::from_secs(600);
/// A fleet comes back at about 500 clusters a second, and within a rollout's grace.
const SPREAD_MILLIS_PER_CLUSTER: usize = 2;
const MAX_SPREAD_MILLIS: usize = 20_000;

type Outbox = mpsc::Sender<Result<Box<SyncResponse>, Box<Status>>>;

pub fn start(
    hub: Arc<Hub>,
    peer: Peer,
    inbound: Streaming<SyncRequest>,
) -> BoxStream<'static, Result<SyncResponse, Status>> {
    // A channel makes room for 32 items, so they are boxed.
    let (outbox, outbound) = mpsc::channel(2);
    // It ends by itself: when the stream ends or falls silent, or the hub stops.
    tokio::spawn(async move {
        let Err(status) = serve(&hub, peer, inbound, &outbox).await;
        _ = outbox.try_send(Err(Box::new(status)));
    });
    ReceiverStream::new(outbound)
        .map(|item| item.map(|message| *message).map_err(|status| *status))
        .boxed()
}

async fn receive(hub: &Hub, inbound: &mut Streaming<SyncRequest>) -> Result<SyncRequest, Status> {
    let limit = wire::silence_limit(hub.settings.heartbeat);
    match tokio::time::timeout(limit, inbound.message()).await {
        Ok(Ok(Some(request))) => Ok(request),
        Ok(Err(status)) if status.code() == Code::OutOfRange => Err(status),
        Ok(_) => Err(Status::cancelled("the connection ended")),
        Err(_) => Err(Status::deadline_exceeded(format!(
            "no heartbeat for {limit:?}"
        ))),
    }
}

/// Reads the hello, and makes this the cluster's link unless another answers.
async fn greet(
    hub: &Arc<Hub>,
    peer: &Peer,
    cluster: &ClusterName,
    inbound: &mut Streaming<SyncRequest>,
) -> Result<(Arc<Link>, Account, Option<PartialAssignment>), Status> {
    let Some(Inbound::Hello(hello)) = receive(hub, inbound).await?.message else {
        return Err(Status::invalid_argument("the first message must be Hello"));
    };
    let yields = hello.yields;
    let partial = hello.partial.clone();
    let account = Account::from_hello(hello)?;
    let link = if hub.answers_elsewhere(cluster).await? {
        None
    } else {
        hub.links.claim(cluster, peer.key.fingerprint()).await
    };
    match link {
        Some(link) => Ok((link, account, partial)),
        None if yields => Err(Status::already_exists(
            "another agent of this cluster leads now",
        )),
        None => Err(reports::refuse_clone(hub, peer, &account).await?),
    }
}

async fn serve(
    hub: &Arc<Hub>,
    peer: Peer,
    mut inbound: Streaming<SyncRequest>,
    outbox: &Outbox,
) -> Result<Infallible, Status> {
    let cluster: ClusterName = peer.name.parse().map_err(crate::invalid)?;
    let key = peer.key.fingerprint();
    let (link, account, partial) = Box::pin(greet(hub, &peer, &cluster, &mut inbound)).await?;
    let rewinds = hub.store.mirror.news().rewinds;
    let session = Session {
        hub,
        peer: &peer,
        key,
        cluster: &cluster,
        link: &link,
        outbox,
        rewinds,
        account: Mutex::new(account),
        news: Notify::new(),
        beat: Notify::new(),
    };
    let Err(status) = tokio::select! {
        ended = session.run(&mut inbound, partial) => ended,
        () = link.ended.cancelled() => Err(replaced()),
        () = hub.shutdown.cancelled() => Err(Status::unavailable("the hub is stopping")),
    };
    hub.links.release(&cluster, &link);
    // Until this is stored, other hubs take the cluster for connected. Its hello may be stored though no answer came.
    let gone = || LinkEvent::Gone {
        last_heard: link.last_heard().unwrap_or_else(now),
        cause: status.message().to_owned(),
    };
    let is_listed = || {
        hub.store.mirror.row(&cluster).is_some_and(|row| {
            row.cluster
                .link
                .as_ref()
                .is_some_and(|own| own.session == link.session)
        })
    };
    let mut stored = hub.scribe.store(&cluster, key, &link.session, gone()).await;
    _ = outbox.try_send(Err(Box::new(status.clone())));
    while stored.is_err() && is_listed() && !hub.shutdown.is_cancelled() {
        stored = hub.scribe.store(&cluster, key, &link.session, gone()).await;
    }
    Err(status)
}

struct Session<'a> {
    hub: &'a Arc<Hub>,
    peer: &'a Peer,
    key: Digest,
    cluster: &'a ClusterName,
    link: &'a Link,
    outbox: &'a Outbox,
    /// Of the database, before its hello was judged.
    rewinds: u64,
    account: Mutex<Account>,
    /// The account has something to store.
    news: Notify,
    /// A heartbeat is owed an answer.
    beat: Notify,
}

impl Session<'_> {
    fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn run(
        &self,
        inbound: &mut Streaming<SyncRequest>,
        partial: Option<PartialAssignment>,
    ) -> Result<Infallible, Status> {
        let stamp = self.account().report.stamp.clone();
        let stored = self.hub.scribe.store(
            self.cluster,
            self.key,
            &self.link.session,
            LinkEvent::Hello(self.account().take(), self.peer.issuer.clone()),
        );
        stored.await?;
        self.link.heard();
        self.hub.metrics.connections.inc();
        self.send(Outbound::Welcome(Welcome {
            version: wire::VERSION.to_owned(),
            capabilities: CAPABILITIES.iter().map(ToString::to_string).collect(),
            session: self.link.session.clone(),
            heartbeat_millis: self.hub.settings.heartbeat.as_millis() as u32,
            time: now(),
            bundle_key: self.hub.keys.get().bundle_key.clone(),
            api_list_digest: self.row()?.cluster.apis_digest.clone(),
            census_digest: self
                .row()?
                .cluster
                .census_digest
                .map(String::from)
                .unwrap_or_default(),
            reconnect_spread_millis: (self.hub.store.mirror.count() * SPREAD_MILLIS_PER_CLUSTER)
                .min(MAX_SPREAD_MILLIS) as u32,
        }))
        .await?;
        tokio::select! {
            ended = self.listen(inbound) => ended,
            ended = self.store() => ended,
            ended = self.answer() => ended,
            ended = self.deliver(stamp, partial) => ended,
        }
    }

    /// As long as this is its link, and what it said of itself was judged by this history.
    fn row(&self) -> Result<Arc<Row>, Status> {
        let row = self.hub.store.mirror.row(self.cluster);
        if self.hub.store.mirror.news().rewinds != self.rewinds {
            return Err(Status::aborted("the hub's database was put back"));
        }
        let row = guard::speaks_for(row, self.cluster.as_str(), self.key)?;
        if row
            .cluster
            .link
            .as_ref()
            .is_some_and(|link| link.session == self.link.session)
        {
            Ok(row)
        } else {
            Err(replaced())
        }
    }

    fn send(&self, message: Outbound) -> impl Future<Output = Result<(), Status>> {
        let response = Box::new(SyncResponse {
            message: Some(message),
        });
        async {
            self.outbox
                .send_timeout(Ok(response), SEND_PATIENCE)
                .await
                .map_err(|_| Status::cancelled("the connection ended"))
        }
    }

    /// One that floods is simply read more slowly.
    async fn listen(&self, inbound: &mut Streaming<SyncRequest>) -> Result<Infallible, Status> {
        let mut paid_until = Instant::now();
        loop {
            let request = receive(self.hub, inbound).await?;
            paid_until = paid_until.max(Instant::now())
                + MESSAGE_COST
                + BYTE_COST * request.encoded_len() as u32;
            self.link.heard();
            self.take_in(request)?;
            if paid_until > Instant::now() + SAVINGS {
                tokio::time::sleep_until(paid_until - SAVINGS).await;
            }
        }
    }

    fn take_in(&self, request: SyncRequest) -> Result<(), Status> {
        match request.message {
            Some(Inbound::Report(report)) => self
                .account()
                .merge(report.try_into().map_err(crate::invalid)?)?,
            Some(Inbound::ApiList(list)) => {
                self.account().api_versions = Some(wire::bounded_apis(list.api_versions))
            }
            Some(Inbound::Census(census)) => self.account().census = Some(census.into()),
            Some(Inbound::Heartbeat(heartbeat)) => {
                self.beat.notify_one();
                if !self.account().observe(&heartbeat) {
                    return Ok(());
                }
            }
            Some(Inbound::Probe(_)) => {
                self.link.answered.notify_waiters();
                return Ok(());
            }
            Some(Inbound::Hello(_)) | None => return Ok(()),
        }
        self.news.notify_one();
        Ok(())
    }

    async fn store(&self) -> Result<Infallible, Status> {
        loop {
            self.news.notified().await;
            let stored = self.hub.scribe.store(
                self.cluster,
                self.key,
                &self.link.session,
                LinkEvent::News(self.account().take()),
            );
            let next = Instant::now() + STORE_INTERVAL;
            stored.await?;
            if next > Instant::now() {
                tokio::time::sleep_until(next).await;
            }
        }
    }

    /// Answers heartbeats, passes on probes, previews and tunnels, and keeps the agent's certificate young and of the newest CA.
    async fn answer(&self) -> Result<Infallible, Status> {
        let mut certificate = self.peer.clone();
        let mut previews = self.link.preview.subscribe();
        let mut keys = self.hub.keys.current.subscribe();
        if !previews.borrow().is_empty() {
            previews.mark_changed();
        }
        loop {
            let current = keys.borrow_and_update().clone();
            if !current.issuers.contains(&self.peer.issuer) {
                return Err(Status::aborted(
                    "the CA of its certificate has been retired",
                ));
            }
            if certificate.is_half_spent(now()) || certificate.issuer != current.issuer() {
                self.send(Outbound::CertificatePem(self.hub.certify_agent(
                    &current,
                    &certificate.name,
                    &certificate.key,
                )?))
                .await?;
                certificate.issuer = current.issuer().to_owned();
                certificate.issued = now();
                certificate.expires =
                    certificate.issued + self.hub.settings.certificate_lifetime.as_secs() as i64;
            }
            let message = tokio::select! {
                _ = keys.changed() => continue,
                () = self.link.has_tunnel_calls.notified() => {
                    for call in self.link.take_tunnel_calls() {
                        self.send(Outbound::Tunnel(call)).await?;
                    }
                    continue;
                }
                () = self.link.probe.notified() => Outbound::Probe(Probe {}),
                _ = previews.changed() => Outbound::PreviewId(previews.borrow_and_update().clone()),
                () = self.beat.notified() => Outbound::Heartbeat(Heartbeat { time: now(), outage: String::new() }),
            };
            self.row()?;
            self.send(message).await?;
        }
    }

    /// Sends the newest assignment whenever the agent lacks it. Those in between are never sent.
    async fn deliver(
        &self,
        mut sent: Stamp,
        mut partial: Option<PartialAssignment>,
    ) -> Result<Infallible, Status> {
        loop {
            let Some((stamp, bytes)) = Box::pin(self.due(&sent)).await? else {
                self.link.changed.notified().await;
                continue;
            };
            self.hub.metrics.assignments.inc();
            let mut digest = Digest::of(&bytes).to_string();
            let resumed = partial
                .take()
                .filter(|partial| partial.digest == digest && partial.length < bytes.len() as u64);
            for start in (resumed.map_or(0, |partial| partial.length as usize)..bytes.len())
                .step_by(PART_BYTES)
            {
                let data = bytes.slice(start..bytes.len().min(start + PART_BYTES));
                let digest = std::mem::take(&mut digest);
                self.send(Outbound::AssignmentPart(AssignmentPart {
                    offset: start as u64,
                    size: bytes.len() as u64,
                    data,
                    digest,
                }))
                .await?;
            }
            sent = stamp;
        }
    }

    async fn due(&self, sent: &Stamp) -> Result<Option<(Stamp, Bytes)>, Status> {
        let Row {
            cluster, placement, ..
        } = &*self.row()?;
        if cluster.held || placement.stamp == *sent {
            return Ok(None);
        }
        let whole = self.hub.store.whole(&placement.shape).await?;
        Ok(Some((
            placement.stamp.clone(),
            wire::encode_assignment(&placement.assignment(&whole)),
        )))
    }
}
