//! The functions that write and read YAML, JSON and TOML. Only the `must` ones fail: the others write nothing, or return
//! the error's text in place of the data.

pub mod json;
mod json_reader;
mod toml;
mod yaml;

use json::Style;
pub use yaml::to_yaml;

use super::{ANY_LIST, ANY_MAP, Error, Function, List, Map, Result, Text, Value, function};

pub static FUNCTIONS: &[Function] = &[
    function!("toYaml", |value: &Value| or_nothing(to_yaml(value))?),
    function!("mustToYaml", |value: &Value| to_yaml(value)?),
    function!("toYamlPretty", |value: &Value| or_nothing(
        yaml::to_pretty_yaml(value)
    )?),
    function!("fromYaml", |text: &Text| map_or_error(yaml::read(
        text, &ANY_MAP
    ))?),
    function!("fromYamlArray", |text: &Text| list_or_error(yaml::read(
        text, &ANY_LIST
    ))?),
    function!("toJson", |value: &Value| or_nothing(json::write(
        value,
        Style::Compact
    ))?),
    function!("mustToJson", |value: &Value| json::write(
        value,
        Style::Compact
    )?),
    function!("toPrettyJson", |value: &Value| or_nothing(json::write(
        value,
        Style::Indented
    ))?),
    function!("mustToPrettyJson", |value: &Value| json::write(
        value,
        Style::Indented
    )?),
    function!("toRawJson", |value: &Value| json::write(value, Style::Raw)?),
    function!("mustToRawJson", |value: &Value| json::write(
        value,
        Style::Raw
    )?),
    function!("fromJson", |text: &Text| {
        map_or_error(
            json::read(text)
                .and_then(|value| expect(value, ANY_MAP.name, Map::nil(&ANY_MAP).into())),
        )?
    }),
    function!("fromJsonArray", |text: &Text| {
        list_or_error(
            json::read(text)
                .and_then(|value| expect(value, ANY_LIST.name, List::nil(&ANY_LIST).into())),
        )?
    }),
    function!("mustFromJson", |text: &Text| json::read(text)?),
    function!("toToml", |value: &Value| toml::write(value)?
        .unwrap_or_else(|problem| problem.into())),
    function!("mustToToml", |value: &Value| toml::write(value)?
        .map_err(Error::new)?),
    function!("fromToml", |text: &Text| map_or_error(toml::read(text))?),
];

fn or_nothing(result: Result<Vec<u8>>) -> Result<Vec<u8>> {
    result.or_else(|error| error.into_message().map(|_| Vec::new()))
}

fn map_or_error(result: Result<Value>) -> Result<Value> {
    result.or_else(|error| Ok(Map::from_iter([("Error", error.into_message()?)]).into()))
}

fn list_or_error(result: Result<Value>) -> Result<Value> {
    result.or_else(|error| Ok(vec![Value::from(error.into_message()?)].into()))
}

/// As Go decodes JSON into a variable of the type `wanted`.
fn expect(value: Value, wanted: &str, if_null: Value) -> Result<Value> {
    let found = match &value {
        Value::Nil => return Ok(if_null),
        _ if value.type_name() == wanted => return Ok(value),
        Value::Map(_) => "object",
        Value::List(_) => "array",
        Value::Float(_) => "number",
        _ => value.kind(),
    };
    Err(Error::new(format!(
        "json: cannot unmarshal {found} into Go value of type {wanted}"
    )))
}
