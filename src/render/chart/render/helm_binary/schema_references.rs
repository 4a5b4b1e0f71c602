//! Finds references that lead out of a chart's `values.schema.json`. Helm would follow such a
//! reference, to the network or to the agent's files.

use serde_json::Value;

use crate::chart::contents::Chart;

/// The paths at `json-schema.org` of the drafts that Helm has built in, and so does not fetch.
const BUILT_IN_DRAFTS: [&str; 6] = [
    "schema",
    "draft-04/schema",
    "draft-06/schema",
    "draft-07/schema",
    "draft/2019-09/schema",
    "draft/2020-12/schema",
];

/// Returns whether the schema of the chart, or of any subchart, may refer to something outside it.
pub fn may_be_external(chart: &Chart) -> bool {
    chart
        .all_files()
        .into_iter()
        .filter(|(path, content)| *path == "values.schema.json" && !content.is_empty())
        .any(|(_, content)| match serde_json::from_slice(content) {
            Ok(schema) => has_external_reference(&schema),
            // Helm might be able to read a schema that serde_json cannot.
            Err(_) => true,
        })
}

fn has_external_reference(schema: &Value) -> bool {
    match schema {
        Value::Array(items) => items.iter().any(has_external_reference),
        Value::Object(entries) => entries.iter().any(|(keyword, value)| match value {
            Value::String(target) => is_external_reference(keyword, target),
            nested => has_external_reference(nested),
        }),
        _ => false,
    }
}

fn is_external_reference(keyword: &str, target: &str) -> bool {
    match keyword {
        "$ref" | "$dynamicRef" | "$recursiveRef" => {
            !target.starts_with('#') && !target.starts_with("urn:")
        }
        "$schema" => !is_built_in_draft(target),
        _ => false,
    }
}

fn is_built_in_draft(url: &str) -> bool {
    match url.trim_end_matches('#').split_once("://json-schema.org/") {
        Some(("http" | "https", path)) => BUILT_IN_DRAFTS.contains(&path),
        _ => false,
    }
}
