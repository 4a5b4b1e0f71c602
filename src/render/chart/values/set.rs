//! Parses and applies the argument of `--set` and its relatives, such as `a.b[0].c=1,d={x,y}`.

use super::maps::merge;
use crate::chart::error::Error;
use crate::template::{self, Map, Value, json};

const MAX_INDEX: usize = 65536;
/// The most dots that one path may have.
const MAX_DOTS: usize = 30;
/// A path of more segments than this may have no further index.
const MAX_SEGMENTS: usize = 100;

/// Which flag an argument belongs to, which decides how its values are read.
#[derive(Clone, Copy)]
pub enum SetFlag<'a> {
    /// `--set`: booleans, null and integers are recognised, and anything else is a string.
    Typed,
    /// `--set-string`: every value is a string.
    Text,
    /// `--set-json`: every value is JSON. The whole argument may also be one JSON object.
    Json,
    /// `--set-file`: every value is a path, whose content this function returns.
    File(&'a dyn Fn(&str) -> Result<Vec<u8>, Error>),
    /// `--set-literal`: there is one key, whose value is all the rest. Backslashes and commas have
    /// no special meaning.
    Literal,
}

/// What is wrong with one `key=value`. Each message follows the key, and none quotes the value.
#[derive(Debug, thiserror::Error)]
enum SetError {
    #[error("has no value")]
    NoValue,
    #[error("goes through a value of type {0}")]
    PathThroughScalar(String),
    #[error("needs an index from 0 to {MAX_INDEX}")]
    InvalidIndex,
    #[error("has unexpected data after an index")]
    DataAfterIndex,
    #[error("nests deeper than the limit of {MAX_DOTS} names or {MAX_SEGMENTS} indices")]
    TooDeep,
    #[error("has a list that does not end with }}")]
    UnclosedList,
    #[error("has a value that is not JSON: {0}")]
    NotJson(template::Error),
    #[error(transparent)]
    UnreadableFile(Error),
}

/// One step of a path such as `a.b[0]`.
enum PathSegment {
    Key(String),
    Index(usize),
}

/// Applies one argument, `text`, to `values`. An error names the key, and never the value.
pub fn set(values: &Map, text: &str, kind: SetFlag) -> Result<(), Error> {
    if matches!(kind, SetFlag::Json) && text.trim_start().starts_with('{') {
        if let Some(object) = json::read(text.as_bytes())?.as_map() {
            merge(values, object);
        }
        return Ok(());
    }

    let mut parser = SetParser { rest: text, kind };
    while !parser.rest.is_empty() {
        let before_path = parser.rest;
        let path = parser.read_path();
        let consumed = &before_path[..before_path.len() - parser.rest.len()];
        let key = consumed.trim_end_matches(['=', ',']);
        let with_key = |error: SetError| Error(format!("key {key:?} {error}"));

        let path = path.map_err(with_key)?;
        let value = parser.read_value().map_err(with_key)?;
        assign(values.into(), &path, value).map_err(with_key)?;
    }
    Ok(())
}

/// Returns `container` with `value` at `path`. A map is changed in place, and a list is copied.
fn assign(container: Value, path: &[PathSegment], value: Value) -> Result<Value, SetError> {
    let Some((segment, rest)) = path.split_first() else {
        return Ok(value);
    };

    match (segment, &container) {
        (PathSegment::Key(key), Value::Map(map)) => {
            let old = map.get(key).unwrap_or_else(|| empty_container_for(rest));
            let new = assign(old, rest, value)?;
            // Only an empty key further down, as in `a.=1`, can leave a map empty.
            if !rest.is_empty() && new.as_map().is_some_and(Map::is_empty) {
                return Err(SetError::NoValue);
            }
            if !key.is_empty() {
                map.insert(key.as_str(), new);
            }
            Ok(container)
        }
        (&PathSegment::Index(index), Value::List(list)) => {
            let mut items = list.to_vec();
            if items.len() <= index {
                items.resize(index + 1, Value::Nil);
            }

            // In a list, and only there, a map takes the place of whatever else stood there.
            let item = &items[index];
            let needs_map = matches!(rest.first(), Some(PathSegment::Key(_)));
            let is_replaced = item.is_nil() || (needs_map && item.as_map().is_none());
            let old = if is_replaced {
                empty_container_for(rest)
            } else {
                item.clone()
            };
            items[index] = assign(old, rest, value)?;
            Ok(items.into())
        }
        _ => Err(SetError::PathThroughScalar(
            container.type_name().to_string(),
        )),
    }
}

/// Returns an empty list or map, whichever the first segment of `path` leads into.
fn empty_container_for(path: &[PathSegment]) -> Value {
    match path.first() {
        Some(PathSegment::Index(_)) => Vec::<Value>::new().into(),
        _ => Map::default().into(),
    }
}

