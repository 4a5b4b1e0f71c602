//! What the agent gives its link to the hub, and does while that is up.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::watch;
use towline_link::net::HubUrl;
use towline_link::trust::{JoinToken, PrivateKey};
use towline_link::wire;
use towline_link::wire::v1::sync_request::Message as Outbound;
use towline_link::wire::v1::{ApiList, Hello};
use towline_model::{ClusterName, Report, TUNNEL};
use towline_render::heap;

use super::charts::Connection;
use super::link::{Ended, Failure, Host, Identity, Welcomed};
use super::notice::LinkState;
use super::{Agent, identity, persist, preview, tunnel};

/// Once at the start, and then at each change.
fn changes_of<T: Send + Sync>(mut receiver: watch::Receiver<T>) -> impl Stream<Item = ()> + Send {
    receiver.mark_changed();
    stream::unfold(receiver, |mut receiver| async move {
        receiver.changed().await.ok().map(|()| ((), receiver))
    })
}

/// Tells the rest of the agent of a link, and of its end when it is dropped.
struct Announcement<'a>(&'a Agent, &'a HubUrl);

impl Announcement<'_> {
    fn set(&self, connection: Option<Connection>) {
        let Self(agent, url) = self;
        let connected = connection.is_some();
        let since = Some(jiff::Timestamp::now());
        agent.charts.connection.send_replace(connection);
        agent.site.lacks_link.send_replace(!connected);
        agent.link.send_replace(LinkState {
            connected,
            hub: url.to_string(),
            since,
            ..LinkState::default()
        });
    }
}

impl Drop for Announcement<'_> {
    fn drop(&mut self) {
        self.set(None);
    }
}

impl Host for Agent {
    fn cluster(&self) -> &ClusterName {
        self.name()
    }

    fn token(&self) -> Option<&JoinToken> {
        self.settings.token.as_ref()
    }

    fn identity(&self) -> Option<Identity> {
        self.keys.borrow().identity.clone()
    }

    async fn enrolment_key(&self, token: &JoinToken) -> Result<PrivateKey, Failure> {
        Ok(identity::enrolment_key(self, token).await?)
    }

    async fn save(&self, identity: &Identity) -> Result<(), Failure> {
        Ok(identity::save(self, identity).await?)
    }

    async fn hello(&self) -> Hello {
        // The link is how the hub learns that the API server is down, so it does not wait for it.
        let version = tokio::time::timeout(Duration::from_secs(3), self.site.api.version()).await;
        Hello {
            instance: self.site.seat.instance.clone(),
            kubernetes_version: version.ok().and_then(Result::ok).unwrap_or_default(),
            recipient: self.keys.borrow().recipient(),
            sequence: self.site.next_sequence(),
            journal: self
                .site
                .journal
                .borrow()
                .entries
                .iter()
                .map(Into::into)
                .collect(),
            capabilities: Vec::from_iter(self.settings.allow_tunnel.then(|| TUNNEL.to_owned())),
            ..Hello::default()
        }
    }

    fn report(&self) -> Report {
        self.board.report()
    }

    fn changes(&self) -> impl Stream<Item = ()> + Send {
        stream::select(
            changes_of(self.board.subscribe()),
            changes_of(self.site.monitor.subscribe()),
        )
    }

    fn receive(&self, assignment: Bytes) {
        self.received.send_replace(assignment);
    }

    async fn attend(&self, link: Welcomed<'_>) -> Ended {
        let announcement = Announcement(self, link.url);
        announcement.set(Some(Connection {
            client: link.client.clone(),
            session: link.welcome.session.clone(),
        }));
        self.vitals.connections.inc();
        tokio::select! {
            ended = self.answer_previews(&link) => ended,
            ended = self.carry_tunnels(&link) => ended,
            ended = self.prepare_for_bundles(&link) => ended,
            ended = self.send_censuses(&link) => ended,
        }
    }

