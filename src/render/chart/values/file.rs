//! Reads a values file as Helm does.

use super::maps::merge;
use crate::template::{Map, Value};
use crate::yaml;

/// Reads a values file, and merges it over `values`.
pub fn merge_file(values: &Map, bytes: &[u8]) -> Result<(), yaml::Error> {
    let overrides = parse(bytes, &mut yaml::Budget::default())?;
    merge(values, &overrides);
    Ok(())
}

/// Reads a values file. If it has several documents, each is merged over those before it.
///
/// Helm cuts the text at its `---` lines before it parses anything, and reads only the first YAML
/// document of each part.
pub fn parse(bytes: &[u8], budget: &mut yaml::Budget) -> Result<Map, yaml::Error> {
    let mut text = yaml::decode(bytes)?;
    if text.contains('\r') {
        text = text.replace("\r\n", "\n");
    }
    if !text.ends_with('\n') {
        text.push('\n');
    }

    let values = Map::default();
    let mut start = 0;
    for end in separator_offsets(&text).chain([text.len()]) {
        let part = parse_part(&text[start..end], budget).map_err(|mut error| {
            let lines_before_part = text[..start].matches('\n').count();
            error.line += lines_before_part;
            error
        })?;
        merge(&values, &part);
        start = end;
    }
    Ok(values)
}

/// Returns the offset of each line, after the first, that has `---` and at most a comment.
fn separator_offsets(text: &str) -> impl Iterator<Item = usize> {
    memchr::memmem::find_iter(text.as_bytes(), "\n---")
        .map(|line_break| line_break + 1)
        .filter(|line_start| {
            let rest = &text[line_start + "---".len()..];
            rest.trim_start_matches([' ', '\t'])
                .starts_with(['\n', '#'])
        })
}

fn parse_part(text: &str, budget: &mut yaml::Budget) -> Result<Map, yaml::Error> {
    let document = match yaml::parse_first(text.as_bytes(), budget)? {
        Some(document) if !document.is_null() => document,
        _ => return Ok(Map::default()),
    };
    match Value::from_yaml(&document)?.as_map() {
        Some(map) => Ok(map.clone()),
        None => Err(document.type_error("`key: value` pairs")),
    }
}
