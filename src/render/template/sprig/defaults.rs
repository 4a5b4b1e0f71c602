//! The functions that choose between values. To them a value is *empty* if `if` takes it as false,
//! so `0` and `false` are empty too.

use crate::template::{Function, Value, functions};

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "default"(fallback: &Value, given: &[Value]) => given_or_default(fallback, given),
    "coalesce"(values: &[Value]) => first_not_empty(values),
    "empty"(value: &Value) => !value.is_true(),
    "all"(values: &[Value]) => values.iter().all(Value::is_true),
    "any"(values: &[Value]) => values.iter().any(Value::is_true),
    "ternary"(if_true: &Value, if_false: &Value, condition: bool) => {
        if condition { if_true } else { if_false }
    },
};

/// Sprig accepts any number of given values, and looks only at the first.
fn given_or_default<'a>(fallback: &'a Value, given: &'a [Value]) -> &'a Value {
    match given.first() {
        Some(value) if value.is_true() => value,
        _ => fallback,
    }
}

/// Gives nil if all the values are empty.
fn first_not_empty(values: &[Value]) -> Value {
    let first = values.iter().find(|value| value.is_true());
    first.cloned().unwrap_or_default()
}
