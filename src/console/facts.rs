//! The facts that `towline describe` and the web page show about a cluster or a profile.

use serde_json::Value;
use towline_link::client::{ClientError, HubClient};
use towline_link::wire::v1::{self, ListReleasesRequest};
use towline_model::LabelSelector;

use super::display::{self, or_none, since};
use super::tree::{self, Branch};

/// Headings with their values, in the order in which to show them. A heading can be repeated. The
/// values may hold text from a cluster, and are not escaped.
pub type Facts = Vec<(&'static str, String)>;

/// The heading of the object's name, which the web page shows as its title instead.
pub(crate) const NAME: &str = "Name";
/// The heading of the object's labels, which the web page turns into links.
pub(crate) const LABELS: &str = "Labels";

/// Asks the hub for a cluster's releases and its census, and arranges them as a tree.
pub async fn cluster_tree(
    client: &mut HubClient,
    cluster: &v1::Cluster,
) -> Result<Branch, ClientError> {
    let request = ListReleasesRequest {
        cluster: cluster.name.clone(),
        ..Default::default()
    };
    let releases = client.list_releases(request).await?;
    let censuses = client.list_censuses(&cluster.name, "").await?;
    let census = censuses.last().map(|(_, census)| census);
    Ok(tree::of_cluster(cluster, census, &releases))
}

/// Lists what the hub knows about a cluster, and ends with its warnings.
pub fn cluster_facts(cluster: &v1::Cluster) -> Facts {
    let mut facts = vec![
        (NAME, describe_name(cluster)),
        ("Namespace", cluster.namespace.clone()),
        (LABELS, display::labels(&cluster.labels)),
        ("Connected", describe_connection(cluster)),
        ("Health", display::health(cluster.health()).to_string()),
        ("Agent", describe_agent(cluster)),
        ("Kubernetes", or_none(cluster.kubernetes_version.clone())),
        ("Key", or_none(cluster.key_fingerprint.clone())),
        ("Assignment", describe_assignment(cluster)),
    ];
    for warning in &cluster.warnings {
        facts.push(("Warning", warning.clone()));
    }
    facts
}

fn describe_name(cluster: &v1::Cluster) -> String {
    let name = &cluster.name;
    if cluster.name_unapproved {
        format!("{name} (chosen by the site; it selects no Secret until approved)")
    } else {
        name.clone()
    }
}

fn describe_connection(cluster: &v1::Cluster) -> String {
    if cluster.connected {
        return "yes".to_owned();
    }
    if let Some(state) = display::offline_state(cluster) {
        return match cluster.receipt_acknowledged {
            0 => format!("{state}; no receipt yet"),
            time => format!("{state}; its last receipt came {} ago", since(time)),
        };
    }
    match cluster.last_seen {
        0 => "not yet".to_owned(),
        time => format!("no, last seen {} ago", since(time)),
    }
}

fn describe_agent(cluster: &v1::Cluster) -> String {
    if cluster.agent_version.is_empty() {
        display::NONE.to_owned()
    } else {
        format!("{} on {}", cluster.agent_version, cluster.agent_instance)
    }
}

fn describe_assignment(cluster: &v1::Cluster) -> String {
    let assigned = cluster.assigned.as_ref().map_or(0, |stamp| stamp.counter);
    let reported = cluster.reported.as_ref().map_or(0, |stamp| stamp.counter);
    format!("{assigned} at the hub, {reported} at the site")
}

/// Lists what the hub knows about a profile. Its charts' values are left out.
pub fn profile_facts(profile: v1::Profile) -> Facts {
    let spec: Value = serde_json::from_str(&profile.spec_json).unwrap_or_default();
    let selector: LabelSelector =
        serde_json::from_value(spec["clusterSelector"].clone()).unwrap_or_default();

    let mut facts = vec![
        (NAME, profile.name.clone()),
        (LABELS, display::labels(&profile.labels)),
        ("Revision", describe_revision(&profile)),
        ("Selector", or_none(selector.to_string())),
        ("Clusters", describe_cluster_counts(&profile)),
    ];
    if let Some(charts) = spec["helmCharts"].as_array() {
        for chart in charts {
            facts.push(("Chart", describe_chart(chart)));
        }
    }
    if !profile.message.is_empty() {
        facts.push(("Problem", profile.message));
    }
    facts
}

fn describe_revision(profile: &v1::Profile) -> String {
    if profile.rolling {
        format!("{}, still spreading", profile.revision)
    } else {
        profile.revision.to_string()
    }
}

fn describe_cluster_counts(profile: &v1::Profile) -> String {
    format!(
        "{} matched, {} applied, {} healthy, {} failed, {} unreachable",
        profile.matched, profile.applied, profile.healthy, profile.failed, profile.unreachable
    )
}

/// Describes one item of a profile's `helmCharts`.
fn describe_chart(chart: &Value) -> String {
    let field = |key: &str| chart[key].as_str().unwrap_or_default();
    format!(
        "{} {} from {}, as {}/{}",
        field("chartName"),
        field("chartVersion"),
        field("repositoryURL"),
        field("releaseNamespace"),
        field("releaseName")
    )
}
