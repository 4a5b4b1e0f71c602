//! Reads the live objects of the release `rel` as a flat list of fields, and compares such lists.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

/// Each API server sets these fields for itself, so they are not compared at any depth.
const SERVER_FIELDS: [&str; 12] = [
    "status",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "managedFields",
    "clusterIP",
    "clusterIPs",
    "nodePort",
    "healthCheckNodePort",
    "controller-uid",
    "batch.kubernetes.io/controller-uid",
];

/// The leaves of some objects, by paths such as `"Service" "rel".spec.ports[0].port`.
pub type Fields = BTreeMap<String, Value>;

/// Returns the fields of all `objects`.
pub fn fields_of(objects: &[Value]) -> Fields {
    let mut fields = Fields::new();
    for object in objects {
        let root = format!("{} {}", object["kind"], object["metadata"]["name"]);
        add_leaves(object, root, &mut fields);
    }
    fields
}

/// Adds each scalar, empty map and empty list within `value` to `fields`.
fn add_leaves(value: &Value, path: String, fields: &mut Fields) {
    match value {
        Value::Object(entries) if !entries.is_empty() => {
            for (key, value) in entries {
                if !SERVER_FIELDS.contains(&key.as_str()) {
                    add_leaves(value, format!("{path}.{key}"), fields);
                }
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                add_leaves(item, format!("{path}[{index}]"), fields);
            }
        }
        _ => {
            fields.insert(path, value.clone());
        }
    }
}

/// Runs kubectl with `namespace` as its default. That is set in a kubeconfig, because with
/// `--namespace` kubectl refuses a manifest that has objects of other namespaces.
pub fn kubectl(cluster: &Cluster, namespace: &str, line: &str, input: &str) -> Outcome {
    let original = fs::read(&cluster.kubeconfig).unwrap();
    let mut config: Value = serde_json::from_slice(&original).unwrap();
    config["contexts"][0]["context"]["namespace"] = namespace.into();
    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &config).unwrap();

    let mut command = Command::new("kubectl");
    // The kinds that one chart has defined must not be remembered for the next.
    command.env("KUBECACHEDIR", cluster.kubeconfig.with_file_name(namespace));
    command.env("KUBECONFIG", file.path()).args(line.split(' '));
    run(&mut command, input.as_bytes())
}

/// Returns the fields of the live objects in the release's manifest and hooks, and of every CRD.
pub fn installed_fields(cluster: &Cluster, namespace: &str) -> Fields {
    let get_objects = |line: &str, input: &str| {
        // kubectl prints a list, a single object, or nothing.
        let output = kubectl(cluster, namespace, line, input).stdout;
        let found: Value = serde_json::from_str(&output).unwrap_or_default();
        match found["items"].as_array() {
            Some(items) => items.clone(),
            None if found.is_object() => vec![found],
            None => Vec::new(),
        }
    };
    let helm_get = |part| cluster.helm(namespace, &["get", part, "rel"]).ok();
    let manifest = helm_get("manifest") + &helm_get("hooks");

    let mut objects = get_objects("get --ignore-not-found -o json -f -", &manifest);
    let crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    objects.extend(cluster.items(crds).into_iter().map(|mut crd| {
        crd["apiVersion"] = "apiextensions.k8s.io/v1".into();
        crd["kind"] = "CustomResourceDefinition".into();
        crd
    }));

    // An autoscaler sets its workload's number of replicas whenever it next looks.
    let mut fields = fields_of(&objects);
    for object in &objects {
        let workload = &object["spec"]["scaleTargetRef"];
        fields.remove(&format!(
            "{} {}.spec.replicas",
            workload["kind"], workload["name"]
        ));
    }
    fields
}

/// Returns the paths at which the two installs differ. A random field only has to exist in both.
pub fn differing_paths(
    ours: &Fields,
    helms: &Fields,
    random: &BTreeSet<String>,
) -> BTreeSet<String> {
    let differs = |path: &&String| {
        if random.contains(*path) {
            ours.contains_key(*path) != helms.contains_key(*path)
        } else {
            ours.get(*path) != helms.get(*path)
        }
    };
    let all_paths = ours.keys().chain(helms.keys());
    all_paths.filter(differs).cloned().collect()
}
