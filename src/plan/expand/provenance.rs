//! Finds out what a template's output depends on, by running the template again with stand-ins for
//! the Secrets or for the cluster's name.
//!
//! Whatever changes with a stand-in depends on the original, however the template has encoded,
//! hashed or cut it.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use towline_render::template::{self, ErrorCause, ProfileTemplates};
use towline_render::yaml;

use super::template_data::MGMT_RESOURCES;

/// A cluster name that has nothing in common with the names that people give.
const UNRELATED_NAME: &str = "q7zx.v0k-w9j.x3y-z5q-u8v-j2k-y4w";

/// The template keywords and functions that choose between alternatives.
const BRANCHING_WORDS: [&str; 9] = [
    "if", "with", "range", "ternary", "and", "or", "default", "coalesce", "dig",
];

/// Returns a copy of the template data in which every value of every Secret is a decoy.
pub(super) fn with_decoy_secrets(data: &Value) -> Value {
    let mut decoy_data = data.clone();
    if let Some(resources) = decoy_data[MGMT_RESOURCES].as_object_mut() {
        for resource in resources.values_mut() {
            if resource["kind"] == "Secret" {
                replace_values_with_decoys(resource);
            }
        }
    }
    decoy_data
}

fn replace_values_with_decoys(secret: &mut Value) {
    let Some(values) = secret.get_mut("data").and_then(Value::as_object_mut) else {
        return;
    };
    for value in values.values_mut() {
        *value = BASE64_STANDARD.encode("decoy").into();
    }
}

/// Returns a message that is safe to show for the error of a template that could read a Secret.
///
/// `decoy_error` is the error that the template gives with decoy Secrets. If it is the same, the
/// message quotes no Secret. Pass `None` if the template's own text is secret.
pub(super) fn mask_error(error: &template::Error, decoy_error: Option<&template::Error>) -> String {
    let text = error.to_string();
    if decoy_error == Some(error) {
        return text;
    }
    let summary = match error.cause() {
        // The message of a limit has only numbers in it.
        ErrorCause::LimitExceeded => return text,
        ErrorCause::ExplicitFailure => "it calls `fail` or `required`",
        ErrorCause::Mistake => "it fails",
    };

    let masked = format!("{summary}, with a message that may quote a Secret: [redacted]");
    match error.location() {
        Some(location) => format!("{location}: {masked}"),
        None => masked,
    }
}

/// The template data as it would be if the site had chosen other names.
pub(super) struct OtherNames {
    real_name: String,
    alternatives: [RenamedCluster; 2],
    /// In this data the name is a list and not a string. A template can still print it, but fails
    /// if it compares the name or takes it apart.
    data_with_opaque_name: Value,
}

/// Another name for the cluster, and the template data that goes with it.
struct RenamedCluster {
    name: String,
    data: Value,
}

impl OtherNames {
    /// `selected_resources` are the identifiers of the template resources that the real name has
    /// selected. Another name would find them with other content, or not at all.
    pub fn new(real_name: &str, data: &Value, selected_resources: &BTreeSet<String>) -> Self {
        // The similar name has the shape of the real one, so that a template which takes names
        // apart still works.
        let mut similar = RenamedCluster::new(shift_characters(real_name), data);
        let mut unrelated = RenamedCluster::new(UNRELATED_NAME.to_owned(), data);

        for identifier in selected_resources {
            if let Some(resource) = similar.data[MGMT_RESOURCES].get_mut(identifier) {
                shift_values(resource);
            }
            if let Some(resources) = unrelated.data[MGMT_RESOURCES].as_object_mut() {
                resources.remove(identifier);
            }
        }
        Self {
            real_name: real_name.to_owned(),
            alternatives: [similar, unrelated],
            data_with_opaque_name: with_cluster_name(data, Value::from([real_name])),
        }
    }

    /// Whether the template does more with the name than print it. Trying other names cannot show
    /// that, since all of them may take the same `else` as the real one.
    pub fn is_name_inspected(&self, templates: &mut ProfileTemplates, template: &str) -> bool {
        templates
            .render(template, &self.data_with_opaque_name)
            .is_err()
    }

