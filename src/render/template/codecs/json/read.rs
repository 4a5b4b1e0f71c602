//! Reads JSON into values. As in Go, every number becomes a `float64`, and invalid UTF-8 and lone
//! surrogates become U+FFFD. Templates can see the error messages, so they are Go's.

use std::ops::Range;

use crate::golang::letters;
use crate::golang::quoting::{NonAscii, quote};
use crate::template::{ANY_MAP, CollectionType, Entries, Error, Map, Result, Text, Value, limits};

/// The UTF-16 code units that start a surrogate pair.
const HIGH_SURROGATES: Range<u16> = 0xD800..0xDC00;

/// Reads a text that holds one JSON value and nothing else.
pub fn read(text: &[u8]) -> Result<Value> {
    let mut reader = JsonReader { rest: text };
    let value = reader.read_value(0)?;
    if reader.peek_token().is_some() {
        return Err(reader.unexpected("after top-level value"));
    }
    Ok(value)
}

/// Reads the JSON value at the start of `text`, and advances `text` past it.
pub fn read_prefix(text: &mut &[u8]) -> Result<Value> {
    let mut reader = JsonReader { rest: text };
    let value = reader.read_value(0)?;
    *text = reader.rest;
    Ok(value)
}

/// Returns `value` if it has the type `wanted`. Otherwise it fails as Go does when it decodes such
/// a value into a variable of that type.
pub fn expect_type(value: Value, wanted: &CollectionType) -> Result<Value> {
    if value.type_name() == wanted.name {
        return Ok(value);
    }
    let found = match value {
        Value::Map(_) => "object",
        Value::List(_) => "array",
        Value::Float(_) => "number",
        _ => value.kind(),
    };
    Err(Error::new(format!(
        "json: cannot unmarshal {found} into Go value of type {}",
        wanted.name
    )))
}

#[derive(Clone, Copy)]
struct JsonReader<'a> {
    /// The input that has not been read yet.
    rest: &'a [u8],
}

