//! Defaults, and questions about types.

use crate::template::{Function, Text, Value, function};

pub static FUNCTIONS: &[Function] = &[
    function!("default", |fallback: &Value, given: &[Value]| given
        .first()
        .filter(|value| value.is_true())
        .unwrap_or(fallback)),
    function!("empty", |value: &Value| !value.is_true()),
    function!("coalesce", |values: &[Value]| values
        .iter()
        .find(|value| value.is_true())
        .unwrap_or(&Value::Nil)),
    function!("all", |values: &[Value]| values.iter().all(Value::is_true)),
    function!("any", |values: &[Value]| values.iter().any(Value::is_true)),
    function!("ternary", |if_true: &Value,
                          if_false: &Value,
                          truth: bool| if truth {
        if_true
    } else {
        if_false
    }),
    function!("typeOf", |value: &Value| value.type_name()),
    function!("typeIs", |name: &Text, value: &Value| **name
        == *value.type_name().as_bytes()),
    function!("typeIsLike", |name: &Text, value: &Value| {
        [value.type_name(), value.type_name().trim_start_matches('*')]
            .map(str::as_bytes)
            .contains(&&**name)
    }),
    function!("kindOf", |value: &Value| value.kind()),
    function!("kindIs", |name: &Text, value: &Value| **name
        == *value.kind().as_bytes()),
    function!("deepEqual", |left: &Value, right: &Value| left
        .deep_equals(right)?),
    function!("deepCopy", |value: &Value| super::dicts::deep_copy(value)?),
];
