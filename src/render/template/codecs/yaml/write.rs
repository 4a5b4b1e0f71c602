//! Writes values as YAML, in Helm's two ways.
//!
//! For `toYaml`, Helm writes JSON, reads that back as YAML, and writes the result with go-yaml v2.
//! This module does it in one pass, and copies the effects of that round trip. For `toYamlPretty`,
//! Helm gives the value straight to go-yaml v3.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::golang::{letters, numbers};
use crate::template::codecs::json::{self, ObjectEncoding};
use crate::template::sprig::Time;
use crate::template::{Error, Object, Result, Text, Value, limits, print};
use crate::yaml::{self, Dialect, ValuePosition, Writer};

/// JSON leaves this character as it is, and YAML 1.1 reads it as a line break.
const NEXT_LINE: char = '\u{85}';

/// Implements Helm's `toYaml`. The result has no final line break.
pub fn to_yaml(value: &Value) -> Result<Vec<u8>> {
    write(value, Dialect::V2)
}

/// Implements Helm's `toYamlPretty`. The result has no final line break.
pub fn to_pretty_yaml(value: &Value) -> Result<Vec<u8>> {
    write(value, Dialect::V3)
}

fn write(value: &Value, dialect: Dialect) -> Result<Vec<u8>> {
    let mut encoder = YamlEncoder {
        writer: Writer::new(dialect),
        dialect,
    };
    encoder.write_value(value, ValuePosition::ROOT, 0)?;

    let mut text = encoder.writer.finish();
    text.pop_if(|last| *last == b'\n');
    Ok(text)
}

struct YamlEncoder {
    writer: Writer,
    dialect: Dialect,
}

impl YamlEncoder {
    /// Returns whether Helm would take the value through JSON first.
    fn is_via_json(&self) -> bool {
        self.dialect == Dialect::V2
    }

    fn write_value(&mut self, value: &Value, place: ValuePosition, depth: usize) -> Result<()> {
        let via_json = self.is_via_json();
        match value {
            Value::Nil => self.writer.write_token("null"),
            _ if via_json && value.is_null() => self.writer.write_token("null"),
            Value::Text(text) if via_json => self.writer.write_text(place, &text_via_json(text)?),
            Value::Text(text) => self.writer.write_text(place, text),
            Value::Float(number) if via_json => self.writer.write_token(&float_via_json(*number)?),
            Value::Float(number) => self.writer.write_token(&plain_float(*number)),
            Value::Bool(_) | Value::Int(..) => {
                self.writer.write_token(&print::to_text(value)?.to_string())
            }
            Value::Complex(_) => return Err(json::unsupported_type(value)),
            Value::Bytes(bytes) if via_json => {
                let encoded = BASE64_STANDARD.encode(bytes);
                self.writer.write_text(place, encoded.as_bytes());
            }
            Value::Bytes(bytes) => {
                let numbers: Vec<_> = bytes.iter().copied().map(Value::byte).collect();
                self.write_sequence(&numbers, place, depth)?;
            }
            Value::List(list) => self.write_sequence(list, place, depth)?,
            Value::Map(map) => {
                self.write_sorted_mapping(map.entries().iter().collect(), place, depth)?;
            }
            Value::Object(object) => match value.as_object::<Time>() {
                // go-yaml v3 knows times, and writes them without quotes.
                Some(time) if !via_json => {
                    self.writer
                        .write_token(&String::from_utf8_lossy(&time.to_rfc3339()));
                }
                _ => self.write_object(&**object, place, depth)?,
            },
        }
        limits::check_text_length(self.writer.bytes_written())
    }

    fn write_sequence(
        &mut self,
        items: &[Value],
        place: ValuePosition,
        depth: usize,
    ) -> Result<()> {
        if items.is_empty() {
            self.writer.write_token("[]");
        }
        for item in items {
            let item_place = self.writer.begin_item(place);
            self.write_value(item, item_place, limits::descend(depth)?)?;
        }
        Ok(())
    }

