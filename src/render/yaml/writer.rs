//! Writes block YAML as go-yaml does, down to where it quotes and folds. Charts put checksums of this in annotations.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::scalar::{Typed, by_spelling};
use crate::golang::layout;

const FOLD_AFTER_COLUMN: usize = 80;
const MAX_SIMPLE_KEY_BYTES: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// `toYaml`: dashes at the column of their key, and long lines folded.
    V2,
    /// `toYamlPretty`: dashes indented, and no folding.
    V3,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    Plain,
    Single,
    Double,
    Literal,
}

/// Where a value stands.
#[derive(Clone, Copy)]
pub struct Place {
    /// Of the list or map that holds it.
    parent: Option<usize>,
    after_key: bool,
}

impl Place {
    pub const ROOT: Self = Self {
        parent: None,
        after_key: false,
    };
}

pub struct Writer {
    out: Vec<u8>,
    dialect: Dialect,
    /// In characters.
    column: usize,
    /// Whether the line holds only indentation and dashes so far.
    is_fresh: bool,
    needs_space: bool,
}

impl Writer {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            out: Vec::new(),
            dialect,
            column: 0,
            is_fresh: true,
            needs_space: false,
        }
    }

    pub fn written(&self) -> usize {
        self.out.len()
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.start_line(0);
        self.out
    }

    /// Begins an item of the list at `place`, and gives the item's place.
    pub fn item(&mut self, place: Place) -> Place {
        let is_flush = place.after_key && self.dialect == Dialect::V2;
        let indent = place
            .parent
            .map_or(0, |parent| if is_flush { parent } else { parent + 2 });
        self.indicator(indent, "-")
    }

    /// Begins an entry of the map at `place`, and gives the place of its value.
    pub fn key(&mut self, place: Place, key: &[u8]) -> Place {
        let indent = place.parent.map_or(0, |parent| parent + 2);
        let simple = str::from_utf8(key)
            .ok()
            .filter(|key| key.len() <= MAX_SIMPLE_KEY_BYTES && !key.contains(is_break));
        let Some(key) = simple else {
            let place = self.indicator(indent, "?");
            self.text(place, key);
            return self.indicator(indent, ":");
        };
        self.start_line(indent);
        self.scalar(key, self.style(key), indent, false);
        self.put(":");
        Place {
            parent: Some(indent),
            after_key: true,
        }
    }

    /// A number, a boolean, `null`, `[]` or `{}`.
    pub fn word(&mut self, word: &str) {
        self.separate();
        self.put(word);
    }

    pub fn text(&mut self, place: Place, text: &[u8]) {
        let indent = place.parent.unwrap_or(0) + 2;
        let folds = self.dialect == Dialect::V2;
        if let Ok(text) = str::from_utf8(text) {
            return self.scalar(text, self.style(text), indent, folds);
        }
        self.word("!!binary");
        let encoded = BASE64_STANDARD.encode(text);
        if encoded.len() < 70 {
            return self.word(&encoded);
        }
        let lines: Vec<_> = encoded
            .as_bytes()
            .chunks(70)
            .flat_map(|line| [line, b"\n"])
            .collect();
        self.scalar(
            &String::from_utf8_lossy(&lines.concat()),
            Style::Literal,
            indent,
            folds,
        );
    }

    fn indicator(&mut self, indent: usize, indicator: &str) -> Place {
        self.start_line(indent);
        self.put(indicator);
        self.is_fresh = true;
        Place {
            parent: Some(indent),
            after_key: false,
        }
    }

    fn put(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
        self.column += if text.is_ascii() {
            text.len()
        } else {
            text.chars().count()
        };
        self.is_fresh = false;
        self.needs_space = true;
    }

    fn put_break(&mut self, rune: char) {
        self.put(rune.encode_utf8(&mut [0; 4]));
        self.column = 0;
        self.is_fresh = true;
        self.needs_space = false;
    }

    fn separate(&mut self) {
        if self.needs_space {
            self.put(" ");
        }
    }

    fn start_line(&mut self, indent: usize) {
        if !self.is_fresh || self.column > indent || self.column == indent && self.needs_space {
            self.put_break('\n');
        }
        self.out.resize(self.out.len() + indent - self.column, b' ');
        self.column = indent;
        self.needs_space = false;
    }

    fn style(&self, text: &str) -> Style {
        let is_simple = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        let has = |test: &dyn Fn(char, char) -> bool| {
            !is_simple
                && text
                    .chars()
                    .zip(text.chars().skip(1))
                    .any(|(a, b)| test(a, b))
        };
        // Only V3 lets a tab into a literal block.
        let is_special =
            |rune| !is_printable(rune) && (rune != '\t' || self.dialect == Dialect::V2);
        if !is_simple && text.contains(is_special) || has(&|a, b| a == ' ' && is_break(b)) {
            return Style::Double;
        }
        if !is_simple && text.contains('\n') {
            return if text.ends_with(' ') {
                Style::Double
            } else {
                Style::Literal
            };
        }
        if reads_as_another_type(text)
            || !is_simple && text.contains('\t')
            || has(&|a, b| is_break(a) && b == ' ')
        {
            return Style::Double;
        }
        let clashes = match text.as_bytes() {
            [b'-', b'-', b'-', ..]
            | [b'.', b'.', b'.', ..]
            | [b'-' | b'?']
            | [b'-' | b'?', b' ', ..] => true,
            [first, ..] if b" #,[]{}&*!|>'\"%@`".contains(first) => true,
            bytes => {
                text.ends_with([' ', ':'])
                    || bytes.windows(2).any(|pair| matches!(pair, b": " | b" #"))
            }
        };
        if clashes || !is_simple && text.contains(is_break) {
            Style::Single
        } else {
            Style::Plain
        }
    }

    fn scalar(&mut self, text: &str, style: Style, indent: usize, folds: bool) {
        self.separate();
        let may_fold = folds && self.column + 4 * text.len() > FOLD_AFTER_COLUMN;
        match style {
            Style::Plain if !may_fold || self.column + text.len() <= FOLD_AFTER_COLUMN => {
                self.put(text)
            }
            Style::Literal => self.literal(text, indent),
            _ => self.flowing(text, style, indent, may_fold),
        }
    }

    fn flowing(&mut self, text: &str, style: Style, indent: usize, folds: bool) {
        let mark = match style {
            Style::Single => "'",
            Style::Double => "\"",
            _ => "",
        };
        // go-yaml looks for a byte-order mark at the start of the text, wherever in it it stands.
        let escapes_all = text.starts_with('\u{FEFF}');
        let mut previous = None;
        self.put(mark);
        for (at, rune) in text.char_indices() {
            let (source, rest) = text[at..].split_at(rune.len_utf8());
            let is_first_space =
                rune == ' ' && previous.is_some_and(|previous| previous != ' ') && !rest.is_empty();
            let is_fold = folds && is_first_space && self.column > FOLD_AFTER_COLUMN;
            match style {
                Style::Double
                    if escapes_all
                        || !is_printable(rune)
                        || is_break(rune)
                        || "\"\\".contains(rune) =>
                {
                    self.escape(rune)
                }
                Style::Double if is_fold => {
                    self.start_line(indent);
                    self.put(if rest.starts_with(' ') { "\\" } else { "" });
                }
                _ if is_fold && !rest.starts_with(' ') => self.start_line(indent),
                _ if is_break(rune) => self.put_break(rune),
                _ => {
                    if style == Style::Single && previous.is_some_and(is_break) {
                        self.start_line(indent);
                    }
                    self.put(if style == Style::Single && rune == '\'' {
                        "''"
                    } else {
                        source
                    });
                }
            }
            previous = Some(rune);
        }
        self.put(mark);
    }

    fn escape(&mut self, rune: char) {
        let before = self.out.len();
        let named = "\0\x07\x08\t\n\x0b\x0c\r\x1b\"\\\u{85}\u{A0}\u{2028}\u{2029}"
            .chars()
            .zip("0abtnvfre\"\\N_LP".chars());
        _ = match (
            named.into_iter().find(|(known, _)| *known == rune),
            rune as u32,
        ) {
            (Some((_, name)), _) => write!(self.out, "\\{name}"),
            (_, code @ ..0x100) => write!(self.out, "\\x{code:02X}"),
            (_, code @ ..0x10000) => write!(self.out, "\\u{code:04X}"),
            (_, code) => write!(self.out, "\\U{code:08X}"),
        };
        self.column += self.out.len() - before;
    }

    fn literal(&mut self, text: &str, indent: usize) {
        self.put(if text.starts_with(|rune| rune == ' ' || is_break(rune)) {
            "|2"
        } else {
            "|"
        });
        self.put(match text.strip_suffix(is_break) {
            None => "-",
            Some(before) if before.is_empty() || before.ends_with(is_break) => "+",
            Some(_) => "",
        });
        self.put_break('\n');
        for line in text.split_inclusive(is_break) {
            let content = line.trim_end_matches(is_break);
            if !content.is_empty() {
                self.start_line(indent);
                self.put(content);
            }
            line[content.len()..]
                .chars()
                .for_each(|rune| self.put_break(rune));
        }
    }
}

