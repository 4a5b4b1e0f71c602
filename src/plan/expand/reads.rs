//! What an expansion has read of the cluster and of the hub, and so depends on.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use towline_model::{ClusterName, DocumentId};

const NAME_PATHS: [&str; 2] = [".ClusterName", ".Cluster.metadata.name"];
const LABELS_PATH: &str = ".Cluster.metadata.labels";
/// A cluster's manifest has no say in what lies under these paths.
const PATHS_WITHOUT_MANIFEST: [&str; 5] = [
    ".ClusterName",
    ".ClusterNamespace",
    ".Cluster.metadata.name",
    ".Cluster.metadata.namespace",
    ".MgmtResources",
];

/// The inputs of one expansion, besides its revision and the cluster's namespace.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reads {
    /// Whether the result can hold for this cluster only, because of its name or its manifest.
    pub identity: bool,
    pub labels: bool,
    /// The documents that were asked for, whether or not they exist. The revision's shared inputs
    /// are not among them.
    pub documents: BTreeSet<DocumentId>,
}

impl Reads {
    /// Returns the reads of an expansion that may have looked at everything of a cluster.
    pub fn whole_cluster(cluster: &ClusterName) -> Self {
        let mut reads = Self::default();
        reads.add_path("", cluster);
        reads
    }

    /// Whether the result holds for every cluster with the same namespace and origin of its name.
    pub fn is_shared(&self) -> bool {
        !self.identity && !self.labels
    }

    /// Notes that a template can read whatever lies under `path` in its data.
    pub(super) fn add_path(&mut self, path: &str, cluster: &ClusterName) {
        let overlaps = |other: &str| is_within(path, other) || is_within(other, path);
        self.identity |= NAME_PATHS.into_iter().any(overlaps);
        self.labels |= overlaps(LABELS_PATH);
        if !PATHS_WITHOUT_MANIFEST
            .iter()
            .any(|outer| is_within(path, outer))
        {
            self.identity = true;
            self.documents.insert(DocumentId::of_cluster(cluster));
        }
    }
}

fn is_within(path: &str, outer: &str) -> bool {
    let rest = path.strip_prefix(outer);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_depends_only_on_the_inputs_that_lie_under_or_over_it() {
        for (path, identity, labels, manifest) in [
            ("", true, true, true),
            (".Cluster.metadata", true, true, true),
            (".Cluster.metadata.labels.env", true, true, true),
            (".Cluster.spec.variables.a", true, false, true),
            (".InfrastructureProvider", true, false, true),
            (".Cluster.metadata.name", true, false, false),
            (".Cluster.metadata.namespace", false, false, false),
            (".MgmtResources.s.data", false, false, false),
        ] {
            let mut reads = Reads::default();
            reads.add_path(path, &"shop".parse().unwrap());
            let found = (reads.identity, reads.labels, !reads.documents.is_empty());
            assert_eq!(found, (identity, labels, manifest), "{path:?}");
        }
    }
}
