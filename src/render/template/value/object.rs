//! Go's structs, and its other named types that have methods, such as `time.Duration`.

use std::any::Any;

use super::{Text, Value};
use crate::template::Function;

/// A Rust type that stands for a named Go type. It tells the engine what Go finds by reflection.
pub trait Object: Any {
    /// Returns the type's name as `%T` prints it. The name of a pointer type starts with `*`.
    fn type_name(&self) -> &'static str;

    /// Returns whether the Go value is a pointer to a struct.
    fn is_pointer(&self) -> bool {
        self.type_name().starts_with('*')
    }

    /// Returns the struct's fields, in the order in which Go declares them.
    fn fields(&self) -> &[Field] {
        &[]
    }

    /// Returns the type's methods. Each takes the receiver as its first argument.
    fn methods(&self) -> &'static [Function] {
        &[]
    }

    /// Returns the result of the type's `String` method, or `None` if it has no such method.
    fn string_method(&self) -> Option<Text> {
        None
    }

    /// Returns what `{{ . }}` prints, or `None` to print the fields. An action can take the value's
    /// address, so it may find a `String` method that functions such as `quote` cannot.
    fn action_text(&self) -> Option<Text> {
        self.string_method()
    }

    /// Returns the result of `deepCopy`, which loses unexported fields. `None` means that the copy
    /// is the same as the original.
    fn deep_copy_result(&self) -> Option<Value> {
        None
    }

    /// Returns what the type's `MarshalJSON` method writes, or `None` if it has no such method.
    fn marshal_json(&self) -> Option<Value> {
        None
    }

    /// Returns the plain number, if the type is a named number such as `time.Duration`.
    fn underlying_number(&self) -> Option<Value> {
        None
    }
}

/// A field of a Go struct.
#[derive(Clone)]
pub struct Field {
    /// The field's name in Go, which is how a template selects it.
    pub name: &'static str,
    /// The field's key in the output of `toJson` and `toYaml`.
    pub json_name: &'static str,
    /// Whether `toJson` and `toYaml` leave the field out when its value is empty.
    pub omit_empty: bool,
    pub value: Value,
}

impl Field {
    /// Makes a field that has no `json` tag.
    pub fn new(name: &'static str, value: impl Into<Value>) -> Self {
        Self {
            name,
            json_name: name,
            omit_empty: false,
            value: value.into(),
        }
    }

    /// Makes a field that has the tag `json:"json_name,omitempty"`.
    pub fn with_omitempty(
        name: &'static str,
        json_name: &'static str,
        value: impl Into<Value>,
    ) -> Self {
        Self {
            name,
            json_name,
            omit_empty: true,
            value: value.into(),
        }
    }

    /// Returns whether templates and encoders can reach the field. `printf` shows the others too.
    pub fn is_exported(&self) -> bool {
        self.name.starts_with(char::is_uppercase)
    }
}

/// A Go struct that has fields and no methods.
pub struct PlainStruct {
    /// The name that `%T` prints.
    pub type_name: &'static str,
    pub fields: Vec<Field>,
}

impl Object for PlainStruct {
    fn type_name(&self) -> &'static str {
        self.type_name
    }

    fn fields(&self) -> &[Field] {
        &self.fields
    }
}
