//! This hub's duties among the replicas of one database. It records that it runs, follows the
//! others' commits, and puts their requests to its own agents.

use std::sync::Arc;

use futures::future;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::availability::Availability;
use crate::clock::Clock;
use crate::error::LinkError;
use crate::links::liveness::{self, HeartbeatConditions};
use crate::links::{AgentRouter, Links};
use crate::reports::{LinkEvent, LinkIdentity, ReportWriter};
use crate::store::{Cluster, Store};
use crate::supervisor;

/// The task that records in the database that this hub runs. It is thus also the one that notices
/// when the database goes away and comes back.
pub struct ReplicaHeartbeat {
    pub store: Store,
    pub availability: Arc<Availability>,
    pub replica_id: String,
    /// The URL at which other replicas reach this one.
    pub url: String,
    pub is_database_shared: bool,
    pub clock: Clock,
}

impl ReplicaHeartbeat {
    pub async fn run(self) {
        let mut previous_heartbeat = Instant::now();
        loop {
            let conditions = HeartbeatConditions {
                is_database_shared: self.is_database_shared,
                has_outage: self.availability.outage().is_some(),
            };
            let interval = conditions.interval();
            tokio::time::sleep(interval).await;

            let result = self
                .store
                .record_heartbeat(&self.replica_id, &self.url, self.clock.now())
                .await;
            let has_outage = result.is_err();
            let outage = result.err().map(|error| error.to_string());
            let had_outage = self.availability.set_outage(outage);

            // After a gap, what this hub knows of the other replicas is stale. No rollout may take
            // that for the silence of their clusters.
            let is_overdue = liveness::is_heartbeat_overdue(previous_heartbeat.elapsed(), interval);
            if has_outage || had_outage || is_overdue {
                self.availability.note_interruption(self.clock.now());
            }
            previous_heartbeat = Instant::now();
        }
    }
}

/// The task that reacts to what other replicas write. With SQLite it has nothing to do.
pub struct ReplicaFollower {
    pub store: Store,
    pub links: Arc<Links>,
    pub router: Arc<AgentRouter>,
    pub report_writer: ReportWriter,
    pub replica_id: String,
}

impl ReplicaFollower {
    pub async fn run(self) {
        let Some(mut signals) = self.store.write_listener() else {
            return future::pending().await;
        };
        let mut workers: Vec<AbortOnDropHandle<()>> = Vec::new();
        let mut handled_rewinds = self.store.cache.counters().reloads;
        loop {
            signals.wait().await;

            let rewinds = self.store.cache.counters().reloads;
            if rewinds != handled_rewinds && self.end_stale_links().await {
                handled_rewinds = rewinds;
            }

            workers.retain(|worker| !worker.is_finished());
            // Opening a transaction brings the copy in memory up to date. If that fails, the
            // heartbeat reports the outage.
            if self.store.read().await.is_err() {
                continue;
            }
            let requests = self.store.take_replica_requests(&self.replica_id).await;
            for (id, request) in requests.unwrap_or_default() {
                let answering = self.router.clone().answer_forwarded(id, request);
                let worker = supervisor::spawn_worker("forwarded request", answering);
                workers.push(AbortOnDropHandle::new(worker));
            }
        }
    }

    /// A database that was put back to an older copy may list links to this hub that have ended.
    /// This stores their end, and returns whether it succeeded for all of them.
    async fn end_stale_links(&self) -> bool {
        let mut writes = Vec::new();
        for row in self.store.cache.rows() {
            if let Some(link) = self.stale_link(&row.cluster) {
                let event = LinkEvent::Disconnected {
                    last_heard: row.cluster.last_seen.unwrap_or(0),
                    cause: LinkError::DatabaseRewound.to_string(),
                };
                writes.push(self.report_writer.write(&link, event));
            }
        }
        future::join_all(writes).await.iter().all(Result::is_ok)
    }

    /// Returns the cluster's stored link if it names this replica, and this replica lacks it.
    fn stale_link(&self, cluster: &Cluster) -> Option<LinkIdentity> {
        let link = cluster.link.as_ref()?;
        if link.replica != self.replica_id || self.links.has_session(&cluster.name, &link.session) {
            return None;
        }
        Some(LinkIdentity {
            cluster: cluster.name.clone(),
            key: cluster.key?,
            session_id: link.session.clone(),
        })
    }
}