struct SetParser<'a> {
    /// The part of the argument that has not been read yet.
    rest: &'a str,
    kind: SetFlag<'a>,
}

impl SetParser<'_> {
    /// Reads through the first of `delimiters` that is not escaped. Returns the text before it, and
    /// the delimiter, which is `None` at the end of the argument.
    fn read_until(&mut self, delimiters: &str) -> (String, Option<char>) {
        let is_literal = matches!(self.kind, SetFlag::Literal);
        let mut characters = self.rest.chars();
        let mut text = String::new();
        let delimiter = loop {
            match characters.next() {
                Some('\\') if !is_literal => {
                    if let Some(escaped) = characters.next() {
                        text.push(escaped);
                    }
                }
                Some(',') if is_literal => text.push(','),
                Some(character) if !delimiters.contains(character) => text.push(character),
                delimiter => break delimiter,
            }
        };
        self.rest = characters.as_str();
        (text, delimiter)
    }

    /// Skips `expected` if it comes next, and returns whether it did.
    fn skip(&mut self, expected: char) -> bool {
        let Some(rest) = self.rest.strip_prefix(expected) else {
            return false;
        };
        self.rest = rest;
        true
    }

    /// Reads a path, and the `=` after it.
    fn read_path(&mut self) -> Result<Vec<PathSegment>, SetError> {
        let mut path = Vec::new();
        for _ in 0..=MAX_DOTS {
            let (key, mut delimiter) = self.read_until("=[,.");
            path.push(PathSegment::Key(key));

            while delimiter == Some('[') {
                if path.len() > MAX_SEGMENTS {
                    return Err(SetError::TooDeep);
                }
                path.push(PathSegment::Index(self.read_index()?));
                let (extra, next_delimiter) = self.read_until("=[.");
                if !extra.is_empty() {
                    return Err(SetError::DataAfterIndex);
                }
                delimiter = next_delimiter;
            }

            match delimiter {
                Some('=') => return Ok(path),
                Some('.') => {}
                _ => return Err(SetError::NoValue),
            }
        }
        Err(SetError::TooDeep)
    }

    /// Reads an index, and the `]` after it.
    fn read_index(&mut self) -> Result<usize, SetError> {
        let (digits, bracket) = self.read_until("]");
        match digits.parse() {
            Ok(index) if bracket.is_some() && index <= MAX_INDEX => Ok(index),
            _ => Err(SetError::InvalidIndex),
        }
    }

    /// Reads a value, and the comma after it.
    fn read_value(&mut self) -> Result<Value, SetError> {
        match self.kind {
            SetFlag::Literal => return Ok(std::mem::take(&mut self.rest).into()),
            SetFlag::Json => return self.read_json(),
            SetFlag::Typed | SetFlag::Text | SetFlag::File(_) => {}
        }

        if self.rest.is_empty() {
            Ok("".into())
        } else if self.skip('{') {
            self.read_list()
        } else {
            let (text, _) = self.read_until(",");
            self.to_value(text)
        }
    }

    /// Reads the rest of a list such as `{a,b}`.
    fn read_list(&mut self) -> Result<Value, SetError> {
        let mut items = Vec::new();
        loop {
            let (text, Some(delimiter)) = self.read_until(",}") else {
                return Err(SetError::UnclosedList);
            };
            items.push(self.to_value(text)?);
            if delimiter == '}' {
                self.skip(',');
                return Ok(items.into());
            }
        }
    }

    fn read_json(&mut self) -> Result<Value, SetError> {
        let mut unread = self.rest.trim_start().as_bytes();
        let value = match unread.first() {
            None | Some(b',') => Value::Nil,
            Some(_) => json::read_prefix(&mut unread).map_err(SetError::NotJson)?,
        };
        let consumed = self.rest.len() - unread.len();
        self.rest = self.rest[consumed..].trim_start();
        self.skip(',');
        Ok(value)
    }

    fn to_value(&self, text: String) -> Result<Value, SetError> {
        Ok(match self.kind {
            SetFlag::File(read_file) => read_file(&text).map_err(SetError::UnreadableFile)?.into(),
            SetFlag::Typed => infer_type(text),
            _ => text.into(),
        })
    }
}

/// A number with a leading zero stays a string, and so does a number with a fraction.
fn infer_type(text: String) -> Value {
    match text.to_ascii_lowercase().as_str() {
        "true" => true.into(),
        "false" => false.into(),
        "null" => Value::Nil,
        "0" => Value::int64(0),
        word => match word.parse() {
            Ok(number) if !word.starts_with('0') => Value::int64(number),
            _ => text.into(),
        },
    }
}
