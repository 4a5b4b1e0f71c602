//! Chooses how a string is written: plain, in quotes, or as a literal block. The choice must be
//! exactly go-yaml's.

use super::scalar::{ScalarValue, infer_type};
use crate::golang::layout;

/// The major version of go-yaml whose output is reproduced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// `toYaml` uses this. A list's dashes are at the column of its key, and long lines are folded.
    V2,
    /// `toYamlPretty` uses this. A list's dashes are indented, and no line is folded.
    V3,
}

/// The ways to write a string.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StringStyle {
    Plain,
    SingleQuoted,
    /// Only this style has escapes.
    DoubleQuoted,
    /// A `|` block.
    Literal,
}

impl StringStyle {
    /// Returns the style in which go-yaml writes `text`.
    pub fn of(text: &str, dialect: Dialect) -> Self {
        // Most strings are printable ASCII, and need none of the slower tests.
        let is_printable_ascii = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        if !is_printable_ascii && let Some(style) = Self::required_by_characters(text, dialect) {
            return style;
        }

        if reads_as_another_type(text) {
            Self::DoubleQuoted
        } else if looks_like_syntax(text) || (!is_printable_ascii && text.contains(is_line_break)) {
            Self::SingleQuoted
        } else {
            Self::Plain
        }
    }

    /// Returns the style that tabs, line breaks or unprintable characters force, if any do.
    fn required_by_characters(text: &str, dialect: Dialect) -> Option<Self> {
        // Only version 3 lets a tab into a literal block.
        let needs_escape =
            |character| !is_printable(character) && (character != '\t' || dialect == Dialect::V2);
        let neighbours = || text.chars().zip(text.chars().skip(1));

        let has_space_before_break =
            || neighbours().any(|(first, second)| first == ' ' && is_line_break(second));
        if text.contains(needs_escape) || has_space_before_break() {
            return Some(Self::DoubleQuoted);
        }
        if text.contains('\n') {
            return Some(if text.ends_with(' ') {
                Self::DoubleQuoted
            } else {
                Self::Literal
            });
        }

        let has_space_after_break =
            || neighbours().any(|(first, second)| is_line_break(first) && second == ' ');
        if text.contains('\t') || has_space_after_break() {
            return Some(Self::DoubleQuoted);
        }
        None
    }
}

/// Returns whether YAML 1.1 counts this character as a line break.
pub fn is_line_break(character: char) -> bool {
    matches!(character, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

/// Returns whether go-yaml writes this character without an escape. It escapes every character past
/// U+FFFF, such as an emoji.
pub fn is_printable(character: char) -> bool {
    matches!(character, '\n' | ' '..='~' | '\u{A0}'..='\u{FFFD}') && character != '\u{FEFF}'
}

/// Returns whether a part of `text` would be read as an indicator or a comment, or lose a space, if
/// the text had no quotes.
fn looks_like_syntax(text: &str) -> bool {
    match text.as_bytes() {
        [b'-', b'-', b'-', ..] | [b'.', b'.', b'.', ..] => true,
        [b'-' | b'?'] | [b'-' | b'?', b' ', ..] => true,
        [first, ..] if b" #,[]{}&*!|>'\"%@`".contains(first) => true,
        bytes => {
            text.ends_with([' ', ':']) || bytes.windows(2).any(|pair| matches!(pair, b": " | b" #"))
        }
    }
}

/// Returns whether some reader would take `text`, without quotes, for anything but a string.
fn reads_as_another_type(text: &str) -> bool {
    if !matches!(infer_type(text), ScalarValue::Text(_)) {
        return true;
    }
    let starts_like_number =
        text.starts_with(|first: char| first.is_ascii_digit() || "+-".contains(first));
    starts_like_number && (is_base_sixty(text) || is_timestamp(text))
}

fn is_timestamp(text: &str) -> bool {
    const GO_LAYOUTS: [&str; 4] = [
        "2006-1-2T15:4:5Z07:00",
        "2006-1-2t15:4:5Z07:00",
        "2006-1-2 15:4:5",
        "2006-1-2",
    ];

    let has_dash_after_year = text.as_bytes().get("2006".len()) == Some(&b'-');
    has_dash_after_year
        && GO_LAYOUTS
            .iter()
            .any(|go_layout| layout::parse(go_layout.as_bytes(), text.as_bytes()).is_some())
}

/// Recognises a number in base 60, such as `1:30`. go-yaml reads it as a string, but quotes it for
/// the sake of other readers.
fn is_base_sixty(text: &str) -> bool {
    let is_digits = |text: &str| {
        text.bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'_')
    };
    let is_below_sixty =
        |part: &str| matches!(part.as_bytes(), [b'0'..=b'9'] | [b'0'..=b'5', b'0'..=b'9']);

    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let Some((first_part, other_parts)) = whole.split_once(':') else {
        return false;
    };
    first_part.starts_with(|first: char| first.is_ascii_digit())
        && is_digits(first_part)
        && is_digits(fraction)
        && other_parts.split(':').all(is_below_sixty)
}
