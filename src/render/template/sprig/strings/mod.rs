//! Cutting, joining, quoting and indenting. Lengths are in bytes, as in Go.

use bstr::ByteSlice;

use super::to_string;
use crate::golang::letters::{chars, runes};
use crate::golang::quoting;
use crate::template::{
    Error, Function, List, Map, Result, TEXT_MAP, Text, Value, format, function, limits,
};

pub static FUNCTIONS: &[Function] = &[
    function!("hello", || "Hello!"),
    function!("toString", |value: &Value| to_string(value)?),
    function!("toStrings", |value: &Value| List::of_texts(to_strings(
        value
    )?)),
    function!("trim", |text: &Text| text.trim()),
    function!("trimAll", |set: &Text, text: &Text| text
        .trim_with(|rune| chars(set).any(|member| member == rune))),
    function!("trimPrefix", |prefix: &Text, text: &Text| text
        .strip_prefix(&**prefix)
        .unwrap_or(text)),
    function!("trimSuffix", |suffix: &Text, text: &Text| text
        .strip_suffix(&**suffix)
        .unwrap_or(text)),
    function!("contains", |part: &Text, text: &Text| text
        .contains_str(part)),
    function!("hasPrefix", |prefix: &Text, text: &Text| text
        .starts_with(prefix)),
    function!("hasSuffix", |suffix: &Text, text: &Text| text
        .ends_with(suffix)),
    function!("trunc", |length: i64, text: &Text| truncate(length, text)),
    function!("substr", |start: i64, end: i64, text: &Text| substring(
        start, end, text
    )?),
    function!("repeat", |count: i64, text: &Text| repeat(count, text)?),
    function!("replace", |old: &Text, new: &Text, text: &Text| replace(
        old, new, text
    )?),
    function!("indent", |width: i64, text: &Text| indent(
        b"", width, text
    )?),
    function!("nindent", |width: i64, text: &Text| indent(
        b"\n", width, text
    )?),
    function!(
        "plural",
        |one: &Text, many: &Text, count: i64| if count == 1 { one } else { many }
    ),
    function!("cat", |values: &[Value]| format::spaced(
        values.iter().filter(|value| !value.is_nil())
    )?),
    function!("quote", |values: &[Value]| {
        each_spaced(values, |out, value| {
            to_string(value).map(|text| quoting::quote(out, &text, b'"', false))
        })?
    }),
    function!("squote", |values: &[Value]| {
        each_spaced(values, |out, value| {
            format::to_text(value).map(|text| out.extend([b"'", &*text, b"'"].concat()))
        })?
    }),
    function!("join", |separator: &Text, value: &Value| join(
        separator,
        to_strings(value)?
    )?),
    function!("splitList", |separator: &Text, text: &Text| List::of_texts(
        split(separator, -1, text)?
    )),
    function!("split", |separator: &Text, text: &Text| numbered(split(
        separator, -1, text
    )?)?),
    function!("splitn", |separator: &Text, most: i64, text: &Text| {
        numbered(split(separator, most, text)?)?
    }),
    function!("sortAlpha", |value: &Value| sort(value)?),
];

fn to_strings(value: &Value) -> Result<Vec<Text>> {
    let items = super::lists::items(value).unwrap_or_else(|_| std::slice::from_ref(value).into());
    items
        .iter()
        .filter(|item| !item.is_nil())
        .map(|item| limits::spend(1).and_then(|()| to_string(item)))
        .collect()
}

fn sort(value: &Value) -> Result<List> {
    let mut texts = if value.is_nil() {
        vec![to_string(value)?]
    } else {
        to_strings(value)?
    };
    texts.sort_unstable();
    Ok(List::of_texts(texts))
}

/// A negative length counts from the end.
fn truncate(length: i64, text: &[u8]) -> &[u8] {
    let kept = length.unsigned_abs().min(text.len() as u64) as usize;
    if length < 0 {
        &text[text.len() - kept..]
    } else {
        &text[..kept]
    }
}

fn substring(start: i64, end: i64, text: &[u8]) -> Result<&[u8]> {
    let end = usize::try_from(end).ok();
    let part = match usize::try_from(start) {
        Ok(start) => text.get(start..end.unwrap_or(usize::MAX).min(text.len())),
        Err(_) => end.and_then(|end| text.get(..end)),
    };
    part.ok_or_else(|| Error::new("slice bounds out of range"))
}

fn repeat(count: i64, text: &[u8]) -> Result<Vec<u8>> {
    let count = usize::try_from(count).map_err(|_| Error::new("negative count"))?;
    limits::check_text(count.saturating_mul(text.len())).map(|()| text.repeat(count))
}

fn join(separator: &[u8], parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    for (index, part) in parts.into_iter().enumerate() {
        out.extend_from_slice(if index > 0 { separator } else { b"" });
        out.extend_from_slice(part.as_ref());
        limits::check_text(out.len())?;
    }
    Ok(out)
}

fn replace(old: &[u8], new: &[u8], text: &[u8]) -> Result<Vec<u8>> {
    if old.is_empty() {
        let nothing = [&b""[..]];
        return join(
            new,
            nothing
                .into_iter()
                .chain(runes(text).map(|(_, bytes)| bytes))
                .chain(nothing),
        );
    }
    join(new, text.split_str(old))
}

fn indent(lead: &[u8], width: i64, text: &[u8]) -> Result<Vec<u8>> {
    let padding = repeat(width, b" ")?;
    let length = lead.len()
        + text.len()
        + padding
            .len()
            .saturating_mul(1 + memchr::memchr_iter(b'\n', text).count());
    limits::check_text(length)?;
    let mut out = Vec::with_capacity(length);
    let mut start = 0;
    out.extend_from_slice(lead);
    for end in memchr::memchr_iter(b'\n', text)
        .map(|at| at + 1)
        .chain([text.len()])
    {
        out.extend_from_slice(&padding);
        out.extend_from_slice(&text[start..end]);
        start = end;
    }
    Ok(out)
}

/// Leaves out nil.
fn each_spaced(
    values: &[Value],
    write: impl Fn(&mut Vec<u8>, &Value) -> Result<()>,
) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    for value in values.iter().filter(|value| !value.is_nil()) {
        out.extend((!out.is_empty()).then_some(b' '));
        write(&mut out, value)?;
        limits::check_text(out.len())?;
    }
    Ok(out)
}

/// A negative `most` is no limit.
fn split<'a>(separator: &[u8], most: i64, text: &'a [u8]) -> Result<Vec<&'a [u8]>> {
    let most = usize::try_from(most).unwrap_or(usize::MAX);
    if !separator.is_empty() {
        limits::check_items(text.find_iter(separator).take(most).count())?;
        return Ok(text.splitn_str(most, separator).collect());
    }
    limits::check_items(text.len().min(most))?;
    let mut parts: Vec<_> = runes(text)
        .map(|(_, bytes)| bytes)
        .take(most.saturating_sub(1))
        .collect();
    let rest = &text[parts.iter().map(|part| part.len()).sum()..];
    parts.extend(Some(rest).filter(|rest| most > 0 && !rest.is_empty()));
    Ok(parts)
}

fn numbered(parts: Vec<&[u8]>) -> Result<Map> {
    let entries = parts
        .into_iter()
        .enumerate()
        .map(|(index, part)| limits::spend(1).map(|()| (format!("_{index}"), part)));
    entries
        .collect::<Result<Map>>()
        .map(|map| map.viewed_as(&TEXT_MAP))
}
