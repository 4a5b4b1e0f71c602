//! The functions for arithmetic. They convert their arguments as `convert` does, so what is not a
//! number counts as 0. As in Go, integers wrap around when they overflow.

mod decimal;
pub mod sequences;

use decimal::Operation::{self, Add, Divide, Multiply, Subtract};

use super::convert::{to_float, to_int};
use crate::template::{Error, Function, Result, Value, functions};

/// Beyond this many decimal places, the scale that `round` uses is zero or infinite anyway.
const MAX_ROUNDING_PLACES: i64 = 400;

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "add1"(value: &Value) => Value::int64(to_int(value).wrapping_add(1)),
    "add"(values: &[Value]) => fold_ints(&Value::int(0), values, i64::wrapping_add),
    "sub"(left: &Value, right: &Value) => Value::int64(to_int(left).wrapping_sub(to_int(right))),
    "mul"(first: &Value, others: &[Value]) => fold_ints(first, others, i64::wrapping_mul),
    "div"(left: &Value, right: &Value) => Value::int64(to_int(left).wrapping_div(divisor(right)?)),
    "mod"(left: &Value, right: &Value) => Value::int64(to_int(left).wrapping_rem(divisor(right)?)),
    "max"(first: &Value, others: &[Value]) => fold_ints(first, others, i64::max),
    "min"(first: &Value, others: &[Value]) => fold_ints(first, others, i64::min),

    "add1f"(value: &Value) => fold_decimals(value, &[Value::int(1)], Add)?,
    "addf"(values: &[Value]) => fold_decimals(&Value::int(0), values, Add)?,
    "subf"(first: &Value, others: &[Value]) => fold_decimals(first, others, Subtract)?,
    "mulf"(first: &Value, others: &[Value]) => fold_decimals(first, others, Multiply)?,
    "divf"(first: &Value, others: &[Value]) => fold_decimals(first, others, Divide)?,
    "maxf"(first: &Value, others: &[Value]) => fold_floats(first, others, go_max),
    "minf"(first: &Value, others: &[Value]) => fold_floats(first, others, go_min),

    "floor"(value: &Value) => to_float(value).floor(),
    "ceil"(value: &Value) => to_float(value).ceil(),
    "round"(value: &Value, places: i64, threshold: Vec<f64>) => {
        round(to_float(value), places, threshold.first().copied().unwrap_or(0.5))
    },
};

fn fold_ints(first: &Value, others: &[Value], operation: fn(i64, i64) -> i64) -> Value {
    Value::int64(others.iter().map(to_int).fold(to_int(first), operation))
}

fn fold_floats(first: &Value, others: &[Value], operation: fn(f64, f64) -> f64) -> f64 {
    others.iter().map(to_float).fold(to_float(first), operation)
}

fn fold_decimals(first: &Value, others: &[Value], operation: Operation) -> Result<f64> {
    decimal::fold(to_float(first), others.iter().map(to_float), operation)
}

fn divisor(value: &Value) -> Result<i64> {
    match to_int(value) {
        0 => Err(Error::new("integer divide by zero")),
        divisor => Ok(divisor),
    }
}

/// Implements `math.Max`. Unlike in Rust, NaN wins over everything but infinity, and +0 over -0.
fn go_max(left: f64, right: f64) -> f64 {
    if left == f64::INFINITY || right == f64::INFINITY {
        f64::INFINITY
    } else if left.is_nan() || right.is_nan() {
        f64::NAN
    } else {
        std::cmp::max_by(left, right, f64::total_cmp)
    }
}

/// Implements `math.Min`.
fn go_min(left: f64, right: f64) -> f64 {
    -go_max(-left, -right)
}

/// Rounds up if the fraction that is cut off reaches `threshold`. As in Sprig, a negative number
/// has a negative fraction, and so it rounds down with any usual threshold.
fn round(number: f64, places: i64, threshold: f64) -> f64 {
    let scale = 10f64.powi(places.clamp(-MAX_ROUNDING_PLACES, MAX_ROUNDING_PLACES) as i32);
    let scaled = number * scale;
    let rounded = if scaled.fract() >= threshold {
        scaled.ceil()
    } else {
        scaled.floor()
    };
    rounded / scale
}
