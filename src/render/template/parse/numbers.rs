//! Reads Go's literals for numbers and runes, such as `0x1F`, `1e3`, `1+2i` and `'a'`.

use crate::golang::numbers::{INT64_BOUND, parse_float, parse_int};
use crate::golang::quoting::{Escaped, unescape};
use crate::template::syntax::NumberLiteral;
use crate::template::{Complex, Value};

/// Returns the literal at the start of `text` and its length in bytes, or `None` if it is invalid.
pub fn read(text: &[u8]) -> Option<(NumberLiteral, usize)> {
    if text.starts_with(b"'") {
        return read_rune(text);
    }

    // A complex number may have two parts, as in `1+2i`.
    let first = number_prefix(text);
    let second = match &text[first.len()..] {
        rest @ [b'+' | b'-', ..] => number_prefix(rest),
        _ => "",
    };
    let number = if !second.is_empty() {
        complex(parse_float(first)?, parse_float(second.strip_suffix('i')?)?)
    } else if let Some(imaginary) = first.strip_suffix('i') {
        complex(0.0, parse_float(imaginary)?)
    } else {
        parse_real(first)?
    };
    Some((number, first.len() + second.len()))
}

/// Reads a literal such as `'a'` or `'\n'`, whose value is the rune's code point.
fn read_rune(text: &[u8]) -> Option<(NumberLiteral, usize)> {
    let mut rest = text.strip_prefix(b"'")?;
    let code_point = if let Some(escape) = rest.strip_prefix(b"\\") {
        rest = escape;
        match unescape(&mut rest, b'\'')? {
            Escaped::Byte(byte) => u32::from(byte),
            Escaped::Rune(rune) => u32::from(rune),
        }
    } else {
        let (rune, length) = bstr::decode_utf8(rest);
        rest = &rest[length..];
        u32::from(rune.filter(|rune| !matches!(rune, '\'' | '\n'))?)
    };
    let rest = rest.strip_prefix(b"'")?;
    Some((integer(code_point.into()), text.len() - rest.len()))
}

/// Returns as much of `text` as could belong to one number. A sign belongs only at the start, or
/// after the letter of an exponent.
fn number_prefix(text: &[u8]) -> &str {
    let is_hexadecimal = text
        .iter()
        .take("-0x".len())
        .any(|byte| byte.eq_ignore_ascii_case(&b'x'));
    let exponent_letter = if is_hexadecimal { b'p' } else { b'e' };

    let is_part_of_number = |index: &usize| match text[*index] {
        b'+' | b'-' => *index == 0 || text[index - 1].eq_ignore_ascii_case(&exponent_letter),
        b'.' | b'_' => true,
        byte => byte.is_ascii_alphanumeric(),
    };
    let length = (0..text.len()).take_while(is_part_of_number).count();
    str::from_utf8(&text[..length]).unwrap_or_default()
}

fn parse_real(text: &str) -> Option<NumberLiteral> {
    if let Some(number) = parse_int(text) {
        return Some(integer(number));
    }
    // An integer that is too large is an error, and does not turn into a float.
    if !text.contains(['.', 'e', 'E', 'p', 'P']) {
        return None;
    }
    parse_float(text).map(float)
}

fn integer(number: i128) -> NumberLiteral {
    NumberLiteral {
        untyped: i64::try_from(number).ok().map(Value::int),
        integer: Some(number),
        float: Some(number as f64),
    }
}

fn float(number: f64) -> NumberLiteral {
    let fits_integer = number.fract() == 0.0 && number.abs() < INT64_BOUND;
    NumberLiteral {
        untyped: Some(number.into()),
        integer: fits_integer.then_some(number as i128),
        float: Some(number),
    }
}

fn complex(real: f64, imaginary: f64) -> NumberLiteral {
    let untyped = Some(Value::Complex(Complex { real, imaginary }));
    if imaginary == 0.0 {
        return NumberLiteral {
            untyped,
            ..float(real)
        };
    }
    NumberLiteral {
        untyped,
        integer: None,
        float: None,
    }
}
