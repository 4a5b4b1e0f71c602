//! Number and rune literals.

use crate::golang::numbers::{parse_float, parse_int};
use crate::golang::quoting::{Escaped, unescape};
use crate::template::Value;
use crate::template::syntax::Number;

/// The literal at the start of `text`, and its length.
pub fn read(text: &[u8]) -> Option<(Number, usize)> {
    if let Some(mut rest) = text.strip_prefix(b"'") {
        let code = rune(&mut rest)?;
        return rest
            .starts_with(b"'")
            .then(|| (integer(code.into()), text.len() - rest.len() + 1));
    }
    let first = scan(text);
    let second = if matches!(text.get(first.len()), Some(b'+' | b'-')) {
        scan(&text[first.len()..])
    } else {
        ""
    };
    let number = match (first.strip_suffix('i'), second) {
        (None, "") => real(first)?,
        (Some(imaginary), "") => complex(0.0, parse_float(imaginary)?),
        _ => complex(parse_float(first)?, parse_float(second.strip_suffix('i')?)?),
    };
    Some((number, first.len() + second.len()))
}

fn rune(text: &mut &[u8]) -> Option<u32> {
    if let Some(escape) = text.strip_prefix(b"\\") {
        *text = escape;
        return unescape(text, b'\'').map(|escaped| match escaped {
            Escaped::Byte(byte) => byte.into(),
            Escaped::Rune(rune) => rune.into(),
        });
    }
    let (rune, length) = bstr::decode_utf8(*text);
    *text = &text[length..];
    rune.filter(|rune| !"'\n".contains(*rune)).map(u32::from)
}

/// Everything that could belong to one number. A sign belongs at its start and after the letter of an exponent.
fn scan(text: &[u8]) -> &str {
    let is_hexadecimal = text
        .iter()
        .take(3)
        .any(|byte| byte.eq_ignore_ascii_case(&b'x'));
    let exponent = if is_hexadecimal { b'p' } else { b'e' };
    let belongs = |(at, byte): &(usize, &u8)| match byte {
        b'+' | b'-' => *at == 0 || text[at - 1].eq_ignore_ascii_case(&exponent),
        _ => byte.is_ascii_alphanumeric() || b"._".contains(byte),
    };
    str::from_utf8(&text[..text.iter().enumerate().take_while(belongs).count()]).unwrap_or_default()
}

fn integer(number: i128) -> Number {
    Number {
        untyped: number.try_into().ok().map(Value::int),
        integer: Some(number),
        float: Some(number as f64),
    }
}

fn float(number: f64) -> Number {
    let integer = (number.fract() == 0.0 && number.abs() < 2f64.powi(63)).then_some(number as i128);
    Number {
        untyped: Some(number.into()),
        integer,
        float: Some(number),
    }
}

fn real(text: &str) -> Option<Number> {
    // An integer that is too large does not turn into a float.
    let looks_like_float = text.contains(['.', 'e', 'E', 'p', 'P']);
    parse_int(text)
        .map(integer)
        .or_else(|| parse_float(text).filter(|_| looks_like_float).map(float))
}

fn complex(real: f64, imaginary: f64) -> Number {
    let untyped = Some(Value::Complex(real, imaginary));
    if imaginary == 0.0 {
        Number {
            untyped,
            ..float(real)
        }
    } else {
        Number {
            untyped,
            integer: None,
            float: None,
        }
    }
}
