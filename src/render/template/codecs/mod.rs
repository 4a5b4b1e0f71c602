//! The functions that write and read YAML, JSON and TOML, such as `toYaml` and `fromJson`.
//!
//! As in Helm, most of them do not fail on bad input. One that writes gives an empty string, and
//! one that reads gives the error's message in place of the data. Only the `must` forms and
//! `toRawJson` fail. Since a template can see the messages, they are those of the Go libraries.

pub mod json;
mod toml;
mod yaml;

use json::Style;
pub use yaml::to_yaml;

use super::{ANY_LIST, ANY_MAP, Function, List, Map, Result, Text, Value, functions};

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "toYaml"(value: &Value) => empty_on_error(to_yaml(value))?,
    "mustToYaml"(value: &Value) => to_yaml(value)?,
    "toYamlPretty"(value: &Value) => empty_on_error(yaml::to_pretty_yaml(value))?,
    "fromYaml"(text: &Text) => error_as_map(yaml::read_map(text))?,
    "fromYamlArray"(text: &Text) => error_as_list(yaml::read_list(text))?,

    "toJson"(value: &Value) => empty_on_error(json::write(value, Style::Compact))?,
    "mustToJson"(value: &Value) => json::write(value, Style::Compact)?,
    "toPrettyJson"(value: &Value) => empty_on_error(json::write(value, Style::Indented))?,
    "mustToPrettyJson"(value: &Value) => json::write(value, Style::Indented)?,
    "toRawJson"(value: &Value) => json::write(value, Style::Raw)?,
    "mustToRawJson"(value: &Value) => json::write(value, Style::Raw)?,
    "fromJson"(text: &Text) => error_as_map(read_json_map(text))?,
    "fromJsonArray"(text: &Text) => error_as_list(read_json_list(text))?,
    "mustFromJson"(text: &Text) => json::read(text)?,

    "toToml"(value: &Value) => toml::write_or_describe_error(value)?,
    "mustToToml"(value: &Value) => toml::write(value)?,
    "fromToml"(text: &Text) => error_as_map(toml::read(text))?,
};

fn read_json_map(text: &[u8]) -> Result<Value> {
    match json::read(text)? {
        Value::Nil => Ok(Map::nil(&ANY_MAP).into()),
        value => json::expect_type(value, &ANY_MAP),
    }
}

fn read_json_list(text: &[u8]) -> Result<Value> {
    match json::read(text)? {
        Value::Nil => Ok(List::nil(&ANY_LIST).into()),
        value => json::expect_type(value, &ANY_LIST),
    }
}

/// Turns any error but a limit into an empty string.
fn empty_on_error(result: Result<Vec<u8>>) -> Result<Vec<u8>> {
    result.or_else(|error| {
        error.message_unless_limit()?;
        Ok(Vec::new())
    })
}

/// Turns any error but a limit into a map that has the message under the key `Error`.
fn error_as_map(result: Result<Value>) -> Result<Value> {
    result.or_else(|error| {
        let map = Map::default();
        map.insert("Error", error.message_unless_limit()?);
        Ok(map.into())
    })
}

/// Turns any error but a limit into a list whose one item is the message.
fn error_as_list(result: Result<Value>) -> Result<Value> {
    result.or_else(|error| {
        let message = Value::from(error.message_unless_limit()?);
        Ok(vec![message].into())
    })
}
