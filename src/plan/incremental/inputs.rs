//! What the incremental planner is told about a cluster, and what it asks its caller for.

use std::collections::BTreeSet;
use std::sync::Arc;

use towline_model::{Digest, ReleaseKey, ReleasePayload};

use super::shape::{ExpansionKey, Fingerprint, PartId, Particulars, Shape};
use crate::ClusterControls;
use crate::expand::{Expansion, TargetCluster};

/// A cluster with its stored plan. The fields are those of [`ClusterToPlan`](crate::ClusterToPlan).
pub struct ClusterState<'a> {
    pub cluster: TargetCluster,
    pub controls: ClusterControls,
    /// The digest of its stored shape.
    pub shape: Digest,
    pub particulars: &'a Particulars,
    pub acknowledged_removals: BTreeSet<ReleaseKey>,
    pub orphans: BTreeSet<ReleaseKey>,
    /// As in [`RemovalTerms`](crate::RemovalTerms).
    pub preexisting: BTreeSet<ReleaseKey>,
}

/// An expansion that has been rendered, and that no plan holds yet.
#[derive(Clone)]
pub struct FreshExpansion {
    /// The expansion without its payloads.
    pub outline: Arc<Expansion>,
    pub outline_digest: Digest,
    /// The payloads that were taken out, in their order.
    pub parts: Vec<PartId>,
    /// The documents that it asked for.
    pub documents: Vec<Fingerprint>,
    pub reads_labels: bool,
}

/// What the caller must put on the [`Workbench`] before a cluster can be planned.
#[derive(Debug, PartialEq, Eq)]
pub enum Missing {
    /// The cluster's stored shape.
    Shape,
    Expansions(Vec<ExpansionKey>),
    Payloads(Vec<PartId>),
}

/// What the caller has read or rendered so far, and where the planner leaves what it makes.
pub trait Workbench {
    /// How the caller refers to a shape that it has been given.
    type ShapeRef;

    fn shape(&self, digest: Digest) -> Option<Arc<Shape>>;

    /// Whether a document may have changed since the stored plans were made.
    fn has_changed(&self, document: Fingerprint) -> bool;

    /// Returns an expansion that was rendered from the cluster and the documents as they are now.
    fn expansion(&self, key: &ExpansionKey, cluster: &TargetCluster) -> Option<&FreshExpansion>;

    fn payload(&self, part: PartId) -> Option<ReleasePayload>;

    fn add_payload(&mut self, key: &ReleaseKey, payload: ReleasePayload) -> PartId;

    fn add_shape(&mut self, shape: Shape) -> Self::ShapeRef;
}
