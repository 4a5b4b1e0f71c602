//! A YAML map whose keys are field names. A decoder takes out the fields that it knows, and any
//! that are left are refused as unknown.

use std::fmt::Display;
use std::str::FromStr;

use serde_json::Value;

use super::diagnostics::MAX_DIAGNOSTICS;
use super::field::Field;
use crate::text::{is_likely_typo, one_line};

const MAX_LIST_ITEMS: usize = 1_000;

/// The fields of a map that have not been read yet. Call [`Mapping::finish`] at the end.
pub struct Mapping<'a> {
    /// The map as a whole.
    whole: Field<'a>,
    unread: Vec<(&'a str, Field<'a>)>,
    /// Every name that the decoder has asked for. Suggestions for a misspelt field come from these.
    known_names: Vec<&'static str>,
}

impl<'a> Field<'a> {
    /// Reads a map whose keys are field names.
    pub fn mapping(&self) -> Option<Mapping<'a>> {
        Some(Mapping {
            unread: self.entries()?,
            known_names: Vec::new(),
            whole: self.clone(),
        })
    }

    /// Reads a map with `decode`, and then refuses the fields that `decode` did not ask for.
    pub fn decode_mapping<T>(
        &self,
        decode: impl FnOnce(&mut Mapping<'a>) -> Option<T>,
    ) -> Option<T> {
        let mut fields = self.mapping()?;
        let decoded = decode(&mut fields);
        fields.finish();
        decoded
    }
}

impl<'a> Mapping<'a> {
    /// Takes out a field, even if its value is null.
    pub fn take_even_null(&mut self, name: &'static str) -> Option<Field<'a>> {
        self.known_names.push(name);
        let index = self.unread.iter().position(|(key, _)| *key == name)?;
        let (_, field) = self.unread.remove(index);
        Some(field)
    }

    /// Takes out an optional field. As in Kubernetes, null is the same as absent.
    pub fn take(&mut self, name: &'static str) -> Option<Field<'a>> {
        self.take_even_null(name)
            .filter(|field| !field.node().is_null())
    }

    /// Takes out a field, and records an error if it is absent.
    pub fn require(&mut self, name: &'static str) -> Option<Field<'a>> {
        self.take(name)
            .or_else(|| self.refuse(format!("the field `{name}` is missing")))
    }

    /// Reads an optional field with `read`.
    pub fn optional<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&Field<'a>) -> Option<T>,
    ) -> Option<T> {
        read(&self.take(name)?)
    }

    /// Reads an optional field with `read`, or returns the type's default.
    pub fn or_default<T: Default>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&Field<'a>) -> Option<T>,
    ) -> T {
        self.optional(name, read).unwrap_or_default()
    }

    /// Reads a required field with `read`.
    pub fn required<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&Field<'a>) -> Option<T>,
    ) -> Option<T> {
        read(&self.require(name)?)
    }

    /// Reads an optional boolean, which is false if it is absent.
    pub fn flag(&mut self, name: &'static str) -> bool {
        self.or_default(name, Field::boolean)
    }

    /// Reads optional text, which is empty if it is absent.
    pub fn text(&mut self, name: &'static str) -> String {
        self.or_default(name, Field::text).to_owned()
    }

    /// Reads optional text that, unless it is empty, must parse as `T` or be an allowed template.
    pub fn validated_text<T: FromStr<Err: Display>>(&mut self, name: &'static str) -> String {
        self.or_default(name, |field| match field.node().text() {
            Some("") => Some(String::new()),
            _ => field.validated_text::<T>(),
        })
    }

    /// Reads an optional map with `decode`.
    pub fn nested<T>(
        &mut self,
        name: &'static str,
        decode: impl FnOnce(&mut Mapping<'a>) -> Option<T>,
    ) -> Option<T> {
        self.take(name)?.decode_mapping(decode)
    }

    /// Returns the items of an optional list.
    pub fn items(&mut self, name: &'static str) -> Vec<Field<'a>> {
        self.take(name).map(|list| list.items()).unwrap_or_default()
    }

    /// Reads an optional list of maps with `decode`. An item with a mistake is left out.
    pub fn list_of<T>(
        &mut self,
        name: &'static str,
        decode: impl Fn(&mut Mapping<'a>) -> Option<T>,
    ) -> Vec<T> {
        self.or_default(name, |list| {
            let items = list.items();
            if items.len() > MAX_LIST_ITEMS {
                return list.refuse(format!("there are more than the limit of {MAX_LIST_ITEMS}"));
            }
            Some(
                items
                    .iter()
                    .filter_map(|item| item.decode_mapping(&decode))
                    .collect(),
            )
        })
    }

    /// Allows templates in these fields.
    pub fn allow_templates_in(&mut self, names: &[&str]) {
        for (key, field) in &mut self.unread {
            if names.contains(key) {
                *field = field.allowing_templates();
            }
        }
    }

    /// Accepts these fields, and drops them. This is for fields that ask for nothing, such as those
    /// that an API server adds.
    pub fn ignore(&mut self, names: &[&'static str]) {
        for name in names {
            self.take(name);
        }
    }

    /// Refuses a field that towline does not carry out, and advises what to do `instead`. The field
    /// is accepted if it is false, zero or empty, and so asks for nothing.
    pub fn unsupported(&mut self, name: &'static str, instead: &str) {
        let Some(field) = self.take(name) else {
            return;
        };
        let is_harmless = field
            .node()
            .to_json()
            .is_ok_and(|value| asks_for_nothing(&value));
        if !is_harmless {
            field.report(format!("this field is not supported; {instead}"));
        }
    }

    /// Records an error about the map as a whole.
    pub fn report(&self, message: impl Display) {
        self.whole.report(message);
    }

    /// Records an error about the map as a whole, and returns `None` for the decoder to pass on.
    pub fn refuse<T>(&self, message: impl Display) -> Option<T> {
        self.whole.refuse(message)
    }

    /// Returns the value of `result`, or records its error about the map as a whole.
    pub fn ok_or_refuse<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        self.whole.ok_or_refuse(result)
    }

    /// Records a warning about the map as a whole.
    pub fn warn(&self, message: impl Display) {
        self.whole.warn(message);
    }

    /// Refuses every field that has not been read.
    pub fn finish(self) {
        for (key, field) in self.unread.iter().take(MAX_DIAGNOSTICS) {
            match self.likely_meant(key) {
                Some(name) => field.report(format!("unknown field; did you mean `{name}`?")),
                None => field.report("unknown field"),
            }
        }
    }

    /// Returns the known name that `key` is probably a misspelling of.
    fn likely_meant(&self, key: &str) -> Option<&'static str> {
        let key = one_line(key, 80).to_lowercase();
        let (distance, nearest) = self
            .known_names
            .iter()
            .map(|name| {
                (
                    strsim::damerau_levenshtein(&key, &name.to_lowercase()),
                    *name,
                )
            })
            .min()?;
        is_likely_typo(distance, nearest).then_some(nearest)
    }
}

fn asks_for_nothing(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(is_set) => !is_set,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
    }
}
