//! The tree of one cluster: its nodes, and then its profiles with their releases.

use towline_link::wire::v1;
use towline_model::Health;

use super::branch::{Branch, BranchSubject};
use super::release::{message_repeats_children, release_branch};

/// Builds a cluster's tree. The releases of one profile must be next to each other, as they are
/// when the hub lists them. Without a census, the tree has no nodes.
pub fn of_cluster(
    cluster: &v1::Cluster,
    census: Option<&v1::Census>,
    releases: &[v1::Release],
) -> Branch {
    let profiles = releases
        .chunk_by(|left, right| left.profile == right.profile)
        .map(profile_branch)
        .collect();
    let mut root = Branch::parent(format!("cluster/{}", cluster.name), profiles);

    if !cluster.connected {
        let reason = if cluster.offline {
            "Offline"
        } else {
            "Disconnected"
        };
        root.health = Health::Unknown;
        root.reason = reason.to_owned();
        root.since = cluster.last_seen;
    }
    // The nodes are added last, so that they come first and do not affect the cluster's health.
    if let Some(census) = census {
        root.children.insert(0, nodes_branch(cluster, census));
    }
    root
}

/// Makes the branch for one profile's releases, of which there is at least one.
fn profile_branch(releases: &[v1::Release]) -> Branch {
    let mut children = Vec::new();
    for release in releases {
        let mut child = release_branch(release);
        if message_repeats_children(release) {
            child.message.clear();
        }
        children.push(child);
    }

    let profile = &releases[0].profile;
    let mut branch = Branch::parent(format!("profile/{profile}"), children);
    branch.subject = BranchSubject::Profile(profile.clone());
    branch
}

fn nodes_branch(cluster: &v1::Cluster, census: &v1::Census) -> Branch {
    let name = "nodes".to_owned();
    if !census.nodes_gap.is_empty() {
        return Branch::leaf(name, Health::Unknown, 0, census.nodes_gap.clone());
    }
    // An older agent or hub does not say which gap is about the nodes. A census with a gap and no
    // nodes must still not pass for a healthy one.
    if census.node_count == 0 && !census.gaps.is_empty() {
        return Branch::leaf(name, Health::Unknown, 0, census.gaps[0].clone());
    }

    let readiness = format!("{} of {} ready", census.ready_nodes, census.node_count);
    if !cluster.connected {
        let message = format!("{readiness} at the last report");
        return Branch::leaf(name, Health::Unknown, 0, message);
    }

    let mut branch = Branch::parent(name, census.nodes.iter().map(node_branch).collect());
    branch.message = readiness;
    branch
}

fn node_branch(node: &v1::Node) -> Branch {
    let name = format!("node/{}", node.name);
    let mut branch = Branch::leaf(name, Health::Healthy, node.since, String::new());
    branch.subject = BranchSubject::Node;
    if !node.ready {
        branch.health = Health::Degraded;
        branch.message = node.message.clone();
        branch.reason = match node.reason.as_str() {
            "" => "NotReady".to_owned(),
            reason => reason.to_owned(),
        };
    }
    branch
}
