//! The rows of clusters, profiles and releases.

use serde_json::{Value, json};
use towline_console::display::{
    health, is_behind, labels, offline_state, release_state, timestamp,
};
use towline_link::client::ClusterWithApplicants;
use towline_link::wire::v1;
use towline_model::{
    BUILT_IN_LABEL_KEYS, ImageProgress, Labels, PROFILE_API_VERSION, TOWLINE_API_VERSION,
};

use super::{Cell, Row};

impl From<v1::Cluster> for Row {
    fn from(cluster: v1::Cluster) -> Self {
        ClusterWithApplicants::from(cluster).into()
    }
}

impl From<ClusterWithApplicants> for Row {
    fn from(site: ClusterWithApplicants) -> Self {
        let cluster = &site.cluster;
        let mut connected = offline_state(cluster).unwrap_or(cluster.connected.to_string());
        if cluster.behind_by_pin && !(cluster.offline && is_behind(cluster)) {
            connected += ", behind";
        }
        let releases = format!("{}/{}", cluster.healthy_releases, cluster.releases);
        let cells = vec![
            Cell::new("NAME", &cluster.name),
            Cell::new("CONNECTED", connected),
            Cell::new("HEALTH", health(cluster.health())),
            Cell::new("RELEASES", releases),
            Cell::age("SEEN", cluster.last_seen),
            Cell::wide("AGENT", &cluster.agent_version),
            Cell::wide("KUBERNETES", &cluster.kubernetes_version),
            Cell::new("LABELS", labels(&labels_worth_showing(cluster))),
            Cell::new("WARNINGS", cluster.warnings.join("; ")),
        ];

        // A cluster has a manifest only if someone has applied one for it.
        let manifest: Value = serde_json::from_str(&cluster.manifest_json)
            .unwrap_or(json!({"metadata": {"annotations": {}}, "spec": {}}));
        let json = json!({
            "apiVersion": TOWLINE_API_VERSION,
            "kind": "Cluster",
            "metadata": {
                "name": cluster.name,
                "namespace": cluster.namespace,
                "labels": cluster.labels,
                "annotations": manifest["metadata"]["annotations"],
                "creationTimestamp": timestamp(cluster.created),
            },
            "spec": manifest["spec"],
            "status": cluster_status(cluster, &site.applicants),
        });
        Self { cells, json }
    }
}

/// Leaves out the labels that the hub gives every cluster, unless an operator has set them.
fn labels_worth_showing(cluster: &v1::Cluster) -> Labels {
    let mut labels = cluster.labels.clone();
    labels.retain(|key, _| {
        let is_default = BUILT_IN_LABEL_KEYS.contains(&key.as_str());
        !(is_default && cluster.derived_labels.contains(key))
    });
    labels
}

fn cluster_status(cluster: &v1::Cluster, applicants: &[v1::Applicant]) -> Value {
    let receipt = timestamp(cluster.receipt_acknowledged)
        .map(|time| json!({"acknowledged": time, "made": timestamp(cluster.receipt_made)}));
    let applicants: Vec<_> = applicants.iter().map(applicant_json).collect();
    json!({
        "connected": cluster.connected,
        "offline": cluster.offline,
        "behind": is_behind(cluster) || cluster.behind_by_pin,
        "receipt": receipt,
        "lastSeen": timestamp(cluster.last_seen),
        "health": health(cluster.health()),
        "releases": cluster.releases,
        "healthyReleases": cluster.healthy_releases,
        "assignment": stamp_json(cluster.assigned.as_ref()),
        "reportedAssignment": stamp_json(cluster.reported.as_ref()),
        "held": cluster.held,
        "awaitingApproval": applicants,
        "paused": cluster.paused,
        "pinned": cluster.pinned_profiles,
        "nameApproved": !cluster.name_unapproved,
        "derivedLabels": cluster.derived_labels,
        "warnings": cluster.warnings,
        "agent": {
            "version": cluster.agent_version,
            "instance": cluster.agent_instance,
            "capabilities": cluster.agent_capabilities,
        },
        "kubernetesVersion": cluster.kubernetes_version,
        "keyFingerprint": cluster.key_fingerprint,
    })
}

fn applicant_json(applicant: &v1::Applicant) -> Value {
    json!({
        "keyFingerprint": applicant.key_fingerprint,
        "token": applicant.token_id,
        "since": timestamp(applicant.created),
    })
}

/// A counter of 0 stands for no assignment, and becomes null.
fn stamp_json(stamp: Option<&v1::Stamp>) -> Value {
    match stamp {
        Some(stamp) if stamp.counter > 0 => json!({"counter": stamp.counter, "id": stamp.id}),
        _ => Value::Null,
    }
}

