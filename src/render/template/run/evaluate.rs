//! Evaluates pipelines, their operands, and the fields that an operand selects.

use bstr::ByteSlice;

use super::arguments::Arguments;
use super::frame::Frame;
use super::{MaybeValue, arguments, nil_to_no_value};
use crate::template::syntax::{Operand, Pipeline, Term};
use crate::template::{Error, Param, Result, Value, limits};

/// How many characters of an operand's source an error quotes.
const MAX_QUOTED_CHARS: usize = 120;

impl<'a> Frame<'a, '_> {
    /// Runs the pipeline's commands, sets its variables, and returns the last command's result.
    pub fn evaluate_pipeline(
        &mut self,
        pipeline: &'a Pipeline,
        dot: &MaybeValue,
    ) -> Result<MaybeValue> {
        self.locate(pipeline.offset, limits::check_stack())?;
        self.locate(
            pipeline.offset,
            limits::spend_steps(pipeline.commands.len()),
        )?;

        let mut piped = None;
        for command in &pipeline.commands {
            let arguments = Arguments {
                operands: &command.arguments,
                piped,
            };
            let result = self.evaluate_command(&command.head, dot, arguments);
            let value = self.locate(command.head.span.start, result)?;
            piped = Some(value.and_then(nil_to_no_value));
        }
        let value = piped.flatten();

        for name in &pipeline.variables {
            if pipeline.is_assignment {
                let assigned = self
                    .variable_mut(*name)
                    .map(|variable| variable.clone_from(&value));
                self.locate(name.start, assigned)?;
            } else {
                self.declare_variable(*name, value.clone());
            }
        }
        Ok(value)
    }

    /// Evaluates an operand that is an argument, and so has no arguments of its own.
    pub fn evaluate_operand(
        &mut self,
        operand: &'a Operand,
        dot: &MaybeValue,
    ) -> Result<MaybeValue> {
        self.evaluate_command(operand, dot, Arguments::default())
    }

    /// Evaluates `head`. The arguments go to its last field, which must then be a method. If it has
    /// no fields, they go to its term, which must then be a function.
    fn evaluate_command(
        &mut self,
        head: &'a Operand,
        dot: &MaybeValue,
        arguments: Arguments<'a>,
    ) -> Result<MaybeValue> {
        if !head.fields.is_empty() {
            let receiver = self.evaluate_term(head, dot)?;
            return self.select_fields(head, receiver, dot, arguments);
        }
        match head.term {
            Term::Function(callee) => self.call(callee, head.span, dot, arguments),
            _ if arguments.count() == 0 => self.evaluate_term(head, dot),
            _ => Err(Error::new(format!(
                "can't give argument to non-function {}",
                self.quote(head)
            ))),
        }
    }

    /// Evaluates the operand's term, without its fields.
    #[inline]
    fn evaluate_term(&mut self, operand: &'a Operand, dot: &MaybeValue) -> Result<MaybeValue> {
        match &operand.term {
            Term::Dot => Ok(dot.clone()),
            Term::Nil => Err(Error::new("nil is not a command")),
            Term::Literal(_) | Term::Number(_) => {
                arguments::convert_constant(&operand.term, Param::Any).map(Some)
            }
            Term::Variable(name) => Ok(self.variable_mut(*name)?.clone()),
            Term::Function(callee) => self.call(*callee, operand.span, dot, Arguments::default()),
            Term::Pipeline(pipeline) => self.evaluate_pipeline(pipeline, dot),
        }
    }

    /// Follows the operand's chain of fields, starting from `value`.
    fn select_fields(
        &mut self,
        operand: &'a Operand,
        mut value: MaybeValue,
        dot: &MaybeValue,
        mut arguments: Arguments<'a>,
    ) -> Result<MaybeValue> {
        // The span starts with a dot, so the first piece is empty.
        let fields = self.source.slice(operand.fields);
        let mut names = fields.split(|byte| *byte == b'.').skip(1).peekable();

        while let Some(name) = names.next() {
            if self.interpreter.templates.is_strict && is_key_missing(&value, name) {
                return Err(Error::new(format!(
                    "{}: map has no entry for key {:?}",
                    self.quote(operand),
                    name.as_bstr()
                )));
            }
            let Some(receiver) = value else {
                return Ok(None);
            };
            let is_last = names.peek().is_none();
            let field_arguments = if is_last {
                std::mem::take(&mut arguments)
            } else {
                Arguments::default()
            };

            // A method hides a map's key of the same name.
            let mut methods = receiver.methods().iter();
            let selected = match methods.find(|method| method.name.as_bytes() == name) {
                Some(method) => self.call_method(method, receiver, dot, field_arguments)?,
                None => select_field(&receiver, name, field_arguments.count())
                    .map_err(|error| error.prefixed(self.quote(operand)))?,
            };
            value = Some(selected);
        }
        Ok(value)
    }

    /// Returns the operand's source, shortened for an error message.
    fn quote(&self, operand: &Operand) -> String {
        let source = self.source.slice(operand.span).to_str_lossy();
        source.chars().take(MAX_QUOTED_CHARS).collect()
    }
}

/// Returns whether Go's `missingkey=error` refuses to select `name` from `receiver`.
fn is_key_missing(receiver: &MaybeValue, name: &[u8]) -> bool {
    match receiver {
        None => true,
        Some(Value::Map(map)) => !map.contains(name),
        Some(_) => false,
    }
}

/// Returns the value of a map's key or of a struct's field. Neither takes arguments.
fn select_field(receiver: &Value, name: &[u8], argument_count: usize) -> Result<Value> {
    let name = name.as_bstr();
    let value = match receiver {
        Value::Nil => {
            let message = format!("nil pointer evaluating interface {{}}.{name}");
            return Err(Error::new(message));
        }
        Value::Map(map) => Some(map.get_or_zero(name)),
        Value::Object(object) => object
            .fields()
            .iter()
            .find(|field| name == field.name && field.is_exported())
            .map(|field| field.value.clone()),
        _ => None,
    };

    let Some(value) = value else {
        let type_name = receiver.type_name();
        let message = format!("can't evaluate field {name} in type {type_name}");
        return Err(Error::new(message));
    };
    if argument_count > 0 {
        let message = format!("{name} is not a method but has arguments");
        return Err(Error::new(message));
    }
    Ok(value)
}
