//! The tree of one profile: its releases, and under each the clusters that have it. Clusters on
//! which a release is in the same state share a line, so the tree stays small for any fleet.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use towline_link::wire::v1;
use towline_model::text::counted;

use super::branch::{Branch, BranchSubject, list_with_ellipsis, since_of_group};
use super::messages::without_site_details;
use super::release::{message_repeats_children, release_branch};
use crate::display;

/// How many of a group's clusters its line names.
const MAX_CLUSTERS_NAMED: usize = 3;

/// What has to be equal for two clusters to share a line.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey<'a> {
    version: &'a str,
    state: i32,
    health: i32,
    general_message: String,
}

impl<'a> GroupKey<'a> {
    fn of(release: &'a v1::Release) -> Self {
        Self {
            version: &release.version,
            state: release.state,
            health: release.health,
            general_message: without_site_details(&release.message, &release.cluster),
        }
    }
}

/// Builds a profile's tree from its releases on all clusters. The worst groups of clusters come
/// first, and among equally bad ones the largest.
pub fn of_profile(name: &str, releases: &[v1::Release]) -> Branch {
    let mut by_release_key: BTreeMap<String, Vec<&v1::Release>> = BTreeMap::new();
    for release in releases {
        by_release_key
            .entry(display::release_key(release))
            .or_default()
            .push(release);
    }

    let mut children = Vec::new();
    for (key, on_each_cluster) in by_release_key {
        let groups = group_clusters(&on_each_cluster);
        let mut child = Branch::parent(format!("release/{key}"), groups);
        child.subject = BranchSubject::Release;
        children.push(child);
    }
    Branch::parent(format!("profile/{name}"), children)
}

/// Returns a branch for each state that one release is in, with the commonest state first.
fn group_clusters(on_each_cluster: &[&v1::Release]) -> Vec<Branch> {
    let mut by_state: BTreeMap<GroupKey, Vec<&v1::Release>> = BTreeMap::new();
    for release in on_each_cluster {
        by_state
            .entry(GroupKey::of(release))
            .or_default()
            .push(release);
    }

    let mut groups: Vec<_> = by_state.into_values().collect();
    groups.sort_by_key(|members| Reverse(members.len()));
    groups.iter().map(|members| group_branch(members)).collect()
}

/// Makes the line for a group, in which the first member stands for all.
fn group_branch(members: &[&v1::Release]) -> Branch {
    let example = members[0];
    let clusters: Vec<String> = members
        .iter()
        .map(|release| release.cluster.clone())
        .collect();
    let some_names = list_with_ellipsis(clusters.iter().map(String::as_str), MAX_CLUSTERS_NAMED);

    let mut branch = release_branch(example);
    branch.name = format!("{}: {some_names}", counted(clusters.len(), "cluster"));
    branch.since = since_of_group(branch.health, members.iter().map(|release| release.since));
    branch.subject = BranchSubject::Clusters(clusters);
    if example.message.is_empty() {
        branch.message = format!("version {}", example.version);
    } else if message_repeats_children(example) {
        branch.message.clear();
    }
    branch
}
