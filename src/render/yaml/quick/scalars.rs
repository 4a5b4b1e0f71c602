//! The quick reader's scalars: plain, quoted and block.

use std::iter::repeat_n;

use super::{Reader, count_spaces};

/// A single line break between two lines of text reads as a space, and several as one fewer.
fn fold(text: &mut String, breaks: usize) {
    if breaks == 1 {
        text.push(' ')
    } else {
        text.extend(repeat_n('\n', breaks.saturating_sub(1)))
    }
}

impl<'a> Reader<'a> {
    /// A quoted scalar or one line of a plain one, and whether it is plain. Moves past the spaces after it.
    pub(super) fn word(&mut self, in_flow: bool) -> Option<(String, bool)> {
        let word = match self.byte(self.at) {
            mark @ (b'"' | b'\'') => (self.quoted(mark)?, false),
            b'-' if self.is_blank(self.at + 1) => return None,
            first if b"?:,[]{}#&*!|>%@`".contains(&first) => return None,
            _ => (self.plain_line(in_flow)?.to_owned(), true),
        };
        self.skip_spaces();
        Some(word)
    }

    fn plain_line(&mut self, in_flow: bool) -> Option<&'a str> {
        let start = self.at;
        let bytes = self.text.as_bytes();
        loop {
            let rest = &bytes[self.at..];
            let stop = match in_flow {
                true => rest.iter().position(|byte| b"\n:#,[]{}?".contains(byte)),
                false => memchr::memchr3(b'\n', b':', b'#', rest),
            };
            self.at += stop.unwrap_or(rest.len());
            match self.byte(self.at) {
                b'?' => return None,
                b':' if !self.is_blank(self.at + 1) => self.at += 1,
                b'#' if bytes[self.at - 1] != b' ' => self.at += 1,
                _ => break,
            }
        }
        let line = self.text[start..self.at].trim_end_matches(' ');
        memchr::memchr(b'\t', line.as_bytes())
            .is_none()
            .then_some(line)
    }

    /// Adds the lines that are indented past `parent`.
    pub(super) fn continue_plain(&mut self, mut text: String, parent: isize) -> Option<String> {
        while self.byte(self.at) == b'\n' {
            let line = self.line;
            while self.byte(self.at) == b'\n' {
                self.take_line_break();
                self.skip_spaces();
            }
            if self.indent() <= parent || matches!(self.byte(self.at), b'#' | b'\t') {
                break;
            }
            fold(&mut text, self.line - line);
            text.push_str(
                self.plain_line(false)
                    .filter(|_| self.byte(self.at) != b':')?,
            );
        }
        Some(text)
    }

    fn quoted(&mut self, mark: u8) -> Option<String> {
        let mut text = String::new();
        let escape = if mark == b'"' { b'\\' } else { mark };
        self.at += 1;
        loop {
            let length = memchr::memchr3(mark, escape, b'\n', &self.text.as_bytes()[self.at..])?;
            let run = &self.text[self.at..self.at + length];
            self.at += length;
            let stop = self.byte(self.at);
            let next = self.byte(self.at + 1);
            text.push_str(if stop == b'\n' {
                run.trim_end_matches([' ', '\t'])
            } else {
                run
            });
            match (stop, next) {
                (b'\n', _) => fold(&mut text, self.skip_breaks()?),
                (b'\\', b'\n') => {
                    self.at += 1;
                    text.extend(repeat_n('\n', self.skip_breaks()? - 1));
                }
                (b'\\', _) => text.push(self.escape(next)?),
                (b'\'', b'\'') => {
                    text.push('\'');
                    self.at += 2;
                }
                _ => {
                    self.at += 1;
                    return Some(text);
                }
            }
        }
    }

    fn skip_breaks(&mut self) -> Option<usize> {
        let line = self.line;
        loop {
            match self.byte(self.at) {
                b'\n' => self.take_line_break(),
                b' ' | b'\t' => self.at += 1,
                _ => return (!self.is_at_marker()).then_some(self.line - line),
            }
        }
    }

    fn escape(&mut self, name: u8) -> Option<char> {
        self.at += 2;
        let length = match name {
            b'x' => 2,
            b'u' => 4,
            b'U' => 8,
            b'"' | b'\'' | b'\\' | b' ' => return Some(name.into()),
            b'n' => return Some('\n'),
            b'r' => return Some('\r'),
            b't' => return Some('\t'),
            _ => return None,
        };
        let digits = self
            .text
            .get(self.at..self.at + length)
            .filter(|digits| !digits.starts_with('+'))?;
        self.at += length;
        char::from_u32(u32::from_str_radix(digits, 16).ok()?)
    }

    /// Reads from `|` or `>` to the start of the first line that is not part of the text.
    pub(super) fn block_text(&mut self, parent: isize) -> Option<String> {
        let folds = self.byte(self.at) == b'>';
        let (chomping, mut indent) = self.block_header(parent)?;
        let mut text = String::new();
        let mut breaks = 0;
        let mut widest_blank = 0;
        // Whether the last line of text was indented no further than the block.
        let mut was_flush = None;
        while self.at < self.text.len() {
            let line = &self.text[self.at..self.line_end()];
            let spaces = count_spaces(line.as_bytes());
            if line[spaces..].starts_with('\t') && indent.is_none_or(|indent| spaces < indent) {
                return None;
            }
            if spaces < line.len() || indent.is_some_and(|indent| spaces > indent) {
                let indent = *indent
                    .get_or_insert(spaces.max(widest_blank).max((parent + 1).max(1) as usize));
                if spaces < indent {
                    break;
                }
                let is_flush = !line[indent..].starts_with([' ', '\t']);
                match was_flush.replace(is_flush) {
                    Some(true) if folds && is_flush => fold(&mut text, breaks),
                    _ => text.extend(repeat_n('\n', breaks)),
                }
                text.push_str(&line[indent..]);
                breaks = 0;
            }
            widest_blank = widest_blank.max(spaces);
            self.at += line.len();
            if self.at < self.text.len() {
                self.take_line_break();
                breaks += 1;
            }
        }
        let kept = match chomping {
            Some(b'+') => breaks,
            None if was_flush.is_some() => breaks.min(1),
            _ => 0,
        };
        text.extend(repeat_n('\n', kept));
        Some(text)
    }

    fn block_header(&mut self, parent: isize) -> Option<(Option<u8>, Option<usize>)> {
        let mut chomping = None;
        let mut indent = None;
        loop {
            self.at += 1;
            match self.byte(self.at) {
                sign @ (b'+' | b'-') if chomping.is_none() => chomping = Some(sign),
                digit @ b'1'..=b'9' if indent.is_none() => {
                    indent = Some(parent.max(0) as usize + usize::from(digit - b'0'))
                }
                _ => break,
            }
        }
        self.skip_spaces();
        if self.byte(self.at) == b'#' {
            self.at = self.line_end();
        }
        match self.byte(self.at) {
            b'\n' => self.take_line_break(),
            0 => {}
            _ => return None,
        }
        Some((chomping, indent))
    }
}
