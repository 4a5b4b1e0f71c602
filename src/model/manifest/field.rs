//! Walks a document while remembering where each value stands, and which keys nobody asked for.
//!
//! A method that returns `None` has already recorded why, so decoding goes on and one run reports every mistake.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::str::FromStr;

use serde_json::Value;
use towline_render::template::{ProfileTemplates, limits};
use towline_render::yaml::{self, Content, Node};

use super::Problem;
use super::findings::{Diagnostics, MAX_FINDINGS};
use crate::is_template;
use crate::text::{one_line, parse_duration};

const MAX_ITEMS: usize = 1_000;

#[derive(Clone)]
pub struct Field<'a> {
    node: &'a Node,
    /// The line of its key, which is where a reader looks.
    line: usize,
    path: String,
    findings: &'a Diagnostics,
    /// Whether a template may stand for any text in it.
    takes_templates: bool,
}

impl<'a> Field<'a> {
    pub fn root(node: &'a Node, findings: &'a Diagnostics) -> Self {
        Self {
            node,
            line: node.line,
            path: String::new(),
            findings,
            takes_templates: false,
        }
    }

    fn child(&self, key: &Node, node: &'a Node) -> Self {
        let name = one_line(key.text().unwrap_or_default(), 80);
        let path = if self.path.is_empty() {
            name
        } else {
            format!("{}.{name}", self.path)
        };
        Self {
            node,
            line: key.line,
            path,
            ..*self
        }
    }

    pub fn place(&self) -> String {
        format!("{}:{}", self.findings.file, self.line)
    }

    pub fn refuse<T>(&self, message: impl Display) -> Option<T> {
        self.findings.refuse(self.line, &self.path, message);
        None
    }

    /// Refuses a line of the text that this field holds.
    pub fn refuse_within<T>(&self, line: usize, message: impl Display) -> Option<T> {
        self.record_within(&self.findings.problems, line, message);
        None
    }

    pub fn warn_within(&self, line: usize, message: impl Display) {
        self.record_within(&self.findings.warnings, line, message);
    }

    fn record_within(&self, list: &RefCell<Vec<Problem>>, line: usize, message: impl Display) {
        match &self.node.content {
            Content::Scalar(scalar) if scalar.block => {
                self.findings
                    .record(list, self.node.line + line, &self.path, message)
            }
            _ => self.findings.record(
                list,
                self.line,
                &self.path,
                format!("in its line {line}: {message}"),
            ),
        }
    }

    pub fn warn(&self, message: impl Display) {
        self.findings
            .record(&self.findings.warnings, self.line, &self.path, message);
    }

