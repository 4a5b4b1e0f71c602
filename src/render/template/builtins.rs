//! The functions that Go's templates always have, and Helm's `required`.

use std::cmp::Ordering;
use std::io::Write;
use std::rc::Rc;

use super::{Cause, Error, Function, Result, Text, Value, format, function};
use crate::golang::{letters, url};

pub static FUNCTIONS: &[Function] = &[
    function!("not", |value: &Value| !value.is_true()),
    function!("len", |value: &Value| Value::int(length(value)? as i64)),
    function!("index", |value: &Value, keys: &[Value]| index(value, keys)?),
    function!("eq", |left: &Value, others: &[Value]| equals_any(
        left, others
    )?),
    function!("ne", |left: &Value, right: &Value| !equals(left, right)?),
    function!("lt", |left: &Value, right: &Value| order(left, right)?
        == Some(Ordering::Less)),
    function!("le", |left: &Value, right: &Value| order(left, right)?
        .is_some_and(Ordering::is_le)),
    // These two are the negations of those two, which matters for NaN.
    function!("gt", |left: &Value, right: &Value| order(left, right)?
        .is_none_or(Ordering::is_gt)),
    function!("ge", |left: &Value, right: &Value| order(left, right)?
        .is_none_or(Ordering::is_ge)),
    function!("print", |values: &[Value]| format::print(values)?),
    function!("println", |values: &[Value]| [
        format::spaced(values)?,
        vec![b'\n']
    ]
    .concat()),
    function!("printf", |pattern: &Text, values: &[Value]| format::printf(
        pattern, values
    )?),
    function!("html", |values: &[Value]| html(&printed(values)?)),
    function!("js", |values: &[Value]| javascript(&printed(values)?)),
    function!("urlquery", |values: &[Value]| url::escape(
        &printed(values)?,
        url::QUERY
    )),
    function!("call", |callee: &Value, _arguments: &[Value]| call(callee)?),
    function!("fail", |message: &Text| refuse_unless(
        false,
        message,
        &Value::Nil
    )?),
    function!("required", |message: &Text, value: &Value| {
        refuse_unless(
            !value.is_nil() && value.as_text().is_none_or(|text| !text.is_empty()),
            message,
            value,
        )?
    }),
];

fn refuse_unless(is_fine: bool, message: &Text, value: &Value) -> Result<Value> {
    if is_fine {
        Ok(value.clone())
    } else {
        Err(Error::caused_by(Cause::Refusal, message))
    }
}

/// No value that a chart can reach is a function.
fn call(callee: &Value) -> Result<Value> {
    Err(Error::new(format!(
        "non-function of type {}",
        callee.type_name()
    )))
}

fn length(value: &Value) -> Result<usize> {
    match value {
        Value::Text(bytes) | Value::Bytes(bytes) => Ok(bytes.len()),
        Value::List(list) => Ok(list.len()),
        Value::Map(map) => Ok(map.len()),
        _ => Err(Error::new(format!("len of type {}", value.type_name()))),
    }
}

fn index(value: &Value, keys: &[Value]) -> Result<Value> {
    if value.is_nil() {
        return Err(Error::new("index of untyped nil"));
    }
    keys.iter().try_fold(value.clone(), |value, key| {
        let position = || {
            key.integer().ok_or_else(|| {
                Error::new(format!(
                    "cannot index slice/array with type {}",
                    key.type_name()
                ))
            })
        };
        let item = match (&value, key) {
            (Value::Map(map), Value::Text(key)) => Some(map.get_or_zero(key)),
            (Value::Map(_), _) => {
                return Err(Error::new(format!(
                    "value has type {}; should be string",
                    key.type_name()
                )));
            }
            (Value::List(list), _) => usize::try_from(position()?)
                .ok()
                .and_then(|at| list.get(at).cloned()),
            (Value::Text(bytes) | Value::Bytes(bytes), _) => usize::try_from(position()?)
                .ok()
                .and_then(|at| bytes.get(at).copied().map(Value::byte)),
            _ => {
                return Err(Error::new(format!(
                    "can't index item of type {}",
                    value.type_name()
                )));
            }
        };
        item.ok_or_else(|| Error::new("index out of range"))
    })
}

fn incompatible(left: &Value, right: &Value) -> Error {
    Error::new(format!(
        "incompatible types for comparison: {} and {}",
        left.type_name(),
        right.type_name()
    ))
}

fn equals_any(left: &Value, others: &[Value]) -> Result<bool> {
    if others.is_empty() {
        return Err(Error::new("missing argument for comparison"));
    }
    others
        .iter()
        .map(|right| equals(left, right))
        .find(|equal| !matches!(equal, Ok(false)))
        .unwrap_or(Ok(false))
}

fn equals(left: &Value, right: &Value) -> Result<bool> {
    match (left, right) {
        (Value::Text(left), Value::Text(right)) => Ok(left == right),
        (Value::Bool(left), Value::Bool(right)) => Ok(left == right),
        (Value::Complex(a, b), Value::Complex(c, d)) => Ok((a, b) == (c, d)),
        (Value::Nil, other) | (other, Value::Nil) => Ok(other.is_null()),
        _ if left.kind() == right.kind() && (left.is_null() || right.is_null()) => {
            Ok(left.is_null() == right.is_null())
        }
        (Value::Object(one), Value::Object(other))
            if left.kind() == "ptr" && right.kind() == "ptr" =>
        {
            Ok(Rc::ptr_eq(one, other))
        }
        _ if left.kind() == "struct" && right.kind() == "struct" => left.deep_equals(right),
        _ => order(left, right).map(|order| order == Some(Ordering::Equal)),
    }
}

fn order(left: &Value, right: &Value) -> Result<Option<Ordering>> {
    match (left, right) {
        (Value::Text(left), Value::Text(right)) => Ok(Some(left.cmp(right))),
        (Value::Float(left), Value::Float(right)) => Ok(left.partial_cmp(right)),
        _ => left
            .integer()
            .zip(right.integer())
            .map(|(a, b)| Some(a.cmp(&b)))
            .ok_or_else(|| incompatible(left, right)),
    }
}

/// The escaping functions see nil as an action would print it.
fn printed(values: &[Value]) -> Result<Vec<u8>> {
    let shown = values.iter().map(|value| {
        if value.is_nil() {
            "<no value>".into()
        } else {
            value.clone()
        }
    });
    format::print(&shown.collect::<Vec<_>>())
}

fn html(text: &[u8]) -> Vec<u8> {
    let escape = |byte| -> &[u8] {
        match byte {
            &0 => "\u{FFFD}".as_bytes(),
            b'"' => b"&#34;",
            b'\'' => b"&#39;",
            b'&' => b"&amp;",
            b'<' => b"&lt;",
            b'>' => b"&gt;",
            _ => std::slice::from_ref(byte),
        }
    };
    text.iter().flat_map(escape).copied().collect()
}

fn javascript(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    for (rune, source) in letters::runes(text) {
        _ = match rune {
            '\\' | '\'' | '"' => write!(out, "\\{rune}"),
            _ if !"<>&=".contains(rune) && (letters::is_print(rune) || rune == '\x7F') => {
                out.write_all(source)
            }
            _ => write!(out, "\\u{:04X}", rune as u32),
        };
    }
    out
}
