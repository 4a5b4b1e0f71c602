//! Says whether a cluster is connected to any replica, and joins that with its plan and reports.

use std::sync::Arc;

use towline_model::{ClusterName, ProfileName, WINDOW_CAPABILITY};
use towline_plan::{ClusterSnapshot, ClusterView};

use super::liveness::{self, Contact, RemoteReplica};
use super::registry::Links;
use crate::clock::Clock;
use crate::store::{Cluster, ClusterRow, LinkOwner, Store};

/// Answers from this process's links and from the database's copy in memory, without I/O.
pub struct Connectivity {
    pub store: Store,
    pub links: Arc<Links>,
    /// The name of this process among the replicas.
    pub replica_id: String,
    /// This is false with SQLite, where any other replica in the database is an earlier run.
    pub is_database_shared: bool,
    pub clock: Clock,
}

/// A cluster as operators see it at one moment.
pub struct ObservedCluster {
    pub row: Arc<ClusterRow>,
    pub contact: Contact,
    /// The state and health of its releases, from what is assigned and what was reported.
    pub view: ClusterView,
}

impl Connectivity {
    /// Returns whether the cluster is connected, and when it last was.
    pub fn contact(&self, cluster: &Cluster) -> Contact {
        if let Some(key) = cluster.key
            && let Some(last_heard) = self.links.last_heard(&cluster.name, key)
        {
            return Contact::over_local_link(last_heard);
        }

        let replica = match &cluster.link {
            Some(link) if link.replica != self.replica_id => Some(self.replica(&link.replica)),
            _ => None,
        };
        Contact::from_database(cluster.last_seen, replica)
    }

    /// Returns whether the cluster has a link to any replica that runs.
    pub fn is_connected(&self, cluster: &Cluster) -> bool {
        self.contact(cluster).connected
    }

    /// Returns the cluster's link if another replica has it, and that replica runs.
    pub(super) fn remote_link(&self, cluster: &ClusterName) -> Option<LinkOwner> {
        let link = self.store.cache.row(cluster)?.cluster.link.clone()?;
        let is_remote = link.replica != self.replica_id && self.replica(&link.replica).is_running;
        is_remote.then_some(link)
    }

    /// Returns the ids of the other replicas that run.
    pub fn other_running_replicas(&self) -> Vec<String> {
        let listed = self.store.cache.replica_heartbeats().clone();
        listed
            .into_keys()
            .filter(|id| *id != self.replica_id && self.replica(id).is_running)
            .collect()
    }

    pub(super) fn replica(&self, replica_id: &str) -> RemoteReplica {
        let last_heartbeat = self
            .store
            .cache
            .replica_heartbeats()
            .get(replica_id)
            .copied();
        let is_running = self.is_database_shared
            && last_heartbeat
                .is_some_and(|time| liveness::is_replica_running(time, self.clock.now()));
        RemoteReplica {
            last_heartbeat,
            is_running,
        }
    }

    /// Returns the cluster with all of its releases.
    pub fn observe(&self, row: Arc<ClusterRow>) -> ObservedCluster {
        self.observe_profiles(row, |_| true)
    }

    /// Returns the cluster with only the releases of the profiles that are wanted.
    pub fn observe_profiles(
        &self,
        row: Arc<ClusterRow>,
        is_wanted: impl Fn(&ProfileName) -> bool,
    ) -> ObservedCluster {
        let contact = self.contact(&row.cluster);
        let view = self.snapshot_with(&row, &contact).view_of(is_wanted);
        ObservedCluster { row, contact, view }
    }

    /// Returns what is known of the cluster, from which a summary is cheaper to make than a view.
    pub fn snapshot<'a>(&self, row: &'a ClusterRow) -> ClusterSnapshot<'a> {
        self.snapshot_with(row, &self.contact(&row.cluster))
    }

    /// Works like [`Self::snapshot`], for a caller that has the cluster's contact.
    pub fn snapshot_with<'a>(&self, row: &'a ClusterRow, contact: &Contact) -> ClusterSnapshot<'a> {
        let cluster = &row.cluster;
        let now = self.clock.now();
        // The hub can time only what it sends over a link. A bundle tells an old agent to refuse.
        let hub_enforces_windows = row.plan.shared.outline.assignment.has_windows()
            && contact.connected
            && !cluster.agent.supports(WINDOW_CAPABILITY);
        ClusterSnapshot {
            hub_enforces_windows_at: hub_enforces_windows.then_some(now),
            plan: &row.plan.shared.outline,
            generations: &row.plan.generations,
            rules_generation: row.plan.rules_generation,
            reported: &row.statuses,
            reported_counter: cluster.reported.counter,
            connected: contact.connected,
            offline: cluster.offline,
            seconds_since_seen: contact.seconds_away(now),
            held: cluster.held,
            api_server_error: &cluster.agent.outage,
        }
    }
}
