//! Decides the type of a scalar, by go-yaml's reading of YAML 1.1.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Number, Value};

use crate::golang::{letters, numbers};

/// What libyaml expands the `!!` of a standard tag to.
const STANDARD_TAG_PREFIX: &str = "tag:yaml.org,2002:";

/// A scalar whose type has not been decided yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Scalar {
    /// The text, with its quotes, escapes and line folding resolved.
    pub text: String,
    /// Whether it was written with `|` or `>`, so that its text starts on the next line.
    pub is_block: bool,
    tag: Tag,
}

/// How a scalar is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScalarStyle {
    Plain,
    /// It stands in single or double quotes.
    Quoted,
    /// It follows a `|` or a `>`.
    Block,
}

/// The type that a scalar's tag or style asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Tag {
    /// The scalar is plain and has no tag, so its spelling decides its type.
    Inferred,
    Text,
    Binary,
    Null,
    Bool,
    Int,
    Float,
}

/// The value of a scalar, once its type is decided.
#[derive(Debug, Clone, PartialEq)]
pub enum ScalarValue<'a> {
    Null,
    Bool(bool),
    /// This is wide enough for both Go's `int64` and its `uint64`.
    Int(i128),
    Float(f64),
    Text(Cow<'a, str>),
}

/// Why a scalar has no usable value.
#[derive(Debug, thiserror::Error)]
pub enum ScalarError {
    #[error("a !!binary value is not base64")]
    NotBase64,
    #[error("a value does not have the type that its tag names")]
    TagMismatch,
    #[error("JSON cannot hold infinity or NaN; quote the value")]
    NotFinite,
}

impl Scalar {
    /// `tag` is the full form of the scalar's tag, if it has one. An unknown tag makes it text.
    pub(super) fn new(text: String, tag: Option<&str>, style: ScalarStyle) -> Self {
        let tag = match tag {
            None if style == ScalarStyle::Plain => Tag::Inferred,
            None => Tag::Text,
            Some(tag) => match tag.strip_prefix(STANDARD_TAG_PREFIX) {
                Some("merge") if text == "<<" => Tag::Inferred,
                Some("binary") => Tag::Binary,
                Some("null") => Tag::Null,
                Some("bool") => Tag::Bool,
                Some("int") => Tag::Int,
                Some("float") => Tag::Float,
                _ => Tag::Text,
            },
        };
        Self {
            text,
            is_block: style == ScalarStyle::Block,
            tag,
        }
    }

    pub(super) fn is_merge_key(&self) -> bool {
        self.tag == Tag::Inferred && self.text == "<<"
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self.tag, Tag::Inferred | Tag::Null) && is_spelt_as_null(&self.text)
    }

    /// Returns the value, if JSON can hold it.
    pub(super) fn json_value(&self) -> Result<ScalarValue<'_>, ScalarError> {
        match self.typed()? {
            ScalarValue::Float(number) if !number.is_finite() => Err(ScalarError::NotFinite),
            typed => Ok(typed),
        }
    }

    /// Returns what the scalar becomes where only a string fits, such as in a key: `1.10` becomes
    /// `1.1`, and `on` becomes `true`. Returns `None` for null.
    pub(super) fn coerce_to_string(&self) -> Result<Option<Cow<'_, str>>, ScalarError> {
        Ok(match self.typed()? {
            ScalarValue::Null => None,
            ScalarValue::Bool(boolean) => Some(boolean.to_string().into()),
            ScalarValue::Int(number) => Some(number.to_string().into()),
            ScalarValue::Float(number) => Some(numbers::shortest_float32(number).into()),
            ScalarValue::Text(text) => Some(text),
        })
    }

    fn typed(&self) -> Result<ScalarValue<'_>, ScalarError> {
        match self.tag {
            Tag::Inferred => Ok(infer_type(&self.text)),
            Tag::Text => Ok(ScalarValue::Text(Cow::Borrowed(&self.text))),
            Tag::Binary => {
                let unwrapped = self.text.replace(['\r', '\n'], "");
                let bytes = BASE64_STANDARD
                    .decode(unwrapped)
                    .map_err(|_| ScalarError::NotBase64)?;
                Ok(ScalarValue::Text(letters::chars(&bytes).collect()))
            }
            tag => match (tag, infer_type(&self.text)) {
                (Tag::Float, ScalarValue::Int(number)) => Ok(ScalarValue::Float(number as f64)),
                (Tag::Null, typed @ ScalarValue::Null)
                | (Tag::Bool, typed @ ScalarValue::Bool(_))
                | (Tag::Int, typed @ ScalarValue::Int(_))
                | (Tag::Float, typed @ ScalarValue::Float(_)) => Ok(typed),
                _ => Err(ScalarError::TagMismatch),
            },
        }
    }
}

impl From<ScalarValue<'_>> for Value {
    fn from(typed: ScalarValue) -> Self {
        /// Below this, a float holds every whole number exactly.
        const EXACT_INTEGER_LIMIT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

        match typed {
            ScalarValue::Null => Self::Null,
            ScalarValue::Bool(boolean) => boolean.into(),
            ScalarValue::Int(number) => Number::from_i128(number).into(),
            // Go writes a whole float to JSON as an integer, which is why `replicas: 2.0` works.
            ScalarValue::Float(number)
                if number.fract() == 0.0 && number.abs() < EXACT_INTEGER_LIMIT =>
            {
                (number as i64).into()
            }
            ScalarValue::Float(number) => number.into(),
            ScalarValue::Text(text) => text.into(),
        }
    }
}

fn is_spelt_as_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

/// Returns the value of a plain scalar that has no tag.
pub(super) fn infer_type(text: &str) -> ScalarValue<'_> {
    match text {
        _ if is_spelt_as_null(text) => ScalarValue::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            ScalarValue::Bool(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            ScalarValue::Bool(false)
        }
        ".nan" | ".NaN" | ".NAN" => ScalarValue::Float(f64::NAN),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => ScalarValue::Float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => ScalarValue::Float(f64::NEG_INFINITY),
        _ => parse_number(text).unwrap_or(ScalarValue::Text(Cow::Borrowed(text))),
    }
}

fn parse_number(text: &str) -> Option<ScalarValue<'static>> {
    match text.as_bytes().first()? {
        b'.' => numbers::parse_float(text).map(ScalarValue::Float),
        b'0'..=b'9' | b'+' | b'-' => {
            let text = text.replace('_', "");
            if let Some(integer) = numbers::parse_int(&text) {
                return Some(ScalarValue::Int(integer));
            }
            // Go could parse `+inf` and hexadecimal floats, but to go-yaml they are text.
            let is_decimal = text
                .bytes()
                .all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
            if !is_decimal {
                return None;
            }
            numbers::parse_float(&text).map(ScalarValue::Float)
        }
        _ => None,
    }
}
