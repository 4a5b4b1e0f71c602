//! The functions on regular expressions.
//!
//! The `regex` crate does the matching. `compile` and `translate` turn a Go pattern into that
//! crate's syntax, and this file applies Go's rules for empty matches and `$1` in a replacement.

mod compile;
mod translate;

use std::ops::Range;

use compile::compile;
use regex::bytes::{Captures, Regex};

use crate::golang::letters::{chars, is_digit, is_letter, runes};
use crate::template::{Function, List, Result, TEXT_LIST, Text, functions, limits};

/// The count that stands for no limit. A template asks for that with any negative count.
const UNLIMITED: usize = usize::MAX;

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "regexMatch"(pattern: &Text, text: &Text) => is_valid_and_matches(pattern, text)?,
    "mustRegexMatch"(pattern: &Text, text: &Text) => compile(pattern)?.is_match(text),
    "regexFind"(pattern: &Text, text: &Text) => find_first(pattern, text)?,
    "regexFindAll"(pattern: &Text, text: &Text, count: i64) => {
        find_all(pattern, text, to_limit(count))?
    },
    "regexSplit"(pattern: &Text, text: &Text, count: i64) => split(pattern, text, to_limit(count))?,
    "regexReplaceAll"(pattern: &Text, text: &Text, new: &Text) => {
        replace_all(pattern, text, Replacement::with_references(new))?
    },
    "regexReplaceAllLiteral"(pattern: &Text, text: &Text, new: &Text) => {
        replace_all(pattern, text, Replacement::Literal(new))?
    },
    "regexQuoteMeta"(text: &Text) => quote_metacharacters(text),
};

fn to_limit(count: i64) -> usize {
    usize::try_from(count).unwrap_or(UNLIMITED)
}

/// An invalid pattern matches nothing, and is no error. Only a limit makes this fail.
fn is_valid_and_matches(pattern: &Text, text: &[u8]) -> Result<bool> {
    match compile(pattern) {
        Ok(regex) => Ok(regex.is_match(text)),
        Err(error) => error.message_unless_limit().map(|_| false),
    }
}

/// Gives an empty text if there is no match.
fn find_first<'a>(pattern: &Text, text: &'a [u8]) -> Result<&'a [u8]> {
    let first = compile(pattern)?.find(text);
    Ok(first.map(|found| found.as_bytes()).unwrap_or_default())
}

/// Gives a nil list if there is no match.
fn find_all(pattern: &Text, text: &[u8], max_matches: usize) -> Result<List> {
    let regex = compile(pattern)?;
    let matches = find_matches(&regex, text, max_matches)?;
    if matches.is_empty() {
        return Ok(List::nil(&TEXT_LIST));
    }
    Ok(List::of_texts(
        matches.into_iter().map(|range| &text[range]),
    ))
}

/// Finds the matches as Go does. An empty match right after another match does not count, and the
/// search never starts in the middle of a rune.
fn find_matches(regex: &Regex, text: &[u8], max_matches: usize) -> Result<Vec<Range<usize>>> {
    let mut matches: Vec<Range<usize>> = Vec::new();
    let mut position = 0;
    while position <= text.len() && matches.len() < max_matches {
        let Some(found) = regex.find_at(text, position) else {
            break;
        };
        limits::spend_steps(1)?;

        let follows_match = matches.last().is_some_and(|last| last.end == found.start());
        if !(found.is_empty() && follows_match) {
            matches.push(found.range());
        }
        if found.end() > position {
            position = found.end();
        } else {
            let next_rune = runes(&text[position..]).next();
            position += next_rune.map_or(1, |(_, bytes)| bytes.len());
        }
    }
    Ok(matches)
}

/// Implements `Regexp.Split`. The last of `max_parts` parts holds all the rest of the text.
fn split(pattern: &Text, text: &[u8], max_parts: usize) -> Result<List> {
    let regex = compile(pattern)?;
    if max_parts == 0 {
        return Ok(List::nil(&TEXT_LIST));
    }

    let mut parts = Vec::new();
    let mut last_match = 0..0;
    for found in find_matches(&regex, text, max_parts)? {
        if parts.len() + 1 == max_parts {
            break;
        }
        // An empty match at the very start makes no part.
        if found.end > 0 {
            parts.push(&text[last_match.end..found.start]);
        }
        last_match = found;
    }
    // Nor does one at the very end. But an empty text is one part, unless the pattern is empty too.
    if last_match.start < text.len() || (text.is_empty() && !pattern.is_empty()) {
        parts.push(&text[last_match.end..]);
    }
    Ok(List::of_texts(parts))
}