impl From<v1::Profile> for Row {
    fn from(profile: v1::Profile) -> Self {
        let spec: Value = serde_json::from_str(&profile.spec_json).unwrap_or_default();
        let cells = vec![
            Cell::new("NAME", &profile.name),
            Cell::new("MATCHED", profile.matched),
            Cell::new("APPLIED", profile.applied),
            Cell::new("HEALTHY", profile.healthy),
            Cell::new("FAILED", profile.failed),
            Cell::new("UNREACHABLE", profile.unreachable),
            Cell::age("AGE", profile.created),
            Cell::wide("REVISION", profile.revision),
            Cell::wide("CHARTS", charts_of(&spec).join(",")),
            Cell::new("MESSAGE", &profile.message),
        ];

        let mut json = json!({
            "apiVersion": PROFILE_API_VERSION,
            "kind": "ClusterProfile",
            "metadata": {
                "name": profile.name,
                "labels": profile.labels,
                "annotations": profile.annotations,
                "creationTimestamp": timestamp(profile.created),
            },
            "spec": spec,
            "status": {
                "matched": profile.matched,
                "applied": profile.applied,
                "healthy": profile.healthy,
                "failed": profile.failed,
                "unreachable": profile.unreachable,
                "pinned": profile.pinned,
                "behind": profile.behind,
                "message": profile.message,
                "revision": profile.revision,
                "rolling": profile.rolling,
            },
        });
        // The hub knows a namespaced Profile as NAMESPACE/NAME.
        if let Some((namespace, name)) = profile.name.split_once('/') {
            json["kind"] = "Profile".into();
            json["metadata"]["name"] = name.into();
            json["metadata"]["namespace"] = namespace.into();
        }
        Self { cells, json }
    }
}

/// Returns `NAME@VERSION` for each chart in a profile's spec.
fn charts_of(spec: &Value) -> Vec<String> {
    let Some(charts) = spec["helmCharts"].as_array() else {
        return Vec::new();
    };
    let names = charts.iter().map(|chart| {
        let name = chart["chartName"].as_str().unwrap_or_default();
        let version = chart["chartVersion"].as_str().unwrap_or_default();
        format!("{name}@{version}")
    });
    names.collect()
}

impl From<v1::Release> for Row {
    fn from(release: v1::Release) -> Self {
        let key = release.key.clone().unwrap_or_default();
        let helm_revision = release.installed.as_ref().map_or(0, |one| one.revision);
        let cells = vec![
            Cell::new("CLUSTER", &release.cluster),
            Cell::new("NAMESPACE", &key.namespace),
            Cell::new("NAME", &key.name),
            Cell::new("PROFILE", &release.profile),
            Cell::wide("CHART", &release.chart),
            Cell::or_none("VERSION", &release.version),
            Cell::wide("REVISION", helm_revision),
            Cell::new("STATE", release_state(&release)),
            Cell::new("HEALTH", health(release.health())),
            Cell::new("MESSAGE", &release.message),
        ];
        let json = json!({
            "apiVersion": TOWLINE_API_VERSION,
            "kind": "Release",
            "metadata": {
                "name": key.name,
                "namespace": key.namespace,
                "generation": release.generation,
            },
            "spec": {
                "cluster": release.cluster,
                "profile": release.profile,
                "chart": release.chart,
                "version": release.version,
                "digest": release.digest,
            },
            "status": release_status(&release),
        });
        Self { cells, json }
    }
}

fn release_status(release: &v1::Release) -> Value {
    let objects = release.findings.iter().map(|finding| {
        json!({
            "object": finding.object,
            "health": health(finding.health()),
            "message": finding.message,
        })
    });
    let installed = release.installed.as_ref().map(|installed| {
        json!({
            "chart": installed.chart,
            "version": installed.version,
            "revision": installed.revision,
        })
    });
    let window = release.window.as_ref();
    let window =
        window.map(|window| json!({"name": window.name, "opens": timestamp(window.opens)}));
    let images = release
        .images
        .map(ImageProgress::from)
        .map(|images| json!({"doneBytes": images.done_bytes, "leftBytes": images.left_bytes()}));
    let last_report = timestamp(release.reported).map(|time| {
        json!({
            "time": time,
            "health": health(release.reported_health()),
            "generation": release.reported_generation,
        })
    });
    json!({
        "state": release_state(release),
        "health": health(release.health()),
        "message": release.message,
        "since": timestamp(release.since),
        "drifted": release.drifted,
        "held": release.held,
        "window": window,
        "images": images,
        "objects": objects.collect::<Vec<_>>(),
        "installed": installed,
        "lastReport": last_report,
    })
}

/// Returns the row of a Helm release on `cluster` that towline does not own.
pub fn unmanaged_release_row(cluster: &str, release: v1::UnmanagedRelease) -> Row {
    let key = release.key.unwrap_or_default();
    let cells = vec![
        Cell::new("CLUSTER", cluster),
        Cell::new("NAMESPACE", &key.namespace),
        Cell::new("NAME", &key.name),
        Cell::or_none("CHART", &release.chart),
        Cell::or_none("VERSION", &release.version),
        Cell::new("REVISION", release.revision),
        Cell::new("STATUS", &release.status),
        Cell::or_none("MANAGER", &release.manager),
    ];
    let json = json!({
        "apiVersion": TOWLINE_API_VERSION,
        "kind": "UnmanagedRelease",
        "metadata": {"name": key.name, "namespace": key.namespace},
        "spec": {"cluster": cluster, "chart": release.chart, "version": release.version},
        "status": {
            "revision": release.revision,
            "helmStatus": release.status,
            "manager": release.manager,
        },
    });
    Row { cells, json }
}
