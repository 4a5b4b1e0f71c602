//! A site's census.

use prost::Message;
use towline_model::text::one_line;
use towline_model::{
    Census, Digest, MAX_FINDING_BYTES, MAX_NODES_LISTED, MAX_UNMANAGED_LISTED, NodeSummary,
    UnmanagedRelease,
};

use super::{release_key, v1};

const MAX_GAPS: usize = 10;

pub fn digest_of_census(census: &Census) -> Digest {
    Digest::of(&v1::Census::from(census.clone()).encode_to_vec())
}

impl From<Census> for v1::Census {
    fn from(
        Census {
            nodes,
            node_count,
            ready_nodes,
            unmanaged,
            gaps,
        }: Census,
    ) -> Self {
        let node = |NodeSummary {
                        name,
                        ready,
                        reason,
                        message,
                        since,
                    }| v1::Node {
            name,
            ready,
            reason,
            message,
            since,
        };
        let release = |UnmanagedRelease {
                           key,
                           chart,
                           version,
                           revision,
                           status,
                           manager,
                       }| v1::UnmanagedRelease {
            key: Some((&key).into()),
            chart,
            version,
            revision,
            status,
            manager,
        };
        let nodes = nodes.into_iter().map(node).collect();
        let unmanaged = unmanaged.into_iter().map(release).collect();
        Self {
            nodes,
            node_count,
            ready_nodes,
            unmanaged,
            gaps,
        }
    }
}

impl From<v1::Census> for Census {
    fn from(
        v1::Census {
            nodes,
            node_count,
            ready_nodes,
            unmanaged,
            gaps,
        }: v1::Census,
    ) -> Self {
        let short = |text: String| one_line(&text, MAX_FINDING_BYTES);
        let node = |v1::Node {
                        name,
                        ready,
                        reason,
                        message,
                        since,
                    }| {
            let [name, reason, message] = [name, reason, message].map(short);
            NodeSummary {
                name,
                ready,
                reason,
                message,
                since,
            }
        };
        let release = |v1::UnmanagedRelease {
                           key,
                           chart,
                           version,
                           revision,
                           status,
                           manager,
                       }| {
            let [chart, version, status, manager] = [chart, version, status, manager].map(short);
            Some(UnmanagedRelease {
                key: release_key(key).ok()?,
                chart,
                version,
                revision,
                status,
                manager,
            })
        };
        Self {
            nodes: nodes.into_iter().take(MAX_NODES_LISTED).map(node).collect(),
            node_count,
            ready_nodes: ready_nodes.min(node_count),
            unmanaged: unmanaged
                .into_iter()
                .take(MAX_UNMANAGED_LISTED)
                .filter_map(release)
                .collect(),
            gaps: gaps.into_iter().take(MAX_GAPS).map(short).collect(),
        }
    }
}

/// As the hub will have it.
pub fn bounded_census(census: Census) -> Census {
    v1::Census::from(census).into()
}
