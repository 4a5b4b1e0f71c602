//! Whether an argument fits a parameter. Go converts only literals, so a number from a values file is never an `int`.

use super::Slot;
use crate::template::syntax::Term;
use crate::template::{
    ANY_LIST, ANY_MAP, Element, Error, IntType, List, Map, Param, Result, Value,
};

pub fn check_count(params: &[Param], given: usize) -> Result<()> {
    let (wanted, fits, at_least) = match params {
        [fixed @ .., Param::Rest(_)] => (fixed.len(), given >= fixed.len(), "at least "),
        _ => (params.len(), given == params.len(), ""),
    };
    if fits {
        Ok(())
    } else {
        Err(Error::new(format!(
            "wrong number of args: want {at_least}{wanted} got {given}"
        )))
    }
}

pub fn param_at(params: &[Param], index: usize) -> Param {
    match params.get(index).or(params.last()) {
        Some(Param::Rest(each)) => **each,
        param => param.copied().unwrap_or(Param::Any),
    }
}

pub fn fit(slot: Slot, param: Param) -> Result<Value> {
    let Some(value) = slot else {
        return match param {
            Param::Any => Ok(Value::Nil),
            Param::Map => Ok(Map::nil(&ANY_MAP).into()),
            Param::Named(name) if name == ANY_LIST.name => Ok(List::nil(&ANY_LIST).into()),
            _ => Err(Error::new(format!(
                "invalid value; expected {}",
                param.type_name()
            ))),
        };
    };
    match (param, &value) {
        (Param::Any, _)
        | (Param::Text, Value::Text(_))
        | (Param::Int, Value::Int(_, IntType::Int)) => Ok(value),
        (Param::Map, Value::Map(map)) if map.type_().element == Element::Any => {
            Ok(map.viewed_as(&ANY_MAP).into())
        }
        _ if value.type_name() == param.type_name() => Ok(value),
        _ => {
            let got = if value.is_nil() {
                "interface {}"
            } else {
                value.type_name()
            };
            Err(Error::new(format!(
                "wrong type for value; expected {}; got {got}",
                param.type_name()
            )))
        }
    }
}

pub fn literal(term: &Term, param: Param) -> Result<Value> {
    let number = match term {
        Term::Number(number) => number,
        Term::Literal(value) => return fit(Some(value.clone()), param),
        _ => return fit(None, param),
    };
    let signed = number
        .integer
        .and_then(|integer| i64::try_from(integer).ok());
    let value = match param {
        Param::Any => {
            return number
                .untyped
                .clone()
                .ok_or_else(|| Error::new("a number overflows int"));
        }
        Param::Int => signed.map(Value::int),
        Param::Int64 | Param::NamedInt(_) => signed.map(Value::int64),
        Param::Uint32 => number
            .integer
            .and_then(|integer| integer.try_into().ok())
            .map(Value::uint64),
        Param::Float => number.float.map(Value::Float),
        _ => None,
    };
    value.ok_or_else(|| {
        Error::new(format!(
            "expected {}; found a number that is not one",
            param.type_name()
        ))
    })
}
