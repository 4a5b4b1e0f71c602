//! A live object with the chart's fields put back, for when the API server refuses to merge the two. No I/O.
//!
//! An apply keeps what others have written. After an edit that can be invalid: a port whose number was changed comes
//! back beside its namesake, and a variable gets both a value and a source.

use std::collections::BTreeSet;

use serde_json::Value;

/// `invalid_fields` are those that the API server refused. Only around them does anything of the live object go.
pub fn overlay(live: &Value, wanted: &Value, invalid_fields: &[String]) -> Value {
    let conflicts = Vec::from_iter(
        invalid_fields
            .iter()
            .map(|field| surroundings(field))
            .filter(|path| !path.is_empty()),
    );
    merged(live, wanted, "", &conflicts)
}

/// The path of the map or list item that holds `field`, without indices.
fn surroundings(field: &str) -> String {
    let holder = if field.ends_with(']') {
        field
    } else {
        field.rsplit_once('.').map_or("", |(parent, _)| parent)
    };
    let steps = holder
        .split('[')
        .map(|part| part.split_once(']').map_or(part, |(_, rest)| rest));
    let path = String::from_iter(steps);
    if path.is_empty() || path.starts_with("metadata") {
        String::new()
    } else {
        format!(".{path}.")
    }
}

fn merged(live: &Value, wanted: &Value, path: &str, conflicts: &[String]) -> Value {
    let is_in_conflict = conflicts
        .iter()
        .any(|conflict| format!("{path}.").starts_with(conflict));
    match (live, wanted) {
        (_, Value::Null) => live.clone(),
        (Value::Object(theirs), Value::Object(ours)) => {
            let is_edited = ours.iter().any(|(key, value)| match value {
                Value::Null => false,
                Value::Object(_) | Value::Array(_) => !theirs.contains_key(key),
                _ => theirs.get(key) != Some(value),
            });
            let mut result = theirs.clone();
            if is_in_conflict && is_edited {
                // An autoscaler's number is left out of what is wanted, and conflicts with nothing.
                result.retain(|key, _| ours.contains_key(key) || key == "replicas");
            }
            for (key, value) in ours
                .iter()
                .filter(|(key, value)| !value.is_null() && (!path.is_empty() || *key != "status"))
            {
                result.insert(
                    key.clone(),
                    merged(&live[key], value, &format!("{path}.{key}"), conflicts),
                );
            }
            result.into()
        }
        (Value::Array(theirs), Value::Array(ours))
            if has_unique_names(theirs) && has_unique_names(ours) =>
        {
            let namesake = |items: &[Value], item: &Value| {
                items.iter().position(|other| other["name"] == item["name"])
            };
            let missing = Vec::from_iter(
                ours.iter()
                    .filter(|item| namesake(theirs, item).is_none())
                    .cloned(),
            );
            let keeps_others = !is_in_conflict || missing.is_empty();
            let present = theirs.iter().filter_map(|item| match namesake(ours, item) {
                Some(at) => Some(merged(item, &ours[at], path, conflicts)),
                None => keeps_others.then(|| item.clone()),
            });
            present.chain(missing).collect()
        }
        (Value::Array(theirs), Value::Array(ours)) if theirs.len() == ours.len() => theirs
            .iter()
            .zip(ours)
            .map(|(live, wanted)| merged(live, wanted, path, conflicts))
            .collect(),
        _ => wanted.clone(),
    }
}

fn has_unique_names(items: &[Value]) -> bool {
    BTreeSet::from_iter(items.iter().filter_map(|item| item["name"].as_str())).len() == items.len()
}

#[test]
fn what_an_edit_brought_goes_and_all_else_stays() {
    use serde_json::json;

    for (case, invalid, wanted, live, expected) in [
        (
            "a port's number",
            "spec.ports[1].name",
            json!({"ports": [{"name": "http", "port": 80}]}),
            json!({"clusterIP": "10.0.0.1", "ports": [{"name": "http", "port": 81}, {"name": "added", "port": 9}]}),
            json!({"clusterIP": "10.0.0.1", "ports": [{"name": "http", "port": 80}, {"name": "added", "port": 9}]}),
        ),
        (
            "a port's name",
            "spec.ports[1]",
            json!({"ports": [{"name": "http", "port": 80}]}),
            json!({"clusterIP": "10.0.0.1", "ports": [{"name": "web", "port": 80}]}),
            json!({"clusterIP": "10.0.0.1", "ports": [{"name": "http", "port": 80}]}),
        ),
        (
            "a variable's source",
            "spec.containers[0].env[0].valueFrom",
            json!({"containers": [{"name": "a", "image": "1", "env": [{"name": "M", "valueFrom": {"key": "m"}}]}]}),
            json!({"containers": [{"name": "a", "image": "9", "tty": true, "env": [{"name": "M", "value": "x"}]}, {"name": "b"}]}),
            json!({"containers": [{"name": "a", "image": "1", "tty": true, "env": [{"name": "M", "valueFrom": {"key": "m"}}]}, {"name": "b"}]}),
        ),
        (
            "a strategy",
            "spec.strategy.rollingUpdate",
            json!({"strategy": {"type": "Recreate"}}),
            json!({"replicas": 5, "strategy": {"type": "RollingUpdate", "rollingUpdate": {}}}),
            json!({"replicas": 5, "strategy": {"type": "Recreate"}}),
        ),
    ] {
        let result = overlay(
            &json!({"spec": live}),
            &json!({"spec": wanted}),
            &[invalid.to_owned()],
        );
        assert_eq!(result["spec"], expected, "{case}");
    }
}
