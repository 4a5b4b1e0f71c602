//! Numbers: conversion, arithmetic and ranges. What is not a number counts as 0.

use std::io::Write;

use super::decimal::{self, Operation};
use crate::golang::numbers::{parse_float, parse_int, truncate};
use crate::template::{
    Error, Function, INT_LIST, List, Result, Text, Value, format, function, limits,
};

pub static FUNCTIONS: &[Function] = &[
    function!("int", |value: &Value| Value::int(to_int(value))),
    function!("int64", |value: &Value| Value::int64(to_int(value))),
    function!("float64", |value: &Value| to_float(value)),
    function!("atoi", |text: &Text| Value::int(saturating_decimal(text))),
    function!("toDecimal", |value: &Value| Value::int64(
        i64::from_str_radix(&format::to_text(value)?.to_string(), 8).unwrap_or(0)
    )),
    function!("add1", |value: &Value| Value::int64(
        to_int(value).wrapping_add(1)
    )),
    function!("add", |values: &[Value]| fold(
        &Value::Nil,
        values,
        i64::wrapping_add
    )),
    function!("sub", |left: &Value, right: &Value| Value::int64(
        to_int(left).wrapping_sub(to_int(right))
    )),
    function!("mul", |first: &Value, others: &[Value]| fold(
        first,
        others,
        i64::wrapping_mul
    )),
    function!("div", |left: &Value, right: &Value| Value::int64(
        to_int(left).wrapping_div(divisor(right)?)
    )),
    function!("mod", |left: &Value, right: &Value| Value::int64(
        to_int(left).wrapping_rem(divisor(right)?)
    )),
    function!("max", |first: &Value, others: &[Value]| fold(
        first,
        others,
        i64::max
    )),
    function!("min", |first: &Value, others: &[Value]| fold(
        first,
        others,
        i64::min
    )),
    function!("add1f", |value: &Value| exactly(
        value,
        &[Value::int(1)],
        Operation::Add
    )?),
    function!("addf", |values: &[Value]| exactly(
        &Value::Nil,
        values,
        Operation::Add
    )?),
    function!("subf", |first: &Value, others: &[Value]| exactly(
        first,
        others,
        Operation::Subtract
    )?),
    function!("mulf", |first: &Value, others: &[Value]| exactly(
        first,
        others,
        Operation::Multiply
    )?),
    function!("divf", |first: &Value, others: &[Value]| exactly(
        first,
        others,
        Operation::Divide
    )?),
    function!("maxf", |first: &Value, others: &[Value]| others
        .iter()
        .map(to_float)
        .fold(to_float(first), larger)),
    function!("minf", |first: &Value, others: &[Value]| -others
        .iter()
        .map(|value| -to_float(value))
        .fold(-to_float(first), larger)),
    function!("floor", |value: &Value| to_float(value).floor()),
    function!("ceil", |value: &Value| to_float(value).ceil()),
    function!("round", |value: &Value,
                        places: i64,
                        threshold: Vec<f64>| {
        round(
            to_float(value),
            places,
            threshold.first().copied().unwrap_or(0.5),
        )
    }),
    function!("until", |end: i64| list(steps(
        0,
        end,
        if end < 0 { -1 } else { 1 }
    )?)),
    function!("untilStep", |start: i64, end: i64, step: i64| list(steps(
        start, end, step
    )?)),
    function!("seq", |bounds: Vec<i64>| sequence(&bounds)?),
];

pub fn to_int(value: &Value) -> i64 {
    match value {
        Value::Int(number, _) => *number,
        Value::Float(number) => truncate(*number),
        Value::Bool(truth) => (*truth).into(),
        Value::Text(text) => {
            let text = text.to_string();
            // `1.00` is a whole number, and `1.5` is none.
            let whole = text
                .strip_suffix('0')
                .and_then(|text| text.trim_end_matches('0').strip_suffix('.'));
            parse_int(whole.unwrap_or(&text))
                .and_then(|number| number.try_into().ok())
                .unwrap_or(0)
        }
        // Months and weekdays, and not durations.
        Value::Object(_) if value.kind() == "int" => value.integer().unwrap_or(0) as i64,
        _ => 0,
    }
}

fn to_float(value: &Value) -> f64 {
    match value {
        Value::Float(number) => *number,
        Value::Int(..) => value.integer().unwrap_or(0) as f64,
        Value::Text(text) => parse_float(&text.to_string()).unwrap_or(0.0),
        _ => to_int(value) as f64,
    }
}

/// `strconv.ParseInt` with its error ignored.
pub fn saturating_decimal(text: &Text) -> i64 {
    use std::num::IntErrorKind::{NegOverflow, PosOverflow};
    text.to_string()
        .parse()
        .unwrap_or_else(|error: std::num::ParseIntError| match error.kind() {
            PosOverflow => i64::MAX,
            NegOverflow => i64::MIN,
            _ => 0,
        })
}

fn fold(first: &Value, others: &[Value], operation: fn(i64, i64) -> i64) -> Value {
    Value::int64(others.iter().map(to_int).fold(to_int(first), operation))
}

fn exactly(first: &Value, others: &[Value], operation: Operation) -> Result<f64> {
    decimal::fold(to_float(first), others.iter().map(to_float), operation)
}

fn divisor(value: &Value) -> Result<i64> {
    Some(to_int(value))
        .filter(|divisor| *divisor != 0)
        .ok_or_else(|| Error::new("integer divide by zero"))
}

/// Unlike Rust's `max`, NaN wins over everything but infinity.
fn larger(left: f64, right: f64) -> f64 {
    if (left.is_nan() || right.is_nan()) && left.max(right) != f64::INFINITY {
        return f64::NAN;
    }
    if left.is_nan() || !right.is_nan() && right.total_cmp(&left).is_gt() {
        right
    } else {
        left
    }
}

/// A negative number always goes down, because its fraction is negative.
fn round(number: f64, places: i64, threshold: f64) -> f64 {
    let scale = 10f64.powi(places.clamp(-400, 400) as i32);
    let scaled = number * scale;
    (if scaled.fract() >= threshold {
        scaled.ceil()
    } else {
        scaled.floor()
    }) / scale
}

fn steps(start: i64, end: i64, step: i64) -> Result<impl Iterator<Item = i64>> {
    let distance = (i128::from(end) - i128::from(start)) * i128::from(step.signum());
    let count = if distance > 0 {
        distance.unsigned_abs().div_ceil(step.unsigned_abs().into())
    } else {
        0
    };
    limits::check_items(count.try_into().unwrap_or(usize::MAX))?;
    Ok((0..count as i64).map(move |index| start.wrapping_add(index.wrapping_mul(step))))
}

fn list(numbers: impl Iterator<Item = i64>) -> List {
    List::new(&INT_LIST, numbers.map(Value::int).collect())
}

fn sequence(bounds: &[i64]) -> Result<Vec<u8>> {
    let (start, step, end) = match *bounds {
        [end] => (1, None, end),
        [start, end] => (start, None, end),
        [start, step, end] => (start, Some(step), end),
        _ => return Ok(Vec::new()),
    };
    let direction = if end < start { -1 } else { 1 };
    let mut out = Vec::new();
    for number in steps(
        start,
        end.wrapping_add(direction),
        step.unwrap_or(direction),
    )? {
        _ = write!(out, "{}{number}", if out.is_empty() { "" } else { " " });
        limits::check_text(out.len())?;
    }
    Ok(out)
}
