//! Prints values as Go's `fmt` package does.
//!
//! This file has the entry points. `printf` reads a format string, and gives each value to the
//! `Printer` in `printer` with a verb, such as the `d` of `%d`, and flags. The printer handles
//! lists, maps and structs, and leaves numbers and strings to `scalars`.

mod printer;
mod printf;
mod scalars;

use printer::Printer;
pub use printf::sprintf;

use super::{Result, Text, Value, limits};

/// What an action prints when its pipeline has no value.
pub const NO_VALUE: &str = "<no value>";

/// Appends `value` as `%v` prints it.
fn append(out: &mut Vec<u8>, value: &Value) -> Result<()> {
    match value {
        Value::Text(text) => out.extend_from_slice(text),
        _ => Printer::new(out).print_value(value, 'v', 0)?,
    }
    limits::check_text_length(out.len())
}

/// Appends `value` as an action prints it. Unlike `%v`, an action follows a pointer, and so does
/// not print `&` before a struct.
pub fn append_action_result(out: &mut Vec<u8>, value: &Value) -> Result<()> {
    let Value::Object(object) = value else {
        return append(out, value);
    };
    match object.action_text() {
        Some(text) => append(out, &text.into()),
        None => Printer::new(out).print_fields(&**object, 'v', 0),
    }
}

/// Returns `value` as `%v` prints it. It does not copy a string.
pub fn to_text(value: &Value) -> Result<Text> {
    if let Value::Text(text) = value {
        return Ok(text.clone());
    }
    let mut out = Vec::new();
    append(&mut out, value)?;
    Ok(out.into())
}

/// Implements `fmt.Sprint`, which puts a space between two values only if neither is a string.
pub fn sprint(values: &[Value]) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    let mut follows_non_string = false;
    for value in values {
        let is_string = value.as_text().is_some();
        if follows_non_string && !is_string {
            out.push(b' ');
        }
        append(&mut out, value)?;
        follows_non_string = !is_string;
    }
    Ok(out)
}

/// Implements `fmt.Sprintln`.
pub fn sprintln(values: &[Value]) -> Result<Vec<u8>> {
    let mut out = join_with_spaces(values)?;
    out.push(b'\n');
    Ok(out)
}

/// Prints each value as `%v` does, with a space between every two.
pub fn join_with_spaces<'a>(values: impl IntoIterator<Item = &'a Value>) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    for (index, value) in values.into_iter().enumerate() {
        if index > 0 {
            out.push(b' ');
        }
        append(&mut out, value)?;
    }
    Ok(out)
}
