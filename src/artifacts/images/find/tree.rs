//! One form for JSON, YAML and TOML documents, so that one walk can search them all.

use serde_json::Value;
use toml::de::DeValue;
use towline_render::yaml::{Node, NodeContent};

/// A document, or a value in one.
#[derive(Debug, Clone)]
pub enum Tree {
    /// A scalar, as it was written. The tag `1.10` therefore does not become `1.1`.
    Text(String),
    List(Vec<Tree>),
    /// A map's entries, in order. A key may be repeated, as a flag may.
    Map(Vec<(String, Tree)>),
}

impl Tree {
    /// Returns the text of a scalar, and `None` for a list or a map.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Returns the items of a list, and none for anything else.
    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            _ => &[],
        }
    }

    /// Returns the entries of a map, and none for anything else.
    pub fn entries(&self) -> &[(String, Self)] {
        match self {
            Self::Map(entries) => entries,
            _ => &[],
        }
    }

    /// Returns the first value that a map has under `key`.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let (_, value) = self.entries().iter().find(|(name, _)| name == key)?;
        Some(value)
    }

    /// Returns the first value that a map has under `key`, if that is a scalar.
    pub fn text_at(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }

    /// Converts JSON. Nulls and booleans cannot be part of a name, and become empty texts.
    pub fn from_json(value: &Value) -> Self {
        match value {
            Value::String(text) => Self::Text(text.clone()),
            Value::Number(number) => Self::Text(number.to_string()),
            Value::Null | Value::Bool(_) => Self::Text(String::new()),
            Value::Array(items) => Self::List(items.iter().map(Self::from_json).collect()),
            Value::Object(fields) => {
                let entries = fields
                    .iter()
                    .map(|(key, value)| (key.clone(), Self::from_json(value)));
                Self::Map(entries.collect())
            }
        }
    }

    /// Converts YAML. A key that is not a scalar becomes the empty key.
    pub fn from_yaml(node: &Node) -> Self {
        let text_of = |node: &Node| node.text().unwrap_or_default().to_owned();
        match &node.content {
            NodeContent::Scalar(_) => Self::Text(text_of(node)),
            NodeContent::List(items) => Self::List(items.iter().map(Self::from_yaml).collect()),
            NodeContent::Map(fields) => {
                let entries = fields
                    .iter()
                    .map(|(key, value)| (text_of(key), Self::from_yaml(value)));
                Self::Map(entries.collect())
            }
        }
    }

    /// Converts TOML. Booleans and dates cannot be part of a name, and become empty texts.
    pub fn from_toml(value: &DeValue) -> Self {
        match value {
            DeValue::String(text) => Self::Text(text.to_string()),
            DeValue::Integer(number) => Self::Text(number.as_str().to_owned()),
            DeValue::Float(number) => Self::Text(number.as_str().to_owned()),
            DeValue::Boolean(_) | DeValue::Datetime(_) => Self::Text(String::new()),
            DeValue::Array(items) => {
                let items = items.iter().map(|item| Self::from_toml(item.get_ref()));
                Self::List(items.collect())
            }
            DeValue::Table(table) => {
                let entries = table.iter().map(|(key, value)| {
                    (key.get_ref().to_string(), Self::from_toml(value.get_ref()))
                });
                Self::Map(entries.collect())
            }
        }
    }
}
