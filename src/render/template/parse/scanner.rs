//! Reads a template's source one token at a time: text, delimiters, words and literals. There is no
//! list of tokens, because the parser asks for the kind that it expects next.

use bstr::ByteSlice;

use super::error::{Construct, SyntaxError};
use super::numbers;
use crate::golang::{letters, quoting};
use crate::template::syntax::{NumberLiteral, SourceFile, Span};
use crate::template::{Error, Result, Text};

/// The length of `{{`.
const OPEN_LENGTH: usize = 2;
/// The length of `{{- ` and of ` -}}`. The space is part of the delimiter.
const TRIMMING_DELIMITER_LENGTH: usize = 4;

/// A position in a template's source.
pub struct Scanner<'a> {
    source: &'a SourceFile,
    text: &'a [u8],
    offset: usize,
}

/// The text up to the next action, or up to the end of the source.
pub struct TextBeforeAction {
    /// This leaves out the white space that a `{{-` trims, and may be empty.
    pub span: Span,
    /// This is false at the end of the source.
    pub has_action: bool,
}

fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

impl<'a> Scanner<'a> {
    /// Starts at the beginning of `source`.
    pub fn new(source: &'a SourceFile) -> Self {
        Self {
            source,
            text: &source.text,
            offset: 0,
        }
    }

    /// Returns the number of bytes that have been read.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Goes back to an earlier [`Self::offset`].
    pub fn rewind(&mut self, offset: usize) {
        self.offset = offset;
    }

