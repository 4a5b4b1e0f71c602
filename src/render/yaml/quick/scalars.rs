//! Reads plain and quoted scalars for the quick reader.

use std::iter::repeat_n;

use super::cursor::{Cursor, Indent};
use crate::yaml::scalar::ScalarStyle;

/// Where a scalar stands, which decides what ends it if it is plain.
#[derive(Clone, Copy)]
pub enum Context {
    Block,
    /// It is within `[]` or `{}`, where commas and brackets end it too.
    Flow,
}

/// Appends what `count` line breaks between two lines of a scalar stand for. One is read as a
/// space, and several as one fewer.
pub fn push_folded_breaks(text: &mut String, count: usize) {
    if count == 1 {
        text.push(' ');
    } else {
        text.extend(repeat_n('\n', count.saturating_sub(1)));
    }
}

impl<'a> Cursor<'a> {
    /// Reads a quoted scalar, or the first line of a plain one, and skips the spaces after it.
    pub fn read_scalar(&mut self, context: Context) -> Option<(String, ScalarStyle)> {
        let scalar = match self.peek() {
            quote @ (b'"' | b'\'') => (self.read_quoted(quote)?, ScalarStyle::Quoted),
            b'-' if self.is_at_indicator(b'-') => return None,
            first if b"?:,[]{}#&*!|>%@`".contains(&first) => return None,
            _ => (
                self.read_plain_line(context)?.to_owned(),
                ScalarStyle::Plain,
            ),
        };
        self.skip_spaces();
        Some(scalar)
    }

    /// Reads a plain scalar up to a line break, a comment, the colon of a key, or in flow context a
    /// comma or bracket.
    fn read_plain_line(&mut self, context: Context) -> Option<&'a str> {
        let start = self.offset;
        loop {
            let rest = self.rest();
            let distance = match context {
                Context::Flow => rest.iter().position(|byte| b"\n:#,[]{}?".contains(byte)),
                Context::Block => memchr::memchr3(b'\n', b':', b'#', rest),
            };
            self.offset += distance.unwrap_or(rest.len());

            // A colon is part of the text unless a space follows it, and a `#` unless one precedes
            // it.
            match self.peek() {
                b'?' => return None,
                b':' if !self.is_at_indicator(b':') => self.offset += 1,
                b'#' if self.text.as_bytes()[self.offset - 1] != b' ' => self.offset += 1,
                _ => break,
            }
        }

        let line = self.text[start..self.offset].trim_end_matches(' ');
        if memchr::memchr(b'\t', line.as_bytes()).is_some() {
            return None;
        }
        Some(line)
    }

    /// Appends to a plain scalar the following lines that are indented further than `parent`.
    pub fn continue_plain_scalar(&mut self, text: &mut String, parent: Indent) -> Option<()> {
        while self.peek() == b'\n' {
            let previous_line = self.line;
            while self.peek() == b'\n' {
                self.skip_line_break();
                self.skip_spaces();
            }
            if self.indent() <= parent || matches!(self.peek(), b'#' | b'\t') {
                break;
            }

            push_folded_breaks(text, self.line - previous_line);
            text.push_str(self.read_plain_line(Context::Block)?);
            // A key cannot span lines.
            if self.peek() == b':' {
                return None;
            }
        }
        Some(())
    }

    /// Reads from the opening `quote` through the closing one.
    fn read_quoted(&mut self, quote: u8) -> Option<String> {
        // Within single quotes, the only escape is a doubled quote.
        let escape = if quote == b'"' { b'\\' } else { quote };
        let mut text = String::new();
        self.offset += 1;
        loop {
            let length = memchr::memchr3(quote, escape, b'\n', self.rest())?;
            let mut literal = &self.text[self.offset..self.offset + length];
            self.offset += length;
            if self.peek() == b'\n' {
                literal = literal.trim_end_matches([' ', '\t']);
            }
            text.push_str(literal);

            match (self.peek(), self.peek_ahead(1)) {
                (b'\n', _) => push_folded_breaks(&mut text, self.skip_breaks_in_quotes()?),
                // An escaped line break joins two lines without a space.
                (b'\\', b'\n') => {
                    self.offset += 1;
                    text.extend(repeat_n('\n', self.skip_breaks_in_quotes()? - 1));
                }
                (b'\\', _) => text.push(self.read_escape()?),
                (b'\'', b'\'') => {
                    text.push('\'');
                    self.offset += 2;
                }
                _ => {
                    self.offset += 1;
                    return Some(text);
                }
            }
        }
    }

    /// Skips line breaks and the white space around them, and returns how many breaks there were.
    fn skip_breaks_in_quotes(&mut self) -> Option<usize> {
        let first_line = self.line;
        loop {
            match self.peek() {
                b'\n' => self.skip_line_break(),
                b' ' | b'\t' => self.offset += 1,
                _ if self.is_at_document_marker() => return None,
                _ => return Some(self.line - first_line),
            }
        }
    }

    /// Reads an escape from its backslash. It gives up on the rare ones.
    fn read_escape(&mut self) -> Option<char> {
        let letter = self.peek_ahead(1);
        self.offset += 2;
        match letter {
            b'"' | b'\'' | b'\\' | b' ' => Some(letter.into()),
            b'n' => Some('\n'),
            b'r' => Some('\r'),
            b't' => Some('\t'),
            b'x' => self.read_hex_character(2),
            b'u' => self.read_hex_character(4),
            b'U' => self.read_hex_character(8),
            _ => None,
        }
    }

    fn read_hex_character(&mut self, digit_count: usize) -> Option<char> {
        let digits = self.text.get(self.offset..self.offset + digit_count)?;
        // `from_str_radix` would accept a sign.
        if digits.starts_with('+') {
            return None;
        }
        self.offset += digit_count;
        char::from_u32(u32::from_str_radix(digits, 16).ok()?)
    }
}
