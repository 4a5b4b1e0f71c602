//! Charts and profiles for tests.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

/// No such host can exist. Every test hub mirrors it to loopback.
pub const REPOSITORY: &str = "https://charts.invalid";

pub fn chart(name: &str, version: &str, files: &[(&str, &[u8])]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let metadata = format!("apiVersion: v2\nname: {name}\nversion: {version}\n");
    for (path, content) in files.iter().chain([&("Chart.yaml", metadata.as_bytes())]) {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    towline_render::chart::pack(folder.path()).unwrap()
}

/// `tests/charts/app`, at any version.
pub fn app(version: &str) -> Vec<u8> {
    let paths = ["values.yaml", "templates/app.yaml", "templates/hooks.yaml"];
    let contents = paths.map(|path| {
        fs::read(
            Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("tests/charts/app")
                .join(path),
        )
        .unwrap()
    });
    chart(
        "app",
        version,
        &paths
            .into_iter()
            .zip(contents.iter().map(Vec::as_slice))
            .collect::<Vec<_>>(),
    )
}

/// Bytes that do not compress.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    aws_lc_rs::rand::SecureRandom::fill(&aws_lc_rs::rand::SystemRandom::new(), &mut bytes).unwrap();
    bytes
}

/// For clusters labelled `env=fv`.
pub fn profile(name: &str, charts: &[Value]) -> Value {
    json!({
        "apiVersion": "config.projectsveltos.io/v1beta1", "kind": "ClusterProfile", "metadata": {"name": name},
        "spec": {"clusterSelector": {"matchLabels": {"env": "fv"}}, "helmCharts": charts},
    })
}

/// A profile for tests in which no agent installs it.
pub fn wanting(name: &str, repository: &str, chart: &str, version: &str) -> Value {
    profile(
        name,
        &[
            json!({"repositoryURL": repository, "chartName": chart, "chartVersion": version, "releaseName": name, "releaseNamespace": "ns"}),
        ],
    )
}

pub fn secret(name: &str, data: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

/// A ConfigMap, or a Secret whose data may go to clusters, with one key.
pub fn source(kind: &str, name: &str, text: impl ToString) -> Value {
    let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}});
    object[if kind == "Secret" {
        "stringData"
    } else {
        "data"
    }] = json!({"key": text.to_string()});
    if kind == "Secret" {
        object["type"] = "addons.projectsveltos.io/cluster-profile".into();
    }
    object
}

/// `object`, with `fields` merged in.
pub fn with(object: &Value, fields: &Value) -> Value {
    towline_render::yaml::layered(&[object, fields]).into()
}
