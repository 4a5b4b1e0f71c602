//! Leaves alone what a chart ships empty and someone else has filled in, such as the keys in a
//! webhook's Secret.

use serde_json::{Map, Value};

use crate::release::json;
use crate::release::kubernetes::managed_fields;

const QUANTITIES: [&str; 3] = ["cpu", "ephemeral-storage", "memory"];

/// How a filled field is kept from being erased.
#[derive(Clone, Copy, PartialEq, Eq)]
enum KeepBy {
    /// The field is left out of an apply, so it stays with its other manager, who can go on
    /// changing it. Where that manager owns a whole list, the live value is copied instead.
    LeavingOut,
    /// The live value is copied into the object.
    Copying,
}

/// Changes `wanted` so that applying it erases nothing that was filled in. `earlier` has the object
/// as it was last applied, and as a failed revision since then has it.
pub fn keep_filled_fields(wanted: &mut Value, earlier: &[&Value], live: &Value) {
    let field_sets = field_sets_of_fillers(wanted, live);
    keep_filled(wanted, earlier, live, &field_sets, KeepBy::LeavingOut);
}

/// Copies what was filled in into `wanted`, which is to replace the live object whole.
pub fn copy_filled_fields(wanted: &mut Value, earlier: &[&Value], live: &Value) {
    let field_sets = field_sets_of_fillers(wanted, live);
    keep_filled(wanted, earlier, live, &field_sets, KeepBy::Copying);
}

/// Returns the set of fields of each manager who may fill in blanks.
fn field_sets_of_fillers<'a>(wanted: &Value, live: &'a Value) -> Vec<&'a Value> {
    if managed_fields::is_untracked(live) {
        // An empty set stands for all fields.
        return vec![&Value::Null];
    }
    // A person who gives a value to an empty setting has made it drift. One who supplies a key to a
    // Secret or a ConfigMap has not.
    let may_person_fill = wanted["apiVersion"] == "v1"
        && (wanted["kind"] == "Secret" || wanted["kind"] == "ConfigMap");
    managed_fields::entries_of_others(live)
        .filter(|entry| may_person_fill || !json::text(&entry["manager"]).starts_with("kubectl"))
        .map(|entry| &entry["fieldsV1"])
        .filter(|set| !is_blank(set))
        .collect()
}

/// Walks `wanted` and `live` together. `field_sets` has each other manager's set of fields below
/// this place, where an empty set means that the manager owns all that is here.
fn keep_filled(
    wanted: &mut Value,
    earlier: &[&Value],
    live: &Value,
    field_sets: &[&Value],
    keep_by: KeepBy,
) {
    if field_sets.is_empty() {
        return;
    }
    match wanted {
        Value::Object(entries) => keep_filled_in_map(entries, earlier, live, field_sets, keep_by),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                let earlier_items: Vec<_> = earlier
                    .iter()
                    .map(|list| matching_item(list, item, index))
                    .collect();
                let live_item = matching_item(live, item, index);
                let item_sets: Vec<_> = field_sets
                    .iter()
                    .filter_map(|set| set_for_item(set, live_item))
                    .collect();
                keep_filled(item, &earlier_items, live_item, &item_sets, keep_by);
            }
        }
        _ => {}
    }
}

fn keep_filled_in_map(
    wanted: &mut Map<String, Value>,
    earlier: &[&Value],
    live: &Value,
    field_sets: &[&Value],
    keep_by: KeepBy,
) {
    let mut keys_to_leave_out = Vec::new();
    for (key, value) in wanted.iter_mut() {
        let field = format!("f:{key}");
        let sets_below: Vec<_> = field_sets
            .iter()
            .filter_map(|set| set_for_field(set, &field))
            .collect();
        let earlier_values: Vec<_> = earlier.iter().map(|map| &map[key]).collect();
        let is_own = earlier_values
            .iter()
            .any(|earlier| is_charts_own(key, &live[key], earlier));
        let is_anothers = !sets_below.is_empty() && !is_own;
        let is_filled = is_blank(value) && !is_blank(&live[key]) && is_anothers;
        let is_owned_singly = field_sets.iter().any(|set| set.get(&field).is_some());
        if !is_filled {
            keep_filled(value, &earlier_values, &live[key], &sets_below, keep_by);
        } else if keep_by == KeepBy::LeavingOut && is_owned_singly {
            keys_to_leave_out.push(key.clone());
        } else {
            *value = live[key].clone();
        }
    }
    for key in keys_to_leave_out {
        wanted.remove(&key);
    }
}

