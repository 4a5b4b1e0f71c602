//! The functions that split a string into parts, and those that join or sort a list of strings.

use bstr::ByteSlice;

use crate::golang::letters::runes;
use crate::template::sprig::convert::{to_string, to_strings};
use crate::template::{Function, List, Map, Result, TEXT_MAP, Text, Value, functions, limits};

/// The number of parts that stands for no limit.
const ALL_PARTS: usize = usize::MAX;

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "splitList"(separator: &Text, text: &Text) => {
        List::of_texts(split(separator, ALL_PARTS, text)?)
    },
    "split"(separator: &Text, text: &Text) => numbered_map(split(separator, ALL_PARTS, text)?)?,
    // A negative count means no limit.
    "splitn"(separator: &Text, count: i64, text: &Text) => {
        numbered_map(split(separator, usize::try_from(count).unwrap_or(ALL_PARTS), text)?)?
    },
    "join"(separator: &Text, list: &Value) => join(separator, to_strings(list)?)?,
    "sortAlpha"(list: &Value) => sort_as_strings(list)?,
};

/// Implements `strings.SplitN`. The last of `max_parts` parts holds all the rest of the text.
fn split<'a>(separator: &[u8], max_parts: usize, text: &'a [u8]) -> Result<Vec<&'a [u8]>> {
    if separator.is_empty() {
        return split_into_runes(max_parts, text);
    }
    limits::check_items(text.find_iter(separator).take(max_parts).count())?;
    Ok(text.splitn_str(max_parts, separator).collect())
}

fn split_into_runes(max_parts: usize, text: &[u8]) -> Result<Vec<&[u8]>> {
    limits::check_items(text.len().min(max_parts))?;
    let mut parts = Vec::new();
    let mut rest = text;
    for (_, rune_bytes) in runes(text).take(max_parts) {
        let is_last_part = parts.len() + 1 == max_parts;
        parts.push(if is_last_part { rest } else { rune_bytes });
        rest = &rest[rune_bytes.len()..];
    }
    Ok(parts)
}

/// Makes a `map[string]string` that has the parts under the keys `_0`, `_1` and so on.
fn numbered_map(parts: Vec<&[u8]>) -> Result<Map> {
    let map = Map::default();
    for (index, part) in parts.into_iter().enumerate() {
        limits::spend_steps(1)?;
        map.insert(format!("_{index}"), part);
    }
    Ok(map.viewed_as(&TEXT_MAP))
}

/// Joins `parts`, and fails as soon as the result is too long.
pub fn join(separator: &[u8], parts: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    for (index, part) in parts.into_iter().enumerate() {
        if index > 0 {
            out.extend_from_slice(separator);
        }
        out.extend_from_slice(part.as_ref());
        limits::check_text_length(out.len())?;
    }
    Ok(out)
}

/// The nils in a list are dropped, but nil itself gives a list that holds `<nil>`, as in Sprig.
fn sort_as_strings(list: &Value) -> Result<List> {
    let mut texts = match list {
        Value::Nil => vec![to_string(list)?],
        _ => to_strings(list)?,
    };
    texts.sort_unstable();
    Ok(List::of_texts(texts))
}
