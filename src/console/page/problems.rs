//! Says why a cluster needs attention, and groups the clusters that need it for the same reason.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use towline_link::wire::v1;
use towline_model::Digest;

use super::condition::Condition;
use crate::tree::without_site_details;

/// Returns why a cluster needs attention, or `None` if it does not.
pub fn problem_of(cluster: &v1::Cluster) -> Option<&str> {
    match Condition::of(cluster) {
        Condition::Unknown if cluster.last_seen == 0 => Some("The cluster has not connected yet."),
        Condition::Unknown if !cluster.connected => Some("The cluster is disconnected."),
        Condition::Degraded | Condition::Unknown if !cluster.problem.is_empty() => {
            Some(&cluster.problem)
        }
        _ => cluster.warnings.first().map(String::as_str),
    }
}

/// Returns a short id for URLs, which is the same for all clusters that have the same problem.
pub fn problem_id(cluster: &v1::Cluster) -> Option<String> {
    let general_message = without_site_details(problem_of(cluster)?, &cluster.name);
    Some(Digest::of(general_message.as_bytes()).short_hex())
}

/// The clusters that have one problem.
pub struct ProblemGroup<'a> {
    pub id: String,
    /// There is at least one, and the first stands for all.
    pub clusters: Vec<&'a v1::Cluster>,
}

impl ProblemGroup<'_> {
    pub fn condition(&self) -> Condition {
        Condition::of(self.clusters[0])
    }

    pub fn message(&self) -> &str {
        problem_of(self.clusters[0]).unwrap_or_default()
    }

    /// Returns Kubernetes' one word for the problem, if it is a release's and the hub sent one.
    pub fn failure_reason(&self) -> Option<&str> {
        let cluster = self.clusters[0];
        let is_about_release = matches!(self.condition(), Condition::Degraded | Condition::Unknown);
        (is_about_release && !cluster.problem_reason.is_empty()).then_some(&cluster.problem_reason)
    }
}

/// Groups the clusters that need attention. The worst problems come first, and among equally bad
/// ones the commonest.
pub fn group_by_problem<'a>(clusters: &[&'a v1::Cluster]) -> Vec<ProblemGroup<'a>> {
    let mut by_id: BTreeMap<String, Vec<&v1::Cluster>> = BTreeMap::new();
    for cluster in clusters {
        if let Some(id) = problem_id(cluster) {
            by_id.entry(id).or_default().push(cluster);
        }
    }

    let mut groups: Vec<ProblemGroup> = by_id
        .into_iter()
        .map(|(id, clusters)| ProblemGroup { id, clusters })
        .collect();
    groups.sort_by_key(|group| (group.condition(), Reverse(group.clusters.len())));
    groups
}
