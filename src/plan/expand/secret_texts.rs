//! Collects the texts that came from Secrets, so that the agent can mask them in what it reports.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use towline_render::yaml;

/// The fields that say what an object is called, which is no secret.
const IDENTITY_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// A set of texts that must not appear in messages.
#[derive(Default)]
pub(super) struct SecretTexts(BTreeSet<String>);

impl SecretTexts {
    /// Adds every string and number within `value`. Keys are not secret.
    pub fn add_scalars(&mut self, value: &Value) {
        match value {
            Value::String(text) => {
                self.0.insert(text.clone());
            }
            Value::Number(number) => {
                self.0.insert(number.to_string());
            }
            Value::Array(items) => {
                for item in items {
                    self.add_scalars(item);
                }
            }
            Value::Object(fields) => {
                for field in fields.values() {
                    self.add_scalars(field);
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    /// Adds the content and annotations of a Kubernetes object, but not its kind, name or labels.
    pub fn add_object(&mut self, object: &Value) {
        let Some(fields) = object.as_object() else {
            self.add_scalars(object);
            return;
        };
        for (name, value) in fields {
            if !IDENTITY_FIELDS.contains(&name.as_str()) {
                self.add_scalars(value);
            }
        }
        self.add_scalars(&object["metadata"]["annotations"]);
    }

    /// Adds one value of a Secret in each form that a template is likely to print: in base64,
    /// decoded, and taken apart as a YAML map.
    pub fn add_secret_value(&mut self, bytes: &[u8]) {
        let text = String::from_utf8_lossy(bytes);
        if let Ok(map) = yaml::parse_mapping(&text, &mut yaml::Budget::default()) {
            self.add_scalars(&map.into());
        }
        self.0.insert(BASE64_STANDARD.encode(bytes));
        self.0.insert(text.trim().to_owned());
    }

    /// Adds the scalars of a template's `output` that do not occur in `public_text`. A template can
    /// turn a Secret into anything, so whatever cannot be shown to be public counts as secret.
    pub fn add_derived(&mut self, output: &str, public_text: &str) {
        let mut scalars = Self::default();
        for document in yaml::parse(output, &mut yaml::Budget::default()).unwrap_or_default() {
            scalars.add_scalars(&document.to_json().unwrap_or_default());
        }
        for scalar in scalars.0 {
            if !contains_all_lines(public_text, &scalar) {
                self.0.insert(scalar);
            }
        }
    }

    /// The texts that occur in any of `outputs`, as they are or escaped within a quoted string.
    pub fn occurring_in<'t>(
        &self,
        outputs: impl Iterator<Item = &'t String> + Clone,
    ) -> Vec<String> {
        let occurs = |secret: &&String| {
            let quoted = yaml::to_flow(&secret.as_str().into());
            let escaped = &quoted[1..quoted.len() - 1];
            outputs
                .clone()
                .any(|output| output.contains(escaped) || contains_all_lines(output, secret))
        };
        self.0
            .iter()
            .filter(|secret| !secret.trim().is_empty())
            .filter(occurs)
            .cloned()
            .collect()
    }
}

/// Whether each line of `part` occurs in `text`, however it has been indented.
fn contains_all_lines(text: &str, part: &str) -> bool {
    part.lines().all(|line| text.contains(line.trim()))
}