impl JsonReader<'_> {
    fn advance(&mut self, length: usize) {
        self.rest = &self.rest[length..];
    }

    /// Reads the next byte if it is one of `choices`, and returns whether it did.
    fn take(&mut self, choices: &[u8]) -> bool {
        let is_next = self.rest.first().is_some_and(|byte| choices.contains(byte));
        if is_next {
            self.advance(1);
        }
        is_next
    }

    /// Skips white space, and returns the byte after it without reading that byte.
    fn peek_token(&mut self) -> Option<u8> {
        while self.take(b" \t\r\n") {}
        self.rest.first().copied()
    }

    /// Skips white space, reads `token` if it comes next, and returns whether it did.
    fn take_token(&mut self, token: u8) -> bool {
        self.peek_token();
        self.take(&[token])
    }

    /// Makes the error for the next byte. `context` says what the reader was doing.
    fn unexpected(&self, context: &str) -> Error {
        match self.rest.first() {
            Some(byte) => invalid_character(*byte, context),
            None => Error::new("unexpected end of JSON input"),
        }
    }

    /// Does the same in the middle of a token, where Go reads the end of the input as a space.
    fn unexpected_in_token(&self, context: &str) -> Error {
        invalid_character(self.rest.first().copied().unwrap_or(b' '), context)
    }

    fn read_value(&mut self, depth: usize) -> Result<Value> {
        match self.peek_token() {
            Some(b'{') => self.read_object(depth),
            Some(b'[') => self.read_array(depth),
            Some(b'"') => self.read_string().map(Value::Text),
            Some(b'-' | b'0'..=b'9') => self.read_number(),
            Some(b't') => self.read_keyword("true", Value::Bool(true)),
            Some(b'f') => self.read_keyword("false", Value::Bool(false)),
            Some(b'n') => self.read_keyword("null", Value::Nil),
            _ => Err(self.unexpected("looking for beginning of value")),
        }
    }

    fn read_object(&mut self, depth: usize) -> Result<Value> {
        self.take(b"{");
        let mut entries = Entries::new();
        let mut has_more = self.peek_token() != Some(b'}');
        while has_more {
            let key = self.read_key()?;
            let value = self.read_value(limits::descend(depth)?)?;
            entries.insert(key, value);
            has_more = self.take_token(b',');
        }
        if !self.take_token(b'}') {
            return Err(self.unexpected("after object key:value pair"));
        }
        Ok(Map::new(&ANY_MAP, entries).into())
    }

    /// Reads a member's name and the colon after it.
    fn read_key(&mut self) -> Result<Text> {
        if self.peek_token() != Some(b'"') {
            return Err(self.unexpected("looking for beginning of object key string"));
        }
        let key = self.read_string()?;
        if !self.take_token(b':') {
            return Err(self.unexpected("after object key"));
        }
        Ok(key)
    }

    fn read_array(&mut self, depth: usize) -> Result<Value> {
        self.take(b"[");
        let mut items = Vec::new();
        let mut has_more = self.peek_token() != Some(b']');
        while has_more {
            items.push(self.read_value(limits::descend(depth)?)?);
            has_more = self.take_token(b',');
        }
        if !self.take_token(b']') {
            return Err(self.unexpected("after array element"));
        }
        Ok(items.into())
    }

    /// Reads `keyword`, and returns `value`.
    fn read_keyword(&mut self, keyword: &str, value: Value) -> Result<Value> {
        for letter in keyword.chars() {
            if !self.take(&[letter as u8]) {
                let context = format!("in literal {keyword} (expecting '{letter}')");
                return Err(self.unexpected_in_token(&context));
            }
        }
        Ok(value)
    }

    fn read_number(&mut self) -> Result<Value> {
        let start = self.rest;
        self.take(b"-");
        if !self.take(b"0") {
            self.skip_digits("in numeric literal")?;
        }
        if self.take(b".") {
            self.skip_digits("after decimal point in numeric literal")?;
        }
        if self.take(b"eE") {
            self.take(b"+-");
            self.skip_digits("in exponent of numeric literal")?;
        }

        let text = String::from_utf8_lossy(&start[..start.len() - self.rest.len()]);
        match text.parse::<f64>() {
            Ok(number) if number.is_finite() => Ok(Value::Float(number)),
            _ => Err(Error::new(format!(
                "json: cannot unmarshal number {text} into Go value of type float64"
            ))),
        }
    }

    /// Skips one or more digits.
    fn skip_digits(&mut self, context: &str) -> Result<()> {
        let digits = self.rest.iter().take_while(|byte| byte.is_ascii_digit());
        let count = digits.count();
        if count == 0 {
            return Err(self.unexpected_in_token(context));
        }
        self.advance(count);
        Ok(())
    }

    fn read_string(&mut self) -> Result<Text> {
        let is_plain = |byte: &&u8| !matches!(byte, b'"' | b'\\' | ..b' ');
        self.take(b"\"");
        let mut text = String::new();
        loop {
            let plain = &self.rest[..self.rest.iter().take_while(is_plain).count()];
            self.advance(plain.len());
            match str::from_utf8(plain) {
                Ok(valid) => text.push_str(valid),
                Err(_) => text.extend(letters::chars(plain)),
            }

            if self.take(b"\"") {
                return Ok(text.into());
            }
            if !self.take(b"\\") {
                return Err(self.unexpected("in string literal"));
            }
            text.push(self.read_escape()?);
        }
    }

    /// Reads what follows a backslash.
    fn read_escape(&mut self) -> Result<char> {
        if self.take(b"u") {
            return self.read_unicode_escape();
        }
        let rune = match self.rest.first() {
            Some(b'"') => '"',
            Some(b'\\') => '\\',
            Some(b'/') => '/',
            Some(b'b') => '\x08',
            Some(b'f') => '\x0C',
            Some(b'n') => '\n',
            Some(b'r') => '\r',
            Some(b't') => '\t',
            _ => return Err(self.unexpected_in_token("in string escape code")),
        };
        self.advance(1);
        Ok(rune)
    }

    /// Reads what follows a `\u`, and the next escape too if the two are a surrogate pair.
    fn read_unicode_escape(&mut self) -> Result<char> {
        let first = self.read_code_unit()?;
        let mut lookahead = *self;
        if HIGH_SURROGATES.contains(&first)
            && lookahead.take(b"\\")
            && lookahead.take(b"u")
            && let Ok(second) = lookahead.read_code_unit()
            && let Some(Ok(rune)) = char::decode_utf16([first, second]).next()
        {
            *self = lookahead;
            return Ok(rune);
        }
        Ok(char::from_u32(first.into()).unwrap_or(char::REPLACEMENT_CHARACTER))
    }

    /// Reads four hexadecimal digits.
    fn read_code_unit(&mut self) -> Result<u16> {
        let mut unit = 0;
        for _ in 0..4 {
            let next = self.rest.first();
            let Some(digit) = next.and_then(|byte| char::from(*byte).to_digit(16)) else {
                return Err(self.unexpected_in_token("in \\u hexadecimal character escape"));
            };
            self.advance(1);
            unit = unit * 16 + digit as u16;
        }
        Ok(unit)
    }
}

fn invalid_character(byte: u8, context: &str) -> Error {
    // Go takes the byte for a code point, and does not decode UTF-8 here.
    let character = char::from(byte).to_string();
    let mut quoted = Vec::new();
    quote(&mut quoted, character.as_bytes(), b'\'', NonAscii::Keep);
    let quoted = String::from_utf8_lossy(&quoted);
    Error::new(format!("invalid character {quoted} {context}"))
}
