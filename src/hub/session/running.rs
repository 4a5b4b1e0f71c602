//! The four loops of an open link: reading, storing, answering and delivering assignments.
//!
//! They run side by side and share only the newest state. A slow database, or an agent that never
//! reads, therefore costs bounded memory and does not stall the other loops. Each loop returns only
//! with the error that ends the link.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prost::Message;
use tokio::sync::Notify;
use tokio::time::Instant;
use towline_link::trust::Peer;
use towline_link::wire;
use towline_link::wire::v1::sync_request::Message as FromAgent;
use towline_link::wire::v1::sync_response::Message as ToAgent;
use towline_link::wire::v1::{Heartbeat, Probe, SyncRequest, Welcome};
use towline_model::{AGENT_CAPABILITIES, Report};

use super::delivery::{AgentCopy, Delivery};
use super::inbound::{Inbound, ReadThrottle};
use super::outbox::Outbox;
use crate::access::require_cluster_key;
use crate::error::{LinkError, Result};
use crate::hub::Hub;
use crate::keys::Keys;
use crate::links::Link;
use crate::reports::{LinkEvent, LinkIdentity, PendingReport, StoredLink};
use crate::store::ClusterRow;

/// The least time between two writes for one agent.
const MIN_WRITE_INTERVAL: Duration = Duration::from_millis(100);
/// Agents spread their reconnections, so that a fleet comes back at about 500 clusters a second.
const RECONNECT_SPREAD_MILLIS_PER_CLUSTER: usize = 2;
/// Even the largest fleet has to be back within the grace that a rollout gives a silent cluster.
const MAX_RECONNECT_SPREAD_MILLIS: usize = 20_000;

/// The result of a hello that was accepted.
pub struct Greeting {
    pub identity: LinkIdentity,
    pub link: Arc<Link>,
    /// What the hello reported. It has not been stored yet.
    pub report: PendingReport,
    pub agent_copy: AgentCopy,
}

/// The state that the loops of one link share.
pub struct AgentSession<'a> {
    hub: &'a Hub,
    peer: &'a Peer,
    identity: &'a LinkIdentity,
    link: &'a Link,
    outbox: &'a Outbox,
    delivery: Delivery<'a>,
    /// How often the database had been put back to an older copy before this hello was checked.
    rewinds_at_hello: u64,
    pending: Mutex<PendingReport>,
    /// This is notified when `pending` has something to store.
    report_ready: Notify,
    /// This is notified when a heartbeat is owed an answer.
    heartbeat_received: Notify,
}

impl<'a> AgentSession<'a> {
    pub fn new(
        hub: &'a Hub,
        peer: &'a Peer,
        identity: &'a LinkIdentity,
        link: &'a Link,
        outbox: &'a Outbox,
        hello_report: PendingReport,
    ) -> Self {
        Self {
            hub,
            peer,
            identity,
            link,
            outbox,
            delivery: Delivery::new(hub, link, outbox),
            rewinds_at_hello: hub.store.cache.counters().reloads,
            pending: Mutex::new(hello_report),
            report_ready: Notify::new(),
            heartbeat_received: Notify::new(),
        }
    }

    /// Stores the hello, welcomes the agent, and runs the loops until one of them fails.
    pub async fn run(
        &self,
        inbound: &mut Inbound,
        agent_copy: &mut AgentCopy,
    ) -> Result<Infallible> {
        self.write_pending(|report| LinkEvent::Connected {
            report,
            issuer: self.peer.issuer.clone(),
        })
        .await?;
        self.link.mark_heard(self.hub.clock.now());
        self.hub.counters.connections.inc();
        self.outbox.send(ToAgent::Welcome(self.welcome()?)).await?;

        tokio::select! {
            ended = self.read_messages(inbound) => ended,
            ended = self.store_reports() => ended,
            ended = self.send_control_messages() => ended,
            ended = self.delivery.run(agent_copy, || self.current_row()) => ended,
        }
    }

    fn pending(&self) -> MutexGuard<'_, PendingReport> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues the pending report for writing, inside the event that `into_event` makes of it.
    fn write_pending(
        &self,
        into_event: impl FnOnce(PendingReport) -> LinkEvent,
    ) -> impl Future<Output = Result<()>> {
        let report = self.pending().take();
        self.hub
            .report_writer
            .write(self.identity, into_event(report))
    }

    /// Returns the cluster's row. It fails if this is no longer the cluster's link, or if the
    /// database has been put back, since the hello was then checked against another history.
    fn current_row(&self) -> Result<Arc<ClusterRow>> {
        let LinkIdentity {
            cluster,
            key,
            session_id,
        } = self.identity;
        let mirror = &self.hub.store.cache;
        let row = mirror.row(cluster);
        if mirror.counters().reloads != self.rewinds_at_hello {
            return Err(LinkError::DatabaseRewound.into());
        }

        let row = require_cluster_key(row, cluster.as_str(), *key)?;
        if StoredLink::of(&row.cluster, session_id) != StoredLink::This {
            return Err(LinkError::Replaced.into());
        }
        Ok(row)
    }

