//! Each chart of the corpus, installed by Helm on one bare control plane and by towline on its twin.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};
use towline_render::chart::Chart;

use crate::support::*;

/// What each API server picks for itself.
const PICKED: [&str; 12] = [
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

fn flatten(value: &Value, path: String, fields: &mut BTreeMap<String, Value>) {
    match value {
        Value::Object(entries) if !entries.is_empty() => {
            for (key, value) in entries
                .iter()
                .filter(|(key, _)| !PICKED.contains(&key.as_str()))
            {
                flatten(value, format!("{path}.{key}"), fields);
            }
        }
        Value::Array(items) if !items.is_empty() => items
            .iter()
            .enumerate()
            .for_each(|(at, item)| flatten(item, format!("{path}[{at}]"), fields)),
        _ => _ = fields.insert(path, value.clone()),
    }
}

fn fields_of(objects: &[Value]) -> BTreeMap<String, Value> {
    let mut fields = BTreeMap::new();
    objects.iter().for_each(|object| {
        flatten(
            object,
            format!("{} {}", object["kind"], object["metadata"]["name"]),
            &mut fields,
        )
    });
    fields
}

fn kubectl(cluster: &Cluster, namespace: &str, line: &str, input: &str) -> Outcome {
    // Not by the flag, which refuses objects of other namespaces.
    let config = tempfile::NamedTempFile::new().unwrap();
    let mut content: Value =
        serde_json::from_slice(&fs::read(&cluster.kubeconfig).unwrap()).unwrap();
    content["contexts"][0]["context"]["namespace"] = namespace.into();
    serde_json::to_writer(&config, &content).unwrap();
    run(
        std::process::Command::new("kubectl")
            .env("KUBECONFIG", config.path())
            .args(line.split(' ')),
        input.as_bytes(),
    )
}

/// The live objects of the release's manifest and hooks, and every CRD.
fn installed(cluster: &Cluster, namespace: &str) -> BTreeMap<String, Value> {
    let manifest = ["manifest", "hooks"]
        .map(|part| cluster.helm(namespace, &["get", part, "rel"]).ok())
        .concat();
    let objects = [
        ("get --ignore-not-found -o json -f -", manifest.as_str()),
        ("get crds -o json", ""),
    ]
    .map(|(line, input)| {
        let found: Value = serde_json::from_str(&kubectl(cluster, namespace, line, input).stdout)
            .unwrap_or_default();
        found["items"]
            .as_array()
            .cloned()
            .unwrap_or_else(|| Vec::from_iter(found.is_object().then_some(found)))
    });
    fields_of(&objects.concat())
}

/// The fields that differ between two of Helm's own renders.
fn random_fields(namespace: &str, arguments: &[&str]) -> BTreeSet<String> {
    let [first, second] = [(); 2].map(|()| {
        let printed = Cluster::second()
            .helm(namespace, &[&["template"], arguments].concat())
            .ok();
        let mut objects = Vec::new();
        let visit = |object| {
            objects.push(object);
            Ok::<_, towline_render::chart::Error>(())
        };
        towline_render::chart::each_object(&printed, |_| true, visit).unwrap();
        fields_of(&objects)
    });
    let varying = first
        .into_iter()
        .filter(|(path, value)| second.get(path) != Some(value));
    varying
        .map(|(path, _)| path.replace(".stringData.", ".data."))
        .collect()
}

#[test]
fn every_chart_gives_the_same_objects_as_with_helm() {
    let hub = Hub::start(&[]);
    let mut site = Site::of(&hub);
    let twin = Cluster::second();
    let _agent = site.start(&hub.url());
    // Istio's charts expect it.
    [site.cluster, twin].iter().for_each(|cluster| {
        _ = kubectl(cluster, "default", "create namespace istio-system", "").ok()
    });
    // Its defaults where they are a case, and else its first case.
    let mut charts = BTreeMap::new();
    for row in ["CASES.tsv", "CASES-random.tsv"]
        .map(|list| fs::read_to_string(corpus("charts").join(list)).unwrap())
        .iter()
        .flat_map(|rows| rows.lines().skip(1))
    {
        let [_, archive, values] = Vec::from_iter(row.split('\t'))[..] else {
            panic!("{row}")
        };
        if values == "-" || !charts.contains_key(archive) {
            charts.insert(
                archive.to_owned(),
                (values != "-").then(|| corpus("charts").join(values)),
            );
        }
    }
    let mut same = 0;
    let mut refused = 0;
    let mut different = Vec::new();
    for (name, values) in charts {
        site.namespace = unique("apps");
        let path = corpus("charts").join(&name);
        let namespace = &site.namespace;
        let mut arguments = vec!["rel", path.to_str().unwrap()];
        arguments.extend(
            values
                .iter()
                .flat_map(|file| ["--values", file.to_str().unwrap()]),
        );
        let outcome = twin.helm(
            namespace,
            &[
                &["install", "--create-namespace", "--timeout=60s"],
                &arguments[..],
            ]
            .concat(),
        );
        if outcome.code == Some(0) {
            let archive = fs::read(&path).unwrap();
            let metadata = Chart::load(&archive).unwrap().metadata;
            hub.push(&archive);
            let mut entry = site.entry(&metadata.name, &metadata.version, "rel", &json!({}));
            // JSON's escape for a brace, so that a template in a chart's values is not taken for one of the profile's.
            let text = values
                .as_ref()
                .map(|file| fs::read_to_string(file).unwrap())
                .unwrap_or_default();
            let parsed = Value::from(
                towline_render::yaml::parse_mapping(&text, &mut Default::default()).unwrap(),
            );
            entry["values"] = format!("{parsed:#}").replace("{{", "{\\u007b").into();
            entry["options"] = json!({"uninstallOptions": {"disableHooks": true}});
            hub.apply(&profile("rel", &[entry]));
            let status = hub.await_release("rel", |status| {
                status["state"] == "Applied" || status["state"] == "Failed"
            });
            let ours = installed(site.cluster, namespace);
            let helms = installed(twin, namespace);
            let random = random_fields(namespace, &arguments);
            let differs = |path: &&String| {
                if random.contains(*path) {
                    ours.contains_key(*path) != helms.contains_key(*path)
                } else {
                    ours.get(*path) != helms.get(*path)
                }
            };
            let paths = BTreeSet::from_iter(ours.keys().chain(helms.keys()).filter(differs));
            if paths.is_empty() && status["state"] == "Applied" && status["drifted"] == false {
                println!("{name}: the same {} fields", ours.len());
                same += 1;
            } else {
                println!(
                    "{name}: DIFFERS: {} {:#?}",
                    status["message"],
                    Vec::from_iter(paths.iter().take(8).map(|path| (
                        path,
                        ours.get(*path),
                        helms.get(*path)
                    )))
                );
                different.push(name);
            }
            hub.run("delete profile rel").ok();
            hub.wait("profile/rel", "deleted");
        } else {
            println!(
                "{name}: Helm cannot install it: {}",
                towline_model::text::one_line(&outcome.stderr, 200)
            );
            refused += 1;
        }
        for cluster in [site.cluster, twin] {
            kubectl(
                cluster,
                namespace,
                "delete validatingwebhookconfigurations,mutatingwebhookconfigurations --all",
                "",
            )
            .ok();
            cluster.helm(
                namespace,
                &["uninstall", "rel", "--no-hooks", "--ignore-not-found"],
            );
            // Kubernetes may write an aggregated role back as Helm deletes it.
            for role in kubectl(cluster, namespace, "get clusterroles -o name", "")
                .ok()
                .lines()
                .filter(|role| role.contains("/rel-"))
            {
                kubectl(cluster, namespace, &format!("delete {role}"), "");
            }
            kubectl(cluster, namespace, "delete crds --all --wait=false", "").ok();
            eventually(
                || kubectl(cluster, namespace, "get crds -o name", "").ok(),
                String::is_empty,
            );
        }
    }
    println!(
        "{same} charts are the same, {} differ, and Helm cannot install {refused}",
        different.len()
    );
    assert!(same > 0 && different.is_empty(), "{different:?}");
}
