//! Reads YAML into values. Helm converts YAML to JSON and decodes that, which shows in the types of
//! the numbers and in the error messages.

use crate::template::codecs::json;
use crate::template::{
    ANY_LIST, ANY_MAP, CollectionType, Entries, Error, Map, Result, Text, Value, limits,
};
use crate::yaml::{self, ErrorKind, Node, ScalarValue};

/// Parsing counts as one step for each this many bytes.
const BYTES_PER_STEP: usize = 16;

impl Value {
    /// Converts parsed YAML as Helm reads a values file. Every number becomes a `float64`.
    pub fn from_yaml(node: &Node) -> Result<Self, yaml::Error> {
        node.convert(
            convert_scalar,
            |key| Text::from(&*key),
            Self::from,
            |entries: Entries| Map::new(&ANY_MAP, entries).into(),
        )
    }
}

fn convert_scalar(scalar: ScalarValue) -> Value {
    match scalar {
        ScalarValue::Null => Value::Nil,
        ScalarValue::Bool(boolean) => Value::Bool(boolean),
        ScalarValue::Int(number) => Value::Float(number as f64),
        ScalarValue::Float(number) => Value::Float(number),
        ScalarValue::Text(text) => Value::from(&*text),
    }
}

/// Reads the first document, which must be a mapping. No content gives an empty map.
pub fn read_map(text: &[u8]) -> Result<Value> {
    match read_first_document(text)? {
        Value::Nil => Ok(Map::default().into()),
        value => expect_type(value, &ANY_MAP),
    }
}

/// Reads the first document, which must be a sequence. No content gives an empty list.
pub fn read_list(text: &[u8]) -> Result<Value> {
    match read_first_document(text)? {
        Value::Nil => Ok(Vec::<Value>::new().into()),
        value => expect_type(value, &ANY_LIST),
    }
}

fn read_first_document(text: &[u8]) -> Result<Value> {
    limits::spend_steps(text.len() / BYTES_PER_STEP)?;
    let document = yaml::parse_first(text, &mut yaml::Budget::default()).map_err(to_helm_error)?;
    match document {
        Some(node) => Value::from_yaml(&node).map_err(to_helm_error),
        None => Ok(Value::Nil),
    }
}

fn to_helm_error(error: yaml::Error) -> Error {
    const PREFIX: &str = "error converting YAML to JSON: yaml";
    match &error.kind {
        ErrorKind::Limit => Error::limit(error),
        ErrorKind::Syntax(go_message) => Error::new(go_message).prefixed(PREFIX),
        ErrorKind::Content => Error::new(error).prefixed(PREFIX),
    }
}

fn expect_type(value: Value, wanted: &CollectionType) -> Result<Value> {
    json::expect_type(value, wanted)
        .map_err(|error| error.prefixed("error unmarshaling JSON: while decoding JSON"))
}
