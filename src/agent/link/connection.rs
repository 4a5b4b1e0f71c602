//! One connection to the hub: the full state when it opens, and changes after that.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::{Mutex, Notify, mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use tonic::{Status, Streaming};
use towline_link::net::{self, HubUrl, Proxies};
use towline_link::wire;
use towline_link::wire::v1::agent_service_client::AgentServiceClient;
use towline_link::wire::v1::sync_request::Message as Outbound;
use towline_link::wire::v1::sync_response::Message as Inbound;
use towline_link::wire::v1::{
    Heartbeat, Hello, Probe, SyncRequest, SyncResponse, TunnelCall, Welcome,
};
use towline_model::text::age;
use towline_model::{CAPABILITIES, Report};

use super::arrival::Arrival;
use super::{Carried, Failure, Host, Identity};
use crate::persist;

/// Leaves the hub time to probe an earlier connection.
const WELCOME_TIMEOUT: Duration = Duration::from_secs(30);
/// Changes that come together go in one report.
const REPORT_DELAY: Duration = Duration::from_millis(100);

const MAX_SPREAD: Duration = Duration::from_secs(120);

pub type Ended = Result<Infallible, Failure>;

pub struct Outbox(mpsc::Sender<SyncRequest>);

impl Outbox {
    pub async fn send(&self, message: Outbound) {
        if self
            .0
            .send(SyncRequest {
                message: Some(message),
            })
            .await
            .is_err()
        {
            // The stream has ended, and its other direction is about to say why.
            std::future::pending::<()>().await;
        }
    }
}

/// A link that is up.
pub struct Welcomed<'a> {
    pub url: &'a HubUrl,
    pub client: AgentServiceClient<Channel>,
    pub welcome: Welcome,
    pub heartbeat: Duration,
    pub outbox: &'a Outbox,
    /// The newest that the hub has called for.
    pub previews: watch::Receiver<String>,
    pub tunnel_calls: Mutex<mpsc::Receiver<TunnelCall>>,
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

async fn receive(inbound: &mut Streaming<SyncResponse>) -> Result<Option<Inbound>, Failure> {
    Ok(inbound
        .message()
        .await?
        .ok_or_else(|| Status::unavailable("the hub closed the stream"))?
        .message)
}

fn silent_for(limit: Duration) -> Failure {
    Status::deadline_exceeded(format!("nothing was heard for {limit:?}")).into()
}

pub(super) async fn run(
    host: &impl Host,
    url: &HubUrl,
    identity: &mut Identity,
    carried: &mut Carried,
) -> Ended {
    let hello = host.hello().await;
    let mut client =
        AgentServiceClient::new(net::dial(url, &identity.credentials()?, Proxies::Always).await?);
    let (outbox, outbound) = mpsc::channel(2);
    let sequence = hello.sequence;
    let changes = host.changes();
    let report = host.report();
    let (tunnel_calls, called) = mpsc::channel(64);
    let session = Session {
        tunnel_calls,
        host,
        outbox: Outbox(outbox),
        probed: Notify::new(),
        renewed: watch::Sender::default(),
        preview: watch::Sender::default(),
    };
    let hello = Hello {
        version: wire::VERSION.to_owned(),
        capabilities: CAPABILITIES
            .iter()
            .map(ToString::to_string)
            .chain(hello.capabilities.clone())
            .collect(),
        time: now(),
        report: Some((&report).into()),
        yields: !host.may_lead(),
        partial: carried.arrival.so_far(),
        ..hello
    };
    session.outbox.send(Outbound::Hello(hello)).await;

    let greeting = async {
        let mut inbound = client
            .sync(ReceiverStream::new(outbound))
            .await?
            .into_inner();
        match receive(&mut inbound).await? {
            Some(Inbound::Welcome(welcome)) => Ok((inbound, welcome)),
            _ => Err(Failure::from(Status::internal(
                "the hub did not begin with a welcome",
            ))),
        }
    };
    let (inbound, welcome) = tokio::time::timeout(WELCOME_TIMEOUT, greeting)
        .await
        .map_err(|_| silent_for(WELCOME_TIMEOUT))??;
    carried.spread =
        Some(Duration::from_millis(welcome.reconnect_spread_millis.into()).min(MAX_SPREAD));
    host.trim_journal(sequence);
    tracing::info!(
        hub_version = welcome.version,
        "connected to the hub at {url}"
    );
    if now().abs_diff(welcome.time) >= wire::SKEW_WORTH_A_WARNING {
        tracing::warn!(
            "clock skew: this machine's clock and the hub's differ by {}",
            age(now().abs_diff(welcome.time))
        );
    }

    let heartbeat = Duration::from_millis(welcome.heartbeat_millis.max(100).into());
    tokio::select! {
        biased;
        ended = host.attend(Welcomed { url, client, welcome, heartbeat, outbox: &session.outbox, previews: session.preview.subscribe(), tunnel_calls: called.into() }) => ended,
        ended = session.beat(heartbeat) => ended,
        ended = session.report(changes, report) => ended,
        ended = session.keep_certificate(identity) => ended,
        ended = session.listen(inbound, heartbeat, &mut carried.arrival) => ended,
    }
}

