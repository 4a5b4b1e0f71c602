//! The entry points that turn text into documents.

use serde_json::{Map, Value};

use super::error::{Error, ErrorKind, line_at_end};
use super::json::json_as_yaml;
use super::limits::Budget;
use super::node::Node;
use super::{libyaml, quick};

/// Parses every document of `text`, which may also be one or more JSON objects. Any text between
/// double quotes may have JSON's surrogate pairs.
pub fn parse(text: &str, budget: &mut Budget) -> Result<Vec<Node>, Error> {
    let converted = json_as_yaml(text);
    let text = converted.as_deref().unwrap_or(text);
    match parse_quickly(text, budget)? {
        Some(documents) => Ok(documents),
        None => libyaml::parse_with_surrogate_pairs(text, budget),
    }
}

/// Parses as `sigs.k8s.io/yaml` does: up to the end of the first document, whatever follows it.
/// Returns `None` if there is no document.
pub fn parse_first(text: &[u8], budget: &mut Budget) -> Result<Option<Node>, Error> {
    let text = str::from_utf8(text).map_err(|error| {
        syntax_error_at(text, error.valid_up_to(), "invalid leading UTF-8 octet")
    })?;
    let text = text.strip_prefix('\u{FEFF}').unwrap_or(text);
    let documents = match parse_quickly(text, budget)? {
        Some(documents) => documents,
        None => libyaml::parse(text, budget, 1)?,
    };
    Ok(documents.into_iter().next())
}

/// Parses text that must hold one mapping, as a chart's `values` in a profile do. Text with no
/// content gives an empty mapping.
pub fn parse_mapping(text: &str, budget: &mut Budget) -> Result<Map<String, Value>, Error> {
    let mut documents = parse(text, budget)?
        .into_iter()
        .filter(|document| !document.is_null());
    let Some(document) = documents.next() else {
        return Ok(Map::new());
    };
    if let Some(second) = documents.next() {
        return Err(Error::new(
            second.line,
            "expected one document, and this is a second",
        ));
    }

    match document.to_json()? {
        Value::Object(map) => Ok(map),
        _ => Err(document.type_error("`key: value` pairs")),
    }
}

/// Returns `None` if libyaml has to read the text. This is the only caller of the quick reader,
/// which gives the same result as libyaml would.
fn parse_quickly(text: &str, budget: &mut Budget) -> Result<Option<Vec<Node>>, Error> {
    match check_characters(text)? {
        Characters::Ordinary => Ok(quick::parse(text, budget)),
        Characters::Unusual => Ok(None),
    }
}

/// What [`check_characters`] finds in a text that YAML allows.
#[derive(Debug, PartialEq)]
pub(super) enum Characters {
    Ordinary,
    /// There is a byte-order mark or a line break other than `\n`, which only libyaml handles.
    Unusual,
}

/// Refuses the control characters that YAML does not allow anywhere.
pub(super) fn check_characters(text: &str) -> Result<Characters, Error> {
    const CHUNK_BYTES: usize = 64;
    let is_ordinary_ascii = |byte: &u8| matches!(byte, b' '..=b'~' | b'\n' | b'\t');

    let mut found = Characters::Ordinary;
    for (index, chunk) in text.as_bytes().chunks(CHUNK_BYTES).enumerate() {
        // Unlike `all`, this has no early exit, so the compiler can test many bytes at once.
        if chunk
            .iter()
            .fold(true, |all, byte| all & is_ordinary_ascii(byte))
        {
            continue;
        }

        let start = text.floor_char_boundary(index * CHUNK_BYTES);
        let end = text.floor_char_boundary(index * CHUNK_BYTES + chunk.len());
        for (offset, character) in text[start..end].char_indices() {
            match character {
                '\r' | '\u{85}' | '\u{2028}' | '\u{2029}' | '\u{FEFF}' => {
                    found = Characters::Unusual
                }
                '\n' | '\t' | ' '..='~' | '\u{A0}'..='\u{FFFD}' | '\u{10000}'.. => {}
                _ => {
                    let problem = "control characters are not allowed";
                    return Err(syntax_error_at(text.as_bytes(), start + offset, problem));
                }
            }
        }
    }
    Ok(found)
}

/// `problem` must be worded as go-yaml words it.
fn syntax_error_at(text: &[u8], offset: usize, problem: &str) -> Error {
    Error {
        line: line_at_end(&text[..offset]),
        problem: problem.to_owned(),
        kind: ErrorKind::Syntax(problem.to_owned()),
    }
}
