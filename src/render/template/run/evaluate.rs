//! Evaluates pipelines: fields, methods and function calls.

use bstr::ByteSlice;
use smallvec::SmallVec;

use super::arguments::{check_count, fit, literal, param_at};
use super::{Frame, Slot, present};
use crate::template::syntax::{Callee, Operand, Pipeline, Term};
use crate::template::{Cause, Error, Function, Param, Result, Value, limits};

type Values = SmallVec<[Value; 4]>;

/// What a command's first word is given.
#[derive(Default)]
struct Input<'a> {
    written: &'a [Operand],
    /// The result of the command before.
    piped: Option<Slot>,
}

impl Input<'_> {
    fn len(&self) -> usize {
        self.written.len() + usize::from(self.piped.is_some())
    }
}

impl<'a> Frame<'a, '_> {
    pub(super) fn pipeline(&mut self, pipeline: &'a Pipeline, dot: &Slot) -> Result<Slot> {
        self.placed(
            pipeline.at,
            limits::check_stack().and_then(|()| limits::spend(pipeline.commands.len())),
        )?;
        let mut piped = None;
        for command in &pipeline.commands {
            let result = self.operand(
                &command.head,
                dot,
                Input {
                    written: &command.arguments,
                    piped,
                },
            );
            piped = Some(
                self.placed(command.head.span.start, result)?
                    .and_then(present),
            );
        }
        let value = piped.flatten();
        for name in &pipeline.variables {
            if pipeline.assigns {
                let assigned = self.variable(*name).map(|slot| slot.clone_from(&value));
                self.placed(name.start, assigned)?;
            } else {
                self.variables
                    .push((self.source.slice(*name), value.clone()));
            }
        }
        Ok(value)
    }

    fn operand(&mut self, operand: &'a Operand, dot: &Slot, mut input: Input<'a>) -> Result<Slot> {
        let mut value = match &operand.term {
            Term::Function(callee) if operand.fields.is_empty() => {
                return self.call(*callee, operand, dot, input);
            }
            _ if operand.fields.is_empty() && input.len() > 0 => {
                return Err(Error::new(format!(
                    "can't give argument to non-function {}",
                    self.quote(operand)
                )));
            }
            Term::Function(callee) => self.call(*callee, operand, dot, Input::default())?,
            Term::Dot => dot.clone(),
            Term::Nil => return Err(Error::new("nil is not a command")),
            Term::Literal(_) | Term::Number(_) => Some(literal(&operand.term, Param::Any)?),
            Term::Variable(name) => self.variable(*name)?.clone(),
            Term::Pipeline(pipeline) => self.pipeline(pipeline, dot)?,
        };
        let mut names = self
            .source
            .slice(operand.fields)
            .split(|byte| *byte == b'.')
            .skip(1)
            .peekable();
        while let Some(name) = names.next() {
            if self.machine.templates.is_strict && lacks(value.as_ref(), name) {
                return Err(Error::new(format!(
                    "{}: map has no entry for key {:?}",
                    self.quote(operand),
                    name.as_bstr()
                )));
            }
            let Some(receiver) = value else {
                return Ok(None);
            };
            let input = if names.peek().is_none() {
                std::mem::take(&mut input)
            } else {
                Input::default()
            };
            value = Some(
                match receiver
                    .methods()
                    .iter()
                    .find(|method| method.name.as_bytes() == name)
                {
                    Some(method) => self.call_method(method, receiver, dot, input)?,
                    None => field(&receiver, name, input.len())
                        .map_err(|error| error.prefixed(self.quote(operand)))?,
                },
            );
        }
        Ok(value)
    }

    fn quote(&self, operand: &Operand) -> String {
        format!("{:.120}", self.source.slice(operand.span).to_str_lossy())
    }

    fn arguments(
        &mut self,
        name: &str,
        params: &[Param],
        dot: &Slot,
        input: Input<'a>,
        values: &mut Values,
    ) -> Result<()> {
        let in_call = |error: Error| error.prefixed(format!("calling {name}"));
        check_count(params, input.len()).map_err(in_call)?;
        for (index, operand) in input.written.iter().enumerate() {
            let param = param_at(params, index);
            let value = match operand.term {
                Term::Nil | Term::Literal(_) | Term::Number(_) => {
                    literal(&operand.term, param).map_err(in_call)
                }
                _ => self
                    .operand(operand, dot, Input::default())
                    .and_then(|slot| fit(slot, param).map_err(in_call)),
            };
            values.push(self.placed(operand.span.start, value)?);
        }
        if let Some(piped) = input.piped {
            values.push(fit(piped, param_at(params, input.written.len())).map_err(in_call)?);
        }
        Ok(())
    }

    fn call_method(
        &mut self,
        method: &Function,
        receiver: Value,
        dot: &Slot,
        input: Input<'a>,
    ) -> Result<Value> {
        let mut values = smallvec::smallvec![receiver];
        self.arguments(method.name, &method.params[1..], dot, input, &mut values)?;
        checked(method.name, (method.call)(&values))
    }

    fn call(
        &mut self,
        callee: Callee,
        operand: &Operand,
        dot: &Slot,
        input: Input<'a>,
    ) -> Result<Slot> {
        let templates = self.machine.templates;
        let mut values = Values::new();
        let value = match callee {
            Callee::And => return self.first_with_truth(false, dot, input),
            Callee::Or => return self.first_with_truth(true, dot, input),
            Callee::Plain(Function { name, params, call }) => {
                self.arguments(name, params, dot, input, &mut values)?;
                checked(name, call(&values))
            }
            Callee::Extra(index) => {
                let extra = &templates.extras[index];
                self.arguments(extra.name, extra.params, dot, input, &mut values)?;
                checked(extra.name, (extra.call)(&values))
            }
            Callee::Include | Callee::Tpl => {
                let includes = matches!(callee, Callee::Include);
                self.arguments(
                    if includes { "include" } else { "tpl" },
                    &[Param::Text, Param::Any],
                    dot,
                    input,
                    &mut values,
                )?;
                let [Value::Text(text), data] = &values[..] else {
                    return Err(Error::new("expected text and data"));
                };
                let result = if includes {
                    self.machine.include(text, data).map(Into::into)
                } else {
                    self.machine.tpl(text, data)
                };
                result
                    .map(Value::Text)
                    .map_err(|error| error.at(self.source.place(operand.span.start)))
            }
        };
        value.map(Some)
    }

    /// `and` and `or`, which leave the operands after the deciding one alone.
    fn first_with_truth(&mut self, wanted: bool, dot: &Slot, input: Input<'a>) -> Result<Slot> {
        check_count(&[Param::Any, Param::Rest(&Param::Any)], input.len())?;
        let mut value = None;
        for operand in input.written {
            let result = if matches!(operand.term, Term::Nil) {
                Ok(None)
            } else {
                self.operand(operand, dot, Input::default())
            };
            value = self.placed(operand.span.start, result)?;
            if value.as_ref().is_some_and(Value::is_true) == wanted {
                return Ok(value);
            }
        }
        Ok(input.piped.unwrap_or(value))
    }
}

