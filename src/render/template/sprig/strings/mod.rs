//! The functions on strings. As in Go, lengths and offsets count bytes, and not runes.
//!
//! This file trims, cuts, replaces, indents and quotes. `case` changes the case of letters, `split`
//! converts between strings and lists, and `wrap` wraps and abbreviates.

pub mod case;
pub mod split;
pub mod wrap;

use bstr::ByteSlice;

use super::convert::to_string;
use crate::golang::letters::{chars, runes};
use crate::golang::quoting::{self, NonAscii};
use crate::template::{Error, Function, Result, Text, Value, functions, limits, print};

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "hello"() => "Hello!",
    "plural"(one: &Text, many: &Text, count: i64) => if count == 1 { one } else { many },

    "contains"(part: &Text, text: &Text) => text.contains_str(part),
    "hasPrefix"(prefix: &Text, text: &Text) => text.starts_with(prefix),
    "hasSuffix"(suffix: &Text, text: &Text) => text.ends_with(suffix),

    "trim"(text: &Text) => text.trim(),
    "trimAll"(unwanted: &Text, text: &Text) => trim_runes(unwanted, text),
    "trimPrefix"(prefix: &Text, text: &Text) => text.strip_prefix(&prefix[..]).unwrap_or(text),
    "trimSuffix"(suffix: &Text, text: &Text) => text.strip_suffix(&suffix[..]).unwrap_or(text),
    "trunc"(length: i64, text: &Text) => truncate(length, text),
    "substr"(start: i64, end: i64, text: &Text) => substring(start, end, text)?,

    "repeat"(count: i64, text: &Text) => repeat(count, text)?,
    "replace"(old: &Text, new: &Text, text: &Text) => replace(old, new, text)?,
    "indent"(width: i64, text: &Text) => indent(b"", width, text)?,
    "nindent"(width: i64, text: &Text) => indent(b"\n", width, text)?,

    "cat"(values: &[Value]) => print::join_with_spaces(without_nils(values))?,
    "quote"(values: &[Value]) => quote_each(values, double_quote)?,
    "squote"(values: &[Value]) => quote_each(values, single_quote)?,
};

/// Removes from both ends of `text` every rune that occurs in `unwanted`.
fn trim_runes<'a>(unwanted: &[u8], text: &'a [u8]) -> &'a [u8] {
    text.trim_with(|rune| chars(unwanted).any(|member| member == rune))
}

/// Keeps the first `length` bytes, or the last ones if `length` is negative.
fn truncate(length: i64, text: &[u8]) -> &[u8] {
    let kept = length.unsigned_abs().min(text.len() as u64) as usize;
    if length < 0 {
        &text[text.len() - kept..]
    } else {
        &text[..kept]
    }
}

/// A negative `start` means the start of the text. An `end` that is out of range means the end of
/// the text, but Sprig allows for that only if `start` is not negative.
fn substring(start: i64, end: i64, text: &[u8]) -> Result<&[u8]> {
    let end = usize::try_from(end).ok().filter(|end| *end <= text.len());
    let part = match usize::try_from(start) {
        Ok(start) => text.get(start..end.unwrap_or(text.len())),
        Err(_) => end.map(|end| &text[..end]),
    };
    part.ok_or_else(|| Error::new("slice bounds out of range"))
}

fn repeat(count: i64, text: &[u8]) -> Result<Vec<u8>> {
    let count = usize::try_from(count).map_err(|_| Error::new("negative count"))?;
    limits::check_text_length(count.saturating_mul(text.len()))?;
    Ok(text.repeat(count))
}

/// As in Go, an empty `old` matches before every rune and at the end.
fn replace(old: &[u8], new: &[u8], text: &[u8]) -> Result<Vec<u8>> {
    if !old.is_empty() {
        return split::join(new, text.split_str(old));
    }
    let empty: &[u8] = b"";
    let each_rune = runes(text).map(|(_, bytes)| bytes);
    split::join(new, [empty].into_iter().chain(each_rune).chain([empty]))
}

/// Writes `prefix`, and then `text` with `width` spaces before each line, the empty ones too.
fn indent(prefix: &[u8], width: i64, text: &[u8]) -> Result<Vec<u8>> {
    let padding = repeat(width, b" ")?;
    let line_count = memchr::memchr_iter(b'\n', text).count() + 1;
    let length = prefix.len() + text.len() + padding.len().saturating_mul(line_count);
    limits::check_text_length(length)?;

    let mut out = Vec::with_capacity(length);
    out.extend_from_slice(prefix);
    let line_ends = memchr::memchr_iter(b'\n', text).map(|newline| newline + 1);
    let mut line_start = 0;
    for line_end in line_ends.chain([text.len()]) {
        out.extend_from_slice(&padding);
        out.extend_from_slice(&text[line_start..line_end]);
        line_start = line_end;
    }
    Ok(out)
}

fn without_nils(values: &[Value]) -> impl Iterator<Item = &Value> {
    values.iter().filter(|value| !value.is_nil())
}

/// Quotes each value that is not nil, and puts spaces between them.
fn quote_each(
    values: &[Value],
    write_quoted: impl Fn(&mut Vec<u8>, &Value) -> Result<()>,
) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    for value in without_nils(values) {
        if !out.is_empty() {
            out.push(b' ');
        }
        write_quoted(&mut out, value)?;
        limits::check_text_length(out.len())?;
    }
    Ok(out)
}

fn double_quote(out: &mut Vec<u8>, value: &Value) -> Result<()> {
    quoting::quote(out, &to_string(value)?, b'"', NonAscii::Keep);
    Ok(())
}

/// Sprig escapes nothing here, not even a single quote.
fn single_quote(out: &mut Vec<u8>, value: &Value) -> Result<()> {
    out.push(b'\'');
    out.extend_from_slice(&print::to_text(value)?);
    out.push(b'\'');
    Ok(())
}
