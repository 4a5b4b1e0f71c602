//! The fields of a profile beyond one chart with fixed values.

mod classifiers;
mod inputs;
mod order;
mod patches;
mod previews;
mod resources;
mod signatures;

use serde_json::{Value, json};

use crate::support::*;

fn fleet() -> (Hub, Site, Daemon) {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let agent = site.start(&hub.url());
    (hub, site, agent)
}

/// The test chart as the release `web`, with more fields in its entry and in the profile's spec.
fn web(site: &Site, entry: &Value, spec: &Value) -> Value {
    with(
        &profile(
            "web",
            &[with(&site.entry("app", "1.0.0", "web", &json!({})), entry)],
        ),
        &json!({"spec": spec}),
    )
}

fn config_map(site: &Site, name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": site.namespace}, "data": {"value": value}})
}

/// A profile that deploys the ConfigMap of its own name.
fn listing(name: &str, spec: &Value) -> Value {
    with(
        &profile(name, &[]),
        &json!({"spec": with(&json!({"policyRefs": [{"kind": "ConfigMap", "name": name}]}), spec)}),
    )
}

fn create(site: &Site, resource: &str, object: &Value) {
    _ = site.cluster.try_request(
        "POST",
        "/api/v1/namespaces",
        &json!({"metadata": {"name": site.namespace}}),
    );
    site.cluster.request("POST", &site.path(resource), object);
}

fn templated(source: &Value) -> Value {
    with(
        source,
        &json!({"metadata": {"annotations": {"projectsveltos.io/template": "ok"}}}),
    )
}
