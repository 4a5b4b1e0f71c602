//! Tells where a template's output came from, by running the template again with stand-ins for the Secrets or for the
//! cluster's name. What changes with a stand-in depends on the original, however the template has spelt it.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};
use towline_render::template::{self, Cause, ProfileTemplates};
use towline_render::yaml;

/// It has nothing in common with the names that people give.
const UNRELATED_NAME: &str = "q7zx.v0k-w9j.x3y-z5q-u8v-j2k-y4w";
const BRANCHING_WORDS: [&str; 9] = [
    "if", "with", "range", "ternary", "and", "or", "default", "coalesce", "dig",
];

/// `data` with every value of every Secret replaced.
pub fn with_decoy_secrets(data: &Value) -> Value {
    let mut decoy = data.clone();
    let resources = decoy["MgmtResources"]
        .as_object_mut()
        .into_iter()
        .flat_map(Map::values_mut);
    for secret in resources.filter(|resource| resource["kind"] == "Secret") {
        let values = secret
            .get_mut("data")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flat_map(Map::values_mut);
        for value in values {
            *value = BASE64_STANDARD.encode("decoy").into();
        }
    }
    decoy
}

/// The words for an error of a template that could read a Secret. `with_decoys` is the error that the template gives
/// with decoys in place of the Secrets, if the template's own text is no secret.
pub fn mask_error(error: &template::Error, with_decoys: Option<&template::Error>) -> String {
    let text = error.to_string();
    let kind = match error.cause() {
        // A limit's message has only numbers in it.
        Cause::Limit => return text,
        _ if with_decoys.is_some_and(|decoy| decoy.to_string() == text) => return text,
        Cause::Refusal => "it calls `fail` or `required`",
        Cause::Fault => "it fails",
    };
    let has_position = text != error.message();
    let position = text
        .split_once(": ")
        .filter(|_| has_position)
        .map(|(position, _)| format!("{position}: "));
    format!(
        "{}{kind}, with a message that may quote a Secret: [redacted]",
        position.unwrap_or_default()
    )
}

/// What templates would see if the site had chosen other names.
pub struct OtherNames {
    name: String,
    /// Each other name, with its data.
    others: [(String, Value); 2],
    /// Here the name is not text. A template can still print it, and fails if it tests it or takes it apart.
    opaque: Value,
}

impl OtherNames {
    /// `selected` are the identifiers of the resources that the name has selected. Another name would find them with
    /// other content, or not at all.
    pub fn new(name: &str, data: &Value, selected: &BTreeSet<String>) -> Self {
        // This one has the shape of the real name, so that a template which takes names apart still works.
        let similar_name = shifted(name);
        let mut similar = renamed(data, similar_name.as_str());
        let mut unrelated = renamed(data, UNRELATED_NAME);
        for identifier in selected {
            if let Some(resource) = similar["MgmtResources"].get_mut(identifier) {
                shift_values(resource);
            }
            if let Some(resources) = unrelated["MgmtResources"].as_object_mut() {
                resources.remove(identifier);
            }
        }
        Self {
            name: name.to_owned(),
            others: [
                (similar_name, similar),
                (UNRELATED_NAME.to_owned(), unrelated),
            ],
            opaque: renamed(data, [name]),
        }
    }

    /// Whether the template does more with the name than print it. Other names alone cannot show that, since all of them
    /// may take the same `else` as the real one.
    pub fn is_examined_by(&self, templates: &mut ProfileTemplates, template: &str) -> bool {
        templates.render(template, &self.opaque).is_err()
    }

    /// Each other name for which the template renders, with the output.
    fn render(&self, templates: &mut ProfileTemplates, template: &str) -> Vec<(&str, String)> {
        let outputs = self
            .others
            .iter()
            .map(|(name, data)| Some((name.as_str(), templates.render(template, data).ok()?)));
        outputs.flatten().collect()
    }

    /// Whether another name would give something other than `output`.
    pub fn change_output(
        &self,
        templates: &mut ProfileTemplates,
        template: &str,
        output: &str,
    ) -> bool {
        let outputs = self.render(templates, template);
        outputs.is_empty() || outputs.iter().any(|(_, other)| other != output)
    }

    /// Whether another name would miss any of `secret_words`, which are from [`secret_words`]. The name itself may
    /// stand in such a word, as it does in `db://NAME:PASSWORD@host`.
    pub fn miss_any(
        &self,
        templates: &mut ProfileTemplates,
        template: &str,
        secret_words: &BTreeSet<String>,
    ) -> bool {
        let outputs = self.render(templates, template);
        outputs.is_empty()
            || outputs.iter().any(|(other_name, output)| {
                let mut given = words(output);
                given.extend(words(
                    &output.to_lowercase().replace(other_name, &self.name),
                ));
                !secret_words.is_subset(&given)
            })
    }
}

/// The words of `output` that the template does not give with decoy Secrets, which is `public`.
pub fn secret_words(output: &str, public: &str) -> BTreeSet<String> {
    &words(output) - &words(public)
}

fn words(text: &str) -> BTreeSet<String> {
    let separates = |c: char| c.is_whitespace() || ",{}[]\"'".contains(c);
    text.split(separates)
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

/// Whether one of the template's actions chooses between alternatives.
pub fn has_branches(template: &str) -> bool {
    let actions = template
        .split("{{")
        .skip(1)
        .filter_map(|rest| rest.split("}}").next());
    let mut words =
        actions.flat_map(|action| action.split(|c: char| c.is_whitespace() || "(|)".contains(c)));
    words.any(|word| BRANCHING_WORDS.contains(&word.trim_start_matches('-')))
}

fn renamed(data: &Value, name: impl Into<Value>) -> Value {
    let name = name.into();
    let mut data = data.clone();
    data["ClusterName"] = name.clone();
    data["Cluster"]["metadata"]["name"] = name;
    data
}

/// Each letter and digit becomes the next one.
fn shifted(text: &str) -> String {
    let next = |c: char| match c {
        'z' => 'a',
        'Z' => 'A',
        '9' => '0',
        _ if c.is_ascii_alphanumeric() => char::from(c as u8 + 1),
        _ => c,
    };
    text.chars().map(next).collect()
}

/// Changes every text and keeps every key, also in a text that holds a YAML map.
fn shift_values(value: &mut Value) {
    match value {
        Value::String(text) => match yaml::parse_mapping(text, &mut yaml::Budget::default()) {
            Ok(map) if !map.is_empty() => {
                let mut inner = Value::from(map);
                shift_values(&mut inner);
                *text = inner.to_string();
            }
            _ => *text = shifted(text),
        },
        Value::Number(number) => *value = number.as_i64().map_or(0, |number| number ^ 1).into(),
        Value::Array(items) => items.iter_mut().for_each(shift_values),
        Value::Object(fields) => fields.values_mut().for_each(shift_values),
        Value::Null | Value::Bool(_) => {}
    }
}
