//! The type of a scalar, by go-yaml's reading of YAML 1.1.

use serde_json::{Number, Value};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Scalar {
    pub text: String,
    /// Written with `|` or `>`, so its text starts on the next line.
    pub block: bool,
    /// Not quoted or tagged as a string, so its spelling decides its type.
    typed: bool,
}

impl Scalar {
    pub(super) fn new(text: String, tag: Option<&str>, plain: bool, block: bool) -> Self {
        let typed = match tag.map(|tag| tag.strip_prefix("tag:yaml.org,2002:")) {
            None => plain,
            Some(core) => matches!(core, Some("null" | "bool" | "int" | "float" | "merge")),
        };
        Self { text, block, typed }
    }

    pub(super) fn is_merge_key(&self) -> bool {
        self.typed && self.text == "<<"
    }

    pub(super) fn is_null(&self) -> bool {
        self.typed && matches!(self.text.as_str(), "" | "~" | "null" | "Null" | "NULL")
    }

    /// `None` for infinity and NaN, which JSON cannot hold.
    pub(super) fn to_json(&self) -> Option<Value> {
        let text = self.text.as_str();
        Some(match text {
            _ if !self.typed => text.into(),
            _ if self.is_null() => Value::Null,
            "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
            "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
            ".nan" | ".NaN" | ".NAN" => return None,
            _ if matches!(without_sign(text), ".inf" | ".Inf" | ".INF") => return None,
            _ => number(text).map_or_else(|| text.into(), Value::Number),
        })
    }
}

fn without_sign(text: &str) -> &str {
    text.strip_prefix(['-', '+']).unwrap_or(text)
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    let text = text.replace('_', "");
    integer(&text).or_else(|| float(&text))
}

fn integer(text: &str) -> Option<Number> {
    let (radix, digits) = match without_sign(text).as_bytes() {
        [b'0', b'x' | b'X', digits @ ..] => (16, digits),
        [b'0', b'o' | b'O', digits @ ..] => (8, digits),
        [b'0', b'b' | b'B', digits @ ..] => (2, digits),
        digits @ [b'0', ..] => (8, digits),
        digits => (10, digits),
    };
    let digits = str::from_utf8(digits).ok().filter(|digits| !digits.starts_with('+'))?;
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    Number::from_i128(if text.starts_with('-') { -magnitude } else { magnitude })
}

fn float(text: &str) -> Option<Number> {
    // Rust alone would also read `+inf` and `-nan`.
    if !text.bytes().all(|b| b.is_ascii_digit() || b"+-.eE".contains(&b)) {
        return None;
    }
    let value: f64 = text.parse().ok()?;
    // Go writes a whole float to JSON as an integer, which is what lets `replicas: 2.0` through.
    if value.fract() == 0.0 && value.abs() < 2f64.powi(53) {
        return Some(Number::from(value as i64));
    }
    Number::from_f64(value)
}