/// What a match is replaced with.
#[derive(Clone, Copy)]
enum Replacement<'a> {
    Literal(&'a [u8]),
    /// A text in which `$1`, `${1}` and `$name` stand for the groups of the match.
    WithReferences(&'a [u8]),
}

impl<'a> Replacement<'a> {
    /// Treats a text without a `$` as a literal, since finding the groups of a match is slow.
    fn with_references(text: &'a [u8]) -> Self {
        if text.contains(&b'$') {
            Self::WithReferences(text)
        } else {
            Self::Literal(text)
        }
    }
}

fn replace_all(pattern: &Text, text: &[u8], replacement: Replacement) -> Result<Vec<u8>> {
    let regex = compile(pattern)?;
    let mut out = Vec::new();
    let mut copied_up_to = 0;
    for found in find_matches(&regex, text, UNLIMITED)? {
        out.extend_from_slice(&text[copied_up_to..found.start]);
        match replacement {
            Replacement::Literal(new) => out.extend_from_slice(new),
            Replacement::WithReferences(new) => {
                if let Some(groups) = regex.captures_at(text, found.start) {
                    expand_references(new, &groups, &mut out)?;
                }
            }
        }
        limits::check_text_length(out.len())?;
        copied_up_to = found.end;
    }
    out.extend_from_slice(&text[copied_up_to..]);
    Ok(out)
}

/// Appends `replacement`, with the text of a group in place of each reference to it.
fn expand_references(replacement: &[u8], groups: &Captures, out: &mut Vec<u8>) -> Result<()> {
    let mut rest = replacement;
    while let Some(dollar) = memchr::memchr(b'$', rest) {
        out.extend_from_slice(&rest[..dollar]);
        rest = &rest[dollar + 1..];

        if let Some((name, after_reference)) = split_reference(rest) {
            out.extend_from_slice(group_text(groups, &name));
            limits::check_text_length(out.len())?;
            rest = after_reference;
        } else {
            // A `$` that starts no reference stands for itself, and so does `$$`.
            out.push(b'$');
            rest = rest.strip_prefix(b"$").unwrap_or(rest);
        }
    }
    out.extend_from_slice(rest);
    Ok(())
}

/// Reads the `name` or `{name}` after a `$`, and returns the name and what follows. A name is as
/// long as it can be, so `$1x` refers to the group called `1x`.
fn split_reference(text: &[u8]) -> Option<(String, &[u8])> {
    let after_brace = text.strip_prefix(b"{");
    let from_name = after_brace.unwrap_or(text);
    let name: String = chars(from_name)
        .take_while(|rune| is_letter(*rune) || is_digit(*rune) || *rune == '_')
        .collect();
    if name.is_empty() {
        return None;
    }

    let mut rest = &from_name[name.len()..];
    if after_brace.is_some() {
        rest = rest.strip_prefix(b"}")?;
    }
    Some((name, rest))
}

/// Finds a group by its number or name. A number with a leading zero counts as a name. A group that
/// does not exist, or did not match, is empty.
fn group_text<'a>(groups: &Captures<'a>, name: &str) -> &'a [u8] {
    let has_leading_zero = name.len() > 1 && name.starts_with('0');
    let group = match name.parse() {
        Ok(number) if !has_leading_zero => groups.get(number),
        _ => groups.name(name),
    };
    group.map(|group| group.as_bytes()).unwrap_or_default()
}

/// Implements `regexp.QuoteMeta`, which escapes fewer characters than `regex::escape` does.
fn quote_metacharacters(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    for byte in text {
        if br"\.+*?()|[]{}^$".contains(byte) {
            out.push(b'\\');
        }
        out.push(*byte);
    }
    out
}
