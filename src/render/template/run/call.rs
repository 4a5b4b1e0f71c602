//! Calls functions and methods, and implements `and` and `or`.

use smallvec::{SmallVec, smallvec};

use super::MaybeValue;
use super::arguments::{Arguments, check_count, convert_constant, convert_value, param_at};
use super::frame::Frame;
use crate::template::syntax::{Callee, Span, Term};
use crate::template::{Error, ErrorCause, Function, Param, Result, Text, Value, limits};

/// The evaluated arguments of a call. Most calls have so few that this does not allocate.
type ArgumentValues = SmallVec<[Value; 4]>;

/// A text that a function returns counts as one step for each this many bytes.
const RESULT_BYTES_PER_STEP: usize = 64;

impl<'a> Frame<'a, '_> {
    /// Calls the function whose name stands at `span`.
    pub fn call(
        &mut self,
        callee: Callee,
        span: Span,
        dot: &MaybeValue,
        arguments: Arguments<'a>,
    ) -> Result<MaybeValue> {
        let templates = self.interpreter.templates;
        // The location is added even to an error that has one, to show the chain of callers.
        let add_caller = |error: Error| error.with_location(self.source.location(span.start));
        let mut values = ArgumentValues::new();

        let result = match callee {
            Callee::And => return self.evaluate_until(false, dot, arguments),
            Callee::Or => return self.evaluate_until(true, dot, arguments),
            Callee::Function(Function { name, params, call }) => {
                self.evaluate_arguments(name, params, dot, arguments, &mut values)?;
                finish_call(name, call(&values))?
            }
            Callee::Extra(index) => {
                let extra = &templates.extras[index];
                self.evaluate_arguments(extra.name, extra.params, dot, arguments, &mut values)?;
                finish_call(extra.name, (extra.call)(&values))?
            }
            Callee::Include => {
                self.evaluate_arguments("include", TEXT_AND_DATA, dot, arguments, &mut values)?;
                let (name, data) = text_and_data(&values)?;
                let output = self.interpreter.include(name, data);
                output.map_err(add_caller)?.into()
            }
            Callee::Tpl => {
                self.evaluate_arguments("tpl", TEXT_AND_DATA, dot, arguments, &mut values)?;
                let (text, data) = text_and_data(&values)?;
                let output = self.interpreter.tpl(text, data);
                output.map_err(add_caller)?.into()
            }
        };
        Ok(Some(result))
    }

    /// Calls one of `receiver`'s methods.
    pub fn call_method(
        &mut self,
        method: &Function,
        receiver: Value,
        dot: &MaybeValue,
        arguments: Arguments<'a>,
    ) -> Result<Value> {
        let mut values = smallvec![receiver];
        let params_after_receiver = &method.params[1..];
        self.evaluate_arguments(
            method.name,
            params_after_receiver,
            dot,
            arguments,
            &mut values,
        )?;
        finish_call(method.name, (method.call)(&values))
    }

    /// Evaluates the arguments in order, checks each against its parameter, and appends them to
    /// `values`.
    fn evaluate_arguments(
        &mut self,
        function_name: &str,
        params: &[Param],
        dot: &MaybeValue,
        arguments: Arguments<'a>,
        values: &mut ArgumentValues,
    ) -> Result<()> {
        let name_function = |error| with_function_name(error, function_name);
        check_count(params, arguments.count()).map_err(name_function)?;

        for (index, operand) in arguments.operands.iter().enumerate() {
            let param = param_at(params, index);
            let value = if operand.term.is_constant() {
                convert_constant(&operand.term, param).map_err(name_function)
            } else {
                self.evaluate_operand(operand, dot)
                    .and_then(|value| convert_value(value, param).map_err(name_function))
            };
            values.push(self.locate(operand.span.start, value)?);
        }
        if let Some(piped) = arguments.piped {
            let param = param_at(params, arguments.operands.len());
            values.push(convert_value(piped, param).map_err(name_function)?);
        }
        Ok(())
    }

    /// Implements `and` and `or`. It returns the first argument whose truth is `deciding_truth`,
    /// and does not evaluate those after it. If there is no such argument, it returns the last.
    fn evaluate_until(
        &mut self,
        deciding_truth: bool,
        dot: &MaybeValue,
        arguments: Arguments<'a>,
    ) -> Result<MaybeValue> {
        check_count(
            &[Param::Any, Param::Variadic(&Param::Any)],
            arguments.count(),
        )?;

        let mut value = None;
        for operand in arguments.operands {
            let result = match operand.term {
                Term::Nil => Ok(None),
                _ => self.evaluate_operand(operand, dot),
            };
            value = self.locate(operand.span.start, result)?;
            if value.as_ref().is_some_and(Value::is_true) == deciding_truth {
                return Ok(value);
            }
        }
        Ok(arguments.piped.unwrap_or(value))
    }
}

/// The signature of `include` and of `tpl`.
const TEXT_AND_DATA: &[Param] = &[Param::Text, Param::Any];

fn text_and_data(values: &[Value]) -> Result<(&Text, &Value)> {
    match values {
        [Value::Text(text), data] => Ok((text, data)),
        _ => Err(Error::new("expected text and data")),
    }
}

/// Counts a function's result against the limits, and names the function in any error. The message
/// of `fail` or `required` is the chart's own, and stays as it is.
fn finish_call(function_name: &str, result: Result<Value>) -> Result<Value> {
    result
        .and_then(count_result)
        .map_err(|error| match error.cause() {
            ErrorCause::ExplicitFailure => error,
            ErrorCause::Mistake | ErrorCause::LimitExceeded => {
                with_function_name(error, function_name)
            }
        })
}

/// A long text is many steps of work, although a single call made it.
fn count_result(value: Value) -> Result<Value> {
    let length = value.as_text().map_or(0, |text| text.len());
    limits::check_text_length(length)?;
    limits::spend_steps(length / RESULT_BYTES_PER_STEP)?;
    Ok(value)
}

#[cold]
fn with_function_name(error: Error, function_name: &str) -> Error {
    error.prefixed(format!("calling {function_name}"))
}
