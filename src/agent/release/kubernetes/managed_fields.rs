//! Reads `metadata.managedFields`, in which the API server notes who owns each field of an object.
//!
//! Each entry names a manager, and holds a set of fields in `fieldsV1`. A set is a tree, whose keys
//! are `f:NAME` for a field and `k:{…}` for an item of a list. Nothing here does I/O.

use serde_json::{Map, Value, json};

use crate::release::json;

/// The manager of a chart's fields. It is Helm's, so that the Helm CLI and towline can take turns.
pub const HELM_MANAGER: &str = "helm";
/// The manager of the labels and owners that towline adds outside any chart.
pub const TOWLINE_MANAGER: &str = "towline";
/// The names under which Helm writes from within Flux and Fleet.
const EMBEDDED_HELM_MANAGERS: [&str; 2] = ["helm-controller", "fleetagent"];
/// The first apply to an object without `managedFields` gives this manager all that was there.
const UNKNOWN_MANAGER: &str = "before-first-apply";

/// Returns all entries of a live object.
pub fn entries(live: &Value) -> &[Value] {
    json::items(&live["metadata"]["managedFields"])
}

/// Whether the API server does not note who writes to the object, so that anyone may have.
///
/// That is so after a restore without `managedFields`, and for an object that is too large for
/// them. On Kubernetes 1.25, it is also so while a list has two items with one key.
pub fn is_untracked(live: &Value) -> bool {
    entries(live).is_empty()
}

/// Returns the subresource through which an entry was written, or `""` for the object itself.
pub fn subresource(entry: &Value) -> &str {
    json::text(&entry["subresource"])
}

/// Whether the Helm CLI or towline wrote the entry.
pub fn is_helm(entry: &Value) -> bool {
    entry["manager"] == HELM_MANAGER && subresource(entry).is_empty()
}

/// Whether Helm wrote the entry from within Flux, Fleet or Sveltos, which had the release before.
fn is_embedded_helm(entry: &Value) -> bool {
    let manager = json::text(&entry["manager"]);
    // Sveltos is called `manager`, as many operators are, but they do not set Helm's annotation.
    let annotations = &entry["fieldsV1"]["f:metadata"]["f:annotations"];
    let is_sveltos = manager == "manager" && !annotations["f:meta.helm.sh/release-name"].is_null();
    subresource(entry).is_empty() && (EMBEDDED_HELM_MANAGERS.contains(&manager) || is_sveltos)
}

/// Returns the entries of all who have written to the object itself, other than Helm in any form.
pub fn entries_of_others(live: &Value) -> impl Iterator<Item = &Value> {
    entries(live).iter().filter(|entry| {
        subresource(entry).is_empty() && !is_helm(entry) && !is_embedded_helm(entry)
    })
}

/// Returns `managedFields` in which all of Helm's entries are one, or `None` if they are already.
///
/// Helm 3's client-side writes count as another owner than our applies, and so do the writes of
/// the tool that had the release before. A field that a chart dropped would stay with that owner.
pub fn merge_helm_entries(live: &Value) -> Option<Vec<Value>> {
    let (helm_entries, mut other_entries): (Vec<_>, Vec<_>) = entries(live)
        .iter()
        .cloned()
        .partition(|entry| is_helm(entry) || is_embedded_helm(entry));
    let needs_merging = helm_entries
        .iter()
        .any(|entry| entry["operation"] == "Update" || is_embedded_helm(entry));
    if !needs_merging {
        return None;
    }

    let applied = helm_entries
        .iter()
        .find(|entry| entry["operation"] == "Apply");
    let mut merged = applied.or(helm_entries.last())?.clone();
    for entry in &helm_entries {
        // Paths in another API version mean other fields.
        if entry["apiVersion"] == merged["apiVersion"] {
            add_to_set(&mut merged["fieldsV1"], &entry["fieldsV1"]);
        }
    }
    merged["manager"] = HELM_MANAGER.into();
    merged["operation"] = "Apply".into();
    other_entries.insert(0, merged);
    Some(other_entries)
}

