//! Builds the charts and manifests that tests give to a hub.

use std::fs;
use std::path::Path;

use aws_lc_rs::rand::{SecureRandom, SystemRandom};
use serde_json::{Value, json};

/// The repository that tests push their charts under. No such host can exist, and every test hub
/// mirrors it to loopback.
pub const REPOSITORY: &str = "https://charts.invalid";

/// Packs a chart from a minimal `Chart.yaml` and `files`, which are paths with their contents.
pub fn chart(name: &str, version: &str, files: &[(&str, &[u8])]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    for (path, content) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let metadata = format!("apiVersion: v2\nname: {name}\nversion: {version}\n");
    fs::write(folder.path().join("Chart.yaml"), metadata).unwrap();
    towline_render::chart::pack_folder(folder.path()).unwrap()
}

/// Packs the test chart, `tests/charts/app`, as any version. It makes a Deployment and a ConfigMap
/// that are named after the release, and its `values.yaml` explains the rest.
pub fn app_chart(version: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/charts/app");
    let read = |path| fs::read(folder.join(path)).unwrap();
    let files: [(&str, &[u8]); 3] = [
        ("values.yaml", &read("values.yaml")),
        ("templates/app.yaml", &read("templates/app.yaml")),
        ("templates/hooks.yaml", &read("templates/hooks.yaml")),
    ];
    chart("app", version, &files)
}

/// Returns random bytes, which do not compress.
pub fn random_bytes(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    SystemRandom::new().fill(&mut bytes).unwrap();
    bytes
}

/// Returns a ClusterProfile with these `helmCharts`, for the clusters labelled `env=fv`.
pub fn profile(name: &str, charts: &[Value]) -> Value {
    json!({
        "apiVersion": "config.projectsveltos.io/v1beta1",
        "kind": "ClusterProfile",
        "metadata": {"name": name},
        "spec": {"clusterSelector": {"matchLabels": {"env": "fv"}}, "helmCharts": charts},
    })
}

/// Returns a profile with one release, which is also called `name`. Its namespace is always `ns`,
/// so this is only for tests in which no real agent installs it.
pub fn profile_for_chart(name: &str, repository: &str, chart: &str, version: &str) -> Value {
    let entry = json!({
        "repositoryURL": repository,
        "chartName": chart,
        "chartVersion": version,
        "releaseName": name,
        "releaseNamespace": "ns",
    });
    profile(name, &[entry])
}

/// Returns a manifest of one of towline's own kinds, such as a Rollout.
pub fn towline_manifest(kind: &str, name: &str, spec: &Value) -> Value {
    json!({
        "apiVersion": "towline.dev/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    })
}

/// Returns the Window `night` for every cluster. By the wall clock of `zone`, it opens each day at
/// the time that is `hours` from now, and stays open for three hours.
pub fn daily_window(hours: i64, zone: &str) -> Value {
    let zone = towline_model::find_time_zone(zone).unwrap();
    let opening = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(hours);
    let opening = opening.to_zoned(zone);
    let schedule = format!("{} {} * * *", opening.minute(), opening.hour());
    towline_manifest(
        "Window",
        "night",
        &json!({"schedule": schedule, "duration": "3h"}),
    )
}

/// Returns the manifest of a Cluster that has only a name and labels.
pub fn labelled_cluster(name: &str, labels: &Value) -> Value {
    json!({
        "apiVersion": "towline.dev/v1",
        "kind": "Cluster",
        "metadata": {"name": name, "labels": labels},
    })
}

/// Returns a Secret with this `stringData`, such as the login for a repository.
pub fn secret(name: &str, data: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

/// Returns a ConfigMap or a Secret that a profile can refer to, with `text` under the key `key`.
/// The Secret has the type that allows its data to go to clusters.
pub fn referenced_object(kind: &str, name: &str, text: impl ToString) -> Value {
    let data = json!({"key": text.to_string()});
    let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}});
    if kind == "Secret" {
        object["type"] = "addons.projectsveltos.io/cluster-profile".into();
        object["stringData"] = data;
    } else {
        object["data"] = data;
    }
    object
}

/// Returns `object` with `fields` merged in. Maps are merged, and lists are replaced.
pub fn merged(object: &Value, fields: &Value) -> Value {
    towline_render::yaml::merge_layers(&[object, fields]).into()
}

/// Returns an object's `metadata.name`.
#[track_caller]
pub fn name_of(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap().to_owned()
}
