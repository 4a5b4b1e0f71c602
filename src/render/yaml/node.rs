//! A document as a tree, and its meaning by the rules of `sigs.k8s.io/yaml`.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::BTreeMap;

use serde_json::Value;

use super::Error;
use super::scalar::{Scalar, Typed};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    pub line: usize,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Content {
    Scalar(Scalar),
    List(Vec<Node>),
    /// In written order, repeated keys included. Keys are scalars.
    Map(Vec<(Node, Node)>),
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(&self.content, Content::Scalar(scalar) if scalar.is_null())
    }

    /// A scalar as it was written, whatever its type: `1.10` stays `1.10`.
    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar(scalar) if !scalar.is_null() => Some(&scalar.text),
            _ => None,
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let Content::Map(entries) = &self.content else {
            return None;
        };
        entries
            .iter()
            .rev()
            .find(|(name, _)| name.text() == Some(key))
            .map(|(_, value)| value)
    }

    pub fn items(&self) -> &[Node] {
        if let Content::List(items) = &self.content {
            items
        } else {
            &[]
        }
    }

    pub fn description(&self) -> &'static str {
        match &self.content {
            Content::Scalar(scalar) if scalar.is_null() => "nothing",
            Content::Scalar(_) => "a single value",
            Content::List(_) => "a list",
            Content::Map(_) => "a map",
        }
    }

    /// A scalar where only text fits: `1.10` becomes `1.1`. `None` for null.
    pub fn coerced(&self) -> Result<Option<Cow<'_, str>>, Error> {
        match &self.content {
            Content::Scalar(scalar) => scalar
                .coerced()
                .map_err(|problem| Error::new(self.line, problem)),
            _ => Err(self.expected("text")),
        }
    }

    pub fn expected(&self, wanted: &str) -> Error {
        Error::new(
            self.line,
            format!("expected {wanted}, found {}", self.description()),
        )
    }

    pub fn entries(&self) -> Result<&[(Node, Node)], Error> {
        if let Content::Map(entries) = &self.content {
            Ok(entries)
        } else {
            Err(self.expected("`key: value` pairs"))
        }
    }

    /// As Go fills a struct: failing an exact match, in any case. `None` for null too.
    pub fn field(&self, name: &str) -> Result<Option<&Node>, Error> {
        let similar = self
            .entries()?
            .iter()
            .rfind(|(key, _)| key.text().is_some_and(|key| key.eq_ignore_ascii_case(name)));
        Ok(self
            .get(name)
            .or(similar.map(|(_, value)| value))
            .filter(|value| !value.is_null()))
    }

    /// As Go fills a `map[string]string`.
    pub fn as_text_map(&self) -> Result<BTreeMap<String, String>, Error> {
        let entry = |(key, value): &(Node, Node)| {
            Ok((
                key.as_key()?.into_owned(),
                value.coerced()?.unwrap_or_default().into_owned(),
            ))
        };
        self.entries()?.iter().map(entry).collect()
    }

    pub fn as_key(&self) -> Result<Cow<'_, str>, Error> {
        self.coerced()?
            .ok_or_else(|| Error::new(self.line, "a key cannot be empty or null; quote it"))
    }

    /// Builds any tree that is shaped like JSON. Of two equal keys, `map` is given the one that should win last.
    pub fn convert<T, K, M: FromIterator<(K, T)>>(
        &self,
        scalar: fn(Typed) -> T,
        key: fn(Cow<str>) -> K,
        list: fn(Vec<T>) -> T,
        map: fn(M) -> T,
    ) -> Result<T, Error> {
        let convert = |node: &Node| node.convert(scalar, key, list, map);
        match &self.content {
            Content::Scalar(value) => value
                .value()
                .map(scalar)
                .map_err(|problem| Error::new(self.line, problem)),
            Content::List(items) => items
                .iter()
                .map(convert)
                .collect::<Result<_, _>>()
                .map(list),
            Content::Map(entries) => {
                let last_places = LazyCell::new(|| last_places(entries));
                let entry = |(place, (name, value)): (usize, &(Node, Node))| {
                    let name = name.as_key()?;
                    match convert(value) {
                        Ok(value) => Ok(Some((key(name), value))),
                        // A value that a later one replaces never has to become JSON.
                        Err(_) if last_places.get(&name) != Some(&place) => {
                            value.check_tags().map(|()| None)
                        }
                        Err(error) => Err(error),
                    }
                };
                entries
                    .iter()
                    .enumerate()
                    .map(entry)
                    .filter_map(Result::transpose)
                    .collect::<Result<_, _>>()
                    .map(map)
            }
        }
    }

    fn check_tags(&self) -> Result<(), Error> {
        match &self.content {
            Content::Scalar(_) => self.coerced().map(drop),
            Content::List(items) => items.iter().try_for_each(Self::check_tags),
            Content::Map(entries) => entries
                .iter()
                .try_for_each(|(key, value)| key.check_tags().and(value.check_tags())),
        }
    }

    pub fn to_json(&self) -> Result<Value, Error> {
        self.convert(
            |typed| typed.into(),
            |key| key.into_owned(),
            Value::Array,
            Value::Object,
        )
    }

    /// Fails where [`Node::to_json`] would, and builds nothing.
    pub fn check(&self) -> Result<(), Error> {
        self.convert(|_| (), |_| (), drop, |_: ((), ())| ())
    }
}

fn last_places(entries: &[(Node, Node)]) -> BTreeMap<Cow<'_, str>, usize> {
    entries
        .iter()
        .enumerate()
        .filter_map(|(place, (name, _))| Some((name.as_key().ok()?, place)))
        .collect()
}
