//! Installs each chart of the corpus with Helm on one control plane and with towline on another,
//! and compares the live objects field by field. The release is always called `rel`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use towline_render::chart::{self, Chart};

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
const MAX_REPORTED_FIELDS: usize = 8;

/// The leaves of some objects, by paths such as `"Service" "rel".spec.ports[0].port`.
type Fields = BTreeMap<String, Value>;

impl CorpusCase {
    /// Returns one case for each archive, by the archive's name. That is the chart's defaults if
    /// the corpus lists them, and otherwise its first case.
    fn one_for_each_chart() -> BTreeMap<String, Self> {
        let mut cases = BTreeMap::new();
        for case in Self::read_all_lists() {
            let archive_name = case.archive.file_name().unwrap().display().to_string();
            if case.values_file.is_none() || !cases.contains_key(&archive_name) {
                cases.insert(archive_name, case);
            }
        }
        cases
    }

    /// Runs Helm with `command`, followed by the release's name, the chart and the values.
    fn run_helm(&self, cluster: &Cluster, namespace: &str, command: &[&str]) -> Outcome {
        let mut arguments = command.to_vec();
        arguments.extend(["rel", self.archive.to_str().unwrap()]);
        if let Some(file) = &self.values_file {
            arguments.extend(["--values", file.to_str().unwrap()]);
        }
        cluster.helm(namespace, &arguments)
    }

    /// Installs the chart through a profile, and returns the release's status once it has been
    /// applied or has failed.
    fn install_with_towline(&self, hub: &Hub, site: &Site) -> Value {
        let archive = fs::read(&self.archive).unwrap();
        let metadata = Chart::load(&archive).unwrap().metadata;
        hub.push(&archive);

        let yaml = match &self.values_file {
            Some(file) => fs::read_to_string(file).unwrap(),
            None => String::new(),
        };
        let values = towline_render::yaml::parse_mapping(&yaml, &mut Default::default()).unwrap();
        // A profile's values are a template. JSON's escape for a brace keeps a template that is
        // meant for the chart from being run as one of the profile's.
        let values = format!("{:#}", Value::from(values)).replace("{{", "{\\u007b");

        let mut entry = site.chart_entry(&metadata.name, &metadata.version, "rel", &json!({}));
        entry["values"] = values.into();
        entry["options"] = json!({"uninstallOptions": {"disableHooks": true}});
        hub.apply(&profile("rel", &[entry]));
        hub.await_release("rel", |status| {
            status["state"] == "Applied" || status["state"] == "Failed"
        })
    }

    /// Returns the paths of the fields that differ between two of Helm's own renders.
    fn random_fields(&self, cluster: &Cluster, namespace: &str) -> BTreeSet<String> {
        let render = || {
            let manifest = self.run_helm(cluster, namespace, &["template"]).ok();
            let mut objects = Vec::new();
            let collect = |object| {
                objects.push(object);
                Ok::<_, chart::Error>(())
            };
            chart::for_each_object(&manifest, |_| true, collect).unwrap();
            fields_of(&objects)
        };
        let first = render();
        let second = render();
        first
            .into_iter()
            .filter(|(path, value)| second.get(path) != Some(value))
            // The API server stores a Secret's `stringData` as `data`.
            .map(|(path, _)| path.replace(".stringData.", ".data."))
            .collect()
    }
}

fn fields_of(objects: &[Value]) -> Fields {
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
fn kubectl(cluster: &Cluster, namespace: &str, line: &str, input: &str) -> Outcome {
    let original = fs::read(&cluster.kubeconfig).unwrap();
    let mut config: Value = serde_json::from_slice(&original).unwrap();
    config["contexts"][0]["context"]["namespace"] = namespace.into();
    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &config).unwrap();

    let mut command = Command::new("kubectl");
    command.env("KUBECONFIG", file.path()).args(line.split(' '));
    run(&mut command, input.as_bytes())
}

