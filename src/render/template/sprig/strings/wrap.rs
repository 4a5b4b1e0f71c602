//! The functions that wrap, abbreviate and condense text. Sprig takes them from the Go library
//! `Masterminds/goutils`, which works on bytes. `initials` and `nospace` even take each byte for a
//! rune, and so they garble text that is not ASCII.

use bstr::ByteSlice;

use crate::template::{Function, Result, Text, functions, limits};

const ELLIPSIS: &[u8] = b"...";

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "wrap"(width: i64, text: &Text) => wrap(width, b"\n", text, LongWords::Keep)?,
    "wrapWith"(width: i64, line_break: &Text, text: &Text) => {
        wrap(width, line_break, text, LongWords::Break)?
    },
    "abbrev"(width: i64, text: &Text) => abbreviate(0, width, text),
    "abbrevboth"(offset: i64, width: i64, text: &Text) => abbreviate(offset, width, text),
    "initials"(text: &Text) => initials(text),
    "nospace"(text: &Text) => without_spaces(text),
};

/// What happens to a word that is longer than a line.
#[derive(Clone, Copy, PartialEq)]
enum LongWords {
    Keep,
    Break,
}

/// Breaks `text` at spaces into lines of at most `width` bytes. An empty `line_break` means `\n`.
fn wrap(width: i64, line_break: &[u8], text: &[u8], long_words: LongWords) -> Result<Vec<u8>> {
    let width = width.max(1) as usize;
    let line_break = match line_break {
        b"" => b"\n",
        _ => line_break,
    };

    let mut out = Vec::new();
    let mut rest = text;
    while rest.len() > width {
        if let Some(after_space) = rest.strip_prefix(b" ") {
            rest = after_space;
            continue;
        }
        let Some((line, after_line)) = split_first_line(rest, width, long_words) else {
            break;
        };
        out.extend_from_slice(line);
        out.extend_from_slice(line_break);
        limits::check_text_length(out.len())?;
        rest = after_line;
    }
    out.extend_from_slice(rest);
    Ok(out)
}

/// Splits a text that is longer than `width` into its first line and the rest, without the space
/// between them. It gives `None` if there is no place to split it.
fn split_first_line(text: &[u8], width: usize, long_words: LongWords) -> Option<(&[u8], &[u8])> {
    let space = match text[..=width].rfind_byte(b' ') {
        Some(space) => space,
        None if long_words == LongWords::Break => return Some(text.split_at(width)),
        None => text.find_byte(b' ')?,
    };
    Some((&text[..space], &text[space + 1..]))
}

/// Shortens `text` to `width` bytes that show the byte at `offset`, with an ellipsis on each side
/// that was cut. If the width leaves no room for that, the text stays whole.
fn abbreviate(offset: i64, width: i64, text: &[u8]) -> Vec<u8> {
    /// Up to this offset, the library keeps the start of the text.
    const MAX_UNCUT_OFFSET: usize = 4;
    let min_width = if offset > 0 { "...a..." } else { "a..." }.len() as i64;
    if width < min_width || text.len() as i64 <= width {
        return text.to_vec();
    }

    let kept = width as usize - ELLIPSIS.len();
    let start = (offset.max(0) as usize).min(text.len() - kept);
    if start <= MAX_UNCUT_OFFSET {
        return [&text[..kept], ELLIPSIS].concat();
    }
    [ELLIPSIS, &abbreviate(0, kept as i64, &text[start..])].concat()
}

fn is_space(byte: &u8) -> bool {
    char::from(*byte).is_whitespace()
}

fn initials(text: &[u8]) -> String {
    let first_bytes = text.split(is_space).filter_map(|word| word.first());
    first_bytes.copied().map(char::from).collect()
}

/// A text that has no white space is returned as it is, and so is not garbled.
fn without_spaces(text: &Text) -> Text {
    if !text.iter().any(is_space) {
        return text.clone();
    }
    let kept = text.iter().filter(|byte| !is_space(byte));
    kept.copied().map(char::from).collect::<String>().into()
}