/// Whether a live value is what the chart had put there. Another manager can own such a value
/// without having filled it in, as the tool that installed the release does.
fn is_charts_own(key: &str, live: &Value, earlier: &Value) -> bool {
    // The API server adds defaults to maps and lists, and it respells quantities.
    if earlier.is_object() || earlier.is_array() || QUANTITIES.contains(&key) {
        !is_blank(earlier)
    } else {
        live == earlier
    }
}

/// Finds the live counterpart of a list's item: by name if it has one, and otherwise by position.
pub fn matching_item<'a>(live_list: &'a Value, item: &Value, index: usize) -> &'a Value {
    if !item["name"].is_string() {
        return &live_list[index];
    }
    json::items(live_list)
        .iter()
        .find(|live_item| live_item["name"] == item["name"])
        .unwrap_or(&Value::Null)
}

fn set_for_field<'a>(set: &'a Value, field: &str) -> Option<&'a Value> {
    if is_blank(set) {
        Some(set)
    } else {
        set.get(field)
    }
}

fn set_for_item<'a>(set: &'a Value, item: &Value) -> Option<&'a Value> {
    if is_blank(set) {
        return Some(set);
    }
    managed_fields::set_of_item(set, item)
}

/// Whether a value is null or empty.
pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        // `Cg==` is a line break in base64.
        Value::String(text) => text.trim().is_empty() || text == "Cg==",
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Makes a live object whose `data` has those fields owned by `manager`.
    fn live_object(data: &Value, manager: &str, owned: &Value) -> Value {
        let entry = json!({"manager": manager, "fieldsV1": {"f:data": owned}});
        json!({"metadata": {"managedFields": [entry]}, "data": data})
    }

    fn wanted_object(kind: &str, data: &Value) -> Value {
        json!({"apiVersion": "v1", "kind": kind, "data": data})
    }

    #[test]
    fn a_blank_that_another_has_filled_is_not_sent() {
        let rendered = json!({"key": "", "null": null, "ours": "", "set": "a"});
        let live =
            json!({"key": "k", "null": "n", "ours": "dropped by the chart", "set": "edited"});
        let owned = json!({"f:key": {}, "f:null": {}, "f:set": {}});
        let left_out = json!({"ours": "", "set": "a"});
        let cases = [
            (
                "an operator filled a Secret",
                "Secret",
                "operator",
                &left_out,
            ),
            (
                "a person filled a Secret",
                "Secret",
                "kubectl-patch",
                &left_out,
            ),
            (
                "a person changed a setting",
                "Widget",
                "kubectl-edit",
                &rendered,
            ),
            ("an earlier revision set it", "Secret", "helm", &rendered),
        ];
        for (case, kind, manager, expected) in cases {
            let mut wanted = wanted_object(kind, &rendered);
            keep_filled_fields(&mut wanted, &[], &live_object(&live, manager, &owned));
            assert_eq!(wanted["data"], *expected, "{case}");
        }

        let mut replacement = wanted_object("Secret", &rendered);
        copy_filled_fields(
            &mut replacement,
            &[],
            &live_object(&live, "operator", &owned),
        );
        assert_eq!(
            replacement["data"],
            json!({"key": "k", "null": "n", "ours": "", "set": "a"})
        );
    }

    #[test]
    fn within_a_list_it_is_left_out_or_copied_as_the_list_is_merged() {
        let rendered = json!([{"name": "a", "ca": ""}]);
        let live = json!([{"name": "z"}, {"name": "a", "ca": "filled"}]);
        let cases = [
            (
                "merged by key",
                json!({r#"k:{"name":"a"}"#: {"f:ca": {}}}),
                json!([{"name": "a"}]),
            ),
            (
                "owned whole",
                json!({}),
                json!([{"name": "a", "ca": "filled"}]),
            ),
        ];
        for (case, owned, expected) in cases {
            let mut wanted = wanted_object("Widget", &rendered);
            keep_filled_fields(&mut wanted, &[], &live_object(&live, "operator", &owned));
            assert_eq!(wanted["data"], expected, "{case}");
        }
    }
}
