//! Turns a management cluster's objects into manifests for the hub. There is no I/O here.

use serde_json::{Value, json};
use towline_model::TEMPLATE_RESOURCE_ANNOTATION;

use super::keys::{CONFIRM_REMOVAL_ANNOTATION, STATUS_ANNOTATION, WRITTEN_LABELS_ANNOTATION};
use super::object::ObjectExt;

/// The annotations that are for the bridge or for kubectl, and not for the hub.
const LOCAL_ANNOTATIONS: [&str; 4] = [
    CONFIRM_REMOVAL_ANNOTATION,
    STATUS_ANNOTATION,
    WRITTEN_LABELS_ANNOTATION,
    "kubectl.kubernetes.io/last-applied-configuration",
];
/// The fields of a status that change all the time.
const VOLATILE_STATUS_FIELDS: [&str; 4] =
    ["conditions", "deprecated", "observedGeneration", "v1beta2"];

/// Returns the manifest of an object whose kind the hub has too.
pub fn of_hub_kind(object: &Value) -> Value {
    let spec = object.get("spec").cloned().unwrap_or(json!({}));
    json!({
        "apiVersion": object["apiVersion"],
        "kind": object["kind"],
        "metadata": portable_metadata(object),
        "spec": spec,
    })
}

/// Returns the manifest of an object that a profile refers to. One that has no namespace is put
/// into `namespace`, where the profile looks for it.
pub fn of_referenced(object: &Value, namespace: &str) -> Value {
    let mut fields = object.as_object().cloned().unwrap_or_default();
    fields.remove("immutable");
    let mut manifest = Value::from(fields);
    manifest["metadata"] = portable_metadata(object);
    manifest["metadata"]["namespace"] = namespace.into();

    // The hub takes any other kind only if it is marked as data for templates.
    let is_config_map_or_secret = object["apiVersion"] == "v1"
        && matches!(object["kind"].as_str(), Some("ConfigMap" | "Secret"));
    if !is_config_map_or_secret {
        manifest["metadata"]["annotations"][TEMPLATE_RESOURCE_ANNOTATION] = "true".into();
    }
    manifest
}

/// Returns an object as templates see it: with its UID, and with the stable part of its status.
pub fn for_templates(object: &Value) -> Value {
    let mut status = object["status"].as_object().cloned().unwrap_or_default();
    status.retain(|field, _| !VOLATILE_STATUS_FIELDS.contains(&field.as_str()));

    let mut manifest = of_hub_kind(object);
    manifest["metadata"]["uid"] = object["metadata"]["uid"].clone();
    manifest["status"] = status.into();
    manifest
}

/// Returns what the hub's messages call a manifest, in place of the name of a file.
pub fn file_name(manifest: &Value) -> String {
    let kind = manifest["kind"].as_str().unwrap_or_default();
    format!("{kind} {}", manifest.full_name())
}

/// Returns an object's metadata without what the API server or the bridge has added.
fn portable_metadata(object: &Value) -> Value {
    let mut annotations = object.annotations();
    annotations.retain(|key, _| !LOCAL_ANNOTATIONS.contains(&key.as_str()));
    let labels = object.labels();
    towline_model::metadata_json(object.name(), object.namespace(), &labels, &annotations)
}
