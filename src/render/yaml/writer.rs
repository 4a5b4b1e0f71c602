//! Writes block YAML as go-yaml does, down to where it quotes and folds. The bytes must be the same
//! as Helm's, because charts put checksums of such text in annotations.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::style::{Dialect, StringStyle, is_line_break, is_printable};

const INDENT_STEP: usize = 2;
/// A line is folded at the first space after this column.
const FOLD_AFTER_COLUMN: usize = 80;
/// A longer key is written in the explicit form, after `? `.
const MAX_SIMPLE_KEY_BYTES: usize = 128;
const BASE64_LINE_LENGTH: usize = 70;
/// The most columns that one byte of a string can take, as in `\x01`.
const MAX_COLUMNS_PER_BYTE: usize = 4;

/// Where a value stands in the document that is being written.
#[derive(Clone, Copy)]
pub struct ValuePosition {
    /// The indentation of the list or map that holds the value. It is `None` at the top.
    parent_indent: Option<usize>,
    /// Whether the value follows `key:`, rather than `-`, `?` or a lone `:`.
    is_after_key: bool,
}

impl ValuePosition {
    /// The place of the document's top value.
    pub const ROOT: Self = Self {
        parent_indent: None,
        is_after_key: false,
    };
}

/// Whether a long string may be continued on the next line.
#[derive(Clone, Copy, PartialEq)]
enum Folding {
    Allowed,
    Never,
}

/// Writes one document. The caller walks its own tree, from [`ValuePosition::ROOT`]. It begins each
/// item and each entry through the writer, which returns the place for the value that follows.
pub struct Writer {
    output: Vec<u8>,
    dialect: Dialect,
    /// The length of the current line, in characters.
    column: usize,
    /// Whether the current line has only indentation and indicators, such as dashes, so far.
    is_at_line_start: bool,
    /// Whether a space must come before the next token.
    needs_space: bool,
}

impl Writer {
    /// Starts an empty document.
    pub fn new(dialect: Dialect) -> Self {
        Self {
            output: Vec::new(),
            dialect,
            column: 0,
            is_at_line_start: true,
            needs_space: false,
        }
    }

    /// Returns how many bytes have been written so far.
    pub fn bytes_written(&self) -> usize {
        self.output.len()
    }

    /// Ends the last line, and returns the document.
    pub fn finish(mut self) -> Vec<u8> {
        self.start_line(0);
        self.output
    }

    /// Begins an item of the list at `place`, and returns the place of the item.
    pub fn begin_item(&mut self, place: ValuePosition) -> ValuePosition {
        let indent = match place.parent_indent {
            None => 0,
            Some(parent) if place.is_after_key && self.dialect == Dialect::V2 => parent,
            Some(parent) => parent + INDENT_STEP,
        };
        self.write_indicator(indent, "-")
    }

    /// Begins an entry of the map at `place`, and returns the place of the entry's value.
    pub fn begin_entry(&mut self, place: ValuePosition, key: &[u8]) -> ValuePosition {
        let indent = place.parent_indent.map_or(0, |parent| parent + INDENT_STEP);
        match str::from_utf8(key) {
            Ok(key) if key.len() <= MAX_SIMPLE_KEY_BYTES && !key.contains(is_line_break) => {
                self.start_line(indent);
                self.write_string(key, indent, Folding::Never);
                self.push(":");
                ValuePosition {
                    parent_indent: Some(indent),
                    is_after_key: true,
                }
            }
            _ => {
                let key_place = self.write_indicator(indent, "?");
                self.write_text(key_place, key);
                self.write_indicator(indent, ":")
            }
        }
    }

    /// Writes a token that needs no quotes: a number, a boolean, `null`, `[]` or `{}`.
    pub fn write_token(&mut self, word: &str) {
        self.push_separator();
        self.push(word);
    }

