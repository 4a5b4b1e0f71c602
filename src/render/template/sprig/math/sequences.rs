//! The functions that count from one integer to another.

use std::io::Write;

use crate::template::{Function, INT_LIST, List, Result, Value, functions, limits};

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "until"(end: i64) => until_step(0, end, if end < 0 { -1 } else { 1 })?,
    "untilStep"(start: i64, end: i64, step: i64) => until_step(start, end, step)?,
    "seq"(arguments: Vec<i64>) => seq(&arguments)?,
};

/// Counts from `start` towards `end`, which is not included. It yields nothing if `step` is zero or
/// leads away from `end`.
fn count(start: i64, end: i64, step: i64) -> Result<impl Iterator<Item = i64>> {
    let distance = (i128::from(end) - i128::from(start)) * i128::from(step.signum());
    let length = if distance > 0 {
        distance.unsigned_abs().div_ceil(step.unsigned_abs().into())
    } else {
        0
    };
    limits::check_items(length.try_into().unwrap_or(usize::MAX))?;
    Ok((0..length as i64).map(move |index| start.wrapping_add(index.wrapping_mul(step))))
}

fn until_step(start: i64, end: i64, step: i64) -> Result<List> {
    let numbers = count(start, end, step)?.map(Value::int);
    Ok(List::new(&INT_LIST, numbers.collect()))
}

/// Works like the shell command `seq`, and gives the numbers with spaces between them. It takes
/// `last`, or `first last`, or `first step last`. Anything else gives an empty text.
fn seq(arguments: &[i64]) -> Result<Vec<u8>> {
    let (first, step, last) = match *arguments {
        [last] => (1, None, last),
        [first, last] => (first, None, last),
        [first, step, last] => (first, Some(step), last),
        _ => return Ok(Vec::new()),
    };
    let direction = if last < first { -1 } else { 1 };
    let end = last.wrapping_add(direction);

    let mut out = Vec::new();
    for number in count(first, end, step.unwrap_or(direction))? {
        if !out.is_empty() {
            out.push(b' ');
        }
        _ = write!(out, "{number}");
        limits::check_text_length(out.len())?;
    }
    Ok(out)
}