fn is_break(rune: char) -> bool {
    matches!(rune, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

fn is_printable(rune: char) -> bool {
    matches!(rune, '\n' | ' '..='~' | '\u{A0}'..='\u{FFFD}') && rune != '\u{FEFF}'
}

fn reads_as_another_type(text: &str) -> bool {
    let is_timestamp = || {
        let layouts = [
            "2006-1-2T15:4:5Z07:00",
            "2006-1-2t15:4:5Z07:00",
            "2006-1-2 15:4:5",
            "2006-1-2",
        ];
        layouts
            .iter()
            .any(|pattern| layout::parse(pattern.as_bytes(), text.as_bytes()).is_some())
    };
    !matches!(by_spelling(text), Typed::Text(_))
        || text.starts_with(|rune: char| rune.is_ascii_digit() || "+-".contains(rune))
            && (is_base_sixty(text) || text.as_bytes().get(4) == Some(&b'-') && is_timestamp())
}

/// Such as `1:30`, which other readers take for a number.
fn is_base_sixty(text: &str) -> bool {
    let is_digits = |text: &str| {
        text.bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'_')
    };
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    whole.split_once(':').is_some_and(|(first, others)| {
        first.starts_with(|rune: char| rune.is_ascii_digit())
            && is_digits(first)
            && is_digits(fraction)
            && others
                .split(':')
                .all(|part| matches!(part.as_bytes(), [b'0'..=b'9'] | [b'0'..=b'5', b'0'..=b'9']))
    })
}
