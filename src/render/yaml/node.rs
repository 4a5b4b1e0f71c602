//! A document as a tree, and what it means by the rules of `sigs.k8s.io/yaml`, which converts YAML
//! to JSON before Go decodes it.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::BTreeMap;

use serde_json::Value;

use super::error::Error;
use super::scalar::{Scalar, ScalarError, ScalarValue};

/// A YAML value, with its aliases and merge keys resolved.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    /// The line on which the value starts, counted from 1.
    pub line: usize,
    pub content: NodeContent,
}

/// The three shapes that a YAML value can have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NodeContent {
    Scalar(Scalar),
    List(Vec<Node>),
    /// The keys and values in the order in which they were written, repeated keys included. Every
    /// key is a scalar.
    Map(Vec<(Node, Node)>),
}

/// Reading a node as it was written.
impl Node {
    /// Returns whether the node is null, which an empty value is too.
    pub fn is_null(&self) -> bool {
        matches!(&self.content, NodeContent::Scalar(scalar) if scalar.is_null())
    }

    /// Returns a scalar as it was written, whatever its type, so `1.10` stays `1.10`. Returns
    /// `None` for null, a list or a map.
    pub fn text(&self) -> Option<&str> {
        match &self.content {
            NodeContent::Scalar(scalar) if !scalar.is_null() => Some(&scalar.text),
            _ => None,
        }
    }

    /// Returns the value under exactly this key, if the node is a map. Of a repeated key, the last
    /// counts.
    pub fn get(&self, key: &str) -> Option<&Node> {
        let NodeContent::Map(entries) = &self.content else {
            return None;
        };
        let (_, value) = entries.iter().rfind(|(name, _)| name.text() == Some(key))?;
        Some(value)
    }

    /// Returns the items of a list. Any other node has none.
    pub fn items(&self) -> &[Node] {
        match &self.content {
            NodeContent::List(items) => items,
            _ => &[],
        }
    }

    /// Returns the keys and values of a map, and fails for any other node.
    pub fn entries(&self) -> Result<&[(Node, Node)], Error> {
        match &self.content {
            NodeContent::Map(entries) => Ok(entries),
            _ => Err(self.type_error("`key: value` pairs")),
        }
    }

    /// Names the node's shape for a message, as in "found a list".
    pub fn description(&self) -> &'static str {
        match &self.content {
            NodeContent::Scalar(scalar) if scalar.is_null() => "nothing",
            NodeContent::Scalar(_) => "a single value",
            NodeContent::List(_) => "a list",
            NodeContent::Map(_) => "a map",
        }
    }

    /// Makes the error for a node that has another shape than the `wanted` one.
    pub fn type_error(&self, wanted: &str) -> Error {
        Error::new(
            self.line,
            format!("expected {wanted}, found {}", self.description()),
        )
    }

    fn scalar_error(&self, error: ScalarError) -> Error {
        Error::new(self.line, error.to_string())
    }
}

