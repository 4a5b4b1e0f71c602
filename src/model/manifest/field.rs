//! A value in a manifest, which knows where it stands so that it can report its own mistakes.
//!
//! A method here or in a decoder that returns `None` has already recorded why. The caller goes on
//! with the other fields, so that one run reports every mistake.

use std::collections::{BTreeMap, HashSet};
use std::fmt::{Debug, Display};
use std::str::FromStr;

use serde_json::{Map, Value};
use towline_render::template::{ProfileTemplates, limits};
use towline_render::yaml::{self, Node, NodeContent};

use super::diagnostics::{Diagnostics, Severity};
use crate::text::{one_line, parse_duration};
use crate::{Invalid, is_template};

/// Takes the place of a template when the text around it is validated. It is a valid name.
const NAME_PLACEHOLDER: &str = "x";
/// The same, where only a repository URL is valid.
const URL_PLACEHOLDER: &str = "oci://x.invalid";

/// A YAML value, with its place in its file.
#[derive(Clone)]
pub struct Field<'a> {
    node: &'a Node,
    /// The line of the value's key, which is where a reader looks.
    line: usize,
    /// The path from the top of the document, such as `spec.helmCharts[0].values`.
    path: String,
    diagnostics: &'a Diagnostics,
    /// Whether a template may stand for any text in this value.
    allows_templates: bool,
}

/// Reporting.
impl<'a> Field<'a> {
    /// Wraps a whole document.
    pub fn root(node: &'a Node, diagnostics: &'a Diagnostics) -> Self {
        Self {
            node,
            line: node.line,
            path: String::new(),
            diagnostics,
            allows_templates: false,
        }
    }

    /// Returns `FILE:LINE`.
    pub fn location(&self) -> String {
        format!("{}:{}", self.diagnostics.file(), self.line)
    }

    /// Records an error about this field.
    pub fn report(&self, message: impl Display) {
        self.diagnostics
            .record(Severity::Error, self.line, &self.path, message);
    }

    /// Records an error about this field, and returns `None` for the decoder to pass on.
    pub fn refuse<T>(&self, message: impl Display) -> Option<T> {
        self.report(message);
        None
    }

    /// Returns the value of `result`, or records its error.
    pub fn ok_or_refuse<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        result.map_or_else(|error| self.refuse(error), Some)
    }

    /// Records a warning about this field.
    pub fn warn(&self, message: impl Display) {
        self.diagnostics
            .record(Severity::Warning, self.line, &self.path, message);
    }

    /// Records a diagnostic about one line of the text that this field holds, such as a script.
    pub fn record_in_text(&self, severity: Severity, text_line: usize, message: impl Display) {
        // Only in a `|` or `>` block do the lines of the text match lines of the file.
        if matches!(&self.node.content, NodeContent::Scalar(scalar) if scalar.is_block) {
            let file_line = self.node.line + text_line;
            self.diagnostics
                .record(severity, file_line, &self.path, message);
        } else {
            let message = format!("in its line {text_line}: {message}");
            self.diagnostics
                .record(severity, self.line, &self.path, message);
        }
    }

    fn refuse_type<T>(&self, expected: &str) -> Option<T> {
        let found = self.node.description();
        self.refuse(format!("expected {expected}, found {found}"))
    }
}

/// Looking at a value. These methods record nothing.
impl<'a> Field<'a> {
    /// Returns the YAML node.
    pub fn node(&self) -> &'a Node {
        self.node
    }

    /// Returns whether the value is a YAML sequence.
    pub fn is_list(&self) -> bool {
        matches!(self.node.content, NodeContent::List(_))
    }

    /// Returns the size of the value in bytes, as JSON.
    pub fn json_size(&self) -> usize {
        self.node.to_json().map_or(0, |json| json.to_string().len())
    }

    /// Returns the text under `key`, if this is a map that has any.
    pub fn peek_text(&self, key: &str) -> Option<&'a str> {
        self.node.get(key)?.text()
    }

    /// Follows `path` down through nested maps.
    pub fn descendant(&self, path: &[&str]) -> Option<&'a Node> {
        path.iter().try_fold(self.node, |node, key| node.get(key))
    }
}

