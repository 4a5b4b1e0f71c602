//! Removes from a live object what a chart has dropped, whoever the API server thinks owns it.
//!
//! A server-side apply removes only the fields that nobody else owns. That misses what another tool
//! installed, what someone has edited, and the defaults within a part that is dropped.

use serde_json::{Map, Value};

use super::blanks::is_blank;
use super::list_keys::ListKeys;
use crate::release::json;

/// Others add entries of their own to these maps, so only the chart's entries are removed.
const SHARED_MAPS: [&str; 4] = ["annotations", "binaryData", "data", "labels"];

/// Whether `wanted` lacks anything that `earlier` has, or sets a further field to null.
pub fn drops_anything(earlier: &Value, wanted: &Value, is_built_in: bool) -> bool {
    let mut removal = Removal::new(is_built_in);
    removal.visit(&mut earlier.clone(), earlier, wanted, "");
    removal.has_found_any
}

/// Removes from `live` whatever `earlier` has and `wanted` lacks.
pub fn remove_dropped(live: &mut Value, earlier: &Value, wanted: &Value, is_built_in: bool) {
    Removal::new(is_built_in).visit(live, earlier, wanted, "");
}

struct Removal {
    is_built_in: bool,
    has_found_any: bool,
}

impl Removal {
    fn new(is_built_in: bool) -> Self {
        Self {
            is_built_in,
            has_found_any: false,
        }
    }

    fn visit(&mut self, live: &mut Value, earlier: &Value, wanted: &Value, field: &str) {
        match (live, earlier) {
            (Value::Object(live), Value::Object(earlier)) => self.visit_map(live, earlier, wanted),
            (Value::Array(live), Value::Array(earlier)) => {
                self.visit_list(live, earlier, json::items(wanted), field);
            }
            _ => {}
        }
    }

    fn visit_map(
        &mut self,
        live: &mut Map<String, Value>,
        earlier: &Map<String, Value>,
        wanted: &Value,
    ) {
        for (key, earlier_value) in earlier {
            let Some(live_value) = live.get_mut(key) else {
                continue;
            };
            let wanted_value = &wanted[key];
            let is_still_null = earlier_value.is_null() && wanted.get(key).is_some();
            let is_filled_by_another = is_blank(earlier_value) && !is_blank(live_value);
            if !wanted_value.is_null() {
                self.visit(live_value, earlier_value, wanted_value, key);
            } else if is_still_null || is_filled_by_another {
                continue;
            } else if self.is_shared(key, earlier_value, live_value) {
                self.visit(live_value, earlier_value, wanted_value, key);
                if is_blank(live_value) {
                    self.remove(live, key);
                }
            } else {
                self.remove(live, key);
            }
        }

        for (key, wanted_value) in wanted.as_object().into_iter().flatten() {
            if !earlier.contains_key(key) {
                self.visit_new_field(live, key, wanted_value);
            }
        }
    }

    /// Carries out the nulls in a field that is new. With those, a chart gets rid of a part that
    /// the API server has added as a default.
    fn visit_new_field(&mut self, live: &mut Map<String, Value>, key: &str, wanted: &Value) {
        if SHARED_MAPS.contains(&key) {
            return;
        }
        let live_map = live.get_mut(key).and_then(Value::as_object_mut);
        if wanted.is_object() {
            self.visit_map(live_map.unwrap_or(&mut Map::new()), &Map::new(), wanted);
        } else if wanted.is_null() {
            self.has_found_any = true;
            if live_map.is_some() {
                live.remove(key);
            }
        }
    }

