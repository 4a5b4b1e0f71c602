//! Merges, copies and looks into nested maps of values.

use crate::template::{self, Map, Value};

/// Merges `overrides` into `values`. Maps are merged deeply, and any other value replaces.
pub fn merge(values: &Map, overrides: &Map) {
    for (key, new) in overrides.snapshot() {
        match (values.get(&key), new) {
            (Some(Value::Map(old)), Value::Map(new)) => merge(&old, &new),
            (_, new) => values.insert(key, new),
        }
    }
}

/// Returns a copy that shares nothing with `map`.
pub fn deep_copy(map: &Map) -> template::Result<Map> {
    let copy = Value::from(map).deep_copy()?;
    Ok(copy.as_map().cloned().unwrap_or_default())
}

/// Returns the map at a dotted path, like Helm's `Values.Table`.
pub fn map_at(values: &Map, path: &str) -> Option<Map> {
    path.split('.')
        .try_fold(values.clone(), |map, key| map.get(key)?.as_map().cloned())
}

/// Returns the value at a dotted path unless it is a map, like Helm's `Values.PathValue`.
pub fn leaf_at(values: &Map, path: &str) -> Option<Value> {
    let value = match path.rsplit_once('.') {
        Some((parent_path, key)) => map_at(values, parent_path)?.get(key),
        None => values.get(path),
    };
    value.filter(|value| value.as_map().is_none())
}
