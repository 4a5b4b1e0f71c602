//! Answers Helm's `lookup` as if the cluster held only the objects of one rendered install.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use towline_render::chart::{self, LookupQuery, RenderedChart};

/// Returns the object that `query` names, or a list of objects if it gives no name.
pub(super) fn find(
    install: &RenderedChart,
    release_namespace: &str,
    query: &LookupQuery,
) -> Option<Value> {
    let mut found = Vec::new();
    let mut visit = |mut object: Value| {
        if matches_query(&object, release_namespace, query) {
            move_string_data(&mut object);
            found.push(object);
        }
        Ok::<_, chart::Error>(())
    };

    // This cheap test saves parsing most of the documents.
    let may_match = |text: &str| text.contains(&query.kind) && text.contains(&query.name);
    let hooks = install.hooks.iter().map(|hook| &hook.document.text);
    for text in hooks.chain([&install.manifest]) {
        chart::for_each_object(text, may_match, &mut visit).ok()?;
    }

    if query.name.is_empty() {
        Some(json!({"items": found}))
    } else {
        found.pop()
    }
}

fn matches_query(object: &Value, release_namespace: &str, query: &LookupQuery) -> bool {
    let metadata = &object["metadata"];
    let namespace = metadata["namespace"].as_str().unwrap_or(release_namespace);
    object["kind"] == query.kind
        && object["apiVersion"] == query.api_version
        && (query.namespace.is_empty() || query.namespace == namespace)
        && (query.name.is_empty() || metadata["name"] == query.name)
}

/// Moves a Secret's `stringData` into its `data`, as the API server does.
fn move_string_data(object: &mut Value) {
    let Some(Value::Object(string_data)) = object.get_mut("stringData").map(Value::take) else {
        return;
    };
    let mut data = object["data"].as_object().cloned().unwrap_or_default();
    for (key, text) in string_data {
        let encoded = BASE64_STANDARD.encode(text.as_str().unwrap_or_default());
        data.insert(key, encoded.into());
    }
    object["data"] = data.into();
}
