//! Checks the arguments of a call against the function's Go signature.
//!
//! Go converts only constants. Any other value must have the parameter's type already, so a number
//! from a values file, which is a `float64`, never fits an `int`.

use super::MaybeValue;
use crate::template::syntax::{NumberLiteral, Operand, Term};
use crate::template::{
    ANY_LIST, ANY_MAP, ElementType, Error, IntType, List, Map, Param, Result, Value,
};

/// The arguments of a command, before they are evaluated.
#[derive(Default)]
pub struct Arguments<'a> {
    /// The arguments that stand in the source after the command's head.
    pub operands: &'a [Operand],
    /// The result of the previous command, which becomes the last argument. It is `None` for the
    /// first command of a pipeline.
    pub piped: Option<MaybeValue>,
}

impl Arguments<'_> {
    /// Returns the number of arguments, the piped one included.
    pub fn count(&self) -> usize {
        self.operands.len() + usize::from(self.piped.is_some())
    }
}

/// Fails unless a function with these parameters takes `given` arguments.
pub fn check_count(params: &[Param], given: usize) -> Result<()> {
    let wanted = match params {
        [fixed @ .., Param::Variadic(_)] if given >= fixed.len() => return Ok(()),
        [fixed @ .., Param::Variadic(_)] => format!("at least {}", fixed.len()),
        _ if given == params.len() => return Ok(()),
        _ => params.len().to_string(),
    };
    let message = format!("wrong number of args: want {wanted} got {given}");
    Err(Error::new(message))
}

/// Returns the type that the argument at `index` must have.
pub fn param_at(params: &[Param], index: usize) -> Param {
    match params.get(index).or(params.last()) {
        Some(Param::Variadic(element)) => **element,
        Some(param) => *param,
        None => Param::Any,
    }
}

/// Checks that an evaluated argument fits `param`, and returns what the function receives.
pub fn convert_value(value: MaybeValue, param: Param) -> Result<Value> {
    let Some(value) = value else {
        return nil_of_type(param);
    };
    match (param, &value) {
        // The common cases come first, to spare them the comparison of type names.
        (Param::Any, _)
        | (Param::Text, Value::Text(_))
        | (Param::Int, Value::Int(_, IntType::Int)) => Ok(value),
        // Go can assign a named map type, such as that of `.Values`, to its underlying type.
        (Param::Map, Value::Map(map)) if map.type_().element == ElementType::Any => {
            Ok(map.viewed_as(&ANY_MAP).into())
        }
        _ if value.type_name() == param.type_name() => Ok(value),
        _ => Err(wrong_type(&value, param)),
    }
}

/// Returns the nil of the parameter's type, or an error if that type has none.
fn nil_of_type(param: Param) -> Result<Value> {
    match param {
        Param::Any => Ok(Value::Nil),
        Param::Map => Ok(Map::nil(&ANY_MAP).into()),
        Param::Named(name) if name == ANY_LIST.name => Ok(List::nil(&ANY_LIST).into()),
        _ => Err(Error::new(format!(
            "invalid value; expected {}",
            param.type_name()
        ))),
    }
}

fn wrong_type(value: &Value, param: Param) -> Error {
    let expected = param.type_name();
    let got = match value {
        Value::Nil => Param::Any.type_name(),
        _ => value.type_name(),
    };
    Error::new(format!(
        "wrong type for value; expected {expected}; got {got}"
    ))
}

/// Converts a term for which [`Term::is_constant`] holds to the type `param`.
pub fn convert_constant(term: &Term, param: Param) -> Result<Value> {
    match term {
        Term::Number(number) => convert_number(number, param),
        Term::Literal(value) => convert_value(Some(value.clone()), param),
        _ => nil_of_type(param),
    }
}

fn convert_number(number: &NumberLiteral, param: Param) -> Result<Value> {
    let signed = number.integer.and_then(|whole| i64::try_from(whole).ok());
    let unsigned = number.integer.and_then(|whole| u64::try_from(whole).ok());
    let converted = match param {
        Param::Any => number.untyped.clone(),
        Param::Int => signed.map(Value::int),
        Param::Int64 | Param::NamedInt(_) => signed.map(Value::int64),
        Param::Uint32 => unsigned.map(Value::uint64),
        Param::Float => number.float.map(Value::Float),
        _ => None,
    };
    converted.ok_or_else(|| match param {
        Param::Any => Error::new("a number overflows int"),
        _ => Error::new(format!(
            "expected {}; found a number that is not one",
            param.type_name()
        )),
    })
}
