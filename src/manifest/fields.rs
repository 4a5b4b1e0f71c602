//! Walks a document while remembering where each value stands, and which keys nobody asked for.
//!
//! A method that returns `None` has already recorded why, so decoding goes on and one run reports every mistake.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::str::FromStr;

use serde_json::Value;

use super::Problem;
use crate::model::text::one_line;
use crate::yaml::{self, Content, Node};

/// Past this, a file is simply the wrong file, and further findings only cost memory.
const MAX_FINDINGS: usize = 1_000;

/// The problems and warnings of one file.
pub struct Findings {
    file: String,
    problems: RefCell<Vec<Problem>>,
    warnings: RefCell<Vec<Problem>>,
    /// For the file, and for all the values in it.
    pub budget: RefCell<yaml::Budget>,
}

impl Findings {
    pub fn new(file: &str) -> Self {
        Self {
            file: one_line(file, 300),
            problems: RefCell::default(),
            warnings: RefCell::default(),
            budget: RefCell::default(),
        }
    }

    pub fn refuse(&self, line: usize, field: &str, message: impl Display) {
        self.record(&self.problems, line, field, message);
    }

    fn record(&self, list: &RefCell<Vec<Problem>>, line: usize, field: &str, message: impl Display) {
        let mut list = list.borrow_mut();
        if list.len() < MAX_FINDINGS {
            list.push(Problem { file: self.file.clone(), line, field: field.to_owned(), message: message.to_string() });
        }
    }

    pub fn drain_into(self, problems: &mut Vec<Problem>, warnings: &mut Vec<Problem>) {
        let mut found = self.problems.into_inner();
        found.sort_by_key(|problem| problem.line);
        problems.extend(found);
        warnings.extend(self.warnings.into_inner());
    }
}

#[derive(Clone)]
pub struct Field<'a> {
    node: &'a Node,
    /// The line of its key, which is where a reader looks.
    line: usize,
    path: String,
    findings: &'a Findings,
}

impl<'a> Field<'a> {
    pub fn root(node: &'a Node, findings: &'a Findings) -> Self {
        Self { node, line: node.line, path: String::new(), findings }
    }

    fn child(&self, key: &Node, node: &'a Node) -> Self {
        let name = one_line(key.text().unwrap_or_default(), 80);
        let path = if self.path.is_empty() { name } else { format!("{}.{name}", self.path) };
        Self { node, line: key.line, path, findings: self.findings }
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
                self.findings.record(list, self.node.line + line, &self.path, message)
            }
            _ => self.findings.record(list, self.line, &self.path, format!("in its line {line}: {message}")),
        }
    }

    pub fn warn(&self, message: impl Display) {
        self.findings.record(&self.findings.warnings, self.line, &self.path, message);
    }

    pub fn check<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        result.map_or_else(|error| self.refuse(error), Some)
    }

    fn mistyped<T>(&self, expected: &str) -> Option<T> {
        self.refuse(format!("expected {expected}, found {}", self.node.description()))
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

    pub fn parse<T: FromStr<Err: Display>>(&self) -> Option<T> {
        self.check(self.text()?.parse())
    }

    /// Whether nothing is written at this path below it.
    pub fn lacks(&self, path: &[&str]) -> bool {
        path.iter().try_fold(self.node, |node, key| node.get(key)).is_none()
    }

    /// Parses YAML that this field holds as text.
    pub fn parse_yaml(&self, text: &str) -> Result<serde_json::Map<String, Value>, yaml::Error> {
        yaml::parse_mapping(text, &mut self.findings.budget.borrow_mut())
    }

    pub fn one_of<T: Clone>(&self, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text()?;
        let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" or ");
        let chosen = choices.iter().find(|(name, _)| *name == text).map(|(_, choice)| choice.clone());
        chosen.or_else(|| self.refuse(format!("{:?} is not supported; use {}", one_line(text, 80), names())))
    }

    pub fn boolean(&self) -> Option<bool> {
        self.node
            .to_json()
            .ok()
            .and_then(|value| value.as_bool())
            .or_else(|| self.refuse("expected true or false, without quotes"))
    }

    pub fn as_list(&self) -> Option<Vec<Field<'a>>> {
        let Content::List(items) = &self.node.content else { return None };
        let item = |(index, node): (usize, &'a Node)| Self {
            node,
            line: node.line,
            path: format!("{}[{index}]", self.path),
            findings: self.findings,
        };
        Some(items.iter().enumerate().map(item).collect())
    }

    pub fn list(&self) -> Vec<Field<'a>> {
        self.as_list().or_else(|| self.mistyped("a list")).unwrap_or_default()
    }

    /// A map whose keys are data.
    pub fn entries(&self) -> Option<Vec<(&'a str, Field<'a>)>> {
        let Content::Map(entries) = &self.node.content else { return self.mistyped("a map") };
        let mut seen = HashSet::new();
        let entry = |(key, node): &'a (Node, Node)| {
            let (name, field) = (key.text().unwrap_or_default(), self.child(key, node));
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
        check: impl Fn(&str, &str) -> Result<(), crate::model::Invalid>,
    ) -> BTreeMap<String, String> {
        let entry = |(key, field): (&str, Field)| {
            let value = field.text()?;
            field.check(check(key, value))?;
            Some((key.to_owned(), value.to_owned()))
        };
        self.entries().into_iter().flatten().filter_map(entry).collect()
    }

    /// A map whose keys are field names. Call `finish` on it.
    pub fn map(&self) -> Option<Fields<'a>> {
        Some(Fields { left: self.entries()?, known: Vec::new(), parent: self.clone() })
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
        self.take(name).or_else(|| self.refuse(format!("the field `{name}` is missing")))
    }

    /// Refuses the map as a whole.
    pub fn refuse<T>(&self, message: impl Display) -> Option<T> {
        self.parent.refuse(message)
    }

    pub fn flag(&mut self, name: &'static str) -> bool {
        self.take(name).and_then(|field| field.boolean()).unwrap_or(false)
    }

    /// Decodes an optional map with `read`.
    pub fn nested<T>(&mut self, name: &'static str, read: impl FnOnce(&mut Fields<'a>) -> Option<T>) -> Option<T> {
        let mut fields = self.take(name)?.map()?;
        let value = read(&mut fields);
        fields.finish();
        value
    }

    pub fn ignore(&mut self, names: &[&'static str]) {
        names.iter().for_each(|name| _ = self.take(name));
    }

    /// Refuses fields that towline does not carry out, unless they are false, zero or empty and so ask for nothing.
    pub fn unsupported(&mut self, names: &[&'static str]) {
        for field in names.iter().filter_map(|name| self.take(name)) {
            if !field.node.to_json().is_ok_and(|value| asks_for_nothing(&value)) {
                field.refuse::<()>("this field is not supported yet; remove it");
            }
        }
    }

    /// Refuses any value but the default, which exports spell out.
    pub fn only_default(&mut self, name: &'static str, default: &str) {
        if let Some(field) = self.take(name).filter(|field| field.node.text() != Some(default)) {
            field.refuse::<()>(format!("only the default, {default}, is supported yet"));
        }
    }

    pub fn finish(self) {
        for (key, field) in self.left.iter().take(MAX_FINDINGS) {
            let key = one_line(key, 80).to_lowercase();
            let distances =
                self.known.iter().map(|name| (strsim::damerau_levenshtein(&key, &name.to_lowercase()), name));
            match distances.min().filter(|(distance, name)| *distance <= 1 + name.len() / 6) {
                Some((_, name)) => field.refuse::<()>(format!("unknown field; did you mean `{name}`?")),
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