    fn visit_list(
        &mut self,
        live: &mut Vec<Value>,
        earlier: &[Value],
        wanted: &[Value],
        field: &str,
    ) {
        let Some(keys) = ListKeys::of(field, self.is_built_in, &[live, earlier, wanted]) else {
            return;
        };
        let earlier_of_live = keys.counterparts(live, earlier);
        let wanted_of_earlier = keys.counterparts(earlier, wanted);
        for (mut item, earlier_index) in std::mem::take(live).into_iter().zip(earlier_of_live) {
            if let Some(earlier_index) = earlier_index {
                let Some(wanted_index) = wanted_of_earlier[earlier_index] else {
                    self.has_found_any = true;
                    continue;
                };
                let earlier_item = &earlier[earlier_index];
                self.visit(&mut item, earlier_item, &wanted[wanted_index], field);
            }
            live.push(item);
        }
    }

    /// Whether others may have entries or items of their own in this field.
    fn is_shared(&self, field: &str, earlier: &Value, live: &Value) -> bool {
        match (earlier, live) {
            (Value::Object(_), Value::Object(_)) => SHARED_MAPS.contains(&field),
            (Value::Array(earlier), Value::Array(live)) => {
                ListKeys::of(field, self.is_built_in, &[earlier, live]).is_some()
            }
            _ => false,
        }
    }

    fn remove(&mut self, live: &mut Map<String, Value>, key: &str) {
        self.has_found_any = true;
        live.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_chart_has_dropped_is_removed() {
        let variable = |name: &str, value: &str| json!({"name": name, "value": value});
        let ours = variable("A", "1");
        let injected = variable("B", "2");
        // The columns are the earlier object, the wanted one, the live one and the result.
        let cases = [
            (
                "a part goes with its defaults",
                json!({"probe": {"port": 1}}),
                json!({}),
                json!({"probe": {"port": 1, "timeout": 1}, "other": 1}),
                json!({"other": 1}),
            ),
            (
                "an edited field goes",
                json!({"a": 1}),
                json!({"a": null}),
                json!({"a": 2}),
                json!({}),
            ),
            (
                "others' annotations stay",
                json!({"annotations": {"a": "1"}}),
                json!({}),
                json!({"annotations": {"a": "1", "b": "2"}}),
                json!({"annotations": {"b": "2"}}),
            ),
            (
                "others' items stay",
                json!({"env": [ours]}),
                json!({}),
                json!({"env": [injected, ours]}),
                json!({"env": [injected]}),
            ),
            (
                "one of two with the same name goes",
                json!({"env": [ours, variable("A", "3")]}),
                json!({"env": [ours]}),
                json!({"env": [ours, variable("A", "3")]}),
                json!({"env": [ours]}),
            ),
            (
                "a port that only lacks its default protocol stays",
                json!({"ports": [{"port": 53}, {"port": 53, "protocol": "UDP"}]}),
                json!({"ports": [{"port": 53}]}),
                json!({"ports": [{"port": 53, "protocol": "UDP"}, {"port": 53, "protocol": "TCP"}]}),
                json!({"ports": [{"port": 53, "protocol": "TCP"}]}),
            ),
            (
                "a blank that another has filled stays",
                json!({"data": {"key": ""}}),
                json!({}),
                json!({"data": {"key": "filled"}}),
                json!({"data": {"key": "filled"}}),
            ),
            (
                "a new null removes a default",
                json!({}),
                json!({"strategy": {"rollingUpdate": null}}),
                json!({"strategy": {"rollingUpdate": {"maxSurge": 1}}}),
                json!({"strategy": {}}),
            ),
            (
                "an old null does not",
                json!({"strategy": null}),
                json!({"strategy": null}),
                json!({"strategy": {"type": "RollingUpdate"}}),
                json!({"strategy": {"type": "RollingUpdate"}}),
            ),
        ];
        for (case, earlier, wanted, mut live, expected) in cases {
            let changes = live != expected;
            assert!(
                !changes || drops_anything(&earlier, &wanted, true),
                "{case}"
            );
            assert!(!drops_anything(&wanted, &wanted, true), "{case}");
            remove_dropped(&mut live, &earlier, &wanted, true);
            assert_eq!(live, expected, "{case}");
        }
    }
}
