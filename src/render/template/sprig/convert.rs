//! Sprig's conversions between types, which many other functions apply to their arguments. A value
//! that cannot be read as a number counts as 0, and is no error.

use std::borrow::Cow;
use std::num::IntErrorKind;

use crate::golang::numbers::{float_to_int, parse_float, parse_int};
use crate::template::{Error, Function, List, Result, Text, Value, functions, limits, print};

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "int"(value: &Value) => Value::int(to_int(value)),
    "int64"(value: &Value) => Value::int64(to_int(value)),
    "float64"(value: &Value) => to_float(value),
    "atoi"(text: &Text) => Value::int(parse_decimal_saturating(text)),
    "toDecimal"(octal: &Value) => Value::int64(parse_octal(octal)?),
    "toString"(value: &Value) => to_string(value)?,
    "toStrings"(value: &Value) => List::of_texts(to_strings(value)?),
};

/// Converts to an integer, as Sprig does with the Go library `spf13/cast`.
pub fn to_int(value: &Value) -> i64 {
    match value {
        Value::Int(number, _) => *number,
        Value::Float(number) => float_to_int(*number),
        Value::Bool(boolean) => i64::from(*boolean),
        Value::Text(text) => parse_whole_number(&text.to_string()).unwrap_or(0),
        // This converts months and weekdays. A duration is an `int64`, and counts as 0.
        Value::Object(_) if value.kind() == "int" => value.integer().unwrap_or(0) as i64,
        _ => 0,
    }
}

/// Reads an integer that may have a fraction of zeros. `1.00` gives 1, but `1.5` gives `None`.
fn parse_whole_number(text: &str) -> Option<i64> {
    let whole = match text.trim_end_matches('0').strip_suffix('.') {
        Some(whole) if text.ends_with('0') => whole,
        _ => text,
    };
    parse_int(whole)?.try_into().ok()
}

/// Converts to a float, as Sprig does with the Go library `spf13/cast`.
pub fn to_float(value: &Value) -> f64 {
    match value {
        Value::Float(number) => *number,
        Value::Int(..) => value.integer().unwrap_or(0) as f64,
        Value::Text(text) => parse_float(&text.to_string()).unwrap_or(0.0),
        _ => to_int(value) as f64,
    }
}

/// Reads a decimal integer as `strconv.ParseInt` does when its error is ignored. A number that is
/// out of range gives the nearest `i64`, and bad syntax gives 0.
pub fn parse_decimal_saturating(text: &Text) -> i64 {
    match text.to_string().parse::<i64>() {
        Ok(number) => number,
        Err(error) => match error.kind() {
            IntErrorKind::PosOverflow => i64::MAX,
            IntErrorKind::NegOverflow => i64::MIN,
            _ => 0,
        },
    }
}

fn parse_octal(value: &Value) -> Result<i64> {
    let digits = print::to_text(value)?.to_string();
    Ok(i64::from_str_radix(&digits, 8).unwrap_or(0))
}

/// Converts to a string as `%v` does, except that a `[]uint8` is taken as text.
pub fn to_string(value: &Value) -> Result<Text> {
    match value {
        Value::Bytes(bytes) => Ok(bytes.clone()),
        _ => print::to_text(value),
    }
}

/// Converts each item of a list to a string, and leaves out the nils. A value that is not a list
/// counts as a list of one item.
pub fn to_strings(value: &Value) -> Result<Vec<Text>> {
    let items = to_items(value).unwrap_or_else(|_| std::slice::from_ref(value).into());
    let mut texts = Vec::new();
    for item in items.iter().filter(|item| !item.is_nil()) {
        limits::spend_steps(1)?;
        texts.push(to_string(item)?);
    }
    Ok(texts)
}

/// Returns the items of a slice of any type, or fails if `list` is no slice.
pub fn to_items(list: &Value) -> Result<Cow<'_, [Value]>> {
    match list {
        Value::List(list) => Ok(Cow::Borrowed(list)),
        Value::Bytes(bytes) => {
            limits::check_items(bytes.len())?;
            Ok(bytes.iter().copied().map(Value::byte).collect())
        }
        _ => Err(Error::new(format!(
            "expected a list; got {}",
            list.type_name()
        ))),
    }
}
