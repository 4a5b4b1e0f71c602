//! Compares a live object with what was applied. Nothing here does I/O.

use serde_json::Value;

use crate::release::kubernetes::managed_fields;

/// How many differing fields a message names.
const MAX_PATHS: usize = 3;
/// The API server leaves these fields out when they are false. For others, absence may mean true.
const OMITTED_WHEN_FALSE: [&str; 7] = [
    "hostNetwork",
    "hostPID",
    "hostIPC",
    "readOnly",
    "paused",
    "publishNotReadyAddresses",
    "preserveUnknownFields",
];
/// The API server and controllers write these, so they are never drift.
const IGNORED_PATHS: [&str; 4] = [
    ".status",
    ".metadata.managedFields",
    ".metadata.resourceVersion",
    ".metadata.generation",
];

/// Whether it is plain that applying `wanted` would change nothing, so that the API server need not
/// be asked.
///
/// Whoever changes a field becomes its manager. So with no manager but Helm, a field can only have
/// been removed.
pub fn is_untouched(wanted: &Value, live: &Value) -> bool {
    let writers: Vec<_> = managed_fields::entries(live)
        .iter()
        .filter(|entry| !matches!(managed_fields::subresource(entry), "status" | "scale"))
        .collect();
    if writers.is_empty() || !writers.into_iter().all(managed_fields::is_helm) {
        return false;
    }
    let mut fields = wanted.as_object().into_iter().flatten();
    fields.all(|(key, value)| key == "status" || is_present_in(value, &live[key]))
}

/// Whether `live` has all that `wanted` has. It may have more, such as defaults.
fn is_present_in(wanted: &Value, live: &Value) -> bool {
    match (wanted, live) {
        (Value::Null, _) => true,
        (Value::Object(fields), Value::Object(_) | Value::Null) => {
            fields.iter().all(|(key, value)| {
                let is_omitted = live[key].is_null()
                    && *value == false
                    && OMITTED_WHEN_FALSE.contains(&key.as_str());
                is_omitted || is_present_in(value, &live[key])
            })
        }
        (Value::Array(items), Value::Array(live_items)) => {
            items.len() == live_items.len()
                && std::iter::zip(items, live_items).all(|(item, live)| is_present_in(item, live))
        }
        (Value::Array(items), Value::Null) => items.is_empty(),
        // The API server respells quantities, and stores `1000m` as `1`.
        _ => wanted == live || (may_be_quantity(wanted) && may_be_quantity(live)),
    }
}

fn may_be_quantity(value: &Value) -> bool {
    match value {
        Value::Number(_) => true,
        Value::String(text) => text.starts_with(|c: char| c.is_ascii_digit() || c == '.'),
        _ => false,
    }
}

/// Returns the first few fields in which the objects differ, such as `spec.containers[0].image`.
pub fn differing_paths(applied: &Value, live: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    collect_differences(applied, live, "", &mut paths);
    paths
}

fn collect_differences(applied: &Value, live: &Value, path: &str, paths: &mut Vec<String>) {
    if paths.len() == MAX_PATHS || IGNORED_PATHS.contains(&path) || applied == live {
        return;
    }
    match (applied, live) {
        (Value::Object(applied_fields), Value::Object(live_fields)) => {
            let added_keys = live_fields
                .keys()
                .filter(|key| !applied_fields.contains_key(*key));
            for key in applied_fields.keys().chain(added_keys) {
                collect_differences(&applied[key], &live[key], &format!("{path}.{key}"), paths);
            }
        }
        (Value::Array(applied), Value::Array(live)) if applied.len() == live.len() => {
            for (index, (applied, live)) in applied.iter().zip(live).enumerate() {
                collect_differences(applied, live, &format!("{path}[{index}]"), paths);
            }
        }
        _ => paths.push(path.trim_start_matches('.').to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_plainly_untouched_skips_the_api_server() {
        let wanted = json!({
            "spec": {
                "cpu": "1000m",
                "paused": false,
                "env": [],
                "ports": [{"name": "a"}, {"name": "b"}],
            },
            "status": {"x": 1},
        });
        let ports = json!([{"name": "a", "protocol": "TCP"}, {"name": "b"}]);
        let intact = json!({"cpu": "1", "defaulted": 3, "ports": ports});
        let without_item = json!({"cpu": "1", "ports": [{"name": "a"}]});
        let without_field = json!({"ports": ports});
        let helm = json!({"manager": "helm"});
        let autoscaler = json!({"manager": "hpa", "subresource": "scale"});
        let person = json!({"manager": "kubectl-edit"});
        let cases = [
            (
                "normalised and scaled",
                json!([helm, autoscaler]),
                &intact,
                true,
            ),
            ("edited", json!([helm, person]), &intact, false),
            ("no managers", json!([]), &intact, false),
            ("an item removed", json!([helm]), &without_item, false),
            ("a field removed", json!([helm]), &without_field, false),
        ];
        for (case, managers, spec, expected) in cases {
            let live = json!({"metadata": {"managedFields": managers}, "spec": spec});
            assert_eq!(is_untouched(&wanted, &live), expected, "{case}");
        }
    }

    #[test]
    fn a_false_field_whose_absence_means_true_must_be_present() {
        let wanted = json!({"allowPrivilegeEscalation": false});
        assert!(!is_present_in(&wanted, &json!({})));
    }

    #[test]
    fn differences_are_named_by_path() {
        let object = |image: &str, version: &str| {
            json!({
                "metadata": {"resourceVersion": version},
                "spec": {"containers": [{"image": image}]},
            })
        };
        let applied = object("a", "1");
        assert_eq!(
            differing_paths(&applied, &object("b", "2")),
            ["spec.containers[0].image"]
        );
        assert!(differing_paths(&applied, &object("a", "2")).is_empty());
    }
}
