//! Takes values and Secret data out of text that charts, controllers and the API server wrote.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use towline_model::text::one_line;
use towline_model::{MAX_STATUS_MESSAGE_BYTES, Release, Sensitive};

use super::masks::Masks;
use super::matching::{MASK, MIN_WHOLE_WORD_BYTES, Redaction};
use crate::release::helm::{ChartObject, Record, values};
use crate::release::json;
use crate::release::kubernetes::decode_secret_value;

/// Far more of a text is searched than is kept, so that the cut cannot leave the start of a secret.
const MAX_SEARCHED_BYTES: usize = 64 * MAX_STATUS_MESSAGE_BYTES;

/// All that must be hidden in text about one release. It learns more as an attempt goes on.
#[derive(Default, Clone)]
pub struct Redactor {
    /// The spellings of what came from Secrets. Not even a diff shows these.
    secrets: BTreeSet<String>,
    /// The spellings of all values. A diff shows these, and a message does not.
    values: BTreeSet<String>,
    /// What the chart has made of the secrets.
    masks: Masks,
    /// Names that every status shows anyway, and so are never hidden.
    public_names: Vec<String>,
}

impl Redactor {
    /// Makes a redactor that knows the release's values and secrets.
    pub fn for_release(release: &Release) -> Self {
        let mut redactor = Self {
            public_names: vec![
                release.key.name.to_string(),
                release.key.namespace.to_string(),
                release.content.encoded_chart().name.clone(),
            ],
            ..Self::default()
        };
        redactor.add_secrets_of(release);
        if let Ok(values) = values::of(release) {
            redactor.add_values(&values);
        }
        redactor
    }

    /// Learns those of the release's values that came from Secrets.
    pub fn add_secrets_of(&mut self, release: &Release) {
        for secret in release.secrets.iter().flat_map(Sensitive::expose) {
            self.add_secret(secret);
        }
        self.masks.has_site_data |= !release.content.site_values().is_empty();
    }

    /// Returns the words that the chart has made of secrets.
    pub fn masks(&self) -> &Masks {
        &self.masks
    }

    /// Returns the same words, for adding to them.
    pub(crate) fn masks_mut(&mut self) -> &mut Masks {
        &mut self.masks
    }

    /// Learns a revision's values, and the data of the Secrets among `objects`. Errors quote old
    /// values as well as new ones, and what the chart generated.
    pub(crate) fn add_revision(&mut self, record: &Record, objects: &[ChartObject]) {
        self.add_values(record.values());
        for object in objects {
            if object.reference().is_secret() {
                self.add_secret_object(&object.to_json());
            }
        }
    }

    /// Learns every string and number in `values`.
    pub(crate) fn add_values(&mut self, values: &Value) {
        for value in json::leaves(values) {
            add_spellings(&mut self.values, &value, &self.public_names);
        }
    }

    /// Learns one secret text.
    pub(crate) fn add_secret(&mut self, secret: &str) {
        add_spellings(&mut self.secrets, secret, &self.public_names);
    }

    /// Learns the data of `object`, if it is a Secret. A chart can make secrets of its own.
    pub(crate) fn add_secret_object(&mut self, object: &Value) {
        if object["kind"] != "Secret" {
            return;
        }
        for field in ["stringData", "data"] {
            for text in json::leaves(&object[field]) {
                self.add_secret(&text);
            }
        }
        if let Some(data) = object["data"].as_object() {
            for encoded in data.values() {
                self.add_secret(&String::from_utf8_lossy(&decode_secret_value(encoded)));
            }
        }
    }

    /// Hides all values, secrets and masks in `text`, and makes it one line of bounded length.
    pub fn redact(&self, text: &str) -> String {
        self.redact_with(text, &self.masks)
    }

    /// Like [`Self::redact`], with the masks from a ledger in place of the redactor's own.
    pub fn redact_with(&self, text: &str, masks: &Masks) -> String {
        let mut redaction = Redaction::new(&text[..text.floor_char_boundary(MAX_SEARCHED_BYTES)]);
        // The order matters, since a mask spreads to its neighbours unless it is hidden already.
        redaction.hide_all(&self.secrets);
        masks.hide_in(&mut redaction);
        redaction.hide_all(&self.values);
        one_line(&redaction.finish(), MAX_STATUS_MESSAGE_BYTES)
    }

    /// Hides only the secrets in one value of an object. Even a short secret is hidden if it is the
    /// whole value.
    pub(crate) fn hide_secrets(&self, value: &str) -> String {
        if self.secrets.contains(value) {
            return MASK.to_owned();
        }
        let mut redaction = Redaction::new(value);
        redaction.hide_all(&self.secrets);
        redaction.finish()
    }
}

/// Adds each line of `text` as it is, as an error quotes it, and as `b64enc` leaves it.
fn add_spellings(spellings: &mut BTreeSet<String>, text: &str, public_names: &[String]) {
    for line in text.lines().map(str::trim) {
        if matches!(line, "" | "true" | "false") || public_names.iter().any(|name| name == line) {
            continue;
        }
        spellings.insert(line.to_owned());
        spellings.insert(json::escape(line));
        if line.len() >= MIN_WHOLE_WORD_BYTES {
            spellings.insert(BASE64_STANDARD.encode(line));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_and_secret_data_are_masked_and_the_rest_stays_readable() {
        let mut redactor = Redactor {
            public_names: vec!["shop".to_owned()],
            ..Redactor::default()
        };
        redactor.add_values(&json!({
            "db": {"password": "hunter\"22", "pin": 4711, "tier": "a"},
            "list": ["read"],
            "name": "shop",
        }));
        redactor.add_secret_object(&json!({
            "kind": "Secret",
            "data": {"key": BASE64_STANDARD.encode("generated")},
        }));
        let cases = [
            (
                "a long value within a word",
                "url=db:hunter\"22x",
                "url=db:[redacted]x",
            ),
            (
                "a value as an error quotes it",
                "Invalid value: \"hunter\\\"22\"",
                "Invalid value: \"[redacted]\"",
            ),
            (
                "base64 and a number",
                "got aHVudGVyIjIy and 4711",
                "got [redacted] and [redacted]",
            ),
            (
                "a Secret's data",
                "key generated\n is bad",
                "key [redacted] is bad",
            ),
            (
                "short values and a public name",
                "shop/templates/a.yaml:3: \"a\" is not a ready tier",
                "shop/templates/a.yaml:3: \"[redacted]\" is not a ready tier",
            ),
        ];
        for (case, text, expected) in cases {
            assert_eq!(redactor.redact(text), expected, "{case}");
        }
    }
}
