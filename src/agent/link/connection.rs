//! One connection to the hub. The agent sends its whole state in a hello, and only changes after
//! that.

use std::pin::pin;
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{MissedTickBehavior, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;
use tonic::transport::Channel;
use towline_link::net::{self, Activity, HubUrl, ProxyPolicy};
use towline_link::wire;
use towline_link::wire::v1::agent_service_client::AgentServiceClient;
use towline_link::wire::v1::sync_request::Message as Outbound;
use towline_link::wire::v1::sync_response::Message as Inbound;
use towline_link::wire::v1::{
    Heartbeat, Hello, Probe, SyncRequest, SyncResponse, TunnelCall, Welcome,
};
use towline_model::Report;
use towline_model::text::format_age;

use super::assignments::{AssignmentReceiver, Replies, answer_sums_request};
use super::error::{ConnectionEnd, Disconnect, LinkError};
use super::host::{LinkHost, OpenConnection, Outbox};
use super::liveness::{self, JournalDelivery};
use super::reconnect::ReconnectSpread;
use crate::retry::retry_forever;
use crate::state::SiteIdentity;

/// This leaves the hub time to probe an earlier connection of the same site.
const WELCOME_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause after a change, so that changes which come together go into one report.
const REPORT_DEBOUNCE: Duration = Duration::from_millis(100);
const MAX_QUEUED_MESSAGES: usize = 2;
const MAX_QUEUED_TUNNEL_CALLS: usize = 64;

/// What a connection leaves behind for the dialer and for the next connection.
#[derive(Default)]
pub struct CarryOver {
    assignment: AssignmentReceiver,
    /// The spread that the hub asked for. It is set only if the hub sent its welcome.
    pub spread: Option<ReconnectSpread>,
}

/// Dials `url`, and serves the connection until it ends. If the hub renews the certificate
/// meanwhile, that is stored and put into `identity`.
pub async fn run(
    host: &impl LinkHost,
    url: &HubUrl,
    identity: &mut SiteIdentity,
    carry_over: &mut CarryOver,
) -> ConnectionEnd {
    let hello = host.hello().await;
    let hello_sequence = hello.sequence;
    let credentials = identity.credentials().map_err(LinkError::Credentials)?;
    let activity = Activity::default();
    let channel =
        net::dial_watched(url, &credentials, ProxyPolicy::Always, activity.clone()).await?;
    let mut client = AgentServiceClient::new(channel);
    drop(credentials);

    let (outbox, outbound) = mpsc::channel(MAX_QUEUED_MESSAGES);
    let (tunnel_call_sender, tunnel_calls) = mpsc::channel(MAX_QUEUED_TUNNEL_CALLS);
    let connection = Connection {
        host,
        outbox: Outbox(outbox),
        probed: Notify::new(),
        replies: Replies::default(),
        new_certificate: watch::Sender::default(),
        preview_id: watch::Sender::default(),
        tunnel_calls: tunnel_call_sender,
    };

    // Subscribing before the first report is made means that no change is missed.
    let report_changes = host.report_changes();
    let first_report = host.report();
    let hello = complete_hello(hello, host, &first_report, &carry_over.assignment);
    connection.outbox.send(Outbound::Hello(hello)).await;
    let (inbound, welcome) = timeout(WELCOME_TIMEOUT, open_stream(&mut client, outbound))
        .await
        .map_err(|_| Disconnect::Silent(WELCOME_TIMEOUT))??;

    let spread_millis = welcome.reconnect_spread_millis;
    carry_over.spread = Some(ReconnectSpread::from_millis(spread_millis));
    // The hello has delivered the journal up to here.
    host.trim_journal(hello_sequence);
    log_welcome(url, &welcome);

    let heartbeat_interval = liveness::heartbeat_interval(welcome.heartbeat_millis);
    let omits_same_facts = welcome.takes_short_messages;
    let silence_limit = wire::silence_limit(heartbeat_interval);
    let link = OpenConnection {
        url,
        client,
        welcome,
        heartbeat_interval,
        outbox: &connection.outbox,
        preview_ids: connection.preview_id.subscribe(),
        tunnel_calls: tunnel_calls.into(),
    };
    let assignment = &mut carry_over.assignment;
    tokio::select! {
        biased;
        ended = host.while_connected(link) => ended,
        ended = connection.send_heartbeats(heartbeat_interval) => ended,
        ended = connection.send_reports(report_changes, first_report, omits_same_facts) => ended,
        ended = connection.replies.send_to(&connection.outbox) => ended,
        ended = connection.store_new_certificates(identity) => ended,
        ended = connection.receive_messages(inbound, assignment) => ended,
        () = activity.silence(silence_limit) => Err(Disconnect::Silent(silence_limit).into()),
    }
}

/// Adds the protocol's own fields to the host's part of the hello.
fn complete_hello(
    hello: Hello,
    host: &impl LinkHost,
    report: &Report,
    assignment: &AssignmentReceiver,
) -> Hello {
    Hello {
        version: wire::VERSION.to_owned(),
        time: unix_time(),
        report: Some(report.into()),
        yields: !host.is_sure_to_lead(),
        partial: assignment.resume_point(),
        update_base: Some(assignment.update_base(host)),
        ..hello
    }
}

/// Starts the `Sync` call, and waits for the hub's welcome.
async fn open_stream(
    client: &mut AgentServiceClient<Channel>,
    outbound: mpsc::Receiver<SyncRequest>,
) -> Result<(Streaming<SyncResponse>, Welcome), LinkError> {
    let response = client.sync(ReceiverStream::new(outbound)).await;
    let mut inbound = response.map_err(LinkError::from_status)?.into_inner();
    match next_message(&mut inbound).await? {
        Some(Inbound::Welcome(welcome)) => Ok((inbound, welcome)),
        _ => Err(Disconnect::NoWelcome.into()),
    }
}

/// Returns the next message, or `None` for one of a kind that only a newer hub knows.
async fn next_message(inbound: &mut Streaming<SyncResponse>) -> Result<Option<Inbound>, LinkError> {
    let response = inbound.message().await.map_err(LinkError::from_status)?;
    Ok(response.ok_or(Disconnect::StreamClosed)?.message)
}

fn log_welcome(url: &HubUrl, welcome: &Welcome) {
    tracing::info!(
        hub_version = welcome.version,
        "connected to the hub at {url}"
    );
    let skew_seconds = unix_time().abs_diff(welcome.time);
    if skew_seconds >= wire::CLOCK_SKEW_WARNING_SECONDS {
        tracing::warn!(
            "clock skew: this machine's clock and the hub's differ by {}",
            format_age(skew_seconds)
        );
    }
}

fn unix_time() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// What the loops of one connection share. The receiving loop never waits for anything but the hub,
/// so it hands work to the others through these channels.
struct Connection<'a, H> {
    host: &'a H,
    outbox: Outbox,
    /// Is notified when the hub asks whether this connection is still alive.
    probed: Notify,
    replies: Replies,
    /// The newest certificate that the hub has sent, in PEM.
    new_certificate: watch::Sender<Option<String>>,
    /// The id of the newest preview that the hub has asked for.
    preview_id: watch::Sender<Option<String>>,
    tunnel_calls: mpsc::Sender<TunnelCall>,
}

