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

/// Returns the object as the chart has it, with its namespace and the marks of the release `key`.
pub fn as_rendered(object: &ChartObject, target: &ApiTarget, key: &ReleaseKey) -> Value {
    let mut json = object.to_json();
    json["metadata"]["namespace"] = target.namespace.clone().into();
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
/// `previous` is the object as it was last applied. A new number of replicas in the chart does
/// overrule an autoscaler.
pub fn preserve_others_changes(
    wanted: &mut Value,
    live: &Value,
    previous: Option<&ChartObject>,
    exclusions: &[DriftExclusion],
) {
    let excluded_pointers: Vec<_> = exclusions
        .iter()
        .filter(|exclusion| exclusion.target.matches(wanted, metadata::namespace(live)))
        .flat_map(|exclusion| &exclusion.paths)
        .collect();
    for pointer in excluded_pointers {
        // The live value is sent, since an apply deletes a field that only we own and leave out.
        match live.pointer(pointer) {
            Some(value) => json::replace_at(wanted, pointer, value.clone()),
            None => json::remove_at(wanted, pointer),
        }
    }

    if let Some(previous) = previous {
        for pointer in managed_fields::scaled_fields(live) {
            if previous.to_json().pointer(&pointer) == wanted.pointer(&pointer) {
                json::remove_at(wanted, &pointer);
            }
        }
    }

    remove_placeholders(wanted);
    keep_filled_fields(wanted, live);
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

/// Removes the fields that the API server has called undeclared. Returns whether there were any.
pub fn remove_undeclared_fields(object: &mut Value, paths: &[String]) -> bool {
    let mut has_removed = false;
    for path in paths {
        has_removed |= remove_path(object, path);
    }
    has_removed
}

/// Removes a path such as `.spec.list[name="x"].b`, whose keys may themselves hold dots.
fn remove_path(value: &mut Value, path: &str) -> bool {
    match value {
        Value::Array(items) => {
            let Some((_, rest)) = path.strip_prefix('[').and_then(|path| path.split_once(']'))
            else {
                return false;
            };
            // What one item of a list may not have, none may.
            let mut has_removed = false;
            for item in items {
                has_removed |= remove_path(item, rest);
            }
            has_removed
        }
        Value::Object(entries) => {
            let Some(path) = path.strip_prefix('.') else {
                return false;
            };
            if entries.remove(path).is_some() {
                return true;
            }
            for (key, child) in entries {
                if let Some(rest) = path.strip_prefix(key.as_str())
                    && remove_path(child, rest)
                {
                    return true;
                }
            }
            false
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn undeclared_fields_are_removed_by_the_api_servers_paths() {
        let mut object = json!({"spec": {
            "a": 1,
            "list": [{"name": "x", "b": 2}, {"b": 3}],
            "dotted.key": {"c": 4, "d": 5},
        }});
        let paths = [".spec.a", ".spec.list[name=\"x\"].b", ".spec.dotted.key.c"].map(String::from);

        assert!(remove_undeclared_fields(&mut object, &paths));
        assert!(
            !remove_undeclared_fields(&mut object, &paths),
            "none is left"
        );
        assert_eq!(
            object,
            json!({"spec": {"list": [{"name": "x"}, {}], "dotted.key": {"d": 5}}})
        );
    }
}