/// Reading single values.
impl<'a> Field<'a> {
    /// Reads a scalar as it is written, so `1.10` stays `1.10` and `no` stays `no`.
    pub fn text(&self) -> Option<&'a str> {
        self.node.text().or_else(|| self.refuse_type("text"))
    }

    /// Reads text, and parses it. Where a template is allowed and found, it returns a placeholder,
    /// which the caller must replace or discard.
    pub fn parse<T: FromStr<Err: Display>>(&self) -> Option<T> {
        if self.accept_template() {
            return NAME_PLACEHOLDER
                .parse()
                .or_else(|_| URL_PLACEHOLDER.parse())
                .ok();
        }
        self.ok_or_refuse(self.text()?.parse())
    }

    /// Reads text that either parses as `T` or is an allowed template, and returns it as written.
    pub fn validated_text<T: FromStr<Err: Display>>(&self) -> Option<String> {
        self.parse::<T>()?;
        self.text().map(str::to_owned)
    }

    /// Reads any value as JSON.
    pub fn json(&self) -> Option<Value> {
        self.ok_or_refuse(self.node.to_json().map_err(|error| error.problem))
    }

    /// Reads a boolean. A quoted one is refused.
    pub fn boolean(&self) -> Option<bool> {
        match self.node.to_json() {
            Ok(Value::Bool(boolean)) => Some(boolean),
            _ => self.refuse("expected true or false, without quotes"),
        }
    }

    /// Reads a whole number that is at least `minimum`.
    pub fn integer(&self, minimum: u32) -> Option<u32> {
        match self.text()?.parse() {
            Ok(number) if number >= minimum => Some(number),
            _ => self.refuse(format!("expected a whole number, {minimum} or more")),
        }
    }

    /// Reads a Go duration of at least `minimum_seconds`, and returns it as written.
    pub fn duration(&self, minimum_seconds: u64) -> Option<String> {
        let text = self.text()?;
        let duration = self.ok_or_refuse(parse_duration(text))?;
        if duration.as_secs() < minimum_seconds {
            return self.refuse(format!("it must be at least {minimum_seconds}s"));
        }
        Some(text.to_owned())
    }

    /// Reads one of the words in `choices`, and returns the value that goes with it.
    pub fn one_of<T: Clone>(&self, choices: &[(impl AsRef<str>, T)]) -> Option<T> {
        let text = self.text()?;
        if let Some((_, value)) = choices.iter().find(|(word, _)| word.as_ref() == text) {
            return Some(value.clone());
        }
        let words: Vec<_> = choices.iter().map(|(word, _)| word.as_ref()).collect();
        self.refuse(format!(
            "{:?} is not supported; use {}",
            one_line(text, 80),
            words.join(" or ")
        ))
    }

    /// Reads one of an enum's `variants`, which a manifest spells as Rust does.
    pub fn variant<T: Copy + Debug>(&self, variants: &[T]) -> Option<T> {
        let choices: Vec<_> = variants
            .iter()
            .map(|variant| (format!("{variant:?}"), *variant))
            .collect();
        self.one_of(&choices)
    }

    /// Parses a YAML mapping that this field holds as `text`, within the budget of the file.
    pub fn parse_embedded_yaml(&self, text: &str) -> Result<Map<String, Value>, yaml::Error> {
        yaml::parse_mapping(text, &mut self.diagnostics.yaml_budget.borrow_mut())
    }
}

/// Reading lists and maps.
impl<'a> Field<'a> {
    /// Reads a list. Any other value is refused, and gives no items.
    pub fn items(&self) -> Vec<Field<'a>> {
        let NodeContent::List(items) = &self.node.content else {
            return self.refuse_type("a list").unwrap_or_default();
        };
        items
            .iter()
            .enumerate()
            .map(|(index, node)| Self {
                node,
                line: node.line,
                path: format!("{}[{index}]", self.path),
                ..*self
            })
            .collect()
    }

    /// Reads a map whose keys are data, rather than field names. A repeated key is refused.
    pub fn entries(&self) -> Option<Vec<(&'a str, Field<'a>)>> {
        let NodeContent::Map(nodes) = &self.node.content else {
            return self.refuse_type("a map");
        };

        let mut entries = Vec::new();
        let mut seen_keys = HashSet::new();
        for (key_node, value_node) in nodes {
            let key = key_node.text().unwrap_or_default();
            let field = Self {
                node: value_node,
                line: key_node.line,
                path: self.path_to(key),
                ..*self
            };
            if seen_keys.insert(key) {
                entries.push((key, field));
            } else {
                field.report("this key is given twice; is a `---` or a `-` missing?");
            }
        }
        Some(entries)
    }

    fn path_to(&self, key: &str) -> String {
        let key = one_line(key, 80);
        if self.path.is_empty() {
            key
        } else {
            format!("{}.{key}", self.path)
        }
    }

    /// Reads a map of strings, such as labels. `check` validates each key and value, and an entry
    /// that it refuses is left out.
    pub fn string_map(
        &self,
        check: impl Fn(&str, &str) -> Result<(), Invalid>,
    ) -> BTreeMap<String, String> {
        let mut map = BTreeMap::new();
        for (key, field) in self.entries().unwrap_or_default() {
            let Some(value) = field.text() else {
                continue;
            };
            let value_to_check = if field.accept_template() {
                NAME_PLACEHOLDER
            } else {
                value
            };
            match check(key, value_to_check) {
                Ok(()) => _ = map.insert(key.to_owned(), value.to_owned()),
                Err(error) => field.report(error),
            }
        }
        map
    }
}

/// Templates.
impl Field<'_> {
    /// Returns the same field, with templates allowed in it and in everything below it.
    pub fn allowing_templates(&self) -> Self {
        Self {
            allows_templates: true,
            ..self.clone()
        }
    }

    /// Returns whether the value is a template, in a place where one is allowed. If it is, its
    /// syntax is checked too.
    pub fn accept_template(&self) -> bool {
        match self.node.text() {
            Some(text) if self.allows_templates && is_template(text) => {
                self.check_template_syntax(text);
                true
            }
            _ => false,
        }
    }

    /// Records an error if `text`, which this field holds, does not parse as a profile's template.
    pub fn check_template_syntax(&self, text: &str) {
        let text = text.to_owned();
        let parsed = limits::confine(move || ProfileTemplates::default().parse(&text)).flatten();
        if let Err(error) = parsed {
            let line = error.line().unwrap_or(1);
            let message = format!("in the template: {}", one_line(error.message(), 300));
            self.record_in_text(Severity::Error, line, message);
        }
    }
}
