//! Follows the nodes' records, and tells a worker whether they are ready for its upgrade.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use tokio::time::{Instant, timeout};
use towline_model::{Digest, ReleaseImages, ReleaseKey};

use super::SiteImages;
use crate::images::record::NodeRecord;
use crate::release::{Result, SecretMetadata, StateKind};
use crate::retry::retry_forever;

/// A node that has work to do changes its record every few seconds. After this it is taken for gone.
const SILENCE_LIMIT: Duration = Duration::from_secs(20);
/// How often the records are listed anyway, in case the watch has gone silent.
const POLL_INTERVAL: Duration = Duration::from_secs(60);
const OWN_NODE_TIMEOUT: Duration = Duration::from_secs(10);
const WAIT_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// One node's record.
#[derive(Clone)]
pub struct KnownNode {
    secret: SecretMetadata,
    record: NodeRecord,
    /// When the leader first saw this version of the record.
    changed: Instant,
}

/// Why an upgrade has to wait for a node.
#[derive(PartialEq)]
pub struct NodeWait {
    pub message: String,
    /// Whether the node has tried, and failed.
    pub is_failure: bool,
}

impl SiteImages {
    /// Keeps the nodes' records in memory, and their addresses in the catalog.
    pub(super) async fn follow_nodes(&self) {
        let mut changes = self
            .site
            .store
            .changes(StateKind::ImageNode)
            .ready_chunks(1_000);
        loop {
            retry_forever(|| self.read_nodes()).await;
            _ = timeout(POLL_INTERVAL, changes.next()).await;
        }
    }

    async fn read_nodes(&self) -> Result<()> {
        let store = &self.site.store;
        let known = self.nodes.borrow().clone();
        let mut nodes = BTreeMap::new();
        for listed in store.list(StateKind::ImageNode).await? {
            if let Some(node) = known.get(&listed.name)
                && node.secret.has_same_version(&listed)
            {
                nodes.insert(listed.name, node.clone());
            } else if let (secret, Some(record)) = store.read_unless_damaged(&listed.name).await? {
                let changed = Instant::now();
                nodes.insert(
                    listed.name,
                    KnownNode {
                        secret,
                        record,
                        changed,
                    },
                );
            }
        }

        // The leader has every blob, so the others ask it first.
        let own_address = self.node.address();
        let addresses = nodes.values().map(|node| node.record.address.clone());
        let mut peers = Vec::from_iter(addresses.collect::<BTreeSet<_>>());
        peers.sort_by_key(|address| *address != own_address);
        self.nodes.send_replace(nodes);
        self.edit(|catalog| catalog.peers = peers).await
    }

    /// Returns the blobs that some node needs, and that the leader's own folder lacks.
    pub(super) fn wanted_blobs(&self) -> BTreeSet<Digest> {
        let nodes = self.nodes.borrow();
        let wanted = nodes.values().flat_map(|node| &node.record.wanted).copied();
        wanted
            .filter(|digest| !self.node.folder.has(*digest))
            .collect()
    }

    /// Whether the leader's node has looked for a blob of these images, and no node has it.
    pub(super) fn has_lost_part_of(&self, list: &ReleaseImages) -> bool {
        let own_name = NodeRecord::secret_name(&self.site.scope.instance);
        let problem_key = NodeRecord::problem_key(&list.key, list.generation);
        self.nodes.borrow().get(&own_name).is_some_and(|node| {
            node.record.problems.contains_key(&problem_key) && !node.record.wanted.is_empty()
        })
    }

    /// Gives this node a moment to delete the blobs that the catalog has dropped.
    pub(super) async fn wait_for_own_node(&self) {
        let version = self.catalog().version;
        _ = timeout(OWN_NODE_TIMEOUT, self.node.wait_for_version(version)).await;
    }

    /// Waits until every node that answers is ready for this generation, which must be active.
    /// `on_wait` hears each reason, and ends the wait by returning false.
    pub async fn wait_for_nodes(
        &self,
        key: &ReleaseKey,
        generation: u64,
        on_wait: impl Fn(NodeWait) -> bool,
    ) {
        let catalog = self.catalog();
        let entry = catalog.entry(key, generation);
        let entry = entry.filter(|entry| !entry.is_empty());
        let Some(version) = entry.and_then(|entry| entry.active_since) else {
            return;
        };
        let problem_key = NodeRecord::problem_key(key, generation);
        let own_name = NodeRecord::secret_name(&self.site.scope.instance);

        let started = Instant::now();
        let mut changes = self.nodes.subscribe();
        loop {
            let nodes = changes.borrow_and_update().clone();
            let mut waits = Vec::new();
            if !nodes.contains_key(&own_name) {
                waits.push(NodeWait {
                    message: "waiting for the port of the leader's image mirror".to_owned(),
                    is_failure: false,
                });
            }
            for (name, node) in &nodes {
                let Some(wait) = reason_to_wait(&node.record, version, &problem_key) else {
                    continue;
                };
                if *name != own_name && node.changed.max(started).elapsed() > SILENCE_LIMIT {
                    // An agent that is still there writes its record again.
                    _ = self.site.store.delete(&node.secret).await;
                } else {
                    waits.push(wait);
                }
            }

            let worst = waits.into_iter().max_by_key(|wait| wait.is_failure);
            if !worst.is_some_and(&on_wait) {
                return;
            }
            _ = timeout(WAIT_CHECK_INTERVAL, changes.changed()).await;
        }
    }
}

fn reason_to_wait(record: &NodeRecord, version: u64, problem_key: &str) -> Option<NodeWait> {
    let node = format!("the node of {} ({})", record.instance, record.address);
    if record.version < version {
        return Some(NodeWait {
            message: format!("putting the images on {node}"),
            is_failure: false,
        });
    }
    Some(NodeWait {
        message: format!(
            "the images are not on {node}: {}",
            record.problems.get(problem_key)?
        ),
        is_failure: true,
    })
}