fn checked(name: &str, result: Result<Value>) -> Result<Value> {
    let within_limits = result.and_then(|value| {
        // A long text is many steps of work, though one call made it.
        let length = value.as_text().map_or(0, |text| text.len());
        limits::check_text(length)
            .and_then(|()| limits::spend(length / 64))
            .map(|()| value)
    });
    within_limits.map_err(|error| {
        if error.cause() == Cause::Refusal {
            error
        } else {
            error.prefixed(format!("calling {name}"))
        }
    })
}

fn lacks(receiver: Option<&Value>, name: &[u8]) -> bool {
    receiver.is_none_or(|receiver| receiver.as_map().is_some_and(|map| !map.contains(name)))
}

fn field(receiver: &Value, name: &[u8], arguments: usize) -> Result<Value> {
    let value = match receiver {
        Value::Nil => {
            return Err(Error::new(format!(
                "nil pointer evaluating interface {{}}.{}",
                name.as_bstr()
            )));
        }
        Value::Map(map) => Some(map.get_or_zero(name)),
        Value::Object(object) => {
            let mut fields = object.fields().iter();
            fields
                .find(|field| field.name.as_bytes() == name && field.is_exported())
                .map(|field| field.value.clone())
        }
        _ => None,
    };
    match value {
        None => Err(Error::new(format!(
            "can't evaluate field {} in type {}",
            name.as_bstr(),
            receiver.type_name()
        ))),
        Some(_) if arguments > 0 => Err(Error::new(format!(
            "{} is not a method but has arguments",
            name.as_bstr()
        ))),
        Some(value) => Ok(value),
    }
}