    pub fn check<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        result.map_or_else(|error| self.refuse(error), Some)
    }

    fn mistyped<T>(&self, expected: &str) -> Option<T> {
        self.refuse(format!(
            "expected {expected}, found {}",
            self.node.description()
        ))
    }

    pub fn is_null(&self) -> bool {
        self.node.is_null()
    }

    pub fn is_text(&self) -> bool {
        self.node.text().is_some()
    }

    /// In bytes, as JSON.
    pub fn size(&self) -> usize {
        self.node.to_json().map_or(0, |json| json.to_string().len())
    }

    pub fn has(&self, key: &str) -> bool {
        self.node.get(key).is_some()
    }

    pub fn peek(&self, key: &str) -> Option<&'a str> {
        self.node.get(key)?.text()
    }

    pub fn text(&self) -> Option<&'a str> {
        self.node.text().or_else(|| self.mistyped("text"))
    }

    pub fn with_templates(&self) -> Self {
        Self {
            takes_templates: true,
            ..self.clone()
        }
    }

    /// Whether it is a template where one may stand. It also checks its syntax.
    pub fn is_template(&self) -> bool {
        let text = self
            .node
            .text()
            .filter(|text| self.takes_templates && is_template(text));
        text.inspect(|text| self.check_template(text)).is_some()
    }

    pub fn check_template(&self, text: &str) {
        let text = text.to_owned();
        if let Err(error) =
            limits::confine(move || ProfileTemplates::default().parse(&text)).flatten()
        {
            let line = error
                .to_string()
                .split("template:")
                .nth(1)
                .and_then(|rest| rest.split(':').next()?.parse().ok());
            self.refuse_within::<()>(
                line.unwrap_or(1),
                format!("in the template: {}", one_line(error.message(), 300)),
            );
        }
    }

    /// For a template it gives a stand-in, which [`Field::restore_templates`] replaces.
    pub fn parse<T: FromStr<Err: Display>>(&self) -> Option<T> {
        if self.is_template() {
            return ["x", "oci://x.invalid"]
                .iter()
                .find_map(|text| text.parse().ok());
        }
        self.check(self.text()?.parse())
    }

    /// `decoded` is what this field decodes to, as JSON.
    pub fn restore_templates(&self, decoded: &mut Value) {
        fn restore(node: &Node, decoded: &mut Value) {
            match (node.text(), decoded) {
                (Some(text), decoded) if is_template(text) => *decoded = text.into(),
                (_, Value::Object(fields)) => fields
                    .iter_mut()
                    .for_each(|(key, field)| _ = node.get(key).map(|node| restore(node, field))),
                _ => {}
            }
        }
        restore(self.node, decoded);
    }

    /// Text that `T` would take, or a template for it.
    pub fn name_of<T: FromStr<Err: Display>>(&self) -> Option<String> {
        self.parse::<T>().and(self.text()).map(str::to_owned)
    }

    pub fn json(&self) -> Option<Value> {
        self.check(self.node.to_json().map_err(|error| error.problem))
    }

    pub fn count(&self, least: u32) -> Option<u32> {
        let number = self.text()?.parse().ok().filter(|number| *number >= least);
        number.or_else(|| self.refuse(format!("expected a whole number, {least} or more")))
    }

    /// As it is written. It must be at least `least` seconds.
    pub fn duration(&self, least: u64) -> Option<String> {
        let text = self.text()?;
        if self.check(parse_duration(text))?.as_secs() < least {
            return self.refuse(format!("it must be at least {least}s"));
        }
        Some(text.to_owned())
    }

    /// One of `choices`, which are written as they are named.
    pub fn variant<T: Clone + std::fmt::Debug>(&self, choices: &[T]) -> Option<T> {
        let names = Vec::from_iter(choices.iter().map(|choice| format!("{choice:?}")));
        self.one_of(&Vec::from_iter(
            names
                .iter()
                .map(String::as_str)
                .zip(choices.iter().cloned()),
        ))
    }

    /// Decodes it as a map, with `read`.
    pub fn decode<T>(&self, read: impl FnOnce(&mut Fields<'a>) -> Option<T>) -> Option<T> {
        let mut fields = self.map()?;
        let value = read(&mut fields);
        fields.finish();
        value
    }

    pub fn at(&self, path: &[&str]) -> Option<&'a Node> {
        path.iter().try_fold(self.node, |node, key| node.get(key))
    }

    /// Parses YAML that this field holds as text.
    pub fn parse_yaml(&self, text: &str) -> Result<serde_json::Map<String, Value>, yaml::Error> {
        yaml::parse_mapping(text, &mut self.findings.budget.borrow_mut())
    }

    pub fn one_of<T: Clone>(&self, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text()?;
        let names = || {
            choices
                .iter()
                .map(|(name, _)| *name)
                .collect::<Vec<_>>()
                .join(" or ")
        };
        let chosen = choices
            .iter()
            .find(|(name, _)| *name == text)
            .map(|(_, choice)| choice.clone());
        chosen.or_else(|| {
            self.refuse(format!(
                "{:?} is not supported; use {}",
                one_line(text, 80),
                names()
            ))
        })
    }

    pub fn boolean(&self) -> Option<bool> {
        self.node
            .to_json()
            .ok()
            .and_then(|value| value.as_bool())
            .or_else(|| self.refuse("expected true or false, without quotes"))
    }

    pub fn as_list(&self) -> Option<Vec<Field<'a>>> {
        let Content::List(items) = &self.node.content else {
            return None;
        };
        let item = |(index, node): (usize, &'a Node)| Self {
            node,
            line: node.line,
            path: format!("{}[{index}]", self.path),
            ..*self
        };
        Some(items.iter().enumerate().map(item).collect())
    }

    pub fn list(&self) -> Vec<Field<'a>> {
        self.as_list()
            .or_else(|| self.mistyped("a list"))
            .unwrap_or_default()
    }

    /// A map whose keys are data.
    pub fn entries(&self) -> Option<Vec<(&'a str, Field<'a>)>> {
        let Content::Map(entries) = &self.node.content else {
            return self.mistyped("a map");
        };
        let mut seen = HashSet::new();
        let entry = |(key, node): &'a (Node, Node)| {
            let name = key.text().unwrap_or_default();
            let field = self.child(key, node);
            if seen.insert(name) {
                Some((name, field))
            } else {
                field.refuse("this key is given twice; is a `---` or a `-` missing?")
            }
        };
        Some(entries.iter().filter_map(entry).collect())
    }

    pub fn string_map(
        &self,
        check: impl Fn(&str, &str) -> Result<(), crate::Invalid>,
    ) -> BTreeMap<String, String> {
        let entry = |(key, field): (&str, Field)| {
            let value = field.text()?;
            field.check(check(key, if field.is_template() { "x" } else { value }))?;
            Some((key.to_owned(), value.to_owned()))
        };
        self.entries()
            .into_iter()
            .flatten()
            .filter_map(entry)
            .collect()
    }

    /// A map whose keys are field names. Call `finish` on it.
    pub fn map(&self) -> Option<Fields<'a>> {
        Some(Fields {
            left: self.entries()?,
            known: Vec::new(),
            parent: self.clone(),
        })
    }
}

