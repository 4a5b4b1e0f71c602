//! Converts numbers to and from text as Go's `strconv` does, and floats to integers as Go does.

mod format;
mod parse;

pub use format::{DecimalDigits, format_float, json_float, shortest, shortest_float32};
pub use parse::{parse_float, parse_int};

/// 2⁶³. The whole part of a float of a smaller magnitude fits an `i64`.
pub const INT64_BOUND: f64 = (1u64 << 63) as f64;

/// Implements Go's `int64(number)`. A number that does not fit gives `i64::MIN`, as Go does on
/// amd64, where Rust would saturate.
pub fn float_to_int(number: f64) -> i64 {
    if number.abs() < INT64_BOUND {
        number as i64
    } else {
        i64::MIN
    }
}