    /// Writes a string as the value at `place`. Bytes that are not UTF-8 are written as `!!binary`.
    pub fn write_text(&mut self, place: ValuePosition, text: &[u8]) {
        let indent = place.parent_indent.unwrap_or(0) + INDENT_STEP;
        let folding = match self.dialect {
            Dialect::V2 => Folding::Allowed,
            Dialect::V3 => Folding::Never,
        };
        match str::from_utf8(text) {
            Ok(text) => self.write_string(text, indent, folding),
            Err(_) => self.write_binary(text, indent),
        }
    }

    /// Writes `-`, `?` or `:` at the start of a line, and returns the place that follows it.
    fn write_indicator(&mut self, indent: usize, indicator: &str) -> ValuePosition {
        self.start_line(indent);
        self.push(indicator);
        // A nested list or map begins on this same line, as in `- - a` and `- key: a`.
        self.is_at_line_start = true;
        ValuePosition {
            parent_indent: Some(indent),
            is_after_key: false,
        }
    }

    fn write_binary(&mut self, bytes: &[u8], indent: usize) {
        self.write_token("!!binary");
        let encoded = BASE64_STANDARD.encode(bytes);
        if encoded.len() < BASE64_LINE_LENGTH {
            self.write_token(&encoded);
            return;
        }

        let mut wrapped = String::new();
        for line in encoded.as_bytes().chunks(BASE64_LINE_LENGTH) {
            wrapped.push_str(&String::from_utf8_lossy(line));
            wrapped.push('\n');
        }
        self.push_separator();
        self.write_literal_block(&wrapped, indent);
    }

    /// `indent` is for the lines after the first.
    fn write_string(&mut self, text: &str, indent: usize, folding: Folding) {
        self.push_separator();
        let style = StringStyle::of(text, self.dialect);
        let columns_per_byte = if style == StringStyle::Plain {
            1
        } else {
            MAX_COLUMNS_PER_BYTE
        };
        let surely_fits = self.column + columns_per_byte * text.len() <= FOLD_AFTER_COLUMN;
        let folding = if surely_fits { Folding::Never } else { folding };

        match style {
            StringStyle::Literal => self.write_literal_block(text, indent),
            StringStyle::Plain if folding == Folding::Never => self.push(text),
            StringStyle::Plain => self.write_unescaped(text, style, indent, folding),
            StringStyle::SingleQuoted => {
                self.push("'");
                self.write_unescaped(text, style, indent, folding);
                self.push("'");
            }
            StringStyle::DoubleQuoted => {
                self.push("\"");
                self.write_escaped(text, indent, folding);
                self.push("\"");
            }
        }
    }

    /// Writes the content of a plain or single-quoted string.
    fn write_unescaped(&mut self, text: &str, style: StringStyle, indent: usize, folding: Folding) {
        let is_quoted = style == StringStyle::SingleQuoted;
        for (offset, character) in text.char_indices() {
            let (before, rest) = text.split_at(offset);
            let (source, after) = rest.split_at(character.len_utf8());

            // A second space would be lost at the start of the next line.
            if character == ' '
                && self.is_fold_point(before, after, folding)
                && !after.starts_with(' ')
            {
                self.start_line(indent);
            } else if is_line_break(character) {
                self.push_line_break(character);
            } else {
                if is_quoted && before.ends_with(is_line_break) {
                    self.start_line(indent);
                }
                self.push(source);
                if is_quoted && character == '\'' {
                    self.push("'");
                }
            }
        }
    }

    /// Writes the content of a double-quoted string.
    fn write_escaped(&mut self, text: &str, indent: usize, folding: Folding) {
        // To test for a byte-order mark, go-yaml looks at the start of the string and not at the
        // current character. It therefore escapes all of a string that starts with one.
        let escapes_all = text.starts_with('\u{FEFF}');
        for (offset, character) in text.char_indices() {
            let (before, rest) = text.split_at(offset);
            let (source, after) = rest.split_at(character.len_utf8());

            let is_special = !is_printable(character)
                || is_line_break(character)
                || matches!(character, '"' | '\\');
            if escapes_all || is_special {
                self.push_escape(character);
            } else if character == ' ' && self.is_fold_point(before, after, folding) {
                self.start_line(indent);
                // The backslash keeps a second space from being read as indentation.
                self.push(if after.starts_with(' ') { "\\" } else { "" });
            } else {
                self.push(source);
            }
        }
    }

