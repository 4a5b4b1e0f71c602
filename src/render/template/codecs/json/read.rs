//! Reads JSON as `encoding/json` does. It mends bad UTF-8 and lone surrogates, and templates can see its messages.

use crate::golang::{letters, quoting};
use crate::template::{ANY_MAP, Entries, Error, Map, Result, Text, Value, limits};

pub fn read(text: &[u8]) -> Result<Value> {
    let mut reader = Reader(text);
    let value = reader.value(0)?;
    if reader.peek().is_some() {
        Err(reader.unexpected("after top-level value"))
    } else {
        Ok(value)
    }
}

/// Reads one value, and leaves `text` at what follows it.
pub fn read_prefix(text: &mut &[u8]) -> Result<Value> {
    let mut reader = Reader(text);
    reader.value(0).inspect(|_| *text = reader.0)
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        while self.take(b" \t\r\n") {}
        self.0.first().copied()
    }

    fn take(&mut self, any_of: &[u8]) -> bool {
        self.0.first().is_some_and(|byte| any_of.contains(byte))
            && self.0.split_off_first().is_some()
    }

    fn unexpected(&self, context: &str) -> Error {
        self.0.first().map_or_else(
            || Error::new("unexpected end of JSON input"),
            |byte| invalid(*byte, context),
        )
    }

    /// In the middle of a token, Go reads the end of the input as a space.
    fn unfinished(&self, context: &str) -> Error {
        invalid(self.0.first().copied().unwrap_or(b' '), context)
    }

    fn value(&mut self, depth: usize) -> Result<Value> {
        match self.peek() {
            Some(b'{') => {
                let mut entries = Entries::new();
                self.members(b'}', "after object key:value pair", |reader| {
                    if reader.peek() != Some(b'"') {
                        return Err(reader.unexpected("looking for beginning of object key string"));
                    }
                    let key = reader.string()?;
                    if reader.peek().is_none() || !reader.take(b":") {
                        return Err(reader.unexpected("after object key"));
                    }
                    reader
                        .value(limits::descend(depth)?)
                        .map(|value| _ = entries.insert(key, value))
                })?;
                Ok(Map::new(&ANY_MAP, entries).into())
            }
            Some(b'[') => {
                let mut items = Vec::new();
                self.members(b']', "after array element", |reader| {
                    reader
                        .value(limits::descend(depth)?)
                        .map(|item| items.push(item))
                })?;
                Ok(items.into())
            }
            Some(b'"') => self.string().map(Value::Text),
            Some(b'-' | b'0'..=b'9') => self.number(),
            Some(b't') => self.literal("true", true.into()),
            Some(b'f') => self.literal("false", false.into()),
            Some(b'n') => self.literal("null", Value::Nil),
            _ => Err(self.unexpected("looking for beginning of value")),
        }
    }

    fn members(
        &mut self,
        close: u8,
        context: &str,
        mut member: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.0 = &self.0[1..];
        let mut has_more = self.peek() != Some(close);
        while has_more {
            member(self)?;
            has_more = self.peek().is_some() && self.take(b",");
        }
        if self.take(&[close]) {
            Ok(())
        } else {
            Err(self.unexpected(context))
        }
    }

    fn literal(&mut self, word: &str, value: Value) -> Result<Value> {
        match word.chars().find(|letter| !self.take(&[*letter as u8])) {
            Some(letter) => {
                Err(self.unfinished(&format!("in literal {word} (expecting '{letter}')")))
            }
            None => Ok(value),
        }
    }

    fn digits(&mut self, context: &str) -> Result<()> {
        let count = self
            .0
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        self.0 = &self.0[count..];
        if count == 0 {
            Err(self.unfinished(context))
        } else {
            Ok(())
        }
    }

    fn number(&mut self) -> Result<Value> {
        let start = self.0;
        self.take(b"-");
        if !self.take(b"0") {
            self.digits("in numeric literal")?;
        }
        if self.take(b".") {
            self.digits("after decimal point in numeric literal")?;
        }
        if self.take(b"eE") {
            self.take(b"+-");
            self.digits("in exponent of numeric literal")?;
        }
        let text = String::from_utf8_lossy(&start[..start.len() - self.0.len()]);
        let number = text.parse().ok().filter(|number: &f64| number.is_finite());
        number.map(Value::Float).ok_or_else(|| {
            Error::new(format!(
                "json: cannot unmarshal number {text} into Go value of type float64"
            ))
        })
    }

    fn string(&mut self) -> Result<Text> {
        self.0 = &self.0[1..];
        let mut text = String::new();
        loop {
            let length = self
                .0
                .iter()
                .position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))
                .unwrap_or(self.0.len());
            let (plain, rest) = self.0.split_at(length);
            self.0 = rest;
            match str::from_utf8(plain) {
                Ok(plain) => text.push_str(plain),
                Err(_) => text.extend(letters::chars(plain)),
            }
            if self.take(b"\"") {
                return Ok(text.into());
            }
            if !self.take(b"\\") {
                return Err(self.unexpected("in string literal"));
            }
            text.push(self.escape()?);
        }
    }

    fn escape(&mut self) -> Result<char> {
        if let Some(at) = self
            .0
            .first()
            .and_then(|name| b"\"\\/bfnrt".iter().position(|known| known == name))
        {
            self.0 = &self.0[1..];
            return Ok(b"\"\\/\x08\x0C\n\r\t"[at].into());
        }
        if !self.take(b"u") {
            return Err(self.unfinished("in string escape code"));
        }
        let first = self.code_unit()?;
        let mut ahead = Reader(self.0);
        if ahead.take(b"\\")
            && ahead.take(b"u")
            && let (0xD800..0xDC00, Ok(second)) = (first, ahead.code_unit())
            && let Some(Ok(rune)) = char::decode_utf16([first, second]).next()
        {
            self.0 = ahead.0;
            return Ok(rune);
        }
        Ok(char::from_u32(first.into()).unwrap_or(char::REPLACEMENT_CHARACTER))
    }

    fn code_unit(&mut self) -> Result<u16> {
        (0..4).try_fold(0, |unit, _| {
            let digit = self
                .0
                .first()
                .and_then(|digit| char::from(*digit).to_digit(16));
            let digit =
                digit.ok_or_else(|| self.unfinished("in \\u hexadecimal character escape"))?;
            self.0 = &self.0[1..];
            Ok(unit << 4 | digit as u16)
        })
    }
}

fn invalid(byte: u8, context: &str) -> Error {
    let mut quoted = Vec::new();
    quoting::quote(
        &mut quoted,
        char::from(byte).to_string().as_bytes(),
        b'\'',
        false,
    );
    Error::new(format!(
        "invalid character {} {context}",
        String::from_utf8_lossy(&quoted)
    ))
}
