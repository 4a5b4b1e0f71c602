//! Writes values as JSON. The YAML writer shares the rules for floats and structs, because Helm's
//! `toYaml` goes through JSON.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::golang::{letters, numbers};
use crate::template::{Error, Object, Result, Text, Value, limits};

const SPACES_PER_LEVEL: usize = 2;

/// The layout of the JSON.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// There is no white space, and `<`, `>` and `&` are escaped.
    Compact,
    /// Each member has a line of its own, and `<`, `>` and `&` are escaped.
    Indented,
    /// There is no white space, and `<`, `>` and `&` stay as they are.
    Raw,
}

/// Writes `value` as JSON. It fails on infinity, NaN and complex numbers.
pub fn write(value: &Value, style: Style) -> Result<Vec<u8>> {
    let mut writer = JsonWriter {
        out: Vec::new(),
        style,
    };
    writer.write_value(value, 0)?;
    Ok(writer.out)
}

/// What JSON has in place of an [`Object`].
pub enum ObjectEncoding {
    /// The result of the type's `MarshalJSON` method, or the number that it is a name for.
    Value(Value),
    /// The struct's exported fields under their JSON names, in the order of their declaration.
    Fields(Vec<(Text, Value)>),
}

/// Decides how `object` is written.
pub fn encode_object(object: &dyn Object) -> ObjectEncoding {
    if let Some(value) = object.marshal_json().or_else(|| object.underlying_number()) {
        return ObjectEncoding::Value(value);
    }
    let fields = object
        .fields()
        .iter()
        .filter(|field| field.is_exported())
        .filter(|field| field.value.is_true() || !field.omit_empty)
        .map(|field| (field.json_name.into(), field.value.clone()));
    ObjectEncoding::Fields(fields.collect())
}

/// Writes a float, or fails if it is infinite or NaN.
pub fn encode_float(number: f64) -> Result<String> {
    if !number.is_finite() {
        let text = numbers::shortest(number);
        return Err(Error::new(format!("json: unsupported value: {text}")));
    }
    Ok(numbers::json_float(number))
}

/// Makes the error for a value of a type that JSON cannot hold.
pub fn unsupported_type(value: &Value) -> Error {
    Error::new(format!("json: unsupported type: {}", value.type_name()))
}

struct JsonWriter {
    out: Vec<u8>,
    style: Style,
}

impl JsonWriter {
    fn write_value(&mut self, value: &Value, depth: usize) -> Result<()> {
        match value {
            Value::Text(text) => self.write_string(text),
            Value::Bytes(bytes) => self.write_string(BASE64_STANDARD.encode(bytes).as_bytes()),
            Value::Bool(boolean) => _ = write!(self.out, "{boolean}"),
            Value::Int(..) => _ = write!(self.out, "{}", value.integer().unwrap_or(0)),
            Value::Float(number) => self.out.extend(encode_float(*number)?.bytes()),
            Value::Complex(_) => return Err(unsupported_type(value)),
            Value::List(list) if !list.is_nil() => self.write_array(list, depth)?,
            Value::Map(map) if !map.is_nil() => self.write_object(map.entries().iter(), depth)?,
            Value::Nil | Value::List(_) | Value::Map(_) => self.out.extend_from_slice(b"null"),
            Value::Object(object) => match encode_object(&**object) {
                ObjectEncoding::Value(value) => self.write_value(&value, depth)?,
                ObjectEncoding::Fields(fields) => {
                    self.write_object(fields.iter().map(|(key, value)| (key, value)), depth)?;
                }
            },
        }
        limits::check_text_length(self.out.len())
    }

    fn write_array(&mut self, items: &[Value], depth: usize) -> Result<()> {
        self.out.push(b'[');
        for (index, item) in items.iter().enumerate() {
            self.start_member(index, depth + 1);
            self.write_value(item, limits::descend(depth)?)?;
        }
        if !items.is_empty() {
            self.start_line(depth);
        }
        self.out.push(b']');
        Ok(())
    }

    fn write_object<'a>(
        &mut self,
        members: impl ExactSizeIterator<Item = (&'a Text, &'a Value)>,
        depth: usize,
    ) -> Result<()> {
        let is_empty = members.len() == 0;
        self.out.push(b'{');
        for (index, (key, value)) in members.enumerate() {
            self.start_member(index, depth + 1);
            self.write_string(key);
            self.out.push(b':');
            if self.style == Style::Indented {
                self.out.push(b' ');
            }
            self.write_value(value, limits::descend(depth)?)?;
        }
        if !is_empty {
            self.start_line(depth);
        }
        self.out.push(b'}');
        Ok(())
    }

    fn start_member(&mut self, index: usize, depth: usize) {
        if index > 0 {
            self.out.push(b',');
        }
        self.start_line(depth);
    }

    /// Starts an indented line, if the style has lines.
    fn start_line(&mut self, depth: usize) {
        if self.style == Style::Indented {
            self.out.push(b'\n');
            self.out
                .resize(self.out.len() + SPACES_PER_LEVEL * depth, b' ');
        }
    }

    fn write_string(&mut self, mut text: &[u8]) {
        let escapes_html = self.style != Style::Raw;
        let is_plain = |byte: &&u8| match byte {
            ..b' ' | b'"' | b'\\' | 0x80.. => false,
            b'<' | b'>' | b'&' => !escapes_html,
            _ => true,
        };

        self.out.push(b'"');
        loop {
            let (plain, rest) = text.split_at(text.iter().take_while(is_plain).count());
            self.out.extend_from_slice(plain);
            let Some((rune, bytes)) = letters::runes(rest).next() else {
                break;
            };
            self.write_special_rune(rune, bytes);
            text = &rest[bytes.len()..];
        }
        self.out.push(b'"');
    }

    /// Writes a rune that is either not ASCII or needs an escape. `bytes` are its source.
    fn write_special_rune(&mut self, rune: char, bytes: &[u8]) {
        match rune {
            '"' => self.out.extend_from_slice(br#"\""#),
            '\\' => self.out.extend_from_slice(br"\\"),
            '\n' => self.out.extend_from_slice(br"\n"),
            '\r' => self.out.extend_from_slice(br"\r"),
            '\t' => self.out.extend_from_slice(br"\t"),
            '\x08' => self.out.extend_from_slice(br"\b"),
            '\x0C' => self.out.extend_from_slice(br"\f"),
            // A single byte is ASCII, or else invalid UTF-8 that becomes U+FFFD. Go escapes the
            // line and paragraph separators too, since JavaScript takes them for line breaks.
            _ if bytes.len() == 1 || matches!(rune, '\u{2028}' | '\u{2029}') => {
                _ = write!(self.out, "\\u{:04x}", rune as u32);
            }
            _ => self.out.extend_from_slice(bytes),
        }
    }
}
