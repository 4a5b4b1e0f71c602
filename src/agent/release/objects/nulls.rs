//! Keeps an apply from turning a chart's null into an empty value.
//!
//! The API server stores a null in a map as `""`, or as `0` for a quantity. Helm 3 lets that happen
//! when it creates an object, but in its patches a null removes the key. An empty label in a
//! selector would cut a Service off from its pods.

use serde_json::Value;

use super::list_keys::ListKeys;

/// Removes from `wanted` each null whose key `live` lacks. The other nulls stay, so that an upgrade
/// does not change what the install made of them.
pub fn remove_nulls_of_absent_keys(wanted: &mut Value, live: &Value, is_built_in: bool) {
    if is_built_in {
        visit(wanted, live, "");
    } else {
        // Elsewhere in a custom resource, the schema says what a null means.
        visit(&mut wanted["metadata"], &live["metadata"], "");
    }
}

fn visit(wanted: &mut Value, live: &Value, field: &str) {
    match (wanted, live) {
        (Value::Object(entries), _) => {
            entries.retain(|key, value| !value.is_null() || live.get(key).is_some());
            for (key, value) in entries {
                visit(value, &live[key], key);
            }
        }
        (Value::Array(items), Value::Array(live_items)) => {
            // Any other list is sent whole by Helm 3 too, with its nulls.
            let Some(keys) = ListKeys::of(field, true, &[]) else {
                return;
            };
            let live_indices = keys.counterparts(items, live_items);
            for (item, live_index) in items.iter_mut().zip(live_indices) {
                let live_item = live_index.map_or(&Value::Null, |index| &live_items[index]);
                visit(item, live_item, field);
            }
        }
        _ => {}
    }
}
