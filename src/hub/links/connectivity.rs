//! A cluster, joined with its plan, its reports and its link.

use std::sync::Arc;

use towline_model::ProfileName;
use towline_plan::{ClusterSnapshot, ClusterView};

use super::{Hub, now};
use crate::store::{Cluster, Row};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Contact {
    pub connected: bool,
    pub last_seen: Option<i64>,
    /// For a link that another hub has, this is when that link last stored something.
    pub last_heard: Option<i64>,
}

impl Hub {
    pub(super) fn contact(&self, cluster: &Cluster) -> Contact {
        if let heard @ Some(_) = cluster
            .key
            .and_then(|key| self.links.heard_from(&cluster.name, key))
        {
            return Contact {
                connected: true,
                last_seen: heard,
                last_heard: heard,
            };
        }
        let other = cluster
            .link
            .as_ref()
            .filter(|link| link.replica != self.replica);
        let last_seen = cluster
            .last_seen
            .max(other.and_then(|link| self.store.mirror.replicas().get(&link.replica).copied()));
        let connected = other.is_some_and(|link| self.is_running(&link.replica));
        Contact {
            connected,
            last_seen,
            last_heard: if connected {
                cluster.last_seen
            } else {
                last_seen
            },
        }
    }
}

pub struct Observed {
    pub row: Arc<Row>,
    pub contact: Contact,
    pub view: ClusterView,
}

impl Observed {
    pub fn new(hub: &Hub, row: Arc<Row>) -> Self {
        Self::narrowed(hub, row, |_| true)
    }

    /// With the releases of some profiles alone.
    pub fn narrowed(hub: &Hub, row: Arc<Row>, is_wanted: impl Fn(&ProfileName) -> bool) -> Self {
        let Row {
            cluster,
            placement,
            statuses,
        } = &*row;
        let contact = hub.contact(&row.cluster);
        let site = ClusterSnapshot {
            plan: &placement.shape.outline,
            generations: &placement.generations,
            rules_generation: placement.rules_generation,
            reported: statuses,
            reported_counter: cluster.reported.counter,
            connected: contact.connected,
            offline: cluster.offline,
            seconds_since_seen: contact
                .last_seen
                .filter(|_| !contact.connected)
                .map(|time| (now() - time).max(0) as u64),
            held: cluster.held,
            outage: &cluster.agent.outage,
        };
        Self {
            view: site.view_of(is_wanted),
            contact,
            row,
        }
    }
}
