//! Compiles and runs CEL expressions. An expression sees the object as `obj`, and also as
//! `resource`, which is Sveltos's name for it.

use std::collections::HashMap;

use cel::Context;
pub use cel::Program;
use serde_json::Value;

use super::error::{CompileError, ScriptError};
use super::program::verdict_from_status;
use crate::health::verdict::HealthVerdict;
use crate::text::one_line;

/// This is lower than the limit for Lua, because the parser's time grows much faster than its
/// input.
const MAX_EXPRESSION_BYTES: usize = 4 << 10;

/// Compiles an expression. The caller must be on a thread with a large stack.
pub fn compile(source: &str) -> Result<Program, CompileError> {
    if source.len() > MAX_EXPRESSION_BYTES {
        return Err(CompileError::whole_script(format!(
            "the expression is larger than the limit of {} KiB",
            MAX_EXPRESSION_BYTES >> 10
        )));
    }

    Program::compile(source).map_err(|failure| {
        let Some(first) = failure.errors.first() else {
            return CompileError::whole_script("");
        };
        let (line, _column) = first.pos;
        CompileError {
            line: line.max(1).unsigned_abs(),
            problem: one_line(&first.msg, 200),
        }
    })
}

/// Runs the expression of a HealthRule. It may give a boolean, the name of a health, or a map with
/// `status` and `message`.
pub fn run_health_rule(program: &Program, object: &Value) -> Result<HealthVerdict, ScriptError> {
    match execute(program, object)? {
        Value::Bool(true) => Ok(HealthVerdict::HEALTHY),
        Value::Bool(false) => Ok(HealthVerdict::progressing(
            "the expression of its HealthRule is false",
        )),
        Value::String(status) => verdict_from_status(&status, String::new()),
        map @ Value::Object(_) => {
            let status = map["status"].as_str().unwrap_or_default();
            let message = map["message"].as_str().unwrap_or_default();
            verdict_from_status(status, message.to_owned())
        }
        _ => Err(ScriptError::UnknownCelResult),
    }
}

/// Runs the rules of `evaluateCEL`. One that fails, or that gives no boolean, counts as false.
pub fn run_any_of(programs: &[Program], object: &Value) -> HealthVerdict {
    let is_true = |program| matches!(execute(program, object), Ok(Value::Bool(true)));
    if programs.iter().any(is_true) {
        HealthVerdict::HEALTHY
    } else {
        HealthVerdict::progressing("no rule of evaluateCEL holds")
    }
}

/// Returns the expression's result as JSON, or null if JSON cannot hold it.
fn execute(program: &Program, object: &Value) -> Result<Value, ScriptError> {
    let mut context = Context::default();
    let object = json_to_cel(object);
    context.add_variable_from_value("obj", object.clone());
    context.add_variable_from_value("resource", object);

    let result = program
        .execute(&context)
        .map_err(|error| ScriptError::Interpreter(error.to_string()))?;
    Ok(result.json().unwrap_or_default())
}

fn json_to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(boolean) => (*boolean).into(),
        // Whole numbers are signed, as in Kubernetes' CEL. Otherwise `obj.spec.replicas - 1` would
        // mix two types.
        Value::Number(number) => match number.as_i64() {
            Some(integer) => integer.into(),
            None => number.as_f64().unwrap_or_default().into(),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(json_to_cel).collect::<Vec<_>>().into(),
        Value::Object(entries) => {
            let map: HashMap<_, _> = entries
                .iter()
                .map(|(key, value)| (key.clone(), json_to_cel(value)))
                .collect();
            map.into()
        }
    }
}
