//! Tests of what the agent does to a cluster, from a release's first hook to its last deletion.
//!
//! Start with `releases.rs`. Most tests start a hub and one agent, apply a profile, and look at the
//! cluster. They usually install the test chart, `tests/charts/app`, as the release `web`. That
//! chart makes a ConfigMap, a Secret and a Deployment named after the release. Its value `extra`
//! adds whole objects, `hooks` adds hook Jobs, and `simulate` tells the simulated kubelet what to
//! do with a pod. A hook with `"simulate": "unready"` runs until the test calls [`finish_hook`].
//!
//! This file holds the helpers that several of the modules use.

mod api_services;
mod beside_helm;
mod crashes;
mod data;
mod drift;
mod health;
mod hook_storage;
mod hooks;
mod immutable;
mod late_claims;
mod like_helm_3;
mod masking;
mod moves;
mod odd_charts;
mod options;
mod ordering;
mod releases;
mod remedies;
mod state;
mod stuck_pods;
mod tenants;
mod webhooks;

use serde_json::{Value, json};

use crate::support::*;

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

// Profiles.

/// A profile `web` that installs version 1.0.0 of the test chart as the release `web`.
fn web_profile(site: &Site, values: Value) -> Value {
    site.app_profile("web", "1.0.0", &values)
}

/// Sets the `options` of the profile's first chart.
fn with_options(mut profile: Value, options: &Value) -> Value {
    profile["spec"]["helmCharts"][0]["options"] = options.clone();
    profile
}

/// Pushes a chart with one template, and returns a profile that installs it. The chart, the
/// release and the profile are all called `name`.
fn push_template(hub: &Hub, site: &Site, name: &str, version: &str, template: &str) -> Value {
    let files = [("templates/all.yaml", template.as_bytes())];
    hub.push(&chart(name, version, &files));
    profile(name, &[site.chart_entry(name, version, name, &json!({}))])
}

/// Applies the profile, and waits until it is healthy.
#[track_caller]
fn apply_and_wait(hub: &Hub, profile: &Value) {
    hub.apply(profile);
    let name = profile["metadata"]["name"].as_str().unwrap();
    hub.wait(&format!("profile/{name}"), "healthy");
}

/// Deletes the profile, and waits until its releases are uninstalled.
#[track_caller]
fn delete_and_wait(hub: &Hub, profile: &str) {
    hub.run(&format!("delete profile {profile}")).ok();
    hub.wait(&format!("profile/{profile}"), "deleted");
}

// Manifests. Those that are returned as text suit the test chart's `extra` value.

/// An empty ConfigMap.
fn config_map(name: &str, annotations: &Value) -> String {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "annotations": annotations},
    })
    .to_string()
}

fn volume_claim(name: &str) -> String {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
        },
    })
    .to_string()
}

fn namespace_manifest(name: &str) -> String {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}).to_string()
}

/// A ClusterRole that has only a name.
fn cluster_role(name: &str) -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": name},
    })
}

/// The definition of a namespaced kind that accepts any field.
fn crd(group: &str, version: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({
        "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    })
}

/// An API group that no other test uses, since tests share clusters.
fn api_group(site: &Site) -> String {
    format!("{}.example.com", site.namespace)
}

/// An object of a kind in the test's own API group.
fn custom_resource(site: &Site, kind: &str, metadata: Value) -> String {
    let api_version = format!("{}/v1", api_group(site));
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}).to_string()
}

/// The API path of such an object. `resource` is like `widgets/one`.
fn custom_resource_path(site: &Site, resource: &str) -> String {
    let group = api_group(site);
    format!("/apis/{group}/v1/namespaces/{}/{resource}", site.namespace)
}

/// An entry of the test chart's `hooks` value.
fn hook(name: &str, event: &str, simulate: &str) -> Value {
    json!({"name": name, "event": event, "simulate": simulate})
}

// Objects in the namespace of the site's releases. `resource` is like `configmaps/web`, and
// `collection` like `configmaps`.

fn create_namespace(site: &Site) {
    let namespace = json!({"metadata": {"name": site.namespace}});
    site.cluster
        .request("POST", "/api/v1/namespaces", &namespace);
}

/// Returns the object as the API server has stored it.
#[track_caller]
fn create(site: &Site, collection: &str, object: &Value) -> Value {
    site.cluster.request("POST", &site.path(collection), object)
}

/// Sends a JSON merge patch.
#[track_caller]
fn patch(site: &Site, resource: &str, change: &Value) {
    site.cluster.request("PATCH", &site.path(resource), change);
}

#[track_caller]
fn delete(site: &Site, resource: &str) {
    site.cluster
        .request("DELETE", &site.path(resource), &Value::Null);
}

/// Whether the object exists, and is not being deleted.
fn is_alive(object: &Value) -> bool {
    object.is_object() && object["metadata"]["deletionTimestamp"].is_null()
}

fn names(site: &Site, collection: &str) -> Vec<String> {
    site.cluster.names(&site.path(collection))
}

/// Returns null if there is no such object.
fn uid(site: &Site, resource: &str) -> Value {
    site.get(resource)["metadata"]["uid"].take()
}

/// The `data` of a ConfigMap or a Secret, or null if there is none.
fn data(site: &Site, resource: &str) -> Value {
    site.get(resource)["data"].take()
}

/// The number of replicas that the Deployment `web` asks for.
fn web_replicas(site: &Site) -> Value {
    site.get("deployments/web")["spec"]["replicas"].take()
}

/// The reasons of towline's Events in the site's namespace, oldest first.
fn event_reasons(site: &Site) -> Vec<String> {
    site.cluster
        .items(&site.path("events?fieldSelector=source=towline"))
        .iter()
        .map(|event| event["reason"].as_str().unwrap().to_owned())
        .collect()
}

fn has_event(site: &Site, reason: &str) -> bool {
    event_reasons(site).iter().any(|seen| seen == reason)
}

// Waiting and asserting.

#[track_caller]
fn wait_until(condition: impl FnMut() -> bool) {
    eventually(condition, |is_met| *is_met);
}

/// Waits until the object has been deleted and created again, and returns its new UID.
#[track_caller]
fn await_recreated(site: &Site, resource: &str, old_uid: &Value) -> Value {
    eventually(
        || uid(site, resource),
        |uid| uid.is_string() && uid != old_uid,
    )
}

/// Waits until the release reports that it is waiting for the hook Job of that name.
#[track_caller]
fn await_hook(hub: &Hub, release: &str, hook: &str) {
    let ending = format!("hook Job {hook}");
    hub.await_release(release, |status| {
        status["message"].as_str().unwrap().ends_with(&ending)
    });
}

/// Waits until the release's message names an `unblock` command that ends in `flags`, and runs it
/// just as it stands there.
#[track_caller]
fn follow_advice(hub: &Hub, release: &str, flags: &str) {
    let status = hub.await_message(release, &format!("--cluster edge{flags}`"));
    let message = status["message"].as_str().unwrap();
    let (_, command) = message.rsplit_once("run `towline ").unwrap();
    let output = hub.run(command.trim_end_matches('`')).ok();
    assert_contains(output, "unblocked on cluster/edge");
}

/// Lets the pod of a running hook Job succeed.
fn finish_hook(site: &Site, hook: &str) {
    site.cluster
        .simulate_pods(&site.namespace, &format!("job-name={hook}"), "success");
}

/// The agent logs a warning for each attempt that fails.
#[track_caller]
fn assert_no_attempt_failed(agent: &Daemon) {
    assert!(!agent.log().contains("WARN"), "it took more than one try");
}
