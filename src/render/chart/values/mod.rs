//! Values: read from files and `--set`, and merged with the defaults of a chart and its subcharts.

mod coalesce;
mod dependencies;
mod schema;
mod set;

pub(super) use coalesce::coalesce;
pub(super) use dependencies::Instance;
pub(super) use schema::check_schemas;
pub use set::{Assignment, set};

use crate::template::{Map, Value};
use crate::yaml;

/// Reads a values file, and merges it into `values`.
pub fn merge_file(values: &Map, bytes: &[u8]) -> Result<(), yaml::Error> {
    parse(bytes, &mut yaml::Budget::default()).map(|later| merge(values, &later))
}

/// Helm cuts the text at its `---` lines before it parses, so each part ends where its first document does.
pub(super) fn parse(bytes: &[u8], budget: &mut yaml::Budget) -> Result<Map, yaml::Error> {
    let mut text = yaml::decode(bytes)?;
    if text.contains('\r') {
        text = text.replace("\r\n", "\n");
    }
    text.extend((!text.ends_with('\n')).then_some('\n'));
    let is_separator = |at: &usize| {
        matches!(
            text[at + 4..]
                .trim_start_matches([' ', '\t'])
                .bytes()
                .next(),
            Some(b'\n' | b'#')
        )
    };
    let separators = memchr::memmem::find_iter(text.as_bytes(), "\n---")
        .filter(is_separator)
        .map(|at| at + 1);
    let values = Map::default();
    let mut start = 0;
    for end in separators.chain([text.len()]) {
        let part = parse_part(&text[start..end], budget);
        merge(
            &values,
            &part.map_err(|error| yaml::Error {
                line: error.line + text[..start].matches('\n').count(),
                ..error
            })?,
        );
        start = end;
    }
    Ok(values)
}

fn parse_part(text: &str, budget: &mut yaml::Budget) -> Result<Map, yaml::Error> {
    let Some(node) = yaml::parse_first(text.as_bytes(), budget)?.filter(|node| !node.is_null())
    else {
        return Ok(Map::default());
    };
    Value::from_yaml(&node)?
        .as_map()
        .cloned()
        .ok_or_else(|| node.expected("`key: value` pairs"))
}

/// Maps merge deeply, and anything else in `later` replaces.
fn merge(values: &Map, later: &Map) {
    for (key, new) in later.snapshot() {
        match (values.get(&key), new) {
            (Some(Value::Map(old)), Value::Map(new)) => merge(&old, &new),
            (_, new) => values.insert(key, new),
        }
    }
}

/// The map at a dotted path.
pub(super) fn table(values: &Map, path: &str) -> Option<Map> {
    path.split('.')
        .try_fold(values.clone(), |map, key| map.get(key)?.as_map().cloned())
}

/// What is at a dotted path, unless it is a map.
pub(super) fn leaf(values: &Map, path: &str) -> Option<Value> {
    let found = match path.rsplit_once('.') {
        Some((parents, key)) => table(values, parents)?.get(key),
        None => values.get(path),
    };
    found.filter(|value| value.as_map().is_none())
}
