//! Writes JSON as `encoding/json` does.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};

pub use super::json_reader::{read, read_prefix};
use crate::golang::{letters, numbers};
use crate::template::{Error, Object, Result, Text, Value, limits};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Compact,
    Indented,
    /// Compact, and with `<`, `>` and `&` left as they are.
    Raw,
}

pub fn write(value: &Value, style: Style) -> Result<Vec<u8>> {
    let mut writer = Writer {
        out: Vec::new(),
        style,
    };
    writer.value(value, 0).map(|()| writer.out)
}

/// What an object is in JSON: what it makes of itself, or else its exported fields.
pub(super) enum Encoding {
    Value(Value),
    Fields(Vec<(Text, Value)>),
}

pub(super) fn encoding(object: &dyn Object) -> Encoding {
    let fields = object
        .fields()
        .iter()
        .filter(|field| field.is_exported() && (field.value.is_true() || !field.omit_empty));
    match object.marshalled().or_else(|| object.underlying()) {
        Some(value) => Encoding::Value(value),
        None => Encoding::Fields(
            fields
                .map(|field| (field.json_name.into(), field.value.clone()))
                .collect(),
        ),
    }
}

pub(super) fn float(number: f64) -> Result<String> {
    if !number.is_finite() {
        return Err(Error::new(format!(
            "json: unsupported value: {}",
            numbers::shortest(number)
        )));
    }
    Ok(numbers::json_float(number))
}

pub(super) fn unsupported(value: &Value) -> Error {
    Error::new(format!("json: unsupported type: {}", value.type_name()))
}

struct Writer {
    out: Vec<u8>,
    style: Style,
}

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        match value {
            Value::Text(text) => self.text(text),
            Value::Bytes(bytes) => self.text(BASE64_STANDARD.encode(bytes).as_bytes()),
            Value::Bool(truth) => _ = write!(self.out, "{truth}"),
            Value::Int(..) => _ = write!(self.out, "{}", value.integer().unwrap_or(0)),
            Value::Float(number) => self.out.extend(float(*number)?.bytes()),
            Value::Complex(..) => return Err(unsupported(value)),
            Value::List(list) if !list.is_nil() => {
                self.members(b"[]", list.iter().map(|item| (None, item)), depth)?
            }
            Value::Map(map) if !map.is_nil() => self.members(
                b"{}",
                map.entries().iter().map(|(key, item)| (Some(key), item)),
                depth,
            )?,
            Value::Object(object) => match encoding(&**object) {
                Encoding::Value(value) => self.value(&value, depth)?,
                Encoding::Fields(fields) => self.members(
                    b"{}",
                    fields.iter().map(|(key, item)| (Some(key), item)),
                    depth,
                )?,
            },
            Value::Nil | Value::List(_) | Value::Map(_) => self.out.extend(b"null"),
        }
        limits::check_text(self.out.len())
    }

    fn members<'a>(
        &mut self,
        [open, close]: &[u8; 2],
        members: impl ExactSizeIterator<Item = (Option<&'a Text>, &'a Value)>,
        depth: usize,
    ) -> Result<()> {
        let is_empty = members.len() == 0;
        self.out.push(*open);
        for (index, (key, item)) in members.enumerate() {
            self.out.extend((index > 0).then_some(b','));
            self.start_line(depth + 1);
            if let Some(key) = key {
                self.text(key);
                self.out
                    .extend_from_slice(if self.style == Style::Indented {
                        b": "
                    } else {
                        b":"
                    });
            }
            self.value(item, limits::descend(depth)?)?;
        }
        if !is_empty {
            self.start_line(depth);
        }
        self.out.push(*close);
        Ok(())
    }

    fn start_line(&mut self, depth: usize) {
        if self.style == Style::Indented {
            self.out.push(b'\n');
            self.out.resize(self.out.len() + 2 * depth, b' ');
        }
    }

    fn text(&mut self, mut text: &[u8]) {
        let escapes_html = self.style != Style::Raw;
        let is_special = |byte: &u8| {
            matches!(byte, ..b' ' | b'"' | b'\\' | 0x80..) || escapes_html && b"<>&".contains(byte)
        };
        self.out.push(b'"');
        loop {
            let (plain, rest) =
                text.split_at(text.iter().position(is_special).unwrap_or(text.len()));
            self.out.extend_from_slice(plain);
            let Some((rune, source)) = letters::runes(rest).next() else {
                break;
            };
            _ = match ("\"\\\n\r\t\x08\x0C".find(rune), rune) {
                (Some(at), _) => self.out.write_all(&[b'\\', b"\"\\nrtbf"[at]]),
                _ if source.len() == 1 || matches!(rune, '\u{2028}' | '\u{2029}') => {
                    write!(self.out, "\\u{:04x}", rune as u32)
                }
                _ => self.out.write_all(source),
            };
            text = &rest[source.len()..];
        }
        self.out.push(b'"');
    }
}