/// Returns the fields of the live objects in the release's manifest and hooks, and of every CRD.
fn installed_fields(cluster: &Cluster, namespace: &str) -> Fields {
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
    objects.extend(get_objects("get crds -o json", ""));
    fields_of(&objects)
}

/// Returns the paths at which the two installs differ. A random field only has to exist in both.
fn differing_paths(ours: &Fields, helms: &Fields, random: &BTreeSet<String>) -> BTreeSet<String> {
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

/// Installs a chart that Helm has installed on `helm_cluster`, compares the two, and uninstalls it.
/// It prints the result, and returns whether they were the same.
fn towline_installs_the_same(
    name: &str,
    case: &CorpusCase,
    hub: &Hub,
    site: &Site,
    helm_cluster: &Cluster,
) -> bool {
    let status = case.install_with_towline(hub, site);
    let ours = installed_fields(site.cluster, &site.namespace);
    let helms = installed_fields(helm_cluster, &site.namespace);
    let random = case.random_fields(helm_cluster, &site.namespace);
    let paths = differing_paths(&ours, &helms, &random);

    let is_same = paths.is_empty() && status["state"] == "Applied" && status["drifted"] == false;
    if is_same {
        println!("{name}: the same {} fields", ours.len());
    } else {
        let examples: Vec<_> = paths
            .iter()
            .take(MAX_REPORTED_FIELDS)
            .map(|path| (path, ours.get(path), helms.get(path)))
            .collect();
        println!("{name}: DIFFERS: {} {examples:#?}", status["message"]);
    }

    hub.run("delete profile rel").ok();
    hub.wait("profile/rel", "deleted");
    is_same
}

/// Removes whatever of a release could affect the next chart.
fn clean_up(cluster: &Cluster, namespace: &str) {
    let run_kubectl = |line: &str| kubectl(cluster, namespace, line, "");
    run_kubectl("delete validatingwebhookconfigurations,mutatingwebhookconfigurations --all").ok();
    let uninstall = ["uninstall", "rel", "--no-hooks", "--ignore-not-found"];
    cluster.helm(namespace, &uninstall);

    // Kubernetes may write an aggregated role back as Helm deletes it.
    for role in run_kubectl("get clusterroles -o name").ok().lines() {
        if role.contains("/rel-") {
            run_kubectl(&format!("delete {role}"));
        }
    }
    run_kubectl("delete crds --all --wait=false").ok();
    eventually(|| run_kubectl("get crds -o name").ok(), String::is_empty);
}

#[test]
fn every_chart_gives_the_same_objects_as_with_helm() {
    let hub = Hub::start(&[]);
    let mut site = Site::for_hub(&hub);
    let helm_cluster = Cluster::second();
    let _agent = site.start_agent(&hub.url());
    // Istio's charts expect this namespace.
    site.cluster.create_namespace("istio-system");
    helm_cluster.create_namespace("istio-system");

    let mut same = 0;
    let mut refused_by_helm = 0;
    let mut different = Vec::new();
    for (name, case) in CorpusCase::one_for_each_chart() {
        site.namespace = unique_name("apps");
        let install = ["install", "--create-namespace", "--timeout=60s"];
        let by_helm = case.run_helm(helm_cluster, &site.namespace, &install);
        if by_helm.code != Some(0) {
            let reason = towline_model::text::one_line(&by_helm.stderr, 200);
            println!("{name}: Helm cannot install it: {reason}");
            refused_by_helm += 1;
        } else if towline_installs_the_same(&name, &case, &hub, &site, helm_cluster) {
            same += 1;
        } else {
            different.push(name);
        }
        clean_up(site.cluster, &site.namespace);
        clean_up(helm_cluster, &site.namespace);
    }

    println!(
        "{same} charts are the same, {} differ, and Helm cannot install {refused_by_helm}",
        different.len()
    );
    assert!(same > 0);
    assert!(different.is_empty(), "{different:?}");
}
