//! Regular expressions, with Go's rules for empty matches and for `$1` in a replacement.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use regex::bytes::{Captures, Regex, RegexBuilder};

use super::regex_syntax::translate;
use crate::golang::letters::{is_digit, is_letter, runes};
use crate::template::{Error, Function, List, Result, TEXT_LIST, Text, function, limits};

const MAX_REMEMBERED: usize = 256;

pub static FUNCTIONS: &[Function] = &[
    function!(
        "regexMatch",
        |pattern: &Text, text: &Text| match compile(pattern) {
            Ok(regex) => regex.is_match(text),
            Err(error) => error.into_message().map(|_| false)?,
        }
    ),
    function!("mustRegexMatch", |pattern: &Text, text: &Text| compile(
        pattern
    )?
    .is_match(text)),
    function!("regexFind", |pattern: &Text, text: &Text| compile(pattern)?
        .find(text)
        .map_or(&[][..], |found| found.as_bytes())),
    function!("regexFindAll", |pattern: &Text, text: &Text, most: i64| {
        texts_or_nil(
            matches(&*compile(pattern)?, text, most)?
                .into_iter()
                .map(|range| &text[range])
                .collect(),
        )
    }),
    function!("regexSplit", |pattern: &Text, text: &Text, most: i64| {
        split(pattern, text, most)?
    }),
    function!(
        "regexReplaceAll",
        |pattern: &Text, text: &Text, new: &Text| replace(pattern, text, new, true)?
    ),
    function!(
        "regexReplaceAllLiteral",
        |pattern: &Text, text: &Text, new: &Text| replace(pattern, text, new, false)?
    ),
    function!("regexQuoteMeta", |text: &Text| {
        let escaped = |byte: &u8| {
            br"\.+*?()|[]{}^$"
                .contains(byte)
                .then_some(b'\\')
                .into_iter()
                .chain([*byte])
        };
        text.iter().flat_map(escaped).collect::<Vec<_>>()
    }),
];

fn compile(pattern: &Text) -> Result<Rc<Regex>> {
    thread_local!(static COMPILED: RefCell<HashMap<Text, Rc<Regex>>> = RefCell::default());
    if let Some(regex) = COMPILED.with_borrow(|compiled| compiled.get(pattern).cloned()) {
        return Ok(regex);
    }
    limits::spend(1000 + 16 * pattern.len())?;
    let invalid =
        |problem: &str| Error::new(format!("error parsing regexp: {problem}: {pattern:?}"));
    let translated = translate(str::from_utf8(pattern).map_err(|_| invalid("invalid UTF-8"))?)
        .map_err(invalid)?;
    let regex = Rc::new(RegexBuilder::new(&translated).build().map_err(|error| {
        match error {
            regex::Error::CompiledTooBig(bytes) => Error::limit(format!(
                "a pattern is larger than the limit of {} MiB",
                bytes >> 20
            )),
            _ => invalid(
                error
                    .to_string()
                    .rsplit("error: ")
                    .next()
                    .unwrap_or_default(),
            ),
        }
    })?);
    COMPILED.with_borrow_mut(|compiled| {
        if compiled.len() == MAX_REMEMBERED {
            compiled.clear();
        }
        compiled.insert(pattern.clone(), regex.clone());
    });
    Ok(regex)
}

/// An empty match right after another match does not count. A negative `most` is no limit.
fn matches(regex: &Regex, text: &[u8], most: i64) -> Result<Vec<Range<usize>>> {
    let mut found = Vec::<Range<usize>>::new();
    let mut at = 0;
    while at <= text.len()
        && found.len() as i64 != most
        && let Some(next) = regex.find_at(text, at)
    {
        limits::spend(1)?;
        if !next.is_empty() || found.last().is_none_or(|last| last.end != next.start()) {
            found.push(next.range());
        }
        at = if next.end() > at {
            next.end()
        } else {
            at + runes(&text[at..])
                .next()
                .map_or(1, |(_, bytes)| bytes.len())
        };
    }
    Ok(found)
}

fn texts_or_nil(texts: Vec<&[u8]>) -> List {
    if texts.is_empty() {
        List::nil(&TEXT_LIST)
    } else {
        List::of_texts(texts)
    }
}

fn split(pattern: &Text, text: &[u8], most: i64) -> Result<List> {
    let regex = compile(pattern)?;
    let mut parts = Vec::new();
    let mut last = 0..0;
    if most == 0 {
        return Ok(List::nil(&TEXT_LIST));
    }
    for next in matches(&regex, text, most)? {
        if parts.len() as i64 + 1 == most {
            break;
        }
        parts.extend((next.end > 0).then(|| &text[last.end..next.start]));
        last = next;
    }
    parts.extend(
        (last.start < text.len() || text.is_empty() && !pattern.is_empty())
            .then(|| &text[last.end..]),
    );
    Ok(List::of_texts(parts))
}

fn replace(pattern: &Text, text: &[u8], new: &[u8], expands: bool) -> Result<Vec<u8>> {
    let regex = compile(pattern)?;
    let mut out = Vec::new();
    let mut copied = 0;
    for range in matches(&regex, text, -1)? {
        out.extend_from_slice(&text[copied..range.start]);
        match (expands && new.contains(&b'$'))
            .then(|| regex.captures_at(text, range.start))
            .flatten()
        {
            Some(groups) => expand(new, &groups, &mut out)?,
            None => out.extend_from_slice(new),
        }
        limits::check_text(out.len())?;
        copied = range.end;
    }
    out.extend_from_slice(&text[copied..]);
    Ok(out)
}

/// A name is as long as it can be, so `$1x` is the group called `1x`.
fn expand(mut new: &[u8], groups: &Captures, out: &mut Vec<u8>) -> Result<()> {
    while let Some(at) = memchr::memchr(b'$', new) {
        out.extend_from_slice(&new[..at]);
        new = &new[at + 1..];
        let braces = usize::from(new.starts_with(b"{"));
        let in_name = runes(&new[braces..])
            .take_while(|(rune, _)| is_letter(*rune) || is_digit(*rune) || *rune == '_');
        let name: String = in_name.map(|(rune, _)| rune).collect();
        if name.is_empty() || braces == 1 && new.get(1 + name.len()) != Some(&b'}') {
            out.push(b'$');
            new = new.strip_prefix(b"$").unwrap_or(new);
            continue;
        }
        let number = name
            .parse()
            .ok()
            .filter(|_| name == "0" || !name.starts_with('0'));
        out.extend(
            number
                .map_or_else(|| groups.name(&name), |number| groups.get(number))
                .map_or(&[][..], |group| group.as_bytes()),
        );
        limits::check_text(out.len())?;
        new = &new[name.len() + 2 * braces..];
    }
    out.extend_from_slice(new);
    Ok(())
}