    /// Returns whether the line is to be folded at a space between `before` and `after`. That is so
    /// for the first space of a run, in the middle of the string, once the line is too long.
    fn is_fold_point(&self, before: &str, after: &str, folding: Folding) -> bool {
        folding == Folding::Allowed
            && self.column > FOLD_AFTER_COLUMN
            && !before.is_empty()
            && !before.ends_with(' ')
            && !after.is_empty()
    }

    fn write_literal_block(&mut self, text: &str, indent: usize) {
        // A reader takes the indentation from the first line, so it must be stated if that line is
        // empty or starts with a space.
        let states_indentation = text.starts_with(|first| first == ' ' || is_line_break(first));
        self.push(if states_indentation { "|2" } else { "|" });
        // The chomping indicator says whether the text ends in no line break, in several or in one.
        self.push(match text.strip_suffix(is_line_break) {
            None => "-",
            Some(before) if before.is_empty() || before.ends_with(is_line_break) => "+",
            Some(_) => "",
        });
        self.push_line_break('\n');

        for line in text.split_inclusive(is_line_break) {
            let content = line.trim_end_matches(is_line_break);
            if !content.is_empty() {
                self.start_line(indent);
                self.push(content);
            }
            for line_break in line[content.len()..].chars() {
                self.push_line_break(line_break);
            }
        }
    }

    /// Moves to the column `indent`, on a new line unless the current one can still reach it.
    fn start_line(&mut self, indent: usize) {
        let is_past_indent = self.column > indent || (self.column == indent && self.needs_space);
        if !self.is_at_line_start || is_past_indent {
            self.push_line_break('\n');
        }
        let padding = indent - self.column;
        self.output.resize(self.output.len() + padding, b' ');
        self.column = indent;
        self.needs_space = false;
    }

    /// Appends text that has no line break.
    fn push(&mut self, text: &str) {
        self.output.extend_from_slice(text.as_bytes());
        self.column += if text.is_ascii() {
            text.len()
        } else {
            text.chars().count()
        };
        self.is_at_line_start = false;
        self.needs_space = true;
    }

    fn push_separator(&mut self) {
        if self.needs_space {
            self.push(" ");
        }
    }

    fn push_line_break(&mut self, line_break: char) {
        self.push(line_break.encode_utf8(&mut [0; 4]));
        self.column = 0;
        self.is_at_line_start = true;
        self.needs_space = false;
    }

    fn push_escape(&mut self, character: char) {
        let length_before = self.output.len();
        // Writing to a `Vec` cannot fail.
        _ = match (escape_letter(character), u32::from(character)) {
            (Some(letter), _) => write!(self.output, "\\{letter}"),
            (None, code @ ..=0xFF) => write!(self.output, "\\x{code:02X}"),
            (None, code @ ..=0xFFFF) => write!(self.output, "\\u{code:04X}"),
            (None, code) => write!(self.output, "\\U{code:08X}"),
        };
        self.column += self.output.len() - length_before;
    }
}

/// Returns what follows the backslash, for a character that has a short escape.
fn escape_letter(character: char) -> Option<char> {
    Some(match character {
        '\0' => '0',
        '\x07' => 'a',
        '\x08' => 'b',
        '\t' => 't',
        '\n' => 'n',
        '\x0B' => 'v',
        '\x0C' => 'f',
        '\r' => 'r',
        '\x1B' => 'e',
        '"' => '"',
        '\\' => '\\',
        '\u{85}' => 'N',
        '\u{A0}' => '_',
        '\u{2028}' => 'L',
        '\u{2029}' => 'P',
        _ => return None,
    })
}
