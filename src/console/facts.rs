//! The facts that `describe` and the web page show about a cluster or a profile.

use serde_json::Value;
use towline_link::client::Client;
use towline_link::wire::v1::{self, ListReleasesRequest};
use towline_model::Selector;

use super::display::{self, labels, or_none, since};
use super::tree::{self, Branch};

pub type Facts = Vec<(&'static str, String)>;

pub async fn cluster_tree(client: &mut Client, cluster: &v1::Cluster) -> anyhow::Result<Branch> {
    let releases = client
        .releases(ListReleasesRequest {
            cluster: cluster.name.clone(),
            ..Default::default()
        })
        .await?;
    let census = client
        .censuses(&cluster.name, "")
        .await?
        .pop()
        .map(|(_, census)| census);
    Ok(tree::of_cluster(cluster, census.as_ref(), &releases))
}

pub fn cluster_facts(cluster: &v1::Cluster) -> Facts {
    let counter = |stamp: &Option<v1::Stamp>| stamp.as_ref().map_or(0, |stamp| stamp.counter);
    let connected = match (cluster.connected, cluster.last_seen) {
        (true, _) => "yes".to_owned(),
        _ if let Some(state) = display::offline_state(cluster) => {
            match cluster.receipt_acknowledged {
                0 => format!("{state}; no receipt yet"),
                time => format!("{state}; its last receipt came {} ago", since(time)),
            }
        }
        (false, 0) => "not yet".to_owned(),
        (false, time) => format!("no, last seen {} ago", since(time)),
    };
    let agent = (!cluster.agent_version.is_empty())
        .then(|| format!("{} on {}", cluster.agent_version, cluster.agent_instance));
    let chosen = if cluster.name_unapproved {
        " (chosen by the site; it selects no Secret until approved)"
    } else {
        ""
    };
    let summary = [
        ("Name", format!("{}{chosen}", cluster.name)),
        ("Namespace", cluster.namespace.clone()),
        ("Labels", labels(&cluster.labels)),
        ("Connected", connected),
        ("Health", display::health(cluster.health()).to_string()),
        ("Agent", or_none(agent.unwrap_or_default())),
        ("Kubernetes", or_none(cluster.kubernetes_version.clone())),
        ("Key", or_none(cluster.key_fingerprint.clone())),
        (
            "Assignment",
            format!(
                "{} at the hub, {} at the site",
                counter(&cluster.assigned),
                counter(&cluster.reported)
            ),
        ),
    ];
    summary
        .into_iter()
        .chain(
            cluster
                .warnings
                .iter()
                .map(|warning| ("Warning", warning.clone())),
        )
        .collect()
}

/// Values are left out.
pub fn profile_facts(profile: v1::Profile) -> Facts {
    let spec: Value = serde_json::from_str(&profile.spec_json).unwrap_or_default();
    let selector: Selector =
        serde_json::from_value(spec["clusterSelector"].clone()).unwrap_or_default();
    let v1::Profile {
        matched,
        applied,
        healthy,
        failed,
        unreachable,
        ..
    } = profile;
    let summary = [
        ("Name", profile.name),
        ("Labels", labels(&profile.labels)),
        (
            "Revision",
            format!(
                "{}{}",
                profile.revision,
                if profile.rolling {
                    ", still spreading"
                } else {
                    ""
                }
            ),
        ),
        ("Selector", or_none(selector.to_string())),
        (
            "Clusters",
            format!(
                "{matched} matched, {applied} applied, {healthy} healthy, {failed} failed, {unreachable} unreachable"
            ),
        ),
    ];
    let charts = spec["helmCharts"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|chart| {
            let [name, version, url, namespace, release] = [
                "chartName",
                "chartVersion",
                "repositoryURL",
                "releaseNamespace",
                "releaseName",
            ]
            .map(|key| chart[key].as_str().unwrap_or_default());
            (
                "Chart",
                format!("{name} {version} from {url}, as {namespace}/{release}"),
            )
        });
    let problem = Some(("Problem", profile.message)).filter(|(_, message)| !message.is_empty());
    summary.into_iter().chain(charts).chain(problem).collect()
}
