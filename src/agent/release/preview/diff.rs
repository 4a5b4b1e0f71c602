//! The diff of one object, without what came from Secrets. No I/O.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::{Map, Value};
use towline_model::Release;

use super::Redactor;
use super::masks::each_word;
use super::object::Object;
use super::provenance::PublicWords;
use super::redact::MASK;

/// The lines of keys and values that are known not to have come from a Secret.
#[derive(Default)]
pub(super) struct PublicLines {
    lines: HashSet<String>,
    /// For a chart that could not be rendered with decoys. A line that has no other words is public too.
    pub words: PublicWords,
}

fn plain(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

impl PublicLines {
    pub fn add_names(&mut self, release: &Release) {
        self.words.add(&format!(
            "{} {} {}",
            release.key, release.chart.name, release.chart.version
        ));
        let names = release
            .resources()
            .into_keys()
            .chain([release.key.to_string()]);
        for id in names {
            self.lines.extend(id.split([' ', '/']).map(str::to_owned));
        }
    }

    /// `objects` were rendered with decoys, which `redactor` knows. A line that holds a secret as it was given is public
    /// around its mask.
    pub fn add_objects(&mut self, objects: &[Object], mut redactor: Redactor) {
        let values = Vec::from_iter(objects.iter().map(Object::value));
        values.iter().for_each(|value| redactor.add_secret(value));
        let mut pending = Vec::from_iter(&values);
        while let Some(value) = pending.pop() {
            match value {
                Value::Array(items) => pending.extend(items),
                Value::Object(fields) => {
                    fields.keys().for_each(|key| self.add_text(key, &redactor));
                    pending.extend(fields.values());
                }
                leaf => self.add_text(&plain(leaf), &redactor),
            }
        }
    }

    fn add_text(&mut self, text: &str, redactor: &Redactor) {
        for line in text.split('\n').map(str::trim) {
            if self.lines.insert(line.to_owned()) {
                self.lines.insert(redactor.mask_secrets(line));
            }
        }
    }

    fn allows(&self, line: &str) -> bool {
        let mut has_words = false;
        each_word(line, |_| has_words = true);
        line.is_empty()
            || self.lines.contains(line)
            || (has_words && self.words.covers(&line.replace(MASK, " ")))
    }
}

pub(super) struct Masking<'a> {
    pub redactor: &'a Redactor,
    /// `None` if all is public that the redactor does not know.
    pub public: Option<&'a PublicLines>,
}

/// One side of a diff, at one place in an object.
#[derive(Clone, Copy)]
struct Side {
    name: &'static str,
    is_secret_data: bool,
}

