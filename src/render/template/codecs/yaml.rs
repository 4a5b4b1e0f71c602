//! Values to and from YAML.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::json::{self, Encoding};
use crate::golang::{letters, numbers};
use crate::template::sprig::Time;
use crate::template::{ANY_MAP, Entries, Error, Map, Result, Text, Type, Value, format, limits};
use crate::yaml::{self, Dialect, ErrorKind, Node, Place, Typed, Writer};

pub fn to_yaml(value: &Value) -> Result<Vec<u8>> {
    write(value, Dialect::V2)
}

pub fn to_pretty_yaml(value: &Value) -> Result<Vec<u8>> {
    write(value, Dialect::V3)
}

fn write(value: &Value, dialect: Dialect) -> Result<Vec<u8>> {
    let mut encoder = Encoder {
        writer: Writer::new(dialect),
        dialect,
    };
    encoder.value(value, Place::ROOT, 0)?;
    let mut text = encoder.writer.finish();
    text.pop_if(|last| *last == b'\n');
    Ok(text)
}

/// For `toYaml`, Helm writes JSON, reads that as YAML and writes the result. This goes straight to what comes out.
struct Encoder {
    writer: Writer,
    dialect: Dialect,
}

impl Encoder {
    fn value(&mut self, value: &Value, place: Place, depth: usize) -> Result<()> {
        let via_json = self.dialect == Dialect::V2;
        match value {
            _ if value.is_nil() || via_json && value.is_null() => self.writer.word("null"),
            Value::Text(text) if via_json => self.writer.text(place, &through_json(text)?),
            Value::Text(text) => self.writer.text(place, text),
            Value::Float(number) if via_json => self.writer.word(&float_through_json(*number)?),
            Value::Float(number) if !number.is_finite() => self.writer.word(
                &numbers::shortest(*number)
                    .replace("Inf", ".inf")
                    .replace("NaN", ".nan")
                    .replace('+', ""),
            ),
            Value::Nil | Value::Bool(_) | Value::Int(..) | Value::Float(_) => {
                self.writer.word(&format::to_text(value)?.to_string())
            }
            Value::Complex(..) => return Err(json::unsupported(value)),
            Value::Bytes(bytes) if via_json => self
                .writer
                .text(place, BASE64_STANDARD.encode(bytes).as_bytes()),
            Value::Bytes(bytes) => self.value(
                &bytes
                    .iter()
                    .copied()
                    .map(Value::byte)
                    .collect::<Vec<_>>()
                    .into(),
                place,
                depth,
            )?,
            Value::List(list) if list.is_empty() => self.writer.word("[]"),
            Value::List(list) => {
                for item in list.iter() {
                    let place = self.writer.item(place);
                    self.value(item, place, limits::descend(depth)?)?;
                }
            }
            Value::Map(map) => self.entries(map.entries().iter().collect(), true, place, depth)?,
            Value::Object(object) => match json::encoding(&**object) {
                Encoding::Value(Value::Text(text))
                    if !via_json && value.as_object::<Time>().is_some() =>
                {
                    self.writer.word(&text.to_string())
                }
                Encoding::Value(value) => self.value(&value, place, depth)?,
                Encoding::Fields(fields) if via_json => self.entries(
                    fields.iter().map(|(key, value)| (key, value)).collect(),
                    true,
                    place,
                    depth,
                )?,
                Encoding::Fields(_) => {
                    let fields = object.fields().iter().filter(|field| field.is_exported());
                    let named: Vec<_> = fields
                        .map(|field| (field.name.to_lowercase().into(), &field.value))
                        .collect();
                    self.entries(
                        named.iter().map(|(key, value)| (key, *value)).collect(),
                        false,
                        place,
                        depth,
                    )?
                }
            },
        }
        limits::check_text(self.writer.written())
    }

    fn entries(
        &mut self,
        mut entries: Vec<(&Text, &Value)>,
        sorts: bool,
        place: Place,
        depth: usize,
    ) -> Result<()> {
        if entries.is_empty() {
            self.writer.word("{}");
        }
        if sorts {
            yaml::sort_by_key(&mut entries, &|(key, _)| key, self.dialect);
        }
        for (key, value) in entries {
            let key = if self.dialect == Dialect::V2 {
                through_json(key)?
            } else {
                Cow::Borrowed(&**key)
            };
            let place = self.writer.key(place, &key);
            self.value(value, place, limits::descend(depth)?)?;
        }
        Ok(())
    }
}

/// JSON mends bad UTF-8, but leaves alone some characters that YAML refuses, and one that it reads as a line break.
fn through_json(text: &[u8]) -> Result<Cow<'_, [u8]>> {
    if text.iter().all(|byte| *byte < 0x7F) {
        return Ok(Cow::Borrowed(text));
    }
    let text: String = letters::chars(text).collect();
    if text.contains(
        |rune| matches!(rune, '\x7F'..='\u{84}' | '\u{86}'..='\u{9F}' | '\u{FFFE}' | '\u{FFFF}'),
    ) {
        return Err(Error::new("yaml: control characters are not allowed"));
    }
    let mut folded = String::new();
    let mut rest = text.as_str();
    while let Some((line, _)) = rest.split_once('\u{85}') {
        let next = rest[line.len()..].trim_start_matches([' ', '\u{85}']);
        let breaks = rest[..rest.len() - next.len()].matches('\u{85}').count();
        folded.extend([
            line.trim_end_matches(' '),
            &if breaks == 1 {
                " ".to_owned()
            } else {
                "\n".repeat(breaks - 1)
            },
        ]);
        rest = next;
    }
    Ok(Cow::Owned((folded + rest).into_bytes()))
}

/// A whole number comes back as an integer if it fits 64 bits.
fn float_through_json(number: f64) -> Result<String> {
    let integer = json::float(number)?
        .parse::<i128>()
        .ok()
        .filter(|whole| (i64::MIN.into()..=u64::MAX.into()).contains(whole));
    Ok(integer.map_or_else(|| numbers::shortest(number), |whole| whole.to_string()))
}

impl Value {
    /// As Helm reads values: every number is a `float64`.
    pub fn from_yaml(node: &Node) -> Result<Self, yaml::Error> {
        let scalar = |typed: Typed| match typed {
            Typed::Null => Self::Nil,
            Typed::Bool(truth) => Self::Bool(truth),
            Typed::Int(number) => Self::Float(number as f64),
            Typed::Float(number) => Self::Float(number),
            Typed::Text(text) => Self::from(&*text),
        };
        node.convert(
            scalar,
            |key| Text::from(&*key),
            Self::from,
            |entries: Entries| Map::new(&ANY_MAP, entries).into(),
        )
    }
}

pub fn read(text: &[u8], wanted: &'static Type) -> Result<Value> {
    limits::spend(text.len() / 16)?;
    let parsed = yaml::parse_first(text, &mut yaml::Budget::default());
    let value = parsed
        .and_then(|node| node.as_ref().map_or(Ok(Value::Nil), Value::from_yaml))
        .map_err(|error| match &error.kind {
            ErrorKind::Limit => Error::limit(error),
            ErrorKind::Syntax(words) => {
                Error::new(format!("error converting YAML to JSON: yaml: {words}"))
            }
            ErrorKind::Meaning => {
                Error::new(format!("error converting YAML to JSON: yaml: {error}"))
            }
        })?;
    let empty = if *wanted == ANY_MAP {
        Map::default().into()
    } else {
        Vec::<Value>::new().into()
    };
    super::expect(value, wanted.name, empty)
        .map_err(|error| error.prefixed("error unmarshaling JSON: while decoding JSON"))
}
