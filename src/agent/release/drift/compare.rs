//! A live object beside what was applied. No I/O.

use serde_json::Value;

use crate::release::fields;

const MAX_PATHS: usize = 3;

/// Whether it is plain that an apply would change nothing, so that the API server need not be asked.
///
/// Whoever changes a field becomes its manager. With no other manager, a field can only have been removed.
pub fn is_untouched(wanted: &Value, live: &Value) -> bool {
    let mut writers = fields::managers(live)
        .filter(|entry| !matches!(fields::subresource(entry), "status" | "scale"))
        .peekable();
    let mut parts = wanted
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| *key != "status");
    writers.peek().is_some()
        && writers.all(fields::is_helms)
        && parts.all(|(key, part)| is_within(part, &live[key]))
}

/// The API server leaves these out when they are false. For other fields, absence may mean true.
fn is_omitted(key: &str, value: &Value) -> bool {
    *value == false
        && "hostNetwork hostPID hostIPC readOnly paused publishNotReadyAddresses preserveUnknownFields"
            .split(' ')
            .any(|known| known == key)
}

fn is_within(wanted: &Value, live: &Value) -> bool {
    let is_quantity = |value: &Value| {
        value.is_number()
            || value
                .as_str()
                .is_some_and(|text| text.starts_with(|c: char| c.is_ascii_digit() || c == '.'))
    };
    match (wanted, live) {
        (Value::Null, _) => true,
        (Value::Object(entries), Value::Object(_) | Value::Null) => {
            entries.iter().all(|(key, value)| {
                is_within(value, &live[key]) || (is_omitted(key, value) && live[key].is_null())
            })
        }
        (Value::Array(items), Value::Array(live)) => {
            items.len() == live.len()
                && items
                    .iter()
                    .zip(live)
                    .all(|(item, live)| is_within(item, live))
        }
        (Value::Array(items), Value::Null) => items.is_empty(),
        // The API server stores `1000m` as `1`.
        _ => wanted == live || (is_quantity(wanted) && is_quantity(live)),
    }
}

/// The first few fields in which they differ, such as `spec.containers[0].image`.
pub fn differences(applied: &Value, live: &Value) -> Vec<String> {
    let mut found = Vec::new();
    visit(applied, live, "", &mut found);
    found
}

fn visit(left: &Value, right: &Value, path: &str, found: &mut Vec<String>) {
    const THE_SERVERS: [&str; 4] = [
        ".status",
        ".metadata.managedFields",
        ".metadata.resourceVersion",
        ".metadata.generation",
    ];
    match (left, right) {
        _ if found.len() == MAX_PATHS || THE_SERVERS.contains(&path) || left == right => {}
        (Value::Object(ours), Value::Object(theirs)) => {
            for key in ours
                .keys()
                .chain(theirs.keys().filter(|key| !ours.contains_key(*key)))
            {
                visit(&left[key], &right[key], &format!("{path}.{key}"), found);
            }
        }
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            (0..ours.len())
                .for_each(|at| visit(&ours[at], &theirs[at], &format!("{path}[{at}]"), found));
        }
        _ => found.push(path.trim_start_matches('.').to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_plainly_untouched_skips_the_api_server() {
        let wanted = json!({"spec": {"cpu": "1000m", "paused": false, "env": [], "ports": [{"name": "a"}, {"name": "b"}]}, "status": {"x": 1}});
        let whole = json!({"cpu": "1", "defaulted": 3, "ports": [{"name": "a", "protocol": "TCP"}, {"name": "b"}]});
        let helm = json!({"manager": "helm"});
        let scaler = json!({"manager": "hpa", "subresource": "scale"});
        for (case, managers, spec, expected) in [
            ("normalised and scaled", json!([helm, scaler]), &whole, true),
            (
                "edited",
                json!([helm, {"manager": "kubectl-edit"}]),
                &whole,
                false,
            ),
            ("no managers", json!([]), &whole, false),
            (
                "an item removed",
                json!([helm]),
                &json!({"cpu": "1", "ports": [{"name": "a"}]}),
                false,
            ),
            (
                "a field removed",
                json!([helm]),
                &json!({"ports": whole["ports"]}),
                false,
            ),
        ] {
            assert_eq!(
                is_untouched(
                    &wanted,
                    &json!({"metadata": {"managedFields": managers}, "spec": spec})
                ),
                expected,
                "{case}"
            );
        }
        assert!(!is_within(
            &json!({"allowPrivilegeEscalation": false}),
            &json!({})
        ));
    }

    #[test]
    fn differences_are_named_by_path() {
        let object = |image, version| json!({"metadata": {"resourceVersion": version}, "spec": {"containers": [{"image": image}]}});
        assert_eq!(
            differences(&object("a", "1"), &object("b", "2")),
            ["spec.containers[0].image"]
        );
        assert!(differences(&object("a", "1"), &object("a", "2")).is_empty());
    }
}
