//! What the hub stores about each cluster, as plain data with no I/O.
//!
//! A cluster's row joins its record (`cluster`), its plan (`plan`) and its releases' statuses.
//! These types are stored as JSON, so their serde names must not change.
//!
//! # Adding a field to a cluster's record
//!
//! 1. Choose its place. `cluster reset` and enrolment make a new [`Cluster`], and keep only a few
//!    of its fields. They keep all of [`ClusterAttributes`], so put the field there if it must
//!    outlast the replacement of a site.
//! 2. Make sure that `#[serde(default)]` covers it, because the stored records lack it. It needs no
//!    migration. A hub of an earlier release drops the field whenever it rewrites the record.
//! 3. Set it on a copy of the record, and pass that to `Tx::save_cluster`.
//! 4. To show it to operators, add it to the message `Cluster` in `admin.proto`, and fill that in
//!    `admin/lists/clusters.rs`. `describe` and the web page print what `towline_console::facts`
//!    lists, and `get` prints what `src/cli/get/rows/fleet.rs` lists.

mod cluster;
mod plan;

use std::sync::Arc;

use towline_plan::SharedStatuses;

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
    pub statuses: Arc<SharedStatuses>,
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
            || self.plan.is_outdated != before.plan.is_outdated
            || self.cluster.key != before.cluster.key
            || self.cluster.held != before.cluster.held
            || self.cluster.link != before.cluster.link
    }
}
