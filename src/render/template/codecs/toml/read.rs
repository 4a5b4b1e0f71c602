//! Reads TOML with the `toml` crate, and gives the values the types that they have in Go.

use toml::de::{DeArray, DeTable, DeValue};

use crate::template::sprig::Time;
use crate::template::{
    ANY_LIST, CollectionType, ElementType, Error, List, Map, Result, Value, limits,
};

/// The Go type of an array whose tables have `[[name]]` headers.
static TABLE_LIST: CollectionType =
    CollectionType::new("[]map[string]interface {}", ElementType::Other);

/// The Go layouts of TOML's four kinds of date and time.
const DATETIME_LAYOUTS: [&str; 4] = [
    "2006-01-02T15:04:05Z07:00",
    "2006-01-02T15:04:05",
    "2006-01-02",
    "15:04:05",
];

/// Reads a TOML document into a map.
pub fn read(text: &[u8]) -> Result<Value> {
    let source = str::from_utf8(text).map_err(|_| Error::new("toml: invalid UTF-8"))?;
    let table = DeTable::parse(source).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let before = source.bytes().take(offset);
        let line = before.filter(|byte| *byte == b'\n').count() + 1;
        Error::new(format!("toml: line {line}: {}", error.message()))
    })?;
    convert(&DeValue::Table(table.into_inner()), source, 0)
}

fn convert(value: &DeValue, source: &str, depth: usize) -> Result<Value> {
    let depth = limits::descend(depth)?;
    let converted = match value {
        DeValue::String(text) => Some(Value::from(&**text)),
        DeValue::Boolean(boolean) => Some(Value::Bool(*boolean)),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .ok()
            .map(Value::int64),
        DeValue::Float(number) => number.as_str().parse().ok().map(Value::Float),
        DeValue::Datetime(datetime) => parse_datetime(&datetime.to_string()).map(Value::from),
        DeValue::Array(array) => Some(convert_array(array, source, depth)?.into()),
        DeValue::Table(table) => Some(convert_table(table, source, depth)?.into()),
    };
    converted.ok_or_else(|| Error::new("toml: a value is out of range"))
}

fn convert_array(array: &DeArray, source: &str, depth: usize) -> Result<List> {
    let items = array
        .iter()
        .map(|item| convert(item.get_ref(), source, depth))
        .collect::<Result<_>>()?;

    // Only the source tells an array of `[[name]]` tables from an array of inline tables.
    let has_headers = array
        .first()
        .is_some_and(|first| first.get_ref().is_table() && source[first.span()].starts_with("[["));
    let list_type = if has_headers { &TABLE_LIST } else { &ANY_LIST };
    Ok(List::new(list_type, items))
}

fn convert_table(table: &DeTable, source: &str, depth: usize) -> Result<Map> {
    table
        .iter()
        .map(|(key, value)| Ok((&**key.get_ref(), convert(value.get_ref(), source, depth)?)))
        .collect()
}

fn parse_datetime(text: &str) -> Option<Time> {
    DATETIME_LAYOUTS
        .iter()
        .find_map(|layout| Time::parse(layout.as_bytes(), text.as_bytes()))
}
