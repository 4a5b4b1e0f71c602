//! Helpers for reading and editing objects of any kind as untyped JSON.

use serde_json::{Map, Value};

/// Returns the items of an array, or none if `value` is anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns the items of a Kubernetes list, such as a `PodList`.
pub fn into_list_items(mut list: Value) -> Vec<Value> {
    match list.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => items,
        _ => Vec::new(),
    }
}

/// Returns a string's text, or `""` if `value` is anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns a string's text, unless it is empty.
pub fn non_empty_text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

/// Returns every string and number in `value`, at any depth, as text. Keys are left out.
pub fn leaves(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Number(number) => vec![number.to_string()],
        Value::Array(items) => items.iter().flat_map(leaves).collect(),
        Value::Object(entries) => entries.values().flat_map(leaves).collect(),
        Value::Null | Value::Bool(_) => Vec::new(),
    }
}

/// Returns `text` as it appears between the quotes of a JSON string.
pub fn escape(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// Replaces what a JSON pointer names, if `object` has it. It never replaces the whole object.
pub fn replace_at(object: &mut Value, pointer: &str, value: Value) {
    if !pointer.is_empty()
        && let Some(field) = object.pointer_mut(pointer)
    {
        *field = value;
    }
}

/// Removes what a JSON pointer names, if `object` has it.
pub fn remove_at(object: &mut Value, pointer: &str) {
    let Some((parent, last)) = pointer.rsplit_once('/') else {
        return;
    };
    if object.pointer(pointer).is_none() {
        return;
    }
    match object.pointer_mut(parent) {
        Some(Value::Object(entries)) => {
            entries.remove(&last.replace("~1", "/").replace("~0", "~"));
        }
        Some(Value::Array(items)) => {
            if let Ok(index) = last.parse() {
                items.remove(index);
            }
        }
        _ => {}
    }
}

/// Returns the JSON merge patch that turns `from` into `to`, or `None` if nothing changes.
pub fn merge_patch(from: &Value, to: &Value) -> Option<Value> {
    let (Value::Object(from_entries), Value::Object(to_entries)) = (from, to) else {
        return (from != to).then(|| to.clone());
    };
    let mut patch = Map::new();
    for key in from_entries.keys().chain(to_entries.keys()) {
        if !patch.contains_key(key)
            && from[key] != to[key]
            && let Some(change) = merge_patch(&from[key], &to[key])
        {
            patch.insert(key.clone(), change);
        }
    }
    (!patch.is_empty()).then(|| patch.into())
}
