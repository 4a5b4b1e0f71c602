//! One form for JSON, YAML and TOML. Scalars stay as they were written, so that the tag `1.10` does not become `1.1`.

use serde_json::Value;
use toml::de::DeValue;
use towline_render::yaml::{Content, Node};

#[derive(Debug, Clone)]
pub enum Tree {
    Text(String),
    List(Vec<Tree>),
    /// A key may be repeated, as a flag may.
    Map(Vec<(String, Tree)>),
}

impl Tree {
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self {
            Some(text)
        } else {
            None
        }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self {
            items
        } else {
            &[]
        }
    }

    pub fn entries(&self) -> &[(String, Self)] {
        if let Self::Map(entries) = self {
            entries
        } else {
            &[]
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries()
            .iter()
            .find(|(name, _)| name == key)
            .map(|(_, value)| value)
    }

    pub fn text_at(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }

    pub fn from_json(value: &Value) -> Self {
        match value {
            Value::String(text) => Self::Text(text.clone()),
            Value::Number(number) => Self::Text(number.to_string()),
            Value::Null | Value::Bool(_) => Self::Text(String::new()),
            Value::Array(items) => Self::List(items.iter().map(Self::from_json).collect()),
            Value::Object(fields) => Self::Map(
                fields
                    .iter()
                    .map(|(key, field)| (key.clone(), Self::from_json(field)))
                    .collect(),
            ),
        }
    }

    pub fn from_yaml(node: &Node) -> Self {
        let text = |node: &Node| node.text().unwrap_or_default().to_owned();
        match &node.content {
            Content::Scalar(_) => Self::Text(text(node)),
            Content::List(items) => Self::List(items.iter().map(Self::from_yaml).collect()),
            Content::Map(entries) => Self::Map(
                entries
                    .iter()
                    .map(|(key, value)| (text(key), Self::from_yaml(value)))
                    .collect(),
            ),
        }
    }

    pub fn from_toml(value: &DeValue) -> Self {
        match value {
            DeValue::String(text) => Self::Text(text.to_string()),
            DeValue::Integer(number) => Self::Text(number.as_str().to_owned()),
            DeValue::Float(number) => Self::Text(number.as_str().to_owned()),
            DeValue::Boolean(_) | DeValue::Datetime(_) => Self::Text(String::new()),
            DeValue::Array(items) => Self::List(
                items
                    .iter()
                    .map(|item| Self::from_toml(item.get_ref()))
                    .collect(),
            ),
            DeValue::Table(table) => {
                let entries = table
                    .iter()
                    .map(|(key, value)| (key.get_ref(), Self::from_toml(value.get_ref())));
                Self::Map(
                    entries
                        .map(|(key, value)| (key.to_string(), value))
                        .collect(),
                )
            }
        }
    }

    /// What the API server fills in for a schema's fields. Its descriptions and examples are left behind.
    pub fn defaults_of(schema: &Self) -> Self {
        let mut defaults = Vec::from_iter(schema.get("default").cloned());
        for key in ["items", "additionalProperties"] {
            defaults.extend(schema.get(key).map(Self::defaults_of));
        }
        if let Some(properties) = schema.get("properties") {
            let fields = properties
                .entries()
                .iter()
                .map(|(key, field)| (key.clone(), Self::defaults_of(field)));
            defaults.push(Self::Map(fields.collect()));
        }
        if defaults.len() == 1 {
            defaults.remove(0)
        } else {
            Self::List(defaults)
        }
    }
}
