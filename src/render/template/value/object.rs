//! Go's structs, and its other types that have methods.

use std::any::Any;

use super::{Text, Value};
use crate::template::Function;

pub trait Object: Any {
    /// As `%T` prints it. A leading `*` makes it a pointer.
    fn type_name(&self) -> &'static str;

    /// In the order of their declaration.
    fn fields(&self) -> &[Field] {
        &[]
    }

    /// Each takes the receiver as its first argument.
    fn methods(&self) -> &'static [Function] {
        &[]
    }

    /// What its `String` method returns, if it has one.
    fn string(&self) -> Option<Text> {
        None
    }

    /// What `{{ . }}` prints. It can take an address, and so may find a `String` that no function can.
    fn printed(&self) -> Option<Text> {
        self.string()
    }

    /// What `deepCopy` makes of it, if losing the unexported fields changes it.
    fn copied(&self) -> Option<Value> {
        None
    }

    /// What its `MarshalJSON` method writes, if it has one.
    fn marshalled(&self) -> Option<Value> {
        None
    }

    /// For a named number, such as `time.Duration`: the number.
    fn underlying(&self) -> Option<Value> {
        None
    }
}

#[derive(Clone)]
pub struct Field {
    pub name: &'static str,
    /// Its key in JSON, and so in `toYaml`.
    pub json_name: &'static str,
    pub omit_empty: bool,
    pub value: Value,
}

impl Field {
    pub fn is_exported(&self) -> bool {
        self.name.starts_with(char::is_uppercase)
    }

    /// A field with no `json` tag.
    pub fn new(name: &'static str, value: impl Into<Value>) -> Self {
        Self {
            name,
            json_name: name,
            omit_empty: false,
            value: value.into(),
        }
    }

    /// A field tagged `json:"json_name,omitempty"`.
    pub fn optional(name: &'static str, json_name: &'static str, value: impl Into<Value>) -> Self {
        Self {
            name,
            json_name,
            omit_empty: true,
            value: value.into(),
        }
    }
}

/// A struct that is nothing but its fields.
pub struct Struct {
    pub type_name: &'static str,
    pub fields: Vec<Field>,
}

impl Object for Struct {
    fn type_name(&self) -> &'static str {
        self.type_name
    }

    fn fields(&self) -> &[Field] {
        &self.fields
    }
}
