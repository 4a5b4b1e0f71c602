//! Tests of the fields of a profile that go beyond one chart with fixed values.
//!
//! Each module covers one group of fields, and this file holds the helpers that they share. Most
//! tests build a profile with [`web_profile`], and then add the fields that they are about.

mod classifiers;
mod inputs;
mod order;
mod patches;
mod previews;
mod resources;
mod signatures;

use serde_json::{Value, json};

use crate::support::*;

/// A profile `web` that installs version 1.0.0 of the test chart as the release `web`.
fn web_profile(site: &Site) -> Value {
    site.app_profile("web", "1.0.0", &json!({}))
}

/// Merges `fields` into the profile's `spec`.
fn with_spec(profile: Value, fields: Value) -> Value {
    merged(&profile, &json!({"spec": fields}))
}

/// Merges `fields` into the first entry of the profile's `helmCharts`.
fn with_chart_fields(mut profile: Value, fields: Value) -> Value {
    let entry = &mut profile["spec"]["helmCharts"][0];
    *entry = merged(entry, &fields);
    profile
}

/// Marks a ConfigMap or a Secret at the hub as a template, which is rendered for each cluster.
fn as_template(mut source: Value) -> Value {
    source["metadata"]["annotations"] = json!({"projectsveltos.io/template": "ok"});
    source
}

/// A ConfigMap for the namespace of the site's releases, with one key, `value`.
fn config_map(site: &Site, name: &str, value: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "namespace": site.namespace},
        "data": {"value": value},
    })
}

/// Creates an object in a collection such as `configmaps`, and its namespace if that is missing.
fn create(site: &Site, collection: &str, object: &Value) {
    let namespace = json!({"metadata": {"name": site.namespace}});
    _ = site
        .cluster
        .try_request("POST", "/api/v1/namespaces", &namespace);
    site.cluster.request("POST", &site.path(collection), object);
}

fn uid(site: &Site, resource: &str) -> Value {
    site.get(resource)["metadata"]["uid"].take()
}