/// Reading a node as Go decodes it.
impl Node {
    /// Reads a scalar as Go reads it into a string: it is typed and then printed, so `1.10` becomes
    /// `1.1`. Returns `None` for null.
    pub fn coerce_to_string(&self) -> Result<Option<Cow<'_, str>>, Error> {
        match &self.content {
            NodeContent::Scalar(scalar) => scalar
                .coerce_to_string()
                .map_err(|error| self.scalar_error(error)),
            _ => Err(self.type_error("text")),
        }
    }

    /// Reads a scalar as the key of a JSON object.
    pub fn as_key(&self) -> Result<Cow<'_, str>, Error> {
        self.coerce_to_string()?
            .ok_or_else(|| Error::new(self.line, "a key cannot be empty or null; quote it"))
    }

    /// Finds the value that Go would put in the struct field `name`. If no key matches exactly, one
    /// in another case does. Returns `None` if the value is absent or null.
    pub fn struct_field(&self, name: &str) -> Result<Option<&Node>, Error> {
        let entries = self.entries()?;
        let in_any_case = || {
            let (_, value) = entries
                .iter()
                .rfind(|(key, _)| key.text().is_some_and(|key| key.eq_ignore_ascii_case(name)))?;
            Some(value)
        };
        let value = self.get(name).or_else(in_any_case);
        Ok(value.filter(|value| !value.is_null()))
    }

    /// Reads a map as Go reads it into a `map[string]string`. A null value becomes an empty string.
    pub fn as_text_map(&self) -> Result<BTreeMap<String, String>, Error> {
        let text_of = |value: &Node| Ok(value.coerce_to_string()?.unwrap_or_default().into_owned());
        convert_entries(self.entries()?, |key| key.into_owned(), text_of)
    }

    /// Converts the node to JSON. It fails on what JSON cannot hold, such as a null key or `.inf`.
    pub fn to_json(&self) -> Result<Value, Error> {
        self.convert(
            |typed| typed.into(),
            |key| key.into_owned(),
            Value::Array,
            Value::Object,
        )
    }

    /// Fails where [`Node::to_json`] would, but builds nothing.
    pub fn check_json_compatible(&self) -> Result<(), Error> {
        self.convert(|_| (), |_| (), drop, |_: ((), ())| ())
    }

    /// Converts the node to any tree that is shaped like JSON. `T` is the type of its values, `K`
    /// of its keys and `M` of its maps, and the four functions construct its parts.
    ///
    /// Of a repeated key, the value that should win is the last to be collected into `M`.
    pub fn convert<T, K, M: FromIterator<(K, T)>>(
        &self,
        make_scalar: fn(ScalarValue) -> T,
        make_key: fn(Cow<str>) -> K,
        make_list: fn(Vec<T>) -> T,
        make_map: fn(M) -> T,
    ) -> Result<T, Error> {
        let convert_child =
            |child: &Node| child.convert(make_scalar, make_key, make_list, make_map);
        match &self.content {
            NodeContent::Scalar(scalar) => match scalar.json_value() {
                Ok(typed) => Ok(make_scalar(typed)),
                Err(error) => Err(self.scalar_error(error)),
            },
            NodeContent::List(items) => {
                let items = items.iter().map(convert_child).collect::<Result<_, _>>()?;
                Ok(make_list(items))
            }
            NodeContent::Map(entries) => {
                convert_entries(entries, make_key, convert_child).map(make_map)
            }
        }
    }

    /// Checks only that each scalar has the type that its tag names.
    fn check_tags(&self) -> Result<(), Error> {
        match &self.content {
            NodeContent::Scalar(_) => self.coerce_to_string().map(drop),
            NodeContent::List(items) => items.iter().try_for_each(Self::check_tags),
            NodeContent::Map(entries) => entries.iter().try_for_each(|(key, value)| {
                key.check_tags()?;
                value.check_tags()
            }),
        }
    }
}

fn convert_entries<T, K, M: FromIterator<(K, T)>>(
    entries: &[(Node, Node)],
    make_key: fn(Cow<str>) -> K,
    convert_value: impl Fn(&Node) -> Result<T, Error>,
) -> Result<M, Error> {
    // This is needed only after an error, which is rare.
    let last_index_by_key = LazyCell::new(|| last_index_by_key(entries));

    let convert_entry = |(index, (key, value)): (usize, &(Node, Node))| {
        let key = key.as_key()?;
        match convert_value(value) {
            Ok(value) => Ok(Some((make_key(key), value))),
            // In Go, a value that a repeated key replaces is decoded but never has to become JSON.
            Err(_) if last_index_by_key.get(&key) != Some(&index) => {
                value.check_tags()?;
                Ok(None)
            }
            Err(error) => Err(error),
        }
    };
    entries
        .iter()
        .enumerate()
        .map(convert_entry)
        .filter_map(Result::transpose)
        .collect()
}

fn last_index_by_key(entries: &[(Node, Node)]) -> BTreeMap<Cow<'_, str>, usize> {
    entries
        .iter()
        .enumerate()
        .filter_map(|(index, (key, _))| Some((key.as_key().ok()?, index)))
        .collect()
}
