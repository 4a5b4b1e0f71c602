//! `.Files`: the chart's own files, and no others.

use base64::prelude::{BASE64_STANDARD, Engine};
use bstr::ByteSlice;

use crate::chart::Chart;
use crate::template::{
    Element, Error, List, Map, Result, Text, Type, Value, base_name, function, limits, to_yaml,
};

static FILES: Type = Type {
    name: "engine.files",
    element: Element::Bytes,
    methods: &[
        function!("Get", |files: &Map, path: &Text| content(files, path)
            .unwrap_or_default()),
        function!("GetBytes", |files: &Map, path: &Text| files
            .get_or_zero(path)),
        function!(
            "Lines",
            |files: &Map, path: &Text| match content(files, path) {
                Some(text) if text.is_empty() => return Err(Error::new("the file is empty")),
                Some(text) =>
                    List::of_texts(text.strip_suffix(b"\n").unwrap_or(&text).split_str("\n")),
                None => List::of_texts([""; 0]),
            }
        ),
        function!("Glob", |files: &Map, pattern: &Text| glob(files, pattern)?),
        function!("AsConfig", |files: &Map| by_base_name(files, Text::clone)?),
        function!("AsSecrets", |files: &Map| by_base_name(files, |bytes| {
            BASE64_STANDARD.encode(bytes).into()
        })?),
    ],
};

pub fn of(chart: &Chart) -> Map {
    let files = chart
        .other_files()
        .map(|(path, bytes)| (path.as_str(), Value::Bytes(bytes.clone())));
    files.collect::<Map>().viewed_as(&FILES)
}

fn content(files: &Map, path: &[u8]) -> Option<Text> {
    if let Value::Bytes(bytes) = files.get(path)? {
        Some(bytes)
    } else {
        None
    }
}

fn by_base_name(files: &Map, encode: fn(&Text) -> Text) -> Result<Vec<u8>> {
    let entry = |path: &Text| Some((Text::from(base_name(path)), encode(&content(files, path)?)));
    to_yaml(
        &files
            .entries()
            .keys()
            .filter_map(entry)
            .collect::<Map>()
            .into(),
    )
    .or_else(|error| error.into_message().map(|_| Vec::new()))
}

/// A pattern that makes no sense matches every file.
fn glob(files: &Map, pattern: &Text) -> Result<Map> {
    limits::spend(1000 + 16 * pattern.len() + files.len())?;
    let regex =
        glob_as_regex(&pattern.to_string()).and_then(|regex| regex::bytes::Regex::new(&regex).ok());
    let matching = files
        .snapshot()
        .into_iter()
        .filter(|(path, _)| regex.as_ref().is_none_or(|regex| regex.is_match(path)));
    Ok(matching.collect::<Map>().viewed_as(&FILES))
}

fn glob_as_regex(pattern: &str) -> Option<String> {
    let literal = |rune: char| format!("\\x{{{:x}}}", rune as u32);
    let mut regex = "(?s)^".to_owned();
    let mut runes = pattern.chars().peekable();
    let mut open_braces = 0;
    while let Some(rune) = runes.next() {
        match rune {
            '*' if runes.next_if_eq(&'*').is_some() => regex.push_str(".*"),
            '*' => regex.push_str("[^/]*"),
            '?' => regex.push_str("[^/]"),
            '{' => (regex, open_braces) = (regex + "(?:", open_braces + 1),
            '}' if open_braces > 0 => (regex, open_braces) = (regex + ")", open_braces - 1),
            ',' if open_braces > 0 => regex.push('|'),
            '[' => {
                regex.push_str(if runes.next_if_eq(&'!').is_some() {
                    "[^"
                } else {
                    "["
                });
                regex.push_str(&literal(runes.next().filter(|first| *first != ']')?));
                // One range, or a list of characters, and never both.
                if runes.next_if_eq(&'-').is_some() {
                    regex.extend(["-", &literal(runes.next()?)]);
                } else {
                    regex.extend(
                        std::iter::from_fn(|| runes.next_if(|member| *member != ']')).map(literal),
                    );
                }
                regex.push(runes.next_if_eq(&']')?);
            }
            '\\' => regex.extend(runes.next().map(literal)),
            _ => regex.push_str(&literal(rune)),
        }
    }
    Some(regex + &")".repeat(open_braces) + "$")
}