    /// Whether another name would give something other than `real_output`. That is assumed if the
    /// template renders for no other name.
    pub fn would_change_output(
        &self,
        templates: &mut ProfileTemplates,
        template: &str,
        real_output: &str,
    ) -> bool {
        let outputs = self.render_each(templates, template);
        outputs.is_empty() || outputs.iter().any(|(_, output)| output != real_output)
    }

    /// Whether the output for another name would lack any of the words from [`secret_words`]. That
    /// is assumed if the template renders for no other name.
    pub fn would_miss_any(
        &self,
        templates: &mut ProfileTemplates,
        template: &str,
        secret_words: &BTreeSet<String>,
    ) -> bool {
        let outputs = self.render_each(templates, template);
        if outputs.is_empty() {
            return true;
        }
        outputs.iter().any(|(other_name, output)| {
            // The name itself may be part of a secret word, as in `db://NAME:PASSWORD@host`.
            let with_real_name = output.to_lowercase().replace(other_name, &self.real_name);
            let mut printed = words(output);
            printed.extend(words(&with_real_name));
            !secret_words.is_subset(&printed)
        })
    }

    /// Returns each other name for which the template renders, with the output.
    fn render_each(&self, templates: &mut ProfileTemplates, template: &str) -> Vec<(&str, String)> {
        let mut outputs = Vec::new();
        for alternative in &self.alternatives {
            if let Ok(output) = templates.render(template, &alternative.data) {
                outputs.push((alternative.name.as_str(), output));
            }
        }
        outputs
    }
}

impl RenamedCluster {
    fn new(name: String, data: &Value) -> Self {
        let data = with_cluster_name(data, name.as_str().into());
        Self { name, data }
    }
}

/// The words of `output` that are not in `public_output`, which the template gave with decoys.
pub(super) fn secret_words(output: &str, public_output: &str) -> BTreeSet<String> {
    &words(output) - &words(public_output)
}

/// Splits YAML or JSON into lowercase words, at spaces and at the punctuation of its syntax.
fn words(text: &str) -> BTreeSet<String> {
    text.split(|c: char| c.is_whitespace() || ",{}[]\"'".contains(c))
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

/// Whether one of the template's actions chooses between alternatives.
pub(super) fn has_branches(template: &str) -> bool {
    let actions = template
        .split("{{")
        .skip(1)
        .filter_map(|rest| rest.split("}}").next());
    actions
        .flat_map(|action| action.split(|c: char| c.is_whitespace() || "(|)".contains(c)))
        .any(|word| BRANCHING_WORDS.contains(&word.trim_start_matches('-')))
}

fn with_cluster_name(data: &Value, name: Value) -> Value {
    let mut data = data.clone();
    data["ClusterName"] = name.clone();
    data["Cluster"]["metadata"]["name"] = name;
    data
}

/// Replaces each ASCII letter and digit with the next one, so that `shop-19` becomes `tipq-20`.
fn shift_characters(text: &str) -> String {
    let next = |c: char| match c {
        'z' => 'a',
        'Z' => 'A',
        '9' => '0',
        _ if c.is_ascii_alphanumeric() => char::from(c as u8 + 1),
        _ => c,
    };
    text.chars().map(next).collect()
}

/// Changes every string and number, and keeps every key, even within a string that holds a YAML
/// map. A template that reads the object then still works, but gives another output.
fn shift_values(value: &mut Value) {
    match value {
        Value::String(text) => match yaml::parse_mapping(text, &mut yaml::Budget::default()) {
            Ok(map) if !map.is_empty() => {
                let mut inner = Value::from(map);
                shift_values(&mut inner);
                *text = inner.to_string();
            }
            _ => *text = shift_characters(text),
        },
        Value::Number(number) => {
            // Flipping the lowest bit changes an integer, and cannot overflow.
            let changed = number.as_i64().map_or(0, |integer| integer ^ 1);
            *value = changed.into();
        }
        Value::Array(items) => {
            for item in items {
                shift_values(item);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                shift_values(field);
            }
        }
        Value::Null | Value::Bool(_) => {}
    }
}
