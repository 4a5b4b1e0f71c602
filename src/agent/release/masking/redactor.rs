//! Takes values and Secret data out of text that charts, controllers and the API server wrote.

use std::collections::BTreeSet;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use towline_model::text::one_line;
use towline_model::{MAX_MESSAGE_BYTES, Release, Sensitive};
use towline_render::yaml;

use super::Masks;

pub(super) const MASK: &str = "[redacted]";
/// A shorter value is masked only where it is a whole word, or it would shred every message.
pub(super) const MASKED_ANYWHERE: usize = 8;
/// A shorter one is masked only in quotes.
pub(super) const MASKED_AS_WORD: usize = 4;

#[derive(Default, Clone)]
pub struct Redactor {
    /// From Secrets. Not even a diff shows these.
    secrets: BTreeSet<String>,
    values: BTreeSet<String>,
    /// What the chart has made of Secrets.
    masks: Masks,
    /// Names that every status shows anyway.
    public: Vec<String>,
}

impl Redactor {
    pub fn for_release(release: &Release) -> Self {
        let public = vec![
            release.key.name.to_string(),
            release.key.namespace.to_string(),
            release.chart.name.clone(),
        ];
        let mut redactor = Self {
            public,
            ..Self::default()
        };
        redactor.add_secrets_of(release);
        let values = yaml::parse_mapping(release.values.expose(), &mut yaml::Budget::default());
        redactor.add_values(&values.unwrap_or_default().into());
        redactor
    }

    pub fn add_secrets_of(&mut self, release: &Release) {
        release
            .secrets
            .iter()
            .flat_map(Sensitive::expose)
            .for_each(|text| self.add(text, true));
        self.masks.has_site_data |= !release.site_values.is_empty();
    }

    pub fn masks(&self) -> &Masks {
        &self.masks
    }

    pub fn masks_mut(&mut self) -> &mut Masks {
        &mut self.masks
    }

    pub(super) fn add_values(&mut self, value: &Value) {
        leaves(value).iter().for_each(|text| self.add(text, false));
    }

    /// A chart can make secrets of its own.
    pub(super) fn add_secret(&mut self, object: &Value) {
        if object["kind"] != "Secret" {
            return;
        }
        [&object["stringData"], &object["data"]]
            .into_iter()
            .flat_map(leaves)
            .for_each(|text| self.add(&text, true));
        for encoded in object["data"]
            .as_object()
            .into_iter()
            .flat_map(|data| data.values())
            .filter_map(Value::as_str)
        {
            self.add(
                &String::from_utf8_lossy(&BASE64_STANDARD.decode(encoded).unwrap_or_default()),
                true,
            );
        }
    }

    pub(super) fn add(&mut self, text: &str, is_secret: bool) {
        let known = if is_secret {
            &mut self.secrets
        } else {
            &mut self.values
        };
        let is_plain = |line: &str| {
            ["", "true", "false"].contains(&line) || self.public.iter().any(|name| name == line)
        };
        for line in text.lines().map(str::trim).filter(|line| !is_plain(line)) {
            // As it is, as an error quotes it, and as `b64enc` leaves it.
            let quoted = Value::from(line).to_string();
            known.extend([line.to_owned(), quoted[1..quoted.len() - 1].to_owned()]);
            known.extend((line.len() >= MASKED_AS_WORD).then(|| BASE64_STANDARD.encode(line)));
        }
    }

    /// Also makes it one line of bounded length.
    pub fn clean(&self, text: &str) -> String {
        self.clean_with(text, &self.masks)
    }

    /// With the masks from a ledger in place of its own.
    pub fn clean_with(&self, text: &str, masks: &Masks) -> String {
        // Far more is searched than is kept, so that the cut cannot leave the start of a secret behind.
        let text = &text[..text.floor_char_boundary(64 * MAX_MESSAGE_BYTES)];
        let mut hidden = hidden_bytes(text, self.secrets.iter());
        masks.hide(text, &mut hidden);
        for found in self
            .values
            .iter()
            .flat_map(|value| occurrences(text, value))
        {
            hidden[found].fill(true);
        }
        one_line(&replace_hidden(text, &hidden), MAX_MESSAGE_BYTES)
    }

    /// For one value of an object, which a short secret may be the whole of.
    pub(super) fn mask_secrets(&self, text: &str) -> String {
        if self.secrets.contains(text) {
            return MASK.to_owned();
        }
        replace_hidden(text, &hidden_bytes(text, self.secrets.iter()))
    }
}

pub(super) fn leaves(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Number(number) => vec![number.to_string()],
        Value::Array(items) => items.iter().flat_map(leaves).collect(),
        Value::Object(entries) => entries.values().flat_map(leaves).collect(),
        Value::Null | Value::Bool(_) => Vec::new(),
    }
}

/// Where `secret` stands in `text`, by the rules for its length.
pub(super) fn occurrences<'a>(
    text: &'a str,
    secret: &'a str,
) -> impl Iterator<Item = Range<usize>> + 'a {
    text.match_indices(secret)
        .map(|(start, found)| start..start + found.len())
        .filter(|found| {
            let sides = [
                text[..found.start].chars().next_back(),
                text[found.end..].chars().next(),
            ];
            let is_word = !sides.iter().flatten().any(|side| side.is_alphanumeric());
            let is_quoted = sides
                .iter()
                .all(|side| side.is_some_and(|side| "\"'".contains(side)));
            found.len() >= MASKED_ANYWHERE
                || (is_word && found.len() >= MASKED_AS_WORD)
                || is_quoted
        })
}

fn hidden_bytes<'a>(text: &str, secrets: impl Iterator<Item = &'a String>) -> Vec<bool> {
    let mut hidden = vec![false; text.len()];
    for secret in secrets {
        occurrences(text, secret).for_each(|found| hidden[found].fill(true));
    }
    hidden
}

/// Puts one mask in the place of each run of hidden bytes.
pub(super) fn replace_hidden(text: &str, hidden: &[bool]) -> String {
    let mut cleaned = String::new();
    for (offset, character) in text.char_indices() {
        match hidden[offset] {
            false => cleaned.push(character),
            true if offset == 0 || !hidden[offset - 1] => cleaned.push_str(MASK),
            true => {}
        }
    }
    cleaned
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_and_secret_data_are_masked_and_the_rest_stays_readable() {
        let mut redactor = Redactor {
            public: vec!["shop".to_owned()],
            ..Redactor::default()
        };
        redactor.add_values(
            &json!({"db": {"password": "hunter\"22", "pin": 4711, "tier": "a"}, "list": ["read"], "name": "shop"}),
        );
        redactor.add_secret(
            &json!({"kind": "Secret", "data": {"key": BASE64_STANDARD.encode("generated")}}),
        );
        for (text, cleaned) in [
            ("url=db:hunter\"22x", "url=db:[redacted]x"),
            (
                "Invalid value: \"hunter\\\"22\"",
                "Invalid value: \"[redacted]\"",
            ),
            ("got aHVudGVyIjIy and 4711", "got [redacted] and [redacted]"),
            ("key generated\n is bad", "key [redacted] is bad"),
            (
                "shop/templates/a.yaml:3: \"a\" is not a ready tier",
                "shop/templates/a.yaml:3: \"[redacted]\" is not a ready tier",
            ),
        ] {
            assert_eq!(redactor.clean(text), cleaned);
        }
    }
}
