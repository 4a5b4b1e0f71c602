//! Puts a chart's fields back into a live object, for when the API server refuses to merge the two.
//!
//! An apply keeps what others have written, and after an edit the result can be invalid. A port
//! whose number was changed comes back beside the edited one of the same name, and a variable gets
//! both a value and a source.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

/// Returns `live` with the fields of `wanted` laid over it.
///
/// `invalid_fields` are those that the API server refused. Only around them is anything of the live
/// object removed.
pub fn overlay(live: &Value, wanted: &Value, invalid_fields: &[String]) -> Value {
    let conflicts = invalid_fields
        .iter()
        .filter_map(|field| enclosing_path(field));
    let overlay = Overlay {
        conflicts: conflicts.collect(),
    };
    overlay.merge(live, wanted, "")
}

/// Returns the path of the map or list item that holds `field`, without indices and with a dot at
/// each end. So `spec.ports[1].name` gives `.spec.ports.`. The root and the metadata give `None`.
fn enclosing_path(field: &str) -> Option<String> {
    let holder = if field.ends_with(']') {
        field
    } else {
        field.rsplit_once('.')?.0
    };
    let path: String = holder
        .split('[')
        .map(|part| {
            part.split_once(']')
                .map_or(part, |(_, after_index)| after_index)
        })
        .collect();
    if path.is_empty() || path.starts_with("metadata") {
        return None;
    }
    Some(format!(".{path}."))
}

struct Overlay {
    /// The paths at and below which an edit conflicts with the chart.
    conflicts: Vec<String>,
}

impl Overlay {
    /// Merges the values at `path`, which has a dot before each key and is empty for the root.
    fn merge(&self, live: &Value, wanted: &Value, path: &str) -> Value {
        match (live, wanted) {
            (_, Value::Null) => live.clone(),
            (Value::Object(live), Value::Object(wanted)) => self.merge_maps(live, wanted, path),
            (Value::Array(live), Value::Array(wanted))
                if has_unique_names(live) && has_unique_names(wanted) =>
            {
                self.merge_named_items(live, wanted, path)
            }
            (Value::Array(live), Value::Array(wanted)) if live.len() == wanted.len() => live
                .iter()
                .zip(wanted)
                .map(|(live, wanted)| self.merge(live, wanted, path))
                .collect(),
            _ => wanted.clone(),
        }
    }

    fn merge_maps(
        &self,
        live: &Map<String, Value>,
        wanted: &Map<String, Value>,
        path: &str,
    ) -> Value {
        let mut merged = live.clone();
        if self.is_in_conflict(path) && is_edited(live, wanted) {
            // An autoscaler's number is left out of what is wanted, and conflicts with nothing.
            merged.retain(|key, _| wanted.contains_key(key) || key == "replicas");
        }
        for (key, wanted_value) in wanted {
            let is_status = path.is_empty() && key == "status";
            if wanted_value.is_null() || is_status {
                continue;
            }
            let live_value = live.get(key).unwrap_or(&Value::Null);
            let value = self.merge(live_value, wanted_value, &format!("{path}.{key}"));
            merged.insert(key.clone(), value);
        }
        merged.into()
    }

    fn merge_named_items(&self, live: &[Value], wanted: &[Value], path: &str) -> Value {
        let missing: Vec<_> = wanted
            .iter()
            .filter(|item| find_by_name(live, item).is_none())
            .cloned()
            .collect();
        // Where one of ours is missing, another's item may be that one under a new name.
        let keeps_others = missing.is_empty() || !self.is_in_conflict(path);

        let mut merged = Vec::new();
        for live_item in live {
            if let Some(wanted_item) = find_by_name(wanted, live_item) {
                merged.push(self.merge(live_item, wanted_item, path));
            } else if keeps_others {
                merged.push(live_item.clone());
            }
        }
        merged.extend(missing);
        merged.into()
    }

    fn is_in_conflict(&self, path: &str) -> bool {
        let path = format!("{path}.");
        self.conflicts
            .iter()
            .any(|conflict| path.starts_with(conflict))
    }
}

/// Whether one of the wanted keys is missing from this map, or has another scalar value.
fn is_edited(live: &Map<String, Value>, wanted: &Map<String, Value>) -> bool {
    wanted.iter().any(|(key, value)| match value {
        Value::Null => false,
        Value::Object(_) | Value::Array(_) => !live.contains_key(key),
        _ => live.get(key) != Some(value),
    })
}

fn find_by_name<'a>(items: &'a [Value], item: &Value) -> Option<&'a Value> {
    items.iter().find(|other| other["name"] == item["name"])
}

fn has_unique_names(items: &[Value]) -> bool {
    let names: BTreeSet<_> = items
        .iter()
        .filter_map(|item| item["name"].as_str())
        .collect();
    names.len() == items.len()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    struct Case {
        name: &'static str,
        invalid_field: &'static str,
        wanted: Value,
        live: Value,
        expected: Value,
    }

    #[test]
    fn what_an_edit_brought_goes_and_all_else_stays() {
        let http = json!({"name": "http", "port": 80});
        let added = json!({"name": "added", "port": 9});
        let from_source = json!({"name": "M", "valueFrom": {"key": "m"}});
        let cases = [
            Case {
                name: "a port's number",
                invalid_field: "spec.ports[1].name",
                wanted: json!({"ports": [http]}),
                live: json!({
                    "clusterIP": "10.0.0.1",
                    "ports": [{"name": "http", "port": 81}, added],
                }),
                expected: json!({"clusterIP": "10.0.0.1", "ports": [http, added]}),
            },
            Case {
                name: "a port's name",
                invalid_field: "spec.ports[1]",
                wanted: json!({"ports": [http]}),
                live: json!({"clusterIP": "10.0.0.1", "ports": [{"name": "web", "port": 80}]}),
                expected: json!({"clusterIP": "10.0.0.1", "ports": [http]}),
            },
            Case {
                name: "a variable's source",
                invalid_field: "spec.containers[0].env[0].valueFrom",
                wanted: json!({"containers": [{"name": "a", "image": "1", "env": [from_source]}]}),
                live: json!({"containers": [
                    {"name": "a", "image": "9", "tty": true, "env": [{"name": "M", "value": "x"}]},
                    {"name": "b"},
                ]}),
                expected: json!({"containers": [
                    {"name": "a", "image": "1", "tty": true, "env": [from_source]},
                    {"name": "b"},
                ]}),
            },
            Case {
                name: "a strategy",
                invalid_field: "spec.strategy.rollingUpdate",
                wanted: json!({"strategy": {"type": "Recreate"}}),
                live: json!({
                    "replicas": 5,
                    "strategy": {"type": "RollingUpdate", "rollingUpdate": {}},
                }),
                expected: json!({"replicas": 5, "strategy": {"type": "Recreate"}}),
            },
        ];
        for case in cases {
            let live = json!({"spec": case.live});
            let wanted = json!({"spec": case.wanted});
            let merged = overlay(&live, &wanted, &[case.invalid_field.to_owned()]);
            assert_eq!(merged["spec"], case.expected, "{}", case.name);
        }
    }
}