pub struct Fields<'a> {
    parent: Field<'a>,
    left: Vec<(&'a str, Field<'a>)>,
    known: Vec<&'static str>,
}

impl<'a> Fields<'a> {
    pub fn take_even_null(&mut self, name: &'static str) -> Option<Field<'a>> {
        self.known.push(name);
        let index = self.left.iter().position(|(key, _)| *key == name)?;
        Some(self.left.remove(index).1)
    }

    /// As in Kubernetes, null is the same as absent.
    pub fn take(&mut self, name: &'static str) -> Option<Field<'a>> {
        self.take_even_null(name).filter(|field| !field.is_null())
    }

    pub fn require(&mut self, name: &'static str) -> Option<Field<'a>> {
        self.take(name)
            .or_else(|| self.refuse(format!("the field `{name}` is missing")))
    }

    /// Refuses the map as a whole.
    pub fn refuse<T>(&self, message: impl Display) -> Option<T> {
        self.parent.refuse(message)
    }

    pub fn flag(&mut self, name: &'static str) -> bool {
        self.take(name)
            .and_then(|field| field.boolean())
            .unwrap_or(false)
    }

    /// Decodes an optional map with `read`.
    pub fn nested<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&mut Fields<'a>) -> Option<T>,
    ) -> Option<T> {
        self.take(name)?.decode(read)
    }

    /// Decodes an optional list of maps with `read`.
    pub fn each<T>(
        &mut self,
        name: &'static str,
        read: impl Fn(&mut Fields<'a>) -> Option<T>,
    ) -> Vec<T> {
        let Some(field) = self.take(name) else {
            return Vec::new();
        };
        match field.list() {
            items if items.len() > MAX_ITEMS => field
                .refuse(format!("there are more than the limit of {MAX_ITEMS}"))
                .unwrap_or_default(),
            items => items.iter().filter_map(|item| item.decode(&read)).collect(),
        }
    }

    /// Empty if it is absent.
    pub fn text(&mut self, name: &'static str) -> String {
        self.take(name)
            .and_then(|field| field.text())
            .unwrap_or_default()
            .to_owned()
    }

    /// The same, for text that `T` must take.
    pub fn name_of<T: FromStr<Err: Display>>(&mut self, name: &'static str) -> String {
        self.take(name)
            .filter(|field| field.node.text() != Some(""))
            .and_then(|field| field.name_of::<T>())
            .unwrap_or_default()
    }

    pub fn with_templates(&mut self, names: &[&str]) {
        self.left
            .iter_mut()
            .filter(|(key, _)| names.contains(key))
            .for_each(|(_, field)| field.takes_templates = true);
    }

    pub fn warn(&self, message: impl Display) {
        self.parent.warn(message);
    }

    pub fn ignore(&mut self, names: &[&'static str]) {
        names.iter().for_each(|name| _ = self.take(name));
    }

    /// Refuses a field that towline does not carry out, unless it is false, zero or empty and so asks for nothing.
    pub fn unsupported(&mut self, name: &'static str, instead: &str) {
        if let Some(field) = self.take(name).filter(|field| {
            !field
                .node
                .to_json()
                .is_ok_and(|value| asks_for_nothing(&value))
        }) {
            field.refuse::<()>(format!("this field is not supported; {instead}"));
        }
    }

    pub fn finish(self) {
        for (key, field) in self.left.iter().take(MAX_FINDINGS) {
            let key = one_line(key, 80).to_lowercase();
            let distances = self.known.iter().map(|name| {
                (
                    strsim::damerau_levenshtein(&key, &name.to_lowercase()),
                    name,
                )
            });
            match distances
                .min()
                .filter(|(distance, name)| *distance <= 1 + name.len() / 6)
            {
                Some((_, name)) => {
                    field.refuse::<()>(format!("unknown field; did you mean `{name}`?"))
                }
                None => field.refuse("unknown field"),
            };
        }
    }
}

fn asks_for_nothing(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(set) => !set,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
    }
}
