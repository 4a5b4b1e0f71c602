//! What the agent does to a cluster, from the first hook to the last deletion.

mod crashes;
mod data;
mod drift;
mod health;
mod hooks;
mod immutable;
mod masking;
mod options;
mod ordering;
mod releases;
mod state;
mod tenants;
mod turns;
mod webhooks;

use serde_json::{Value, json};

use crate::support::*;

fn fleet() -> (Hub, Site, Daemon) {
    fleet_on(Cluster::first())
}

fn fleet_on(cluster: &'static Cluster) -> (Hub, Site, Daemon) {
    let hub = Hub::start(&[]);
    let site = Site {
        cluster,
        ..Site::of(&hub)
    };
    let agent = site.start(&hub.url());
    (hub, site, agent)
}

fn config_map(name: &str, annotations: &Value) -> String {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "annotations": annotations}}).to_string()
}

fn claim(name: &str) -> String {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}).to_string()
}

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// Of a namespaced kind that takes any field.
fn crd(group: &str, version: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}]},
    })
}

/// An API group of the test's own.
fn group(site: &Site) -> String {
    format!("{}.example.com", site.namespace)
}

fn widget(site: &Site, metadata: &Value) -> String {
    json!({"apiVersion": format!("{}/v1", group(site)), "kind": "Widget", "metadata": metadata})
        .to_string()
}

fn widget_path(site: &Site, name: &str) -> String {
    format!(
        "/apis/{}/v1/namespaces/{}/widgets/{name}",
        group(site),
        site.namespace
    )
}

/// The release `web` of the test chart.
fn web(site: &Site, values: &Value, options: &Value) -> Value {
    let mut profile = site.app("web", "1.0.0", values);
    profile["spec"]["helmCharts"][0]["options"] = options.clone();
    profile
}

fn detecting(mut profile: Value) -> Value {
    profile["spec"]["syncMode"] = "ContinuousWithDriftDetection".into();
    profile
}

/// The release `name` of a chart of that name, which has one template.
fn single(hub: &Hub, site: &Site, name: &str, version: &str, template: &str) -> Value {
    hub.push(&chart(
        name,
        version,
        &[("templates/all.yaml", template.as_bytes())],
    ));
    profile(name, &[site.entry(name, version, name, &json!({}))])
}

#[track_caller]
fn converge(hub: &Hub, profile: &Value) {
    hub.apply(profile);
    hub.wait(
        &format!("profile/{}", profile["metadata"]["name"].as_str().unwrap()),
        "healthy",
    );
}

#[track_caller]
fn withdraw(hub: &Hub, profile: &str) {
    hub.run(&format!("delete profile {profile}")).ok();
    hub.wait(&format!("profile/{profile}"), "deleted");
}

fn await_hook(hub: &Hub, release: &str, hook: &str) {
    hub.await_release(release, |status| {
        status["message"]
            .as_str()
            .unwrap()
            .ends_with(&format!("hook Job {hook}"))
    });
}

fn finish_hook(site: &Site, hook: &str) {
    site.cluster
        .simulate(&site.namespace, &format!("job-name={hook}"), "success");
}

fn uid(site: &Site, resource: &str) -> Value {
    site.get(resource)["metadata"]["uid"].clone()
}

/// The reasons of towline's Events in the site's namespace, oldest first.
fn events(site: &Site) -> Vec<String> {
    let events = site
        .cluster
        .items(&site.path("events?fieldSelector=source=towline"));
    events
        .iter()
        .map(|event| event["reason"].as_str().unwrap().to_owned())
        .collect()
}
