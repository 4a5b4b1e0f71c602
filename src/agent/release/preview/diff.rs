//! Writes the diff of one object, without what came from Secrets. Nothing here does I/O.

use std::time::Duration;

use serde_json::{Map, Value};
use similar::TextDiff;

use super::public_lines::{PublicLines, unquoted};
use crate::release::kubernetes::ObjectRef;
use crate::release::masking::{MASK, Redactor};

/// After this long, the diff of one object settles for a result that is longer than it need be.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

/// Writes diffs in which secrets are masked.
pub struct MaskedDiff<'a> {
    pub redactor: &'a Redactor,
    /// With `None`, all is public that the redactor does not know.
    pub public: Option<&'a PublicLines>,
}

/// Where in a diff a value stands.
#[derive(Clone, Copy)]
struct ValuePosition {
    /// This is "before" or "after".
    side: &'static str,
    /// Whether it is within the `data` or `stringData` of a Secret, of which nothing is shown.
    is_secret_data: bool,
}

impl MaskedDiff<'_> {
    /// Returns the object's id, with its name masked if that may be secret.
    pub fn title(&self, object: &ObjectRef) -> String {
        let id = object.id();
        let prefix = id.strip_suffix(&object.name).unwrap_or(&id);
        format!("{prefix}{}", self.mask_name(&object.name))
    }

    /// Returns the unified diff of two versions of an object as YAML. An absent object is null.
    pub fn diff(&self, title: &str, old: &Value, new: &Value) -> String {
        if old == new {
            return String::new();
        }
        let header = |object: &Value| if object.is_null() { "/dev/null" } else { title };
        let old_yaml = self.to_masked_yaml(old, new, "before");
        let new_yaml = self.to_masked_yaml(new, old, "after");
        TextDiff::configure()
            .timeout(DIFF_TIMEOUT)
            .diff_lines(&old_yaml, &new_yaml)
            .unified_diff()
            .header(header(old), header(new))
            .to_string()
    }

    fn to_masked_yaml(&self, object: &Value, other_side: &Value, side: &'static str) -> String {
        let Some(fields) = object.as_object() else {
            return String::new();
        };
        let mut shown = Map::new();
        for (key, value) in fields {
            let position = ValuePosition {
                side,
                is_secret_data: object["kind"] == "Secret"
                    && (key == "data" || key == "stringData"),
            };
            let masked = if key == "apiVersion" || key == "kind" {
                value.clone()
            } else {
                self.mask_value(value, &other_side[key], position)
            };
            shown.insert(key.clone(), masked);
        }
        serde_saphyr::to_string(&shown).unwrap_or_default()
    }

    /// Masks `value` at any depth. `other_side` is what the other side has in the same place.
    fn mask_value(&self, value: &Value, other_side: &Value, position: ValuePosition) -> Value {
        match value {
            Value::Object(fields) => {
                let mut shown = Map::new();
                for (index, (key, field)) in fields.iter().enumerate() {
                    let mut shown_key = self.mask_name(key);
                    // A number keeps masked keys apart.
                    if shown_key != *key {
                        shown_key = format!("{shown_key} ({})", index + 1);
                    }
                    shown.insert(
                        shown_key,
                        self.mask_value(field, &other_side[key], position),
                    );
                }
                shown.into()
            }
            Value::Array(items) => items
                .iter()
                .enumerate()
                .map(|(index, item)| self.mask_value(item, &other_side[index], position))
                .collect(),
            Value::Null => Value::Null,
            Value::Bool(_) if !position.is_secret_data => value.clone(),
            _ => self.mask_scalar(value, other_side, position),
        }
    }

    fn mask_scalar(&self, value: &Value, other_side: &Value, position: ValuePosition) -> Value {
        let mask = |value: &Value| {
            if position.is_secret_data {
                MASK.to_owned()
            } else {
                self.mask_text(&unquoted(value))
            }
        };
        let masked = mask(value);
        if masked == unquoted(value) {
            return value.clone();
        }
        // A secret that changes must still show as a change.
        let hides_change =
            value != other_side && !other_side.is_null() && masked == mask(other_side);
        if hides_change {
            format!("{masked} ({})", position.side).into()
        } else {
            masked.into()
        }
    }

    /// Masks a key or an object's name. It stays readable where it merely looks like a secret.
    fn mask_name(&self, name: &str) -> String {
        match self.public {
            Some(public) if !public.contains(name) => self.mask_text(name),
            _ => name.to_owned(),
        }
    }

    fn mask_text(&self, text: &str) -> String {
        let lines: Vec<_> = text.split('\n').map(|line| self.mask_line(line)).collect();
        lines.join("\n")
    }

    /// Masks the known secrets in a line, or all of it if the rest is not public. Its indentation
    /// stays.
    fn mask_line(&self, line: &str) -> String {
        let content = line.trim();
        let masked = self.redactor.hide_secrets(content);
        let is_rest_public = self
            .public
            .is_none_or(|public| public.contains(content) || public.allows_masked(&masked));
        let shown = if is_rest_public { &masked } else { MASK };
        line.replacen(content, shown, 1)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::release::helm::ChartObject;

    fn secret(password: &str) -> Value {
        json!({"kind": "Secret", "stringData": {"password": password, "user": "x"}})
    }

    fn pod(password: &str, replicas: u32) -> Value {
        json!({"kind": "Pod", "url": format!("db://{password}@db"), "replicas": replicas})
    }

    #[test]
    fn a_diff_shows_that_a_secret_changes_and_never_what_it_is() {
        let mut redactor = Redactor::default();
        redactor.add_secret_object(&secret("old-password"));
        redactor.add_secret_object(&secret("new-password"));
        redactor.add_values(&json!({"replicas": 12345}));
        let masked = MaskedDiff {
            redactor: &redactor,
            public: None,
        };

        let mut diff = masked.diff("a", &secret("old-password"), &secret("new-password"));
        diff += &masked.diff("b", &pod("old-password", 1), &pod("new-password", 12345));

        assert!(!diff.contains("-password"), "{diff}");
        assert_eq!(diff.matches("(before)").count(), 2, "{diff}");
        assert_eq!(diff.matches("(after)").count(), 2, "{diff}");
        assert!(diff.contains("+replicas: 12345"), "{diff}");
    }

    /// Makes a ConfigMap that has the password as it is, with spaces, and in capitals as a key.
    fn config_map(password: &str) -> Value {
        let letters: Vec<_> = password.chars().map(String::from).collect();
        let file = format!(
            "port: 80\nurl: db://{password}@db\n  spelt: {}\n",
            letters.join(" ")
        );
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "a"},
            "data": {"file": file, password.to_uppercase(): "x"},
        })
    }

    #[test]
    fn only_lines_that_the_decoy_has_too_are_shown() {
        let mut redactor = Redactor::default();
        redactor.add_secret("hunter");
        let mut decoy_redactor = redactor.clone();
        decoy_redactor.add_secret("ivoufs");
        let decoy = ChartObject::new(&config_map("ivoufs"), &"ns".parse().unwrap()).unwrap();
        let mut public = PublicLines::default();
        public.add_objects(&[decoy], decoy_redactor);
        let masked = MaskedDiff {
            redactor: &redactor,
            public: Some(&public),
        };
        let position = ValuePosition {
            side: "after",
            is_secret_data: false,
        };

        let shown = masked.mask_value(&config_map("hunter")["data"], &Value::Null, position);

        let file = "port: 80\nurl: db://[redacted]@db\n  [redacted]\n";
        assert_eq!(shown, json!({"[redacted] (1)": "x", "file": file}));
    }
}
