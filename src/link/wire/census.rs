//! Converts a site's census: its nodes, and the Helm releases that towline does not manage.
//!
//! Decoding never fails. It cuts what is too long, and drops what is invalid.

use prost::Message;
use towline_model::text::one_line;
use towline_model::{
    Census, Digest, MAX_NODES_LISTED, MAX_UNHEALTHY_OBJECT_BYTES, MAX_UNMANAGED_LISTED,
    NodeSummary, UnmanagedRelease,
};

use super::identifiers::decode_release_key;
use super::v1;

/// How many things a census may name that the agent could not list.
const MAX_GAPS: usize = 10;

/// A digest by which hub and agent can tell whether they have the same census.
pub fn digest_of_census(census: &Census) -> Digest {
    Digest::of(&v1::Census::from(census.clone()).encode_to_vec())
}

/// Cuts a census down to what the hub will have after decoding it.
pub fn bounded_census(census: Census) -> Census {
    v1::Census::from(census).into()
}

impl From<Census> for v1::Census {
    fn from(census: Census) -> Self {
        Self {
            nodes: census.nodes.into_iter().map(encode_node).collect(),
            node_count: census.node_count,
            ready_nodes: census.ready_nodes,
            unmanaged: census.unmanaged.into_iter().map(encode_release).collect(),
            gaps: census.omissions,
            nodes_gap: census.nodes_omission.unwrap_or_default(),
        }
    }
}

impl From<v1::Census> for Census {
    fn from(census: v1::Census) -> Self {
        let nodes = census.nodes.into_iter().take(MAX_NODES_LISTED);
        let releases = census.unmanaged.into_iter().take(MAX_UNMANAGED_LISTED);
        let gaps = census.gaps.iter().take(MAX_GAPS);
        Self {
            nodes: nodes.map(decode_node).collect(),
            node_count: census.node_count,
            ready_nodes: census.ready_nodes.min(census.node_count),
            unmanaged: releases.filter_map(decode_release).collect(),
            omissions: gaps.map(|gap| bounded(gap)).collect(),
            nodes_omission: (!census.nodes_gap.is_empty()).then(|| bounded(&census.nodes_gap)),
        }
    }
}

fn encode_node(node: NodeSummary) -> v1::Node {
    v1::Node {
        name: node.name,
        ready: node.ready,
        reason: node.reason,
        message: node.message,
        since: node.since,
    }
}

fn decode_node(node: v1::Node) -> NodeSummary {
    NodeSummary {
        name: bounded(&node.name),
        ready: node.ready,
        reason: bounded(&node.reason),
        message: bounded(&node.message),
        since: node.since,
    }
}

fn encode_release(release: UnmanagedRelease) -> v1::UnmanagedRelease {
    v1::UnmanagedRelease {
        key: Some((&release.key).into()),
        chart: release.chart,
        version: release.version,
        revision: release.revision,
        status: release.status,
        manager: release.manager,
    }
}

/// Returns `None` if the release's key is invalid.
fn decode_release(release: v1::UnmanagedRelease) -> Option<UnmanagedRelease> {
    Some(UnmanagedRelease {
        key: decode_release_key(release.key).ok()?,
        chart: bounded(&release.chart),
        version: bounded(&release.version),
        revision: release.revision,
        status: bounded(&release.status),
        manager: bounded(&release.manager),
    })
}

fn bounded(text: &str) -> String {
    one_line(text, MAX_UNHEALTHY_OBJECT_BYTES)
}