    fn note_problem(&self, problem: String) {
        self.link
            .send_if_modified(|link| std::mem::replace(&mut link.problem, problem) != link.problem);
    }

    fn has_other_work(&self) -> bool {
        !self.board.is_empty() || self.settings.bundle_key.is_some()
    }

    fn may_lead(&self) -> bool {
        self.fence.is_open()
    }

    fn outages(&self) -> impl Stream<Item = String> + Send {
        stream::select(
            changes_of(self.outage.subscribe()),
            changes_of(self.backlog.subscribe()),
        )
        .map(|()| {
            let [outage, backlog] =
                [&self.outage, &self.backlog].map(|problem| problem.borrow().clone());
            if outage.is_empty() { backlog } else { outage }
        })
    }

    fn was_receiving(&self) -> bool {
        self.charts.has_received.swap(false, Relaxed)
    }

    fn trim_journal(&self, sequence: u64) -> u64 {
        self.site.journal.send_if_modified(|journal| {
            let before = journal.entries.len();
            journal.forget_through(sequence);
            journal.entries.len() != before
        });
        self.site.journal.borrow().sequence
    }
}

impl Agent {
    /// The site learns which key signs its hub's bundles, and the hub which APIs their charts will see.
    async fn prepare_for_bundles(
        &self,
        Welcomed {
            welcome,
            heartbeat,
            outbox,
            ..
        }: &Welcomed<'_>,
    ) -> Ended {
        let mut known_apis = welcome.api_list_digest.clone();
        let mut looked_after = None;
        if let Ok(key) = welcome.bundle_key.parse() {
            persist(|| identity::edit(self, |keys| keys.bundle_key = Some(key))).await;
        }
        loop {
            // It is releases that bring new APIs.
            let deployments = Some(self.vitals.deployments.get());
            if looked_after != deployments
                && let Ok(cluster) = self.site.capabilities().await
            {
                let api_versions = cluster.api_versions.clone();
                let before = known_apis;
                known_apis = wire::digest_of_apis(&api_versions);
                looked_after = deployments;
                if known_apis != before {
                    outbox
                        .send(Outbound::ApiList(ApiList { api_versions }))
                        .await;
                }
            }
            tokio::time::sleep(*heartbeat).await;
        }
    }

    async fn send_censuses(&self, link: &Welcomed<'_>) -> Ended {
        let mut censuses = self.census.subscribe();
        let mut known = link.welcome.census_digest.parse().ok();
        loop {
            let census = censuses.borrow_and_update().clone();
            if let Some(census) =
                census.filter(|census| known.replace(wire::digest_of_census(census)) != known)
            {
                link.outbox.send(Outbound::Census(census.into())).await;
            }
            _ = censuses.changed().await;
        }
    }

    /// They end with the link, and so with the site's standing at the hub.
    async fn carry_tunnels(&self, link: &Welcomed<'_>) -> Ended {
        let mut calls = link.tunnel_calls.lock().await;
        let mut open = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(call) = calls.recv() => match open.len() {
                    ..tunnel::MAX_TUNNELS => open.push(tunnel::carry(self, link.url, call).boxed()),
                    count => tracing::warn!("refused a tunnel, since the limit of {count} are open"),
                },
                Some(ended) = open.next() => match ended {
                    Ok(()) => heap::trim_soon(),
                    Err(error) => tracing::warn!("cannot open a tunnel: {error:#}"),
                },
                else => return std::future::pending().await,
            }
        }
    }

    /// The hub calls for the next only when it no longer waits for the last.
    async fn answer_previews(&self, link: &Welcomed<'_>) -> Ended {
        let mut calls = link.previews.clone();
        loop {
            let id = calls.borrow_and_update().clone();
            let answering = async {
                if !id.is_empty() {
                    Box::pin(preview::answer(self, link.client.clone(), id)).await;
                    heap::trim_soon();
                }
                std::future::pending().await
            };
            tokio::select! {
                _ = calls.changed() => {}
                () = answering => {}
            }
        }
    }
}