    /// Returns what has not been read yet.
    pub fn rest(&self) -> &'a [u8] {
        &self.text[self.offset..]
    }

    /// Returns the span from `start` to the current position.
    pub fn span_from(&self, start: usize) -> Span {
        Span::new(start, self.offset)
    }

    /// Gives `error` the current position as its location.
    #[cold]
    pub fn error(&self, error: impl Into<Error>) -> Error {
        error
            .into()
            .with_location(self.source.location(self.offset as u32))
    }

    /// Makes the error for what comes next, which has no place in `construct`.
    pub fn unexpected(&self, construct: Construct) -> Error {
        self.error(match self.rest().chars().next() {
            None => SyntaxError::UnclosedAction,
            Some(_) if self.is_at_action_end() => SyntaxError::UnexpectedClose(construct),
            Some(rune) => SyntaxError::UnexpectedCharacter(rune, construct),
        })
    }

    /// Reads `token` if it comes next, and returns whether it did.
    pub fn take(&mut self, token: &str) -> bool {
        let is_next = self.rest().starts_with(token.as_bytes());
        if is_next {
            self.offset += token.len();
        }
        is_next
    }

    /// Returns whether white space comes next.
    pub fn is_at_space(&self) -> bool {
        self.rest().first().is_some_and(is_space)
    }

    /// Returns whether `}}` or ` -}}` comes next.
    pub fn is_at_action_end(&self) -> bool {
        match self.rest() {
            [b'}', b'}', ..] => true,
            [space, b'-', b'}', b'}', ..] => is_space(space),
            _ => false,
        }
    }

    /// Returns whether the end of the action, or a `)`, comes next.
    pub fn is_at_pipeline_end(&self) -> bool {
        self.is_at_action_end() || self.rest().starts_with(b")")
    }

    /// Skips white space inside an action. It leaves the space that belongs to a ` -}}`.
    pub fn skip_spaces(&mut self) {
        while self.is_at_space() && !self.is_at_action_end() {
            self.offset += 1;
        }
    }

    /// Reads up to and including the next `{{` or `{{- `.
    pub fn read_text(&mut self) -> TextBeforeAction {
        let start = self.offset;
        let rest = self.rest();
        let open = memchr::memchr_iter(b'{', rest).find(|at| rest.get(at + 1) == Some(&b'{'));
        let Some(length) = open else {
            self.offset = self.text.len();
            return TextBeforeAction {
                span: self.span_from(start),
                has_action: false,
            };
        };

        let (text, action) = rest.split_at(length);
        let trims_text = matches!(action, [_, _, b'-', next, ..] if is_space(next));
        let mut end = start + length;
        if trims_text {
            end -= text.iter().rev().take_while(|byte| is_space(byte)).count();
            self.offset += length + TRIMMING_DELIMITER_LENGTH;
        } else {
            self.offset += length + OPEN_LENGTH;
        }
        TextBeforeAction {
            span: Span::new(start, end),
            has_action: true,
        }
    }

    /// Reads the `}}` that ends `construct`, or a ` -}}` and the white space that it trims.
    pub fn close_action(&mut self, construct: Construct) -> Result<()> {
        self.skip_spaces();
        if !self.is_at_action_end() {
            return Err(self.unexpected(construct));
        }
        if !self.take("}}") {
            self.offset += TRIMMING_DELIMITER_LENGTH;
            self.offset += self.rest().iter().take_while(|byte| is_space(byte)).count();
        }
        Ok(())
    }

    /// Reads from just after a `/*` through the end of that action.
    pub fn skip_comment(&mut self) -> Result<()> {
        let Some(length) = self.rest().find("*/") else {
            return Err(self.error(SyntaxError::UnclosedComment));
        };
        self.offset += length + "*/".len();
        if !self.is_at_action_end() {
            return Err(self.error(SyntaxError::TextAfterComment));
        }
        self.close_action(Construct::Comment)
    }

    /// Reads letters, digits and underscores. The word is empty if none comes next.
    pub fn read_word(&mut self) -> &'a [u8] {
        let start = self.offset;
        loop {
            self.offset += self
                .rest()
                .iter()
                .take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_')
                .count();
            if !self.take_non_ascii_letter_or_digit() {
                return &self.text[start..self.offset];
            }
        }
    }

    fn take_non_ascii_letter_or_digit(&mut self) -> bool {
        if self.rest().first().is_none_or(u8::is_ascii) {
            return false;
        }
        match bstr::decode_utf8(self.rest()) {
            (Some(rune), length) if letters::is_letter(rune) || letters::is_digit(rune) => {
                self.offset += length;
                true
            }
            _ => false,
        }
    }

    /// Reads a variable's name with its `$`, if one comes next. The name may be `$` alone.
    pub fn read_variable(&mut self) -> Option<Span> {
        let start = self.offset;
        if !self.take("$") {
            return None;
        }
        self.read_word();
        Some(self.span_from(start))
    }

    /// Reads a chain of fields such as `.a.b`. The span is empty if none comes next.
    pub fn read_fields(&mut self) -> Span {
        let start = self.offset;
        while matches!(self.rest(), [b'.', next, ..] if !next.is_ascii_digit()) {
            let dot = self.offset;
            self.offset += 1;
            if self.read_word().is_empty() {
                self.rewind(dot);
                break;
            }
        }
        self.span_from(start)
    }

    /// Reads a number or rune literal, if the start of one comes next.
    pub fn read_number(&mut self) -> Result<Option<NumberLiteral>> {
        let is_at_number = matches!(
            self.rest(),
            [b'0'..=b'9' | b'+' | b'-' | b'\'', ..] | [b'.', b'0'..=b'9', ..]
        );
        if !is_at_number {
            return Ok(None);
        }
        let (number, length) =
            numbers::read(self.rest()).ok_or_else(|| self.error(SyntaxError::InvalidNumber))?;
        self.offset += length;
        Ok(Some(number))
    }

    /// Reads a string in double quotes or backquotes, if one comes next.
    pub fn read_string(&mut self) -> Result<Option<Text>> {
        let string = match self.rest() {
            [b'`', after_quote @ ..] => raw_string(after_quote),
            [b'"', after_quote @ ..] => quoted_string(after_quote),
            _ => return Ok(None),
        };
        let (text, length) = string.map_err(|error| self.error(error))?;
        let quotes = 2;
        self.offset += length + quotes;
        Ok(Some(text))
    }
}

/// Returns the value of a string in backquotes, and the length of the source between them.
fn raw_string(after_quote: &[u8]) -> Result<(Text, usize), SyntaxError> {
    let length = after_quote
        .find_byte(b'`')
        .ok_or(SyntaxError::UnterminatedRawString)?;
    // Go drops carriage returns from raw strings.
    Ok((after_quote[..length].replace("\r", "").into(), length))
}

/// Returns the value of a string in double quotes, and the length of the source between them.
fn quoted_string(after_quote: &[u8]) -> Result<(Text, usize), SyntaxError> {
    let mut length = 0;
    let mut has_escapes = false;
    loop {
        match after_quote.get(length) {
            None | Some(b'\n') => return Err(SyntaxError::UnterminatedString),
            Some(b'"') => break,
            Some(b'\\') => {
                has_escapes = true;
                length += 2;
            }
            Some(_) => length += 1,
        }
    }

    let content = &after_quote[..length];
    if !has_escapes {
        return Ok((content.into(), length));
    }
    let unescaped = quoting::unquote(content).ok_or(SyntaxError::InvalidEscape)?;
    Ok((unescaped.into(), length))
}
