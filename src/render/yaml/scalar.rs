//! The type of a scalar, by go-yaml's reading of YAML 1.1.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Number, Value};

use crate::golang::{letters, numbers};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Scalar {
    pub text: String,
    /// Written with `|` or `>`, so its text starts on the next line.
    pub block: bool,
    tag: Tag,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Tag {
    /// Not quoted, so its spelling decides its type.
    None,
    Text,
    Binary,
    Null,
    Bool,
    Int,
    Float,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Typed<'a> {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(Cow<'a, str>),
}

type Problem = &'static str;

impl Scalar {
    pub(super) fn new(text: String, tag: Option<&str>, plain: bool, block: bool) -> Self {
        let tag = match tag.map(|tag| tag.strip_prefix("tag:yaml.org,2002:")) {
            None if plain => Tag::None,
            Some(Some("merge")) if text == "<<" => Tag::None,
            Some(Some("binary")) => Tag::Binary,
            Some(Some("null")) => Tag::Null,
            Some(Some("bool")) => Tag::Bool,
            Some(Some("int")) => Tag::Int,
            Some(Some("float")) => Tag::Float,
            _ => Tag::Text,
        };
        Self { text, block, tag }
    }

    pub(super) fn is_merge_key(&self) -> bool {
        self.tag == Tag::None && self.text == "<<"
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self.tag, Tag::None | Tag::Null)
            && matches!(self.text.as_str(), "" | "~" | "null" | "Null" | "NULL")
    }

    fn typed(&self) -> Result<Typed<'_>, Problem> {
        match self.tag {
            Tag::Text => Ok(Typed::Text(Cow::Borrowed(&self.text))),
            Tag::Binary => match BASE64_STANDARD.decode(self.text.replace(['\r', '\n'], "")) {
                Ok(bytes) => Ok(Typed::Text(letters::chars(&bytes).collect())),
                Err(_) => Err("a !!binary value is not base64"),
            },
            tag => match (tag, by_spelling(&self.text)) {
                (Tag::Float, Typed::Int(number)) => Ok(Typed::Float(number as f64)),
                (Tag::None, typed)
                | (Tag::Null, typed @ Typed::Null)
                | (Tag::Bool, typed @ Typed::Bool(_))
                | (Tag::Int, typed @ Typed::Int(_))
                | (Tag::Float, typed @ Typed::Float(_)) => Ok(typed),
                _ => Err("a value does not have the type that its tag names"),
            },
        }
    }

    /// As a value that JSON can hold.
    pub(super) fn value(&self) -> Result<Typed<'_>, Problem> {
        match self.typed()? {
            Typed::Float(number) if !number.is_finite() => {
                Err("JSON cannot hold infinity or NaN; quote the value")
            }
            typed => Ok(typed),
        }
    }

    /// As it becomes where only text fits, such as a key: `1.10` is `1.1`, and `on` is `true`. `None` for null.
    pub(super) fn coerced(&self) -> Result<Option<Cow<'_, str>>, Problem> {
        Ok(Some(match self.typed()? {
            Typed::Null => return Ok(None),
            Typed::Bool(truth) => truth.to_string().into(),
            Typed::Int(number) => number.to_string().into(),
            Typed::Float(number) => numbers::shortest_single(number).into(),
            Typed::Text(text) => text,
        }))
    }
}

impl From<Typed<'_>> for Value {
    fn from(typed: Typed) -> Self {
        match typed {
            Typed::Null => Self::Null,
            Typed::Bool(truth) => truth.into(),
            Typed::Int(number) => Number::from_i128(number).into(),
            // Go writes a whole float to JSON as an integer, which is what lets `replicas: 2.0` through.
            Typed::Float(number) if number.fract() == 0.0 && number.abs() < 2f64.powi(53) => {
                (number as i64).into()
            }
            Typed::Float(number) => number.into(),
            Typed::Text(text) => text.into(),
        }
    }
}

pub(super) fn by_spelling(text: &str) -> Typed<'_> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Typed::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            Typed::Bool(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Typed::Bool(false)
        }
        ".nan" | ".NaN" | ".NAN" => Typed::Float(f64::NAN),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Typed::Float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => Typed::Float(f64::NEG_INFINITY),
        _ => number(text).unwrap_or(Typed::Text(Cow::Borrowed(text))),
    }
}

fn number(text: &str) -> Option<Typed<'static>> {
    match text.as_bytes()[0] {
        b'.' => numbers::parse_float(text).map(Typed::Float),
        b'0'..=b'9' | b'+' | b'-' => {
            let text = text.replace('_', "");
            // `+inf` and hexadecimal floats are text here.
            let is_decimal = text
                .bytes()
                .all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
            let float = || {
                is_decimal
                    .then(|| numbers::parse_float(&text))?
                    .map(Typed::Float)
            };
            numbers::parse_int(&text).map(Typed::Int).or_else(float)
        }
        _ => None,
    }
}
