mod assignments;
mod losses;
mod profiles;
mod rollouts;
mod simulation;
#[path = "fleet.rs"]
mod world;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use towline_model::*;
use world::*;

use super::*;

const REPOSITORY: &str = "https://charts.example.com";
/// In the catalog, and never healthy.
const BROKEN: &str = "6.6.6";

/// For `env=fv`, with a release of the chart `web` for each name and version.
fn profile(name: &str, releases: &[(&str, &str)]) -> Profile {
    let chart = |(release, version): &(&str, &str)| json!({"repositoryURL": REPOSITORY, "chartName": "web", "chartVersion": version, "releaseName": release, "releaseNamespace": "ns"});
    let spec = json!({"clusterSelector": {"matchLabels": {"env": "fv"}}, "helmCharts": releases.iter().map(chart).collect::<Vec<_>>()});
    serde_json::from_value(json!({"name": name, "labels": {}, "annotations": {}, "spec": spec}))
        .unwrap()
}

/// Each of `fields` replaces its like.
fn merged(mut object: Value, fields: &Value) -> Value {
    object
        .as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    object
}

fn with(profile: Profile, spec: &Value) -> Profile {
    Profile {
        spec: serde_json::from_value(merged(json!(profile.spec), spec)).unwrap(),
        ..profile
    }
}

fn config_map(name: &str, text: &str) -> Document {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"key": text}});
    Document {
        id: DocumentId::of(&object),
        object: Sensitive::new(object),
    }
}

fn rollout(spec: &Value) -> Rollout {
    serde_json::from_value(json!({"name": "all", "labels": {}, "annotations": {}, "spec": spec}))
        .unwrap()
}

/// The keys of its charts' releases, and the ids of its plain objects.
fn items(plan: &Plan) -> BTreeSet<String> {
    let releases = &plan.assignment.releases;
    let charts = releases
        .iter()
        .filter(|release| !release.key.is_resources())
        .map(|release| release.key.to_string());
    charts
        .chain(
            releases
                .iter()
                .flat_map(|release| release.resources().into_keys()),
        )
        .collect()
}

fn summary(plan: &Plan) -> Vec<String> {
    let releases = plan.assignment.releases.iter().map(|r| {
        format!(
            "{} {} {} g{}",
            r.profile, r.key.name, r.chart.version, r.generation
        )
    });
    let removals = plan
        .assignment
        .removals
        .iter()
        .map(|r| format!("remove {} g{}", r.key.name, r.generation));
    let waiting = plan
        .waiting
        .iter()
        .map(|w| format!("{} {} {}", w.profile, w.key.name, w.state));
    releases.chain(removals).chain(waiting).collect()
}