    fn welcome(&self) -> Result<Welcome> {
        let hub = self.hub;
        let cluster = &self.current_row()?.cluster;
        let spread_millis = hub.store.cache.cluster_count() * RECONNECT_SPREAD_MILLIS_PER_CLUSTER;
        Ok(Welcome {
            version: wire::VERSION.to_owned(),
            capabilities: AGENT_CAPABILITIES.iter().map(ToString::to_string).collect(),
            session: self.link.session_id.clone(),
            heartbeat_millis: hub.settings.heartbeat.as_millis() as u32,
            time: hub.clock.now(),
            bundle_key: hub.keys.current().bundle_key.clone(),
            api_list_digest: cluster.apis_digest.clone(),
            census_digest: cluster.census_digest.map(String::from).unwrap_or_default(),
            reconnect_spread_millis: spread_millis.min(MAX_RECONNECT_SPREAD_MILLIS) as u32,
            takes_short_messages: true,
        })
    }

    async fn read_messages(&self, inbound: &mut Inbound) -> Result<Infallible> {
        let throttle = ReadThrottle::new();
        loop {
            let message_bytes = self.handle_message(inbound.receive().await?)?;
            throttle.wait_after_message(message_bytes).await;
        }
    }

    /// Takes in one message without waiting for anything, and returns its size in bytes.
    fn handle_message(&self, request: SyncRequest) -> Result<usize> {
        let message_bytes = request.encoded_len();
        let now = self.hub.clock.now();
        self.link.mark_heard(now);

        let needs_storing = match request.message {
            Some(FromAgent::Report(report)) => {
                let has_same_facts = report.facts.is_none() && !report.complete;
                let mut report = Report::try_from(report)?;
                let mut pending = self.pending();
                if has_same_facts {
                    report.facts = pending.report.facts.clone();
                }
                pending.merge(report)?;
                true
            }
            Some(FromAgent::ApiList(list)) => {
                self.pending().api_versions = Some(wire::bounded_api_versions(list.api_versions));
                true
            }
            Some(FromAgent::Census(census)) => {
                self.pending().census = Some(census.into());
                true
            }
            Some(FromAgent::Heartbeat(heartbeat)) => {
                self.heartbeat_received.notify_one();
                self.pending().merge_heartbeat(&heartbeat, now)
            }
            Some(FromAgent::Probe(_)) => {
                self.link.probe_answered.notify_waiters();
                false
            }
            Some(FromAgent::BaseSums(sums)) => {
                self.delivery.receive_sums(sums);
                false
            }
            Some(FromAgent::WholeUpdateRequest(request)) => {
                self.delivery.receive_misfit(request.counter);
                false
            }
            Some(FromAgent::Hello(_)) | None => false,
        };
        if needs_storing {
            self.report_ready.notify_one();
        }
        Ok(message_bytes)
    }

    async fn store_reports(&self) -> Result<Infallible> {
        loop {
            self.report_ready.notified().await;
            let next_write = Instant::now() + MIN_WRITE_INTERVAL;
            self.write_pending(LinkEvent::Reported).await?;
            if next_write > Instant::now() {
                tokio::time::sleep_until(next_write).await;
            }
        }
    }

    /// Answers heartbeats, passes on probes, previews and calls for tunnels, and renews the agent's
    /// certificate.
    async fn send_control_messages(&self) -> Result<Infallible> {
        let mut certificate = self.peer.clone();
        let mut key_changes = self.hub.keys.watch_keys();
        let mut previews = self.link.requested_preview.subscribe();
        // A preview may have been asked for between claiming the link and now.
        if previews.borrow().is_some() {
            previews.mark_changed();
        }

        loop {
            let keys = key_changes.borrow_and_update().clone();
            if !keys.accepts_issuer(&self.peer.issuer) {
                return Err(LinkError::AuthorityRetired.into());
            }
            self.renew_certificate_if_due(&mut certificate, &keys)
                .await?;

            let message = tokio::select! {
                _ = key_changes.changed() => continue,
                () = self.link.tunnel_call_queued.notified() => {
                    for call in self.link.take_tunnel_calls() {
                        self.outbox.send(ToAgent::Tunnel(call)).await?;
                    }
                    continue;
                }
                () = self.link.probe_requested.notified() => ToAgent::Probe(Probe {}),
                _ = previews.changed() => {
                    ToAgent::PreviewId(previews.borrow_and_update().clone().unwrap_or_default())
                }
                () = self.heartbeat_received.notified() => ToAgent::Heartbeat(Heartbeat {
                    time: self.hub.clock.now(),
                    outage: String::new(),
                }),
            };
            // A link that has been revoked or replaced must not go on looking alive.
            self.current_row()?;
            self.outbox.send(message).await?;
        }
    }

    /// Sends a new certificate if `certificate` has had half its life or is from an earlier CA, and
    /// updates `certificate` to describe the new one.
    async fn renew_certificate_if_due(&self, certificate: &mut Peer, keys: &Keys) -> Result<()> {
        let hub = self.hub;
        let is_due = certificate.is_due_for_renewal(hub.clock.now())
            || certificate.issuer != keys.current_issuer();
        if !is_due {
            return Ok(());
        }

        let pem = hub
            .keys
            .certify_agent(keys, &certificate.name, &certificate.key)?;
        self.outbox.send(ToAgent::CertificatePem(pem)).await?;

        let lifetime_seconds = hub.settings.certificate_lifetime.as_secs() as i64;
        certificate.issuer = keys.current_issuer().to_owned();
        certificate.issued = hub.clock.now();
        certificate.expires = certificate.issued + lifetime_seconds;
        Ok(())
    }
}
