//! What the hub stores about each cluster, as plain data with no I/O.
//!
//! A cluster's row joins its record (`cluster`), its plan (`plan`) and its releases' statuses.
//! These types are stored as JSON, so their serde names must not change.

mod cluster;
mod plan;

use std::sync::Arc;

use towline_model::ReleaseStatuses;

pub use cluster::{
    AcknowledgedReceipt, AgentFacts, CloneSighting, Cluster, ClusterAttributes, LinkOwner,
};
pub use plan::{ClusterPlan, SharedPlan};

/// Everything that the hub keeps in memory about one cluster.
///
/// A shared row and its parts are never changed in place. A reader that finds the same `Arc` as
/// before therefore knows that nothing in it has changed.
#[derive(Clone)]
pub struct ClusterRow {
    pub cluster: Arc<Cluster>,
    /// What the hub has planned for the cluster.
    pub plan: Arc<ClusterPlan>,
    /// What the site last reported about each release.
    pub statuses: Arc<ReleaseStatuses>,
}

impl ClusterRow {
    /// Makes the row of a cluster that has no plan and has reported nothing.
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self {
            cluster,
            plan: Arc::default(),
            statuses: Arc::default(),
        }
    }

    /// Returns whether this row differs from `before` in a way that the cluster's link must act on.
    pub(super) fn affects_link(&self, before: &Self) -> bool {
        self.plan.stamp != before.plan.stamp
            || self.cluster.key != before.cluster.key
            || self.cluster.held != before.cluster.held
            || self.cluster.link != before.cluster.link
    }
}