impl Masking<'_> {
    /// `name` is the object's, with which the title ends.
    pub fn title(&self, title: &str, name: &str) -> String {
        format!(
            "{}{}",
            title.strip_suffix(name).unwrap_or(title),
            self.name(name)
        )
    }

    /// An object that is absent is null.
    pub fn diff(&self, title: &str, [old, new]: [Value; 2]) -> String {
        if old == new {
            return String::new();
        }
        let heading = |object: &Value| if object.is_null() { "/dev/null" } else { title };
        let before = self.object_text(&old, &new, "before");
        let after = self.object_text(&new, &old, "after");
        let lines = similar::TextDiff::configure()
            .timeout(Duration::from_secs(1))
            .diff_lines(&before, &after);
        lines
            .unified_diff()
            .header(heading(&old), heading(&new))
            .to_string()
    }

    fn object_text(&self, object: &Value, other: &Value, name: &'static str) -> String {
        let Some(fields) = object.as_object() else {
            return String::new();
        };
        let mut shown = Map::new();
        for (field, value) in fields {
            let is_secret_data =
                object["kind"] == "Secret" && ["data", "stringData"].contains(&field.as_str());
            let is_type = ["apiVersion", "kind"].contains(&field.as_str());
            let side = Side {
                name,
                is_secret_data,
            };
            shown.insert(
                field.clone(),
                if is_type {
                    value.clone()
                } else {
                    self.value(value, &other[field], side)
                },
            );
        }
        serde_saphyr::to_string(&shown).unwrap_or_default()
    }

    /// `other` is the same place on the other side. A secret that changes must still show as a change.
    fn value(&self, value: &Value, other: &Value, side: Side) -> Value {
        let mask = |value: &Value| {
            if side.is_secret_data {
                MASK.to_owned()
            } else {
                self.text(&plain(value))
            }
        };
        match value {
            Value::Object(fields) => {
                let mut shown = Map::new();
                for (index, (key, field)) in fields.iter().enumerate() {
                    let name = self.name(key);
                    let name = if name == *key {
                        name
                    } else {
                        format!("{name} ({})", index + 1)
                    };
                    shown.insert(name, self.value(field, &other[key], side));
                }
                shown.into()
            }
            Value::Array(items) => items
                .iter()
                .enumerate()
                .map(|(at, item)| self.value(item, &other[at], side))
                .collect(),
            Value::Null => Value::Null,
            Value::Bool(_) if !side.is_secret_data => value.clone(),
            _ if mask(value) == plain(value) => value.clone(),
            _ if value != other && !other.is_null() && mask(value) == mask(other) => {
                format!("{} ({})", mask(value), side.name).into()
            }
            _ => mask(value).into(),
        }
    }

    /// A key or an object's name stays readable where it merely looks like a secret.
    fn name(&self, name: &str) -> String {
        if self.public.is_none_or(|public| public.lines.contains(name)) {
            name.to_owned()
        } else {
            self.text(name)
        }
    }

    fn text(&self, text: &str) -> String {
        let mask_line = |line: &str| {
            let content = line.trim();
            let masked = self.redactor.mask_secrets(content);
            let is_public = self
                .public
                .is_none_or(|public| public.lines.contains(content) || public.allows(&masked));
            line.replacen(content, if is_public { &masked } else { MASK }, 1)
        };
        Vec::from_iter(text.split('\n').map(mask_line)).join("\n")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_diff_shows_that_a_secret_changes_and_never_what_it_is() {
        let secret =
            |password| json!({"kind": "Secret", "stringData": {"password": password, "user": "x"}});
        let pod = |password, replicas| json!({"kind": "Pod", "url": format!("db://{password}@db"), "replicas": replicas});
        let mut redactor = Redactor::default();
        ["old-password", "new-password"]
            .into_iter()
            .for_each(|password| redactor.add_secret(&secret(password)));
        redactor.add_values(&json!({"replicas": 12345}));
        let masking = Masking {
            redactor: &redactor,
            public: None,
        };
        let diff = masking.diff("a", [secret("old-password"), secret("new-password")])
            + &masking.diff("b", [pod("old-password", 1), pod("new-password", 12345)]);
        assert!(!diff.contains("-password"), "{diff}");
        assert_eq!(
            (
                diff.matches("(before)").count(),
                diff.matches("(after)").count()
            ),
            (2, 2),
            "{diff}"
        );
        assert!(diff.contains("+replicas: 12345"), "{diff}");
    }

    #[test]
    fn only_lines_that_the_decoy_has_too_are_shown() {
        let config = |password: &str| {
            let spaced = Vec::from_iter(password.chars().map(String::from)).join(" ");
            let file = format!("port: 80\nurl: db://{password}@db\n  spelt: {spaced}\n");
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"file": file, password.to_uppercase(): "x"}})
        };
        let mut redactor = Redactor::default();
        redactor.add("hunter", true);
        let mut with_decoy = redactor.clone();
        with_decoy.add("ivoufs", true);
        let mut public = PublicLines::default();
        public.add_objects(
            &[Object::new(&config("ivoufs"), &"ns".parse().unwrap()).unwrap()],
            with_decoy,
        );
        let masking = Masking {
            redactor: &redactor,
            public: Some(&public),
        };
        assert_eq!(
            masking.value(
                &config("hunter")["data"],
                &Value::Null,
                Side {
                    name: "after",
                    is_secret_data: false
                }
            ),
            json!({"[redacted] (1)": "x", "file": "port: 80\nurl: db://[redacted]@db\n  [redacted]\n"})
        );
    }
}
