//! Lays a chart's fields over a live object, for when the API server cannot merge the two itself.
//!
//! What others have written stays, and so the result can be invalid. A variable may get both a
//! value and a source, and the strategy `Recreate` meets the defaults of a rolling update. A second
//! merge then clears the places that the API server has named.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::list_keys::ListKeys;

/// One way of merging the objects of a kind.
pub struct Merge {
    is_built_in: bool,
    /// The paths at and below which the live object conflicts with the chart.
    conflicts: Vec<String>,
    others_items: OthersItems,
}

/// What becomes of the items that others have added to a list with a conflict.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OthersItems {
    Stay,
    /// They go if one of the chart's items is missing, since they may be that one under a new name.
    MayGo,
}

/// The three versions of one value.
#[derive(Clone, Copy)]
struct Versions<'a> {
    live: &'a Value,
    /// Whatever is the same in here and in `wanted` is left as it is in `live`.
    previous: &'a Value,
    wanted: &'a Value,
}

impl Merge {
    /// Makes a merge that removes nothing of the live object.
    pub fn new(is_built_in: bool) -> Self {
        Self {
            is_built_in,
            conflicts: Vec::new(),
            others_items: OthersItems::Stay,
        }
    }

    /// Makes it remove what the chart does not set, around fields that the API server has refused.
    pub fn resolving(self, invalid_fields: &[String], others_items: OthersItems) -> Self {
        let conflicts = invalid_fields
            .iter()
            .filter_map(|field| enclosing_path(field))
            .collect();
        Self {
            conflicts,
            others_items,
            ..self
        }
    }

    /// Returns `live` with every field of `wanted`.
    pub fn all_fields(&self, live: &Value, wanted: &Value) -> Value {
        self.changed_fields(live, &Value::Null, wanted)
    }

    /// Returns `live` with those fields of `wanted` that differ from `previous`.
    pub fn changed_fields(&self, live: &Value, previous: &Value, wanted: &Value) -> Value {
        let versions = Versions {
            live,
            previous,
            wanted,
        };
        self.merge(versions, "")
    }

    /// Merges the values at `path`, which has a dot before each key and is empty for the root.
    fn merge(&self, versions: Versions<'_>, path: &str) -> Value {
        match (versions.live, versions.wanted) {
            (live, wanted) if wanted.is_null() || wanted == versions.previous => live.clone(),
            (Value::Object(live), Value::Object(wanted)) => {
                self.merge_maps(live, versions.previous, wanted, path)
            }
            (Value::Array(live), Value::Array(wanted)) => {
                let field = path.rsplit('.').next().unwrap_or_default();
                match ListKeys::of(field, self.is_built_in, &[live, wanted]) {
                    Some(keys) => self.merge_items(keys, live, wanted, path),
                    None => wanted.clone().into(),
                }
            }
            (_, wanted) => wanted.clone(),
        }
    }

    fn merge_maps(
        &self,
        live: &Map<String, Value>,
        previous: &Value,
        wanted: &Map<String, Value>,
        path: &str,
    ) -> Value {
        let mut merged = live.clone();
        if self.is_in_conflict(path) && is_edited(live, wanted) {
            // An autoscaler's number is left out of what is wanted, and conflicts with nothing.
            merged.retain(|key, _| {
                wanted.get(key).is_some_and(|value| !value.is_null()) || key == "replicas"
            });
        }
        for (key, wanted_value) in wanted {
            let is_status = path.is_empty() && key == "status";
            if wanted_value.is_null() || is_status {
                continue;
            }
            let versions = Versions {
                live: live.get(key).unwrap_or(&Value::Null),
                previous: &previous[key],
                wanted: wanted_value,
            };
            let value = self.merge(versions, &format!("{path}.{key}"));
            if !value.is_null() {
                merged.insert(key.clone(), value);
            }
        }
        merged.into()
    }