    fn write_object(
        &mut self,
        object: &dyn Object,
        place: ValuePosition,
        depth: usize,
    ) -> Result<()> {
        match json::encode_object(object) {
            ObjectEncoding::Value(value) => self.write_value(&value, place, depth),
            ObjectEncoding::Fields(fields) if self.is_via_json() => {
                let entries = fields.iter().map(|(key, value)| (key, value));
                self.write_sorted_mapping(entries.collect(), place, depth)
            }
            ObjectEncoding::Fields(_) => self.write_untagged_struct(object, place, depth),
        }
    }

    /// go-yaml ignores `json` tags. It writes every exported field, under its Go name in lower case
    /// and in the order of declaration.
    fn write_untagged_struct(
        &mut self,
        object: &dyn Object,
        place: ValuePosition,
        depth: usize,
    ) -> Result<()> {
        let fields: Vec<(Text, &Value)> = object
            .fields()
            .iter()
            .filter(|field| field.is_exported())
            .map(|field| (field.name.to_lowercase().into(), &field.value))
            .collect();
        let entries: Vec<_> = fields.iter().map(|(key, value)| (key, *value)).collect();
        self.write_mapping(&entries, place, depth)
    }

    fn write_sorted_mapping(
        &mut self,
        mut entries: Vec<(&Text, &Value)>,
        place: ValuePosition,
        depth: usize,
    ) -> Result<()> {
        yaml::sort_by_key(&mut entries, &|(key, _)| key, self.dialect);
        self.write_mapping(&entries, place, depth)
    }

    fn write_mapping(
        &mut self,
        entries: &[(&Text, &Value)],
        place: ValuePosition,
        depth: usize,
    ) -> Result<()> {
        if entries.is_empty() {
            self.writer.write_token("{}");
        }
        for &(key, value) in entries {
            let value_place = if self.is_via_json() {
                self.writer.begin_entry(place, &text_via_json(key)?)
            } else {
                self.writer.begin_entry(place, key)
            };
            self.write_value(value, value_place, limits::descend(depth)?)?;
        }
        Ok(())
    }
}

/// Returns what `text` becomes when it is written as a JSON string and read back as YAML. JSON
/// replaces invalid UTF-8. But it does not escape some characters that YAML refuses, nor one that
/// YAML reads as a line break.
fn text_via_json(text: &[u8]) -> Result<Cow<'_, [u8]>> {
    const DELETE: u8 = 0x7F;
    if text.iter().all(|byte| *byte < DELETE) {
        return Ok(Cow::Borrowed(text));
    }
    let text: String = letters::chars(text).collect();
    if text.contains(is_refused_by_yaml) {
        return Err(Error::new("yaml: control characters are not allowed"));
    }
    Ok(Cow::Owned(fold_line_breaks(&text).into_bytes()))
}

fn is_refused_by_yaml(rune: char) -> bool {
    rune != NEXT_LINE && matches!(rune, '\x7F'..='\u{9F}' | '\u{FFFE}' | '\u{FFFF}')
}

/// Folds each run of [`NEXT_LINE`] as YAML folds line breaks in a quoted string. One break becomes
/// a space, a longer run loses one break, and the spaces around the run are dropped.
fn fold_line_breaks(text: &str) -> String {
    let mut folded = String::new();
    let mut rest = text;
    while let Some(first_break) = rest.find(NEXT_LINE) {
        let (line, from_break) = rest.split_at(first_break);
        rest = from_break.trim_start_matches([' ', NEXT_LINE]);
        let run = &from_break[..from_break.len() - rest.len()];

        folded.push_str(line.trim_end_matches(' '));
        match run.matches(NEXT_LINE).count() {
            1 => folded.push(' '),
            breaks => folded.push_str(&"\n".repeat(breaks - 1)),
        }
    }
    folded + rest
}

/// A whole number comes back from JSON as an integer, if it fits an `int64` or a `uint64`.
fn float_via_json(number: f64) -> Result<String> {
    let integers = i128::from(i64::MIN)..=i128::from(u64::MAX);
    match json::encode_float(number)?.parse::<i128>() {
        Ok(whole) if integers.contains(&whole) => Ok(whole.to_string()),
        _ => Ok(numbers::shortest(number)),
    }
}

fn plain_float(number: f64) -> String {
    match number {
        f64::INFINITY => ".inf".to_owned(),
        f64::NEG_INFINITY => "-.inf".to_owned(),
        _ if number.is_nan() => ".nan".to_owned(),
        _ => numbers::shortest(number),
    }
}