impl<H: LinkHost> Connection<'_, H> {
    async fn receive_messages(
        &self,
        mut inbound: Streaming<SyncResponse>,
        assignment: &mut AssignmentReceiver,
    ) -> ConnectionEnd {
        let mut journal = JournalDelivery::default();
        loop {
            if let Some(message) = next_message(&mut inbound).await? {
                self.handle_message(message, assignment, &mut journal)?;
            }
        }
    }

    fn handle_message(
        &self,
        message: Inbound,
        assignment: &mut AssignmentReceiver,
        journal: &mut JournalDelivery,
    ) -> Result<(), Disconnect> {
        match message {
            Inbound::AssignmentPart(part) => assignment.add_assignment_part(self.host, part)?,
            Inbound::UpdatePart(part) => {
                if let Some(reply) = assignment.add_update_part(self.host, part)? {
                    self.replies.add(reply);
                }
            }
            Inbound::BaseSumsRequest(request) => {
                self.replies.add(answer_sums_request(self.host, request));
            }
            Inbound::Heartbeat(_) => {
                let sequence = self.host.trim_journal(journal.delivered());
                journal.note_heartbeat(sequence);
            }
            Inbound::Probe(_) if self.host.is_sure_to_lead() => self.probed.notify_one(),
            Inbound::Probe(_) => return Err(Disconnect::FenceClosed),
            Inbound::CertificatePem(certificate) => {
                self.new_certificate.send_replace(non_empty(certificate));
            }
            Inbound::PreviewId(id) => {
                self.preview_id.send_replace(non_empty(id));
            }
            Inbound::Tunnel(call) => {
                // If the queue is full the call is dropped, and the hub gives up on it.
                _ = self.tunnel_calls.try_send(call);
            }
            Inbound::Welcome(_) => {}
        }
        Ok(())
    }

    /// Sends a heartbeat at each interval and whenever the outage changes, and answers probes.
    async fn send_heartbeats(&self, interval: Duration) -> ConnectionEnd {
        let mut ticks = tokio::time::interval(interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut outages = pin!(self.host.outages());
        let mut outage = None;
        loop {
            tokio::select! {
                biased;
                Some(newest) = outages.next() => outage = newest,
                _ = ticks.tick() => {}
                () = self.probed.notified() => {
                    self.outbox.send(Outbound::Probe(Probe {})).await;
                    continue;
                }
            }
            let heartbeat = Heartbeat {
                time: unix_time(),
                outage: outage.clone().unwrap_or_default(),
            };
            self.outbox.send(Outbound::Heartbeat(heartbeat)).await;
        }
    }

    /// Sends what has changed since `last_sent`, which is the complete report that the hub has.
    async fn send_reports(
        &self,
        changes: impl Stream<Item = ()>,
        mut last_sent: Report,
        omits_same_facts: bool,
    ) -> ConnectionEnd {
        let mut changes = pin!(changes);
        loop {
            changes.next().await;
            tokio::time::sleep(REPORT_DEBOUNCE).await;
            // A change during the pause goes into this report, and needs none of its own.
            changes.next().now_or_never();

            let current = self.host.report();
            if let Some(delta) = current.changes_since(&last_sent) {
                let mut report = wire::v1::Report::from(&delta);
                if omits_same_facts && current.facts == last_sent.facts {
                    report.facts = None;
                }
                self.outbox.send(Outbound::Report(report)).await;
                last_sent = current;
            }
        }
    }

    /// Stores each certificate that the hub sends, and then puts it into `identity`.
    async fn store_new_certificates(&self, identity: &mut SiteIdentity) -> ConnectionEnd {
        let mut certificates = self.new_certificate.subscribe();
        loop {
            let certificate = certificates.borrow_and_update().clone();
            if let Some(certificate) = certificate {
                let renewed = identity.clone().with_certificate(certificate);
                // A certificate that cannot be used must not replace one that can.
                renewed.credentials().map_err(LinkError::Credentials)?;
                Box::pin(retry_forever(|| self.host.save_identity(&renewed))).await;
                tracing::debug!("renewed the certificate");

                let has_new_authority = renewed.authority != identity.authority;
                *identity = renewed;
                if has_new_authority {
                    // Only a new connection shows the hub that the earlier CA is no longer needed.
                    return Err(Disconnect::NewAuthority.into());
                }
            }
            _ = certificates.changed().await;
        }
    }
}

/// Protobuf sends an absent string as an empty one.
fn non_empty(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}
