//! Who owns which fields of a live object, and edits to an object by path. No I/O.

use serde_json::{Map, Value, json};

use super::api::FIELD_MANAGER;
use super::object::RELEASE_NAME;

pub fn managers(live: &Value) -> impl Iterator<Item = &Value> {
    live["metadata"]["managedFields"]
        .as_array()
        .into_iter()
        .flatten()
}

pub fn subresource(entry: &Value) -> &str {
    entry["subresource"].as_str().unwrap_or_default()
}

pub fn is_helms(entry: &Value) -> bool {
    entry["manager"] == FIELD_MANAGER && subresource(entry).is_empty()
}

/// The entries of those who have written to the object itself, and not as Helm or for it.
pub fn other_managers(live: &Value) -> impl Iterator<Item = &Value> {
    managers(live)
        .filter(|entry| subresource(entry).is_empty() && !is_helms(entry) && !is_former(entry))
}

/// What Helm is called within Flux and Fleet.
const FORMER_MANAGERS: [&str; 2] = ["helm-controller", "fleetagent"];

/// Sveltos's is called `manager`, like many operators, and is told from them by Helm's annotation.
fn is_former(entry: &Value) -> bool {
    let has_marked =
        !entry["fieldsV1"]["f:metadata"]["f:annotations"][format!("f:{RELEASE_NAME}")].is_null();
    let is_named = FORMER_MANAGERS.iter().any(|name| entry["manager"] == *name);
    subresource(entry).is_empty() && (is_named || (entry["manager"] == "manager" && has_marked))
}

/// Helm 3's client-side writes count as another owner than our applies, and so do those of the tool that had the release
/// before, so a field that a chart dropped would stay. This gives the `managedFields` in which they are one, or `None` if
/// they are already.
pub fn migrated(live: &Value) -> Option<Vec<Value>> {
    let (helms, mut others): (Vec<_>, Vec<_>) = managers(live)
        .cloned()
        .partition(|entry| is_helms(entry) || is_former(entry));
    helms
        .iter()
        .find(|entry| entry["operation"] == "Update" || is_former(entry))?;
    let mut merged = helms
        .iter()
        .find(|entry| entry["operation"] == "Apply")
        .or(helms.last())?
        .clone();
    // Paths in another version mean other fields.
    let version = merged["apiVersion"].clone();
    helms
        .iter()
        .filter(|entry| entry["apiVersion"] == version)
        .for_each(|entry| unite(&mut merged["fieldsV1"], &entry["fieldsV1"]));
    merged["manager"] = FIELD_MANAGER.into();
    merged["operation"] = "Apply".into();
    others.insert(0, merged);
    Some(others)
}

/// In a set of fields, `{}` is a member, and so is one with children if `.` is among them.
fn unite(set: &mut Value, other: &Value) {
    let (Some(set), Some(other)) = (set.as_object_mut(), other.as_object()) else {
        return;
    };
    if set.is_empty() != other.is_empty() {
        set.insert(".".to_owned(), json!({}));
    }
    for (key, children) in other {
        match set.get_mut(key) {
            Some(known) => unite(known, children),
            None => _ = set.insert(key.clone(), children.clone()),
        }
    }
}

/// JSON pointers to what was last written through the `scale` subresource.
pub fn scaled(live: &Value) -> Vec<String> {
    fn leaves(set: &Value, path: &str, found: &mut Vec<String>) {
        for (key, children) in set.as_object().into_iter().flatten() {
            let Some(path) = key.strip_prefix("f:").map(|name| format!("{path}/{name}")) else {
                continue;
            };
            if children.as_object().is_some_and(Map::is_empty) {
                found.push(path)
            } else {
                leaves(children, &path, found)
            }
        }
    }
    let mut found = Vec::new();
    managers(live)
        .filter(|entry| subresource(entry) == "scale")
        .for_each(|entry| leaves(&entry["fieldsV1"], "", &mut found));
    found
}

/// Sets or removes what a JSON pointer names, if the object has it.
pub fn overwrite(object: &mut Value, pointer: &str, value: Option<Value>) {
    let Some((parent, last)) = pointer.rsplit_once('/') else {
        return;
    };
    match (object.pointer_mut(pointer), value) {
        (None, _) => {}
        (Some(place), Some(value)) => *place = value,
        (Some(_), None) => match (object.pointer_mut(parent), last.parse()) {
            (Some(Value::Object(entries)), _) => {
                _ = entries.remove(&last.replace("~1", "/").replace("~0", "~"))
            }
            (Some(Value::Array(items)), Ok(index)) => _ = items.remove(index),
            _ => {}
        },
    }
}

