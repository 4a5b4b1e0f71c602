//! Builds the JSON that is sent to the API server for one of a chart's objects.

use serde_json::Value;
use towline_model::{DriftExclusion, ReleaseKey};

use super::blanks::keep_filled_fields;
use crate::release::helm::ChartObject;
use crate::release::helm::marks::set_owning_release;
use crate::release::json;
use crate::release::kubernetes::{ApiTarget, fold_string_data, managed_fields, metadata};

/// The fields besides a webhook's in which a controller injects a CA.
const CA_BUNDLE_POINTERS: [&str; 2] = [
    "/spec/caBundle",
    "/spec/conversion/webhook/clientConfig/caBundle",
];

/// Only the API server sets these. A chart has them if its object was exported from a cluster.
const SERVER_METADATA: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Returns the object as the chart has it, with its namespace and the marks of the release `key`.
pub fn as_rendered(object: &ChartObject, target: &ApiTarget, key: &ReleaseKey) -> Value {
    let mut json = object.to_json();
    json["metadata"]["namespace"] = target.namespace.clone().into();
    if let Some(metadata) = json["metadata"].as_object_mut() {
        metadata.retain(|key, _| !SERVER_METADATA.contains(&key.as_str()));
    }
    if object.reference().is_secret() {
        fold_string_data(&mut json);
    }
    if object.is_owned {
        set_owning_release(&mut json, key);
    }
    json
}

/// Changes `wanted` so that applying it over `live` undoes nothing that others may change:
/// controllers, an autoscaler, and whoever edits the fields in `exclusions`.
///
/// `previous` is the object as it was last applied, and `attempted` as a failed revision since then
/// has it. Either may be null. A new number of replicas in the chart does overrule an autoscaler.
pub fn preserve_others_changes(
    wanted: &mut Value,
    live: &Value,
    previous: &Value,
    attempted: &Value,
    exclusions: &[DriftExclusion],
) {
    for pointer in excluded_pointers(wanted, live, exclusions) {
        // The live value is sent, since an apply deletes a field that only we own and leave out.
        match live.pointer(pointer) {
            Some(value) => json::replace_at(wanted, pointer, value.clone()),
            None => json::remove_at(wanted, pointer),
        }
    }

    for pointer in managed_fields::scaled_fields(live) {
        let number = wanted.pointer(&pointer);
        let is_left_by_failure = attempted.pointer(&pointer).is_some_and(|attempted| {
            Some(attempted) != number && Some(attempted) == live.pointer(&pointer)
        });
        let is_unchanged = number == previous.pointer(&pointer) && !is_left_by_failure;
        if is_unchanged || number == Some(&Value::Null) {
            json::remove_at(wanted, &pointer);
        }
    }

    remove_placeholders(wanted);
    keep_filled_fields(wanted, &[previous, attempted], live);
}

/// Clears the fields of an `earlier` revision's object that are now for others to change, so that
/// they stay even if the chart drops them.
pub fn disown_others_fields(earlier: &mut Value, live: &Value, exclusions: &[DriftExclusion]) {
    // Null takes the value's place, so that the pointers to later items of a list still hold.
    for pointer in excluded_pointers(earlier, live, exclusions) {
        json::replace_at(earlier, pointer, Value::Null);
    }
    for pointer in managed_fields::scaled_fields(live) {
        json::replace_at(earlier, &pointer, Value::Null);
    }
    json::remove_at(earlier, "/status");
    remove_placeholders(earlier);
}

fn excluded_pointers<'a>(
    object: &Value,
    live: &Value,
    exclusions: &'a [DriftExclusion],
) -> Vec<&'a String> {
    exclusions
        .iter()
        .filter(|exclusion| exclusion.target.matches(object, metadata::namespace(live)))
        .flat_map(|exclusion| &exclusion.paths)
        .collect()
}

/// Removes the empty fields that a chart leaves for a controller to fill, so that an apply does not
/// empty them again.
fn remove_placeholders(object: &mut Value) {
    for index in 0..json::items(&object["webhooks"]).len() {
        remove_empty_ca_bundle(object, &format!("/webhooks/{index}/clientConfig/caBundle"));
    }
    for pointer in CA_BUNDLE_POINTERS {
        remove_empty_ca_bundle(object, pointer);
    }
    if object["kind"] == "ClusterRole" && !object["aggregationRule"].is_null() {
        json::remove_at(object, "/rules");
    }
}

fn remove_empty_ca_bundle(object: &mut Value, pointer: &str) {
    // `Cg==` is a line break in base64, which is how a CRD scaffold writes "none".
    if let Some("" | "Cg==") = object.pointer(pointer).and_then(Value::as_str) {
        json::remove_at(object, pointer);
    }
}