    /// Returns the wanted items in their order. Each item that another has added stays behind the
    /// one that it follows now.
    fn merge_items(&self, keys: ListKeys, live: &[Value], wanted: &[Value], path: &str) -> Value {
        let live_of_wanted = keys.counterparts(wanted, live);
        let is_any_missing = wanted
            .iter()
            .zip(&live_of_wanted)
            .any(|(item, live_index)| {
                live_index.is_none() && find_port_by_name(item, live, path).is_none()
            });
        let keeps_others =
            self.others_items == OthersItems::Stay || !is_any_missing || !self.is_in_conflict(path);
        let wanted_keys: BTreeSet<_> = wanted.iter().map(|item| keys.key(item)).collect();
        let is_anothers = |item: &Value| !wanted_keys.contains(&keys.key(item));

        // The first group comes before all wanted items, and each other one after one of them.
        let mut groups = vec![Vec::new(); wanted.len() + 1];
        let mut group = 0;
        for (item, wanted_index) in live.iter().zip(keys.counterparts(live, wanted)) {
            let wanted_index = wanted_index.or_else(|| find_port_by_name(item, wanted, path));
            if let Some(wanted_index) = wanted_index {
                group = wanted_index + 1;
            } else if keeps_others && is_anothers(item) {
                groups[group].push(item.clone());
            }
        }

        for (index, (wanted, live_index)) in wanted.iter().zip(live_of_wanted).enumerate() {
            let versions = Versions {
                live: live_index.map_or(&Value::Null, |index| &live[index]),
                previous: &Value::Null,
                wanted,
            };
            groups[index + 1].insert(0, self.merge(versions, path));
        }
        groups.into_iter().flatten().collect()
    }

    fn is_in_conflict(&self, path: &str) -> bool {
        let path = format!("{path}.");
        self.conflicts
            .iter()
            .any(|conflict| path.starts_with(conflict))
    }
}

/// If the list at `path` holds ports, returns the index of the one that has the name of `item`.
/// Names are unique, so that is the same port with another number.
fn find_port_by_name(item: &Value, ports: &[Value], path: &str) -> Option<usize> {
    if !path.ends_with(".ports") {
        return None;
    }
    ports.iter().position(|port| port["name"] == item["name"])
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

/// Whether one of the wanted keys is missing from this map, or has another scalar value.
fn is_edited(live: &Map<String, Value>, wanted: &Map<String, Value>) -> bool {
    wanted.iter().any(|(key, value)| match value {
        Value::Null => false,
        Value::Object(_) | Value::Array(_) => !live.contains_key(key),
        _ => live.get(key) != Some(value),
    })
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
            let merge =
                Merge::new(true).resolving(&[case.invalid_field.to_owned()], OthersItems::MayGo);
            let merged = merge.all_fields(&live, &wanted);
            assert_eq!(merged["spec"], case.expected, "{}", case.name);
        }
    }

    #[test]
    fn items_keep_the_charts_order_and_others_items_keep_their_place() {
        let variable = |name: &str, value: &str| json!({"name": name, "value": value});
        let first = variable("A", "1");
        let second = variable("A", "2");
        let injected = variable("B", "");
        let wanted = json!({"env": [first, second]});
        let cases = [
            (
                "another's item stays",
                json!([first, injected, second]),
                json!([first, injected, second]),
            ),
            (
                "two were swapped",
                json!([injected, second, first]),
                json!([injected, first, second]),
            ),
            ("one was lost", json!([second]), json!([first, second])),
            (
                "a third would override ours",
                json!([first, second, variable("A", "3")]),
                json!([first, second]),
            ),
        ];
        for (case, live, expected) in cases {
            let merged = Merge::new(true).all_fields(&json!({"env": live}), &wanted);
            assert_eq!(merged["env"], expected, "{case}");
        }
    }

    #[test]
    fn only_the_charts_own_changes_are_made_if_that_is_asked_for() {
        let previous = json!({"size": 1, "removed": 1, "version": 1});
        let wanted = json!({"size": 1, "removed": 1, "version": 2});
        let live = json!({"size": 5, "version": 1});
        assert_eq!(
            Merge::new(false).changed_fields(&live, &previous, &wanted),
            json!({"size": 5, "version": 2})
        );
    }
}
