//! Makes the manifests and reports that tests need, and turns plans into short texts to compare.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use towline_model::{
    ChartRequest, Document, DocumentId, Health, InstalledRevision, Plan, Profile, ProfileName,
    ReleaseKey, ReleaseState, ReleaseStatus, ReleaseStatuses, Repository, Rollout, Sensitive,
    carrier,
};

const REPOSITORY: &str = "https://charts.example.com";

/// A version that is in the catalog, and that never becomes healthy.
pub const BROKEN_VERSION: &str = "6.6.6";
/// A version that the hub has failed to fetch.
pub const UNREACHABLE_VERSION: &str = "9.0.0";

/// Decodes a stored manifest of any kind.
pub fn manifest<T: DeserializeOwned>(name: &str, spec: &Value) -> T {
    let object = json!({"name": name, "labels": {}, "annotations": {}, "spec": spec});
    serde_json::from_value(object).unwrap()
}

/// A profile for the clusters with `env=fv`. For each release name and version, it lists the chart
/// `web` in the namespace `ns`.
pub fn profile(name: &str, releases: &[(&str, &str)]) -> Profile {
    let chart = |(release_name, version): &(&str, &str)| {
        json!({
            "repositoryURL": REPOSITORY,
            "chartName": "web",
            "chartVersion": version,
            "releaseName": release_name,
            "releaseNamespace": "ns",
        })
    };
    let charts: Vec<Value> = releases.iter().map(chart).collect();
    let spec = json!({"clusterSelector": selector("env", "fv"), "helmCharts": charts});
    manifest(name, &spec)
}

/// Replaces some fields of the profile's `spec`.
pub fn with_spec(profile: Profile, fields: &Value) -> Profile {
    let spec = with_fields(json!(profile.spec), fields);
    Profile {
        spec: serde_json::from_value(spec).unwrap(),
        ..profile
    }
}

/// Replaces some top-level fields of a JSON object.
pub fn with_fields(mut object: Value, fields: &Value) -> Value {
    for (name, value) in fields.as_object().unwrap() {
        object[name] = value.clone();
    }
    object
}

pub fn selector(key: &str, value: &str) -> Value {
    json!({"matchLabels": {key: value}})
}

pub fn rollout(spec: &Value) -> Rollout {
    manifest("all", spec)
}

pub fn document(object: Value) -> Document {
    Document {
        id: DocumentId::of(&object),
        object: Sensitive::new(object),
    }
}

/// A ConfigMap with one key.
pub fn config_map(name: &str, text: &str) -> Document {
    document(json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name},
        "data": {"key": text},
    }))
}

/// The manifests of Pods with these names.
pub fn pods(names: &[&str]) -> String {
    let pod = |name| format!("---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}}}\n");
    names.iter().map(pod).collect()
}

/// The request for a version of the chart `web`.
pub fn chart_request(version: &str) -> ChartRequest {
    ChartRequest {
        repository: Repository::unchecked(REPOSITORY),
        name: "web".into(),
        version: version.into(),
        ..carrier::catalog_request()
    }
}

pub fn release_status(
    profile: &ProfileName,
    generation: u64,
    state: ReleaseState,
    health: Health,
) -> ReleaseStatus {
    ReleaseStatus {
        profile: profile.clone(),
        generation,
        state,
        health,
        message: String::new(),
        unhealthy_objects: Vec::new(),
        installed: None,
        drifted: false,
        held: false,
        log: String::new(),
        reason: None,
        window: None,
        images: None,
        history: Default::default(),
    }
}

/// A report on one healthy release of the profile `p`. Version 1.0.0 is installed, unless the state
/// says that it was removed.
pub fn report(release_name: &str, generation: u64, state: ReleaseState) -> ReleaseStatuses {
    let mut status = release_status(&"p".parse().unwrap(), generation, state, Health::Healthy);
    if state != ReleaseState::Removed {
        status.installed = Some(InstalledRevision {
            chart: "web".into(),
            version: "1.0.0".into(),
            revision: 1,
        });
    }
    ReleaseStatuses::from([(ReleaseKey::parse("ns", release_name).unwrap(), status)])
}

/// The keys of the plan's chart releases, and the ids of its plain objects.
pub fn assigned_items(plan: &Plan) -> BTreeSet<String> {
    let mut items = BTreeSet::new();
    for release in &plan.assignment.releases {
        if release.key.is_resources() {
            items.extend(release.content.object_ids().cloned());
        } else {
            items.insert(release.key.to_string());
        }
    }
    items
}

/// One line for each entry of the plan: `PROFILE RELEASE VERSION gGENERATION` for those that are
/// assigned, `remove RELEASE gGENERATION` for removals, and `PROFILE RELEASE STATE` for those that
/// wait.
pub fn summary(plan: &Plan) -> Vec<String> {
    let mut lines = Vec::new();
    for release in &plan.assignment.releases {
        lines.push(format!(
            "{} {} {} g{}",
            release.profile,
            release.key.name,
            release.content.encoded_chart().version,
            release.generation
        ));
    }
    for removal in &plan.assignment.removals {
        let name = &removal.key.name;
        lines.push(format!("remove {name} g{}", removal.generation));
    }
    for waiting in &plan.waiting {
        let name = &waiting.key.name;
        lines.push(format!("{} {name} {}", waiting.profile, waiting.state));
    }
    lines
}
