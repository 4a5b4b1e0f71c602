//! A CEL expression over `obj`. It gives a boolean, a status, or a map with `status` and `message`.

use cel::{Context, Program};
use serde_json::Value;

use super::{CompileError, HealthVerdict, verdict};
use crate::Health;
use crate::text::one_line;

/// The parser's time grows much faster than its input.
const MAX_BYTES: usize = 4 << 10;

pub fn compile(text: &str) -> Result<Program, CompileError> {
    if text.len() > MAX_BYTES {
        return Err(CompileError {
            line: 1,
            problem: format!(
                "the expression is larger than the limit of {} KiB",
                MAX_BYTES >> 10
            ),
        });
    }
    Program::compile(text).map_err(|failure| {
        let (line, problem) = failure
            .errors
            .first()
            .map_or((1, ""), |error| (error.pos.0, error.msg.as_str()));
        CompileError {
            line: line.max(1).unsigned_abs(),
            problem: one_line(problem, 200),
        }
    })
}

fn execute(program: &Program, object: &Value) -> Result<Value, String> {
    let mut context = Context::default();
    let object = convert(object);
    context.add_variable_from_value("obj", object.clone());
    // Sveltos's name for it.
    context.add_variable_from_value("resource", object);
    Ok(program
        .execute(&context)
        .map_err(|error| error.to_string())?
        .json()
        .unwrap_or_default())
}

/// One that fails, or gives no boolean, counts as false.
pub fn any_holds(programs: &[Program], object: &Value) -> HealthVerdict {
    let holds = programs
        .iter()
        .any(|program| execute(program, object) == Ok(true.into()));
    super::yes_or_no(
        holds,
        if holds {
            ""
        } else {
            "no rule of evaluateCEL holds"
        }
        .to_owned(),
    )
}

pub fn run(program: &Program, object: &Value) -> Result<HealthVerdict, String> {
    match execute(program, object)? {
        Value::Bool(true) => Ok(HealthVerdict::HEALTHY),
        Value::Bool(false) => Ok(HealthVerdict::new(
            Health::Progressing,
            "the expression of its HealthRule is false",
        )),
        Value::String(status) => verdict(&status, String::new()),
        map @ Value::Object(_) => {
            let text = |key: &str| map[key].as_str().unwrap_or_default();
            verdict(text("status"), text("message").to_owned())
        }
        _ => Err("it gave neither a boolean, a status nor a map".to_owned()),
    }
}

/// Whole numbers are signed, as in Kubernetes' CEL, or `obj.spec.replicas - 1` would mix two types.
fn convert(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(truth) => (*truth).into(),
        Value::Number(number) => number
            .as_i64()
            .map_or_else(|| number.as_f64().unwrap_or_default().into(), Into::into),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(convert).collect::<Vec<_>>().into(),
        Value::Object(entries) => entries
            .iter()
            .map(|(key, value)| (key.clone(), convert(value)))
            .collect::<std::collections::HashMap<_, _>>()
            .into(),
    }
}
