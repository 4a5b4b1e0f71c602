//! The functions that Go's templates always have, and Helm's `fail` and `required`.

use std::cmp::Ordering;
use std::io::Write;
use std::rc::Rc;

use super::print::{self, NO_VALUE};
use super::{Error, ErrorCause, Function, Result, Text, Value, functions};
use crate::golang::{letters, url};

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "not"(value: &Value) => !value.is_true(),
    "len"(value: &Value) => Value::int(length(value)? as i64),
    "index"(collection: &Value, keys: &[Value]) => index(collection, keys)?,
    "call"(callee: &Value, _arguments: &[Value]) => call(callee)?,

    "eq"(left: &Value, others: &[Value]) => equals_any(left, others)?,
    "ne"(left: &Value, right: &Value) => !equals(left, right)?,
    "lt"(left: &Value, right: &Value) => compare(left, right)?.is_some_and(Ordering::is_lt),
    "le"(left: &Value, right: &Value) => compare(left, right)?.is_some_and(Ordering::is_le),
    // Go defines `gt` as "not `le`" and `ge` as "not `lt`", so both are true for NaN.
    "gt"(left: &Value, right: &Value) => compare(left, right)?.is_none_or(Ordering::is_gt),
    "ge"(left: &Value, right: &Value) => compare(left, right)?.is_none_or(Ordering::is_ge),

    "print"(values: &[Value]) => print::sprint(values)?,
    "println"(values: &[Value]) => print::sprintln(values)?,
    "printf"(format: &Text, values: &[Value]) => print::sprintf(format, values)?,

    "html"(values: &[Value]) => escape_html(&text_to_escape(values)?),
    "js"(values: &[Value]) => escape_javascript(&text_to_escape(values)?),
    "urlquery"(values: &[Value]) => url::escape_query(&text_to_escape(values)?),

    "fail"(message: &Text) => fail(message)?,
    "required"(message: &Text, value: &Value) => required(message, value)?,
};

fn fail(message: &Text) -> Result<Value> {
    Err(Error::caused_by(ErrorCause::ExplicitFailure, message))
}

/// Fails for nil and for the empty string. Other empty values, such as `0`, pass.
fn required(message: &Text, value: &Value) -> Result<Value> {
    match value {
        Value::Nil => fail(message),
        Value::Text(text) if text.is_empty() => fail(message),
        _ => Ok(value.clone()),
    }
}

/// Always fails, because no value that a chart can reach is a function.
fn call(callee: &Value) -> Result<Value> {
    let type_name = callee.type_name();
    Err(Error::new(format!("non-function of type {type_name}")))
}

fn length(value: &Value) -> Result<usize> {
    match value {
        Value::Text(bytes) | Value::Bytes(bytes) => Ok(bytes.len()),
        Value::List(list) => Ok(list.len()),
        Value::Map(map) => Ok(map.len()),
        _ => Err(Error::new(format!("len of type {}", value.type_name()))),
    }
}

/// Returns `collection[keys[0]][keys[1]]`, and so on.
fn index(collection: &Value, keys: &[Value]) -> Result<Value> {
    if collection.is_nil() {
        return Err(Error::new("index of untyped nil"));
    }
    let mut item = collection.clone();
    for key in keys {
        item = index_once(&item, key)?;
    }
    Ok(item)
}

fn index_once(collection: &Value, key: &Value) -> Result<Value> {
    match collection {
        Value::Map(map) => match key {
            Value::Text(key) => Ok(map.get_or_zero(key)),
            _ => Err(Error::new(format!(
                "value has type {}; should be string",
                key.type_name()
            ))),
        },
        Value::List(list) => item_at(list, key).cloned(),
        Value::Text(bytes) | Value::Bytes(bytes) => item_at(bytes, key).copied().map(Value::byte),
        _ => Err(Error::new(format!(
            "can't index item of type {}",
            collection.type_name()
        ))),
    }
}

fn item_at<'a, T>(items: &'a [T], position: &Value) -> Result<&'a T> {
    let Some(position) = position.integer() else {
        return Err(Error::new(format!(
            "cannot index slice/array with type {}",
            position.type_name()
        )));
    };
    usize::try_from(position)
        .ok()
        .and_then(|position| items.get(position))
        .ok_or_else(|| Error::new("index out of range"))
}

/// Stops at the first match, so a later value of the wrong type is no error.
fn equals_any(left: &Value, others: &[Value]) -> Result<bool> {
    if others.is_empty() {
        return Err(Error::new("missing argument for comparison"));
    }
    for right in others {
        if equals(left, right)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Compares as `eq` does. Lists and maps can only be compared with nil, and an integer cannot be
/// compared with a float.
fn equals(left: &Value, right: &Value) -> Result<bool> {
    match (left, right) {
        (Value::Text(left), Value::Text(right)) => Ok(left == right),
        (Value::Bool(left), Value::Bool(right)) => Ok(left == right),
        (Value::Complex(left), Value::Complex(right)) => Ok(left == right),
        (Value::Nil, other) | (other, Value::Nil) => Ok(other.is_null()),
        _ if left.kind() == right.kind() && (left.is_null() || right.is_null()) => {
            Ok(left.is_null() == right.is_null())
        }
        (Value::Object(left), Value::Object(right)) if left.is_pointer() && right.is_pointer() => {
            Ok(Rc::ptr_eq(left, right))
        }
        _ if left.kind() == "struct" && right.kind() == "struct" => left.deep_equals(right),
        _ => Ok(compare(left, right)? == Some(Ordering::Equal)),
    }
}

/// Orders two strings, two floats, or two integers of any types. It gives `None` for NaN.
fn compare(left: &Value, right: &Value) -> Result<Option<Ordering>> {
    match (left, right) {
        (Value::Text(left), Value::Text(right)) => Ok(Some(left.cmp(right))),
        (Value::Float(left), Value::Float(right)) => Ok(left.partial_cmp(right)),
        _ => match (left.integer(), right.integer()) {
            (Some(left), Some(right)) => Ok(Some(left.cmp(&right))),
            _ => Err(Error::new(format!(
                "incompatible types for comparison: {} and {}",
                left.type_name(),
                right.type_name()
            ))),
        },
    }
}

/// Joins the arguments of `html`, `js` and `urlquery`, which print nil as an action would.
fn text_to_escape(values: &[Value]) -> Result<Vec<u8>> {
    let printable: Vec<_> = values
        .iter()
        .map(|value| match value {
            Value::Nil => NO_VALUE.into(),
            _ => value.clone(),
        })
        .collect();
    print::sprint(&printable)
}

fn escape_html(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    for &byte in text {
        match byte {
            0 => out.extend_from_slice("\u{FFFD}".as_bytes()),
            b'"' => out.extend_from_slice(b"&#34;"),
            b'\'' => out.extend_from_slice(b"&#39;"),
            b'&' => out.extend_from_slice(b"&amp;"),
            b'<' => out.extend_from_slice(b"&lt;"),
            b'>' => out.extend_from_slice(b"&gt;"),
            _ => out.push(byte),
        }
    }
    out
}

fn escape_javascript(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    for (rune, bytes) in letters::runes(text) {
        // Go leaves DEL as it is, although it is not printable.
        let is_printable = letters::is_print(rune) || rune == '\x7F';
        if matches!(rune, '\\' | '\'' | '"') {
            _ = write!(out, "\\{rune}");
        } else if matches!(rune, '<' | '>' | '&' | '=') || !is_printable {
            _ = write!(out, "\\u{:04X}", rune as u32);
        } else {
            out.extend_from_slice(bytes);
        }
    }
    out
}