struct Session<'a, H> {
    host: &'a H,
    outbox: Outbox,
    probed: Notify,
    /// A new certificate. Storing it must not hold up the stream.
    renewed: watch::Sender<String>,
    preview: watch::Sender<String>,
    tunnel_calls: mpsc::Sender<TunnelCall>,
}

impl<H: Host> Session<'_, H> {
    async fn listen(
        &self,
        mut inbound: Streaming<SyncResponse>,
        heartbeat: Duration,
        arrival: &mut Arrival,
    ) -> Ended {
        // What had happened by the last answer but one had reached the hub as reports.
        let mut marks = [0; 2];
        loop {
            let message =
                match tokio::time::timeout(wire::silence_limit(heartbeat), receive(&mut inbound))
                    .await
                {
                    Ok(message) => message?,
                    Err(_) if self.host.was_receiving() => continue,
                    Err(_) => return Err(silent_for(wire::silence_limit(heartbeat))),
                };
            self.host.was_receiving();
            match message {
                Some(Inbound::AssignmentPart(part)) => arrival
                    .add(part)?
                    .into_iter()
                    .for_each(|whole| self.host.receive(whole)),
                Some(Inbound::Heartbeat(_)) => marks = [marks[1], self.host.trim_journal(marks[0])],
                Some(Inbound::Probe(_)) if self.host.may_lead() => self.probed.notify_one(),
                Some(Inbound::Probe(_)) => {
                    return Err(Status::aborted(
                        "this agent cannot renew its Lease, and makes way for another",
                    )
                    .into());
                }
                Some(Inbound::CertificatePem(certificate)) => {
                    _ = self.renewed.send_replace(certificate)
                }
                Some(Inbound::PreviewId(id)) => _ = self.preview.send_replace(id),
                // The hub gives up on one that is dropped.
                Some(Inbound::Tunnel(call)) => _ = self.tunnel_calls.try_send(call),
                Some(Inbound::Welcome(_)) | None => {}
            }
        }
    }

    async fn beat(&self, heartbeat: Duration) -> Ended {
        let mut ticks = tokio::time::interval(heartbeat);
        let mut outages = pin!(self.host.outages());
        let mut outage = String::new();
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                Some(new) = outages.next() => outage = new,
                _ = ticks.tick() => {}
                () = self.probed.notified() => {
                    self.outbox.send(Outbound::Probe(Probe {})).await;
                    continue;
                }
            }
            self.outbox
                .send(Outbound::Heartbeat(Heartbeat {
                    time: now(),
                    outage: outage.clone(),
                }))
                .await;
        }
    }

    async fn report(&self, changes: impl Stream<Item = ()>, mut sent: Report) -> Ended {
        let mut changes = pin!(changes);
        loop {
            changes.next().await;
            tokio::time::sleep(REPORT_DELAY).await;
            changes.next().now_or_never();
            let current = self.host.report();
            if let Some(news) = current.since(&sent) {
                self.outbox.send(Outbound::Report((&news).into())).await;
                sent = current;
            }
        }
    }

    async fn keep_certificate(&self, identity: &mut Identity) -> Ended {
        let mut renewed = self.renewed.subscribe();
        loop {
            let certificate = renewed.borrow_and_update().clone();
            if !certificate.is_empty() {
                let next = identity.clone().certified(certificate);
                next.credentials()?;
                Box::pin(persist(|| self.host.save(&next))).await;
                tracing::debug!("renewed the certificate");
                // Only a connection shows the hub that the earlier CA is no longer needed.
                if std::mem::replace(identity, next).authority != identity.authority {
                    return Err(Status::aborted(
                        "the hub has a new CA, so the agent connects again",
                    )
                    .into());
                }
            }
            _ = renewed.changed().await;
        }
    }
}
