//! The functions that ask for a value's Go type, and those that compare or copy a whole value.

use crate::template::{Error, Function, Result, Text, Value, functions};

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "typeOf"(value: &Value) => value.type_name(),
    "typeIs"(name: &Text, value: &Value) => value.type_name().as_bytes() == &name[..],
    "typeIsLike"(name: &Text, value: &Value) => is_type_or_pointer_to_it(name, value),
    "kindOf"(value: &Value) => value.kind(),
    "kindIs"(name: &Text, value: &Value) => value.kind().as_bytes() == &name[..],
    "deepEqual"(left: &Value, right: &Value) => left.deep_equals(right)?,
    "deepCopy"(value: &Value) => deep_copy(value)?,
};

fn is_type_or_pointer_to_it(name: &[u8], value: &Value) -> bool {
    let type_name = value.type_name();
    name == type_name.as_bytes() || name == type_name.trim_start_matches('*').as_bytes()
}

fn deep_copy(value: &Value) -> Result<Value> {
    if value.is_nil() {
        return Err(Error::new("nil cannot be copied"));
    }
    value.deep_copy()
}
