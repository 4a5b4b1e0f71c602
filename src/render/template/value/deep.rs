//! Walks through whole values: comparing, copying, and converting to and from JSON.

use serde_json::Value as Json;

use super::{List, Map, Value};
use crate::template::{Result, limits};

impl Value {
    /// As `reflect.DeepEqual`: the types must be the same too, so `1` is not `1.0`.
    pub fn deep_equals(&self, other: &Self) -> Result<bool> {
        equals(self, other, 0)
    }

    pub fn deep_copy(&self) -> Result<Self> {
        copy(self, 0)
    }

    /// Every number becomes a `float64`, as in values, unless `keeps_integers`, as in what `lookup` finds.
    pub fn from_json(json: &Json, keeps_integers: bool) -> Self {
        let convert = |json| Self::from_json(json, keeps_integers);
        match json {
            Json::Null => Self::Nil,
            Json::Bool(truth) => Self::Bool(*truth),
            Json::Number(number) => match number.as_i64() {
                Some(integer) if keeps_integers => Self::int64(integer),
                _ => number.as_f64().map_or(Self::Nil, Self::Float),
            },
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => items.iter().map(convert).collect::<Vec<_>>().into(),
            Json::Object(entries) => entries
                .iter()
                .map(|(key, value)| (key.as_str(), convert(value)))
                .collect::<Map>()
                .into(),
        }
    }

    /// For values that no template has touched, which therefore hold only what JSON can, and no cycle.
    pub fn to_json(&self) -> Json {
        match self {
            Self::Bool(truth) => (*truth).into(),
            Self::Int(number, _) => (*number).into(),
            Self::Float(number) => crate::yaml::Typed::Float(*number).into(),
            Self::Text(text) => text.to_string().into(),
            Self::List(list) => list.iter().map(Self::to_json).collect(),
            Self::Map(map) => map
                .entries()
                .iter()
                .map(|(key, value)| (key.to_string(), value.to_json()))
                .collect(),
            _ => Json::Null,
        }
    }
}

fn equals(left: &Value, right: &Value, depth: usize) -> Result<bool> {
    Ok(match (left, right) {
        (Value::Text(left), Value::Text(right)) | (Value::Bytes(left), Value::Bytes(right)) => {
            left == right
        }
        _ if left.type_name() != right.type_name() || left.is_null() != right.is_null() => false,
        (Value::Bool(left), Value::Bool(right)) => left == right,
        (Value::Float(left), Value::Float(right)) => left == right,
        (Value::Complex(a, b), Value::Complex(c, d)) => (a, b) == (c, d),
        (Value::List(left), Value::List(right)) => {
            left.address() == right.address()
                || left.len() == right.len() && all_equal(left.iter().zip(right.iter()), depth)?
        }
        (Value::Map(left), Value::Map(right)) if left.address() == right.address() => true,
        (Value::Map(left), Value::Map(right)) => {
            let left = left.entries();
            let right = right.entries();
            left.keys().eq(right.keys()) && all_equal(left.values().zip(right.values()), depth)?
        }
        (Value::Object(left), Value::Object(right)) => {
            let fields = left
                .fields()
                .iter()
                .zip(right.fields())
                .map(|(left, right)| (&left.value, &right.value));
            left.string() == right.string() && all_equal(fields, depth)?
        }
        _ => left.integer() == right.integer(),
    })
}

fn all_equal<'a>(
    pairs: impl Iterator<Item = (&'a Value, &'a Value)>,
    depth: usize,
) -> Result<bool> {
    for (left, right) in pairs {
        if !equals(left, right, limits::descend(depth)?)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn copy(value: &Value, depth: usize) -> Result<Value> {
    Ok(match value {
        _ if value.is_null() => value.clone(),
        Value::List(list) => {
            let items = list.iter().map(|item| copy(item, limits::descend(depth)?));
            List::new(list.type_(), items.collect::<Result<_>>()?).into()
        }
        Value::Map(map) => {
            let mut entries = map.entries().clone();
            for value in entries
                .values_mut()
                .filter(|value| matches!(value, Value::List(_) | Value::Map(_) | Value::Object(_)))
            {
                *value = copy(value, limits::descend(depth)?)?;
            }
            limits::spend(entries.len())?;
            Map::new(map.type_(), entries).into()
        }
        Value::Object(object) => object.copied().unwrap_or_else(|| value.clone()),
        _ => value.clone(),
    })
}