/// Removes the empty places that a chart leaves for a controller to fill, so that an apply does not empty them again.
pub fn remove_placeholders(object: &mut Value) {
    let webhooks = (0..object["webhooks"].as_array().map_or(0, Vec::len))
        .map(|at| format!("/webhooks/{at}/clientConfig/caBundle"));
    for pointer in webhooks.chain(
        [
            "/spec/caBundle",
            "/spec/conversion/webhook/clientConfig/caBundle",
        ]
        .map(str::to_owned),
    ) {
        // The second is a line break, which is how a CRD scaffold writes "none".
        if matches!(
            object.pointer(&pointer).and_then(Value::as_str),
            Some("" | "Cg==")
        ) {
            overwrite(object, &pointer, None);
        }
    }
    if object["kind"] == "ClusterRole" && !object["aggregationRule"].is_null() {
        overwrite(object, "/rules", None);
    }
}

/// Removes the fields that an API server's refusal calls undeclared. Whether there were any.
pub fn remove_undeclared(object: &mut Value, refusal: &str) -> bool {
    fn remove(value: &mut Value, path: &str) -> bool {
        match value {
            // What one item of a list may not have, none may.
            Value::Array(items) => {
                let Some((_, rest)) = path.strip_prefix('[').and_then(|path| path.split_once(']'))
                else {
                    return false;
                };
                items
                    .iter_mut()
                    .map(|item| remove(item, rest))
                    .filter(|removed| *removed)
                    .count()
                    > 0
            }
            Value::Object(entries) => {
                let Some(path) = path.strip_prefix('.') else {
                    return false;
                };
                entries.remove(path).is_some()
                    || entries.iter_mut().any(|(key, value)| {
                        path.strip_prefix(key.as_str())
                            .is_some_and(|rest| remove(value, rest))
                    })
            }
            _ => false,
        }
    }
    let paths = refusal
        .lines()
        .filter_map(|line| line.strip_suffix(": field not declared in schema"));
    paths
        .filter_map(|line| Some(&line[line.find(" .")? + 1..]))
        .filter(|path| remove(object, path))
        .count()
        > 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn helms_two_owners_become_one() {
        let entry = |manager, operation, fields| json!({"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": fields});
        let other = entry("kubectl", "Update", json!({"f:c": {}}));
        let applied = entry("helm", "Apply", json!({"f:a": {"f:x": {}}}));
        let live = |entries: &[&Value]| json!({"metadata": {"managedFields": entries}});
        assert_eq!(migrated(&live(&[&applied, &other])), None);
        assert_eq!(
            migrated(&live(&[
                &other,
                &entry("helm", "Update", json!({"f:a": {}, "f:b": {}})),
                &applied
            ])),
            Some(vec![
                entry(
                    "helm",
                    "Apply",
                    json!({"f:a": {".": {}, "f:x": {}}, "f:b": {}})
                ),
                other
            ])
        );
        let marks = json!({"f:metadata": {"f:annotations": {"f:meta.helm.sh/release-name": {}}}});
        assert_eq!(
            migrated(&live(&[&entry("manager", "Update", json!({"f:c": {}}))])),
            None
        );
        assert_eq!(
            migrated(&live(&[&entry("manager", "Update", marks.clone())])),
            Some(vec![entry("helm", "Apply", marks)])
        );
    }

    #[test]
    fn undeclared_fields_are_found_from_the_servers_words() {
        let mut object = json!({"spec": {"a": 1, "list": [{"name": "x", "b": 2}, {"b": 3}], "dotted.key": {"c": 4, "d": 5}}});
        let refusal = "failed to create typed patch object (ns/a; apps/v1, Kind=Deployment): errors:\n  .spec.a: field not declared in schema\n  \
            .spec.list[name=\"x\"].b: field not declared in schema\n  .spec.dotted.key.c: field not declared in schema";
        assert!(
            remove_undeclared(&mut object, refusal) && !remove_undeclared(&mut object, refusal)
        );
        assert_eq!(
            object,
            json!({"spec": {"list": [{"name": "x"}, {}], "dotted.key": {"d": 5}}})
        );
    }
}
