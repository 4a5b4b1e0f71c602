//! The operations that walk through a whole value: comparing it, copying it, and converting it to
//! and from `serde_json`'s values.

use serde_json::Value as Json;

use super::{List, Map, Object, Value};
use crate::template::{Result, limits};

impl Value {
    /// Compares as `reflect.DeepEqual` does. The types must match too, so `1` differs from `1.0`.
    pub fn deep_equals(&self, other: &Self) -> Result<bool> {
        values_equal(self, other, 0)
    }

    /// Returns a copy that shares no list or map with this value.
    pub fn deep_copy(&self) -> Result<Self> {
        copy_value(self, 0)
    }

    /// Converts JSON. Every number becomes a `float64`, as in a chart's values. With
    /// `keeps_integers`, an integer becomes an `int64`, as in the objects that `lookup` finds.
    pub fn from_json(json: &Json, keeps_integers: bool) -> Self {
        match json {
            Json::Null => Self::Nil,
            Json::Bool(boolean) => Self::Bool(*boolean),
            Json::Number(number) => match number.as_i64() {
                Some(integer) if keeps_integers => Self::int64(integer),
                _ => number.as_f64().map_or(Self::Nil, Self::Float),
            },
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => items
                .iter()
                .map(|item| Self::from_json(item, keeps_integers))
                .collect::<Vec<_>>()
                .into(),
            Json::Object(entries) => entries
                .iter()
                .map(|(key, value)| (key.as_str(), Self::from_json(value, keeps_integers)))
                .collect::<Map>()
                .into(),
        }
    }

    /// Converts to JSON. Use it only on values that no template has touched: it does not check for
    /// cycles, and it gives `null` for the types that JSON lacks.
    pub fn to_json(&self) -> Json {
        match self {
            Self::Bool(boolean) => (*boolean).into(),
            Self::Int(number, _) => (*number).into(),
            Self::Float(number) => crate::yaml::ScalarValue::Float(*number).into(),
            Self::Text(text) => text.to_string().into(),
            Self::List(list) => list.iter().map(Self::to_json).collect(),
            Self::Map(map) => map
                .entries()
                .iter()
                .map(|(key, value)| (key.to_string(), value.to_json()))
                .collect(),
            Self::Nil | Self::Complex(_) | Self::Bytes(_) | Self::Object(_) => Json::Null,
        }
    }
}

fn values_equal(left: &Value, right: &Value, depth: usize) -> Result<bool> {
    match (left, right) {
        // Strings are the common case, so they come before the slower comparison of type names.
        (Value::Text(left), Value::Text(right)) => Ok(left == right),
        (Value::Bytes(left), Value::Bytes(right)) => Ok(left == right),
        _ if left.type_name() != right.type_name() => Ok(false),
        _ if left.is_null() != right.is_null() => Ok(false),
        (Value::Bool(left), Value::Bool(right)) => Ok(left == right),
        (Value::Float(left), Value::Float(right)) => Ok(left == right),
        (Value::Complex(left), Value::Complex(right)) => Ok(left == right),
        (Value::List(left), Value::List(right)) => lists_equal(left, right, depth),
        (Value::Map(left), Value::Map(right)) => maps_equal(left, right, depth),
        (Value::Object(left), Value::Object(right)) => objects_equal(&**left, &**right, depth),
        // What remains is two integers, or two nils.
        _ => Ok(left.integer() == right.integer()),
    }
}

fn lists_equal(left: &List, right: &List, depth: usize) -> Result<bool> {
    if left.address() == right.address() {
        return Ok(true);
    }
    Ok(left.len() == right.len() && all_equal(left.iter().zip(right.iter()), depth)?)
}

fn maps_equal(left: &Map, right: &Map, depth: usize) -> Result<bool> {
    if left.address() == right.address() {
        return Ok(true);
    }
    let left = left.entries();
    let right = right.entries();
    Ok(left.keys().eq(right.keys()) && all_equal(left.values().zip(right.values()), depth)?)
}

/// Compares the printed forms as well as the fields, since a time or a duration has no fields.
fn objects_equal(left: &dyn Object, right: &dyn Object, depth: usize) -> Result<bool> {
    let left_values = left.fields().iter().map(|field| &field.value);
    let right_values = right.fields().iter().map(|field| &field.value);
    Ok(left.string_method() == right.string_method()
        && all_equal(left_values.zip(right_values), depth)?)
}

fn all_equal<'a>(
    pairs: impl Iterator<Item = (&'a Value, &'a Value)>,
    depth: usize,
) -> Result<bool> {
    for (left, right) in pairs {
        if !values_equal(left, right, limits::descend(depth)?)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn copy_value(value: &Value, depth: usize) -> Result<Value> {
    match value {
        Value::List(list) if !list.is_nil() => copy_list(list, depth).map(Value::List),
        Value::Map(map) if !map.is_nil() => copy_map(map, depth).map(Value::Map),
        Value::Object(object) => Ok(object.deep_copy_result().unwrap_or_else(|| value.clone())),
        _ => Ok(value.clone()),
    }
}

fn copy_list(list: &List, depth: usize) -> Result<List> {
    let items = list
        .iter()
        .map(|item| copy_value(item, limits::descend(depth)?))
        .collect::<Result<_>>()?;
    Ok(List::new(list.type_(), items))
}

fn copy_map(map: &Map, depth: usize) -> Result<Map> {
    // Cloning the tree is faster than building a new one, and it copies the scalars already.
    let mut entries = map.entries().clone();
    for value in entries.values_mut() {
        if matches!(value, Value::List(_) | Value::Map(_) | Value::Object(_)) {
            *value = copy_value(value, limits::descend(depth)?)?;
        }
    }
    limits::spend_steps(entries.len())?;
    Ok(Map::new(map.type_(), entries))
}
