//! Keeps the keys that others have added to a map which an apply replaces whole.
//!
//! Selectors are such maps. Argo Rollouts adds a label to a Service's selector, and AKS adds
//! expressions to a webhook's. Helm 3 leaves those, since it merges every map key by key.

use serde_json::{Map, Value};

use super::blanks::{is_blank, matching_item};
use crate::release::json;
use crate::release::kubernetes::managed_fields;

/// The field managers of those two. What anyone else adds to a selector is drift, since it can cut
/// a Service off from its pods.
const SELECTOR_CONTROLLERS: [&str; 2] = ["rollouts-controller", "admissionsenforcer"];

/// Whose additions are kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AddedBy {
    Anyone,
    KnownControllers,
}

/// Copies into `wanted` what others have added since `previous` was applied.
pub fn keep_additions(wanted: &mut Value, previous: &Value, live: &Value, added_by: AddedBy) {
    let is_known = |entry: &Value| SELECTOR_CONTROLLERS.contains(&json::text(&entry["manager"]));
    let others: Vec<_> = managed_fields::entries_of_others(live)
        .filter(|entry| added_by == AddedBy::Anyone || is_known(entry))
        .map(|entry| &entry["fieldsV1"])
        .collect();
    let all: Vec<_> = managed_fields::entries(live)
        .iter()
        .map(|entry| &entry["fieldsV1"])
        .collect();
    visit(wanted, previous, live, &FieldSets { others, all });
}

/// What the managers own below one place in an object.
struct FieldSets<'a> {
    others: Vec<&'a Value>,
    all: Vec<&'a Value>,
}

impl<'a> FieldSets<'a> {
    fn below(&self, descend: impl Fn(&'a Value) -> Option<&'a Value>) -> Self {
        Self {
            others: self.others.iter().copied().filter_map(&descend).collect(),
            all: self.all.iter().copied().filter_map(&descend).collect(),
        }
    }

    /// Whether this place is owned as one value, and not key by key.
    fn is_atomic(&self) -> bool {
        self.all.iter().all(|set| is_blank(set))
    }
}

fn visit(wanted: &mut Value, previous: &Value, live: &Value, sets: &FieldSets<'_>) {
    if sets.others.is_empty() {
        return;
    }
    match wanted {
        Value::Object(entries) if sets.is_atomic() => copy_additions(entries, previous, live),
        Value::Object(entries) => {
            for (key, value) in entries {
                let field = format!("f:{key}");
                let sets = sets.below(|set| set.get(&field));
                visit(value, &previous[key], &live[key], &sets);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                let previous_item = matching_item(previous, item, index);
                let live_item = matching_item(live, item, index);
                let sets = sets.below(|set| managed_fields::set_of_item(set, live_item));
                visit(item, previous_item, live_item, &sets);
            }
        }
        _ => {}
    }
}

fn copy_additions(wanted: &mut Map<String, Value>, previous: &Value, live: &Value) {
    let (Value::Object(previous), Value::Object(live)) = (previous, live) else {
        return;
    };
    // Whoever changed one of the chart's own keys has replaced the map, and not added to it.
    if !has_scalars_of(previous, live) {
        return;
    }
    for (key, live_value) in live {
        match (wanted.get_mut(key), previous.get(key)) {
            (None, None) => {
                wanted.insert(key.clone(), live_value.clone());
            }
            (Some(Value::Object(inner)), Some(previous)) => {
                copy_additions(inner, previous, live_value);
            }
            _ => {}
        }
    }
}

fn has_scalars_of(previous: &Map<String, Value>, live: &Map<String, Value>) -> bool {
    previous.iter().all(|(key, value)| match value {
        _ if is_blank(value) => true,
        Value::Object(_) | Value::Array(_) => live.contains_key(key),
        _ => live.get(key) == Some(value),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_that_was_added_to_an_atomic_map_is_kept() {
        let whole = json!({});
        let by_key = json!({"f:hash": {}});
        let added = json!({"app": "a", "dropped": "1", "hash": "1"});
        let replaced = json!({"hash": "1"});
        let cases = [
            ("added", "rollouts", &whole, &added, true),
            ("replaced", "rollouts", &whole, &replaced, false),
            (
                "an apply keeps it anyway",
                "rollouts",
                &by_key,
                &added,
                false,
            ),
            ("a failed attempt added it", "helm", &whole, &added, false),
        ];
        for (case, manager, owned, selector, is_kept) in cases {
            let entry = json!({"manager": manager, "fieldsV1": {"f:selector": owned}});
            let live = json!({"metadata": {"managedFields": [entry]}, "selector": selector});
            let previous = json!({"selector": {"app": "a", "dropped": "1"}});
            let mut wanted = json!({"selector": {"app": "b"}});
            keep_additions(&mut wanted, &previous, &live, AddedBy::Anyone);

            let mut expected = json!({"app": "b"});
            if is_kept {
                expected["hash"] = "1".into();
            }
            assert_eq!(wanted["selector"], expected, "{case}");
        }
    }
}