/// Returns `managedFields` in which our apply is Helm's only entry, or `None` if it is already.
pub fn without_other_helm_entries(live: &Value) -> Option<Vec<Value>> {
    let is_our_apply = |entry: &Value| is_helm(entry) && entry["operation"] == "Apply";
    let all = entries(live);
    let remaining: Vec<_> = all
        .iter()
        .filter(|entry| is_our_apply(entry) || !(is_helm(entry) || is_embedded_helm(entry)))
        .cloned()
        .collect();
    (all.iter().any(is_our_apply) && remaining.len() < all.len()).then_some(remaining)
}

/// Adds the fields of `other` to `set`.
fn add_to_set(set: &mut Value, other: &Value) {
    let (Some(set), Some(other)) = (set.as_object_mut(), other.as_object()) else {
        return;
    };
    // `{}` says that the field itself is a member. Once it has children, `.` must say so.
    if set.is_empty() != other.is_empty() {
        set.insert(".".to_owned(), json!({}));
    }
    for (key, children) in other {
        if let Some(known) = set.get_mut(key) {
            add_to_set(known, children);
        } else {
            set.insert(key.clone(), children.clone());
        }
    }
}

/// Returns the set of fields of one `item`, given the set of its list.
pub fn set_of_item<'a>(list_set: &'a Value, item: &Value) -> Option<&'a Value> {
    let (_, item_set) = list_set
        .as_object()?
        .iter()
        .find(|(key, _)| names_item(key, item))?;
    Some(item_set)
}

/// Whether a key of a set, such as `k:{"name":"app"}`, names that item of a list.
fn names_item(set_key: &str, item: &Value) -> bool {
    let Some(json_keys) = set_key.strip_prefix("k:") else {
        return false;
    };
    serde_json::from_str::<Map<String, Value>>(json_keys)
        .is_ok_and(|keys| keys.iter().all(|(key, value)| item[key] == *value))
}

/// Returns JSON pointers to the fields that were last written through the `scale` subresource, or
/// that may have been.
pub fn scaled_fields(live: &Value) -> Vec<String> {
    let mut pointers = Vec::new();
    let has_untraced_replicas = |entry: &Value| {
        entry["manager"] == UNKNOWN_MANAGER && !entry["fieldsV1"]["f:spec"]["f:replicas"].is_null()
    };
    if is_untracked(live) || entries(live).iter().any(has_untraced_replicas) {
        pointers.push("/spec/replicas".to_owned());
    }
    for entry in entries(live) {
        if subresource(entry) == "scale" {
            collect_pointers(&entry["fieldsV1"], "", &mut pointers);
        }
    }
    pointers
}

fn collect_pointers(set: &Value, parent: &str, pointers: &mut Vec<String>) {
    for (key, children) in set.as_object().into_iter().flatten() {
        let Some(name) = key.strip_prefix("f:") else {
            continue;
        };
        let pointer = format!("{parent}/{name}");
        if children.as_object().is_some_and(Map::is_empty) {
            pointers.push(pointer);
        } else {
            collect_pointers(children, &pointer, pointers);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, fields: Value) -> Value {
        json!({"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": fields})
    }

    #[test]
    fn helms_entries_become_one() {
        let kubectl = entry("kubectl", "Update", json!({"f:c": {}}));
        let applied = entry("helm", "Apply", json!({"f:a": {"f:x": {}}}));
        let helm_3 = entry("helm", "Update", json!({"f:a": {}, "f:b": {}}));
        let both = entry(
            "helm",
            "Apply",
            json!({"f:a": {".": {}, "f:x": {}}, "f:b": {}}),
        );
        let annotation = json!({
            "f:metadata": {"f:annotations": {"f:meta.helm.sh/release-name": {}}},
        });
        let cases = [
            ("already one", json!([applied, kubectl]), None),
            (
                "Helm 3 wrote it too",
                json!([kubectl, helm_3, applied]),
                Some(vec![both, kubectl]),
            ),
            (
                "an operator called manager",
                json!([entry("manager", "Update", json!({"f:c": {}}))]),
                None,
            ),
            (
                "Sveltos",
                json!([entry("manager", "Update", annotation.clone())]),
                Some(vec![entry("helm", "Apply", annotation)]),
            ),
        ];
        for (case, entries, expected) in cases {
            let live = json!({"metadata": {"managedFields": entries}});
            assert_eq!(merge_helm_entries(&live), expected, "{case}");
        }
    }
}
