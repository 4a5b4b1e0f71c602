//! The built-in object `.Files`, through which a template reads its own chart's files and no
//! others.

use std::iter::Peekable;
use std::str::Chars;

use base64::prelude::{BASE64_STANDARD, Engine};
use bstr::ByteSlice;
use regex::bytes::Regex;

use crate::chart::contents::Chart;
use crate::template::{
    CollectionType, ElementType, Error, List, Map, Result, Text, Value, base_name, function,
    limits, to_yaml,
};

/// What compiling a pattern costs of the render's steps, at least and for each of its bytes.
const STEPS_PER_GLOB: usize = 1000;
const STEPS_PER_GLOB_BYTE: usize = 16;

/// The Go type of `.Files`: a map from paths to bytes, with methods.
static FILES_TYPE: CollectionType = CollectionType {
    name: "engine.files",
    element: ElementType::Bytes,
    methods: &[
        function!("Get", |files: &Map, path: &Text| {
            content_of(files, path).unwrap_or_default()
        }),
        function!("GetBytes", |files: &Map, path: &Text| {
            files.get_or_zero(path)
        }),
        function!("Lines", |files: &Map, path: &Text| lines_of(files, path)?),
        function!("Glob", |files: &Map, pattern: &Text| glob(files, pattern)?),
        function!("AsConfig", |files: &Map| as_data_yaml(files, Text::clone)?),
        function!("AsSecrets", |files: &Map| as_data_yaml(files, to_base64)?),
    ],
};

/// Returns `.Files` for a chart.
pub fn files_object(chart: &Chart) -> Map {
    let files: Map = chart
        .readable_files()
        .map(|(path, content)| (path.as_str(), Value::Bytes(content.clone())))
        .collect();
    files.viewed_as(&FILES_TYPE)
}

fn content_of(files: &Map, path: &[u8]) -> Option<Text> {
    match files.get(path)? {
        Value::Bytes(content) => Some(content),
        _ => None,
    }
}

/// As in Helm, a missing file has no lines, and an empty file is an error.
fn lines_of(files: &Map, path: &Text) -> Result<List> {
    let Some(content) = content_of(files, path) else {
        return Ok(List::of_texts([""; 0]));
    };
    if content.is_empty() {
        return Err(Error::new("the file is empty"));
    }
    let without_last_break = content.strip_suffix(b"\n").unwrap_or(&content);
    Ok(List::of_texts(without_last_break.split_str("\n")))
}

fn to_base64(content: &Text) -> Text {
    BASE64_STANDARD.encode(content).into()
}

/// Returns the YAML for the `data` of a ConfigMap or Secret, with each file under its base name.
fn as_data_yaml(files: &Map, encode: fn(&Text) -> Text) -> Result<Vec<u8>> {
    let data = Map::default();
    for path in files.entries().keys() {
        if let Some(content) = content_of(files, path) {
            data.insert(Text::from(base_name(path)), encode(&content));
        }
    }

    // Like `toYaml`, this prints nothing on a failure, unless the failure is a limit.
    to_yaml(&data.into()).or_else(|error| error.message_unless_limit().map(|_| Vec::new()))
}

/// Returns the files whose paths match `pattern`. As in Helm, an invalid pattern matches them all.
fn glob(files: &Map, pattern: &Text) -> Result<Map> {
    limits::spend_steps(STEPS_PER_GLOB + STEPS_PER_GLOB_BYTE * pattern.len() + files.len())?;
    let regex = glob_to_regex(&pattern.to_string()).and_then(|regex| Regex::new(&regex).ok());
    let matching: Map = files
        .snapshot()
        .into_iter()
        .filter(|(path, _)| regex.as_ref().is_none_or(|regex| regex.is_match(path)))
        .collect();
    Ok(matching.viewed_as(&FILES_TYPE))
}

/// Translates a pattern of Go's gobwas/glob, which has `**` and `{a,b}`. Returns `None` if the
/// pattern is invalid.
fn glob_to_regex(pattern: &str) -> Option<String> {
    let mut regex = "(?s)^".to_owned();
    let mut characters = pattern.chars().peekable();
    let mut open_braces = 0;
    while let Some(character) = characters.next() {
        match character {
            '*' if characters.next_if_eq(&'*').is_some() => regex.push_str(".*"),
            '*' => regex.push_str("[^/]*"),
            '?' => regex.push_str("[^/]"),
            '{' => {
                regex.push_str("(?:");
                open_braces += 1;
            }
            '}' if open_braces > 0 => {
                regex.push(')');
                open_braces -= 1;
            }
            ',' if open_braces > 0 => regex.push('|'),
            '[' => push_character_class(&mut regex, &mut characters)?,
            '\\' => {
                if let Some(escaped) = characters.next() {
                    push_literal(&mut regex, escaped);
                }
            }
            _ => push_literal(&mut regex, character),
        }
    }

    // A brace that is never closed ends with the pattern.
    regex.push_str(&")".repeat(open_braces));
    regex.push('$');
    Some(regex)
}

/// Translates what follows a `[`. A class is one range or a list of characters, and never both.
fn push_character_class(regex: &mut String, characters: &mut Peekable<Chars>) -> Option<()> {
    regex.push('[');
    if characters.next_if_eq(&'!').is_some() {
        regex.push('^');
    }
    push_literal(regex, characters.next_if(|first| *first != ']')?);

    if characters.next_if_eq(&'-').is_some() {
        regex.push('-');
        push_literal(regex, characters.next()?);
    } else {
        while let Some(member) = characters.next_if(|member| *member != ']') {
            push_literal(regex, member);
        }
    }
    regex.push(characters.next_if_eq(&']')?);
    Some(())
}

/// Writes the character by its code, which is safe both inside and outside a class.
fn push_literal(regex: &mut String, character: char) {
    regex.push_str(&format!("\\x{{{:x}}}", u32::from(character)));
}
