//! Leaves alone what a chart ships empty and someone else has filled, such as the keys of a webhook's Secret. No I/O.

use serde_json::Value;

use super::fields;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sending {
    /// A field that is left out stays with its other manager, who can then go on changing it.
    Apply,
    /// The object is replaced or made anew, so it needs the live values in it.
    Whole,
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        // The second is a line break in base64.
        Value::String(text) => text.trim().is_empty() || text == "Cg==",
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// Changes `wanted` so that sending it erases nothing that was filled in.
pub fn keep_filled(wanted: &mut Value, live: &Value, sending: Sending) {
    // A person who gives a value to an empty setting has made it drift. One who supplies a key has not.
    let holds_keys = wanted["apiVersion"] == "v1"
        && (wanted["kind"] == "Secret" || wanted["kind"] == "ConfigMap");
    let is_filler = |entry: &&Value| {
        holds_keys
            || !entry["manager"]
                .as_str()
                .unwrap_or_default()
                .starts_with("kubectl")
    };
    let owned = fields::other_managers(live)
        .filter(is_filler)
        .map(|entry| &entry["fieldsV1"]);
    let owned = Vec::from_iter(owned.filter(|set| !is_blank(set)));
    visit(wanted, live, &owned, sending);
}

/// `owned` has, for each other manager, its set of fields below this place. An empty set stands for all that is here.
fn visit(wanted: &mut Value, live: &Value, owned: &[&Value], sending: Sending) {
    if owned.is_empty() {
        return;
    }
    match wanted {
        Value::Object(entries) => entries.retain(|key, value| {
            let field = format!("f:{key}");
            let below = Vec::from_iter(owned.iter().filter_map(|set| {
                if is_blank(set) {
                    Some(*set)
                } else {
                    set.get(&field)
                }
            }));
            if !is_blank(value) || is_blank(&live[key]) || below.is_empty() {
                visit(value, &live[key], &below, sending);
                return true;
            }
            *value = live[key].clone();
            sending == Sending::Whole || owned.iter().all(|set| set.get(&field).is_none())
        }),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                let namesake = live
                    .as_array()
                    .into_iter()
                    .flatten()
                    .find(|other| other["name"] == item["name"]);
                let live = if item["name"].is_string() {
                    namesake.unwrap_or(&Value::Null)
                } else {
                    &live[index]
                };
                visit(
                    item,
                    live,
                    &Vec::from_iter(owned.iter().filter_map(|set| set_of_item(set, live))),
                    sending,
                );
            }
        }
        _ => {}
    }
}

/// A set names an item of a list by its keys, as in `k:{"name":"app"}`.
fn set_of_item<'a>(set: &'a Value, item: &Value) -> Option<&'a Value> {
    if is_blank(set) {
        return Some(set);
    }
    let names_item = |name: &str| {
        let keys: serde_json::Map<String, Value> =
            serde_json::from_str(name.strip_prefix("k:")?).ok()?;
        Some(keys.iter().all(|(key, value)| item[key] == *value))
    };
    set.as_object()?
        .iter()
        .find(|(name, _)| names_item(name) == Some(true))
        .map(|(_, below)| below)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sent(
        kind: &str,
        manager: &str,
        wanted: &Value,
        live: &Value,
        owned: &Value,
        sending: Sending,
    ) -> Value {
        let managers = json!([{"manager": manager, "fieldsV1": {"f:data": owned}}]);
        let mut wanted = json!({"apiVersion": "v1", "kind": kind, "data": wanted});
        keep_filled(
            &mut wanted,
            &json!({"metadata": {"managedFields": managers}, "data": live}),
            sending,
        );
        wanted["data"].take()
    }

    #[test]
    fn a_blank_that_another_has_filled_is_not_sent() {
        let wanted = json!({"key": "", "null": null, "ours": "", "set": "a"});
        let live =
            json!({"key": "k", "null": "n", "ours": "dropped by the chart", "set": "edited"});
        let owned = json!({"f:key": {}, "f:null": {}, "f:set": {}});
        for (kind, manager, sending, expected) in [
            (
                "Secret",
                "operator",
                Sending::Apply,
                json!({"ours": "", "set": "a"}),
            ),
            (
                "Secret",
                "kubectl-patch",
                Sending::Apply,
                json!({"ours": "", "set": "a"}),
            ),
            (
                "Secret",
                "operator",
                Sending::Whole,
                json!({"key": "k", "null": "n", "ours": "", "set": "a"}),
            ),
            ("Widget", "kubectl-edit", Sending::Apply, wanted.clone()),
            ("Secret", "helm", Sending::Apply, wanted.clone()),
        ] {
            assert_eq!(
                sent(kind, manager, &wanted, &live, &owned, sending),
                expected,
                "{kind} by {manager}"
            );
        }
    }

    #[test]
    fn within_a_list_it_is_left_out_or_copied_as_the_list_is_merged() {
        let wanted = json!([{"name": "a", "ca": ""}]);
        let live = json!([{"name": "z"}, {"name": "a", "ca": "filled"}]);
        let by_key = json!({r#"k:{"name":"a"}"#: {"f:ca": {}}});
        assert_eq!(
            sent(
                "Widget",
                "operator",
                &wanted,
                &live,
                &by_key,
                Sending::Apply
            ),
            json!([{"name": "a"}])
        );
        assert_eq!(
            sent(
                "Widget",
                "operator",
                &wanted,
                &live,
                &json!({}),
                Sending::Apply
            ),
            json!([live[1]])
        );
    }
}
