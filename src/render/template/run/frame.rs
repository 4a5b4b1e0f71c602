//! Runs the body of one template: its text, its conditionals and its loops.

use bstr::ByteSlice;

use super::{Interpreter, MaybeValue};
use crate::template::print::{self, NO_VALUE};
use crate::template::syntax::{
    Conditional, Node, Pipeline, RangeLoop, SourceFile, Span, TemplateCall,
};
use crate::template::{Error, Result, Value, limits};

/// One call of one template. `'a` is the length of the call, and `'t` that of the whole render.
pub struct Frame<'a, 't> {
    pub interpreter: &'a mut Interpreter<'t>,
    /// The source that the spans in the template refer to.
    pub source: &'a SourceFile,
    /// The value of `$`, which starts as the dot that the template was called with.
    root: MaybeValue,
    /// The variables in scope. A later one hides an earlier one of the same name.
    variables: Vec<Variable<'a>>,
}

struct Variable<'a> {
    name: &'a [u8],
    value: MaybeValue,
}

/// How a body ended.
#[derive(PartialEq)]
pub enum Flow {
    /// It ran to its end.
    Completed,
    Break,
    Continue,
}

impl<'a, 't> Frame<'a, 't> {
    /// Makes a frame whose only variable is `$`.
    pub fn new(
        interpreter: &'a mut Interpreter<'t>,
        source: &'a SourceFile,
        root: MaybeValue,
    ) -> Self {
        Self {
            interpreter,
            source,
            root,
            variables: Vec::new(),
        }
    }

    /// Gives an error the location of `offset`, unless it has a more exact location already.
    pub fn locate<T>(&self, offset: u32, result: Result<T>) -> Result<T> {
        result.map_err(|error| match error.location() {
            Some(_) => error,
            None => error.with_location(self.source.location(offset)),
        })
    }

    /// Adds a variable, which lasts until the end of the enclosing conditional or loop body.
    pub fn declare_variable(&mut self, name: Span, value: MaybeValue) {
        let name = self.source.slice(name);
        self.variables.push(Variable { name, value });
    }

    /// Finds the innermost variable of this name.
    pub fn variable_mut(&mut self, name: Span) -> Result<&mut MaybeValue> {
        let name = self.source.slice(name);
        let mut innermost_first = self.variables.iter_mut().rev();
        match innermost_first.find(|variable| variable.name == name) {
            Some(variable) => Ok(&mut variable.value),
            None if name == b"$" => Ok(&mut self.root),
            None => Err(Error::new(format!(
                "undefined variable: {}",
                name.as_bstr()
            ))),
        }
    }

    /// Runs `nodes` and appends their output to `out`. It stops at a `break` or a `continue`.
    pub fn run_body(
        &mut self,
        nodes: &'a [Node],
        dot: &MaybeValue,
        out: &mut Vec<u8>,
    ) -> Result<Flow> {
        for node in nodes {
            let flow = match node {
                Node::Text(span) => self.run_text(*span, out)?,
                Node::Action(pipeline) => self.run_action(pipeline, dot, out)?,
                Node::Template(call) => self.run_template_call(call, dot, out)?,
                Node::Conditional(conditional) => {
                    self.in_new_scope(|frame| frame.run_conditional(conditional, dot, out))?
                }
                Node::Range(range) => {
                    self.in_new_scope(|frame| frame.run_range(range, dot, out))?
                }
                Node::Break => Flow::Break,
                Node::Continue => Flow::Continue,
            };
            if flow != Flow::Completed {
                return Ok(flow);
            }
        }
        Ok(Flow::Completed)
    }

    /// Calls `run`, and then drops the variables that it has declared.
    fn in_new_scope(&mut self, run: impl FnOnce(&mut Self) -> Result<Flow>) -> Result<Flow> {
        let outer_variables = self.variables.len();
        let flow = run(self)?;
        self.variables.truncate(outer_variables);
        Ok(flow)
    }

    fn run_text(&self, text: Span, out: &mut Vec<u8>) -> Result<Flow> {
        out.extend_from_slice(self.source.slice(text));
        self.locate(text.start, limits::check_text_length(out.len()))?;
        Ok(Flow::Completed)
    }

    fn run_action(
        &mut self,
        pipeline: &'a Pipeline,
        dot: &MaybeValue,
        out: &mut Vec<u8>,
    ) -> Result<Flow> {
        let value = self.evaluate_pipeline(pipeline, dot)?;
        if pipeline.variables.is_empty() {
            self.locate(pipeline.offset, print_result(value, out))?;
        }
        Ok(Flow::Completed)
    }

    fn run_template_call(
        &mut self,
        call: &'a TemplateCall,
        dot: &MaybeValue,
        out: &mut Vec<u8>,
    ) -> Result<Flow> {
        let data = match &call.data {
            Some(pipeline) => self.evaluate_pipeline(pipeline, dot)?,
            None => None,
        };

        // The location is added even to an error that has one, to show the chain of callers.
        let add_caller = |error: Error| error.with_location(self.source.location(call.offset));
        limits::spend_steps(1).map_err(add_caller)?;
        let template = self.interpreter.find_template(&call.name);
        let template = template.map_err(add_caller)?;
        let result = self.interpreter.execute(&template, data, out);
        result.map_err(add_caller)?;
        Ok(Flow::Completed)
    }

    fn run_conditional(
        &mut self,
        conditional: &'a Conditional,
        dot: &MaybeValue,
        out: &mut Vec<u8>,
    ) -> Result<Flow> {
        for branch in &conditional.branches {
            let value = self.evaluate_pipeline(&branch.condition, dot)?;
            if value.as_ref().is_some_and(Value::is_true) {
                let branch_dot = if conditional.sets_dot { &value } else { dot };
                return self.run_body(&branch.body, branch_dot, out);
            }
        }
        self.run_body(&conditional.else_body, dot, out)
    }

    fn run_range(
        &mut self,
        range: &'a RangeLoop,
        dot: &MaybeValue,
        out: &mut Vec<u8>,
    ) -> Result<Flow> {
        let pipeline = &*range.pipeline;
        let collection = self.evaluate_pipeline(pipeline, dot)?.unwrap_or_default();
        let items = range_items(&collection, pipeline.variables.len());
        let items = self.locate(pipeline.offset, items)?;

        let mut is_empty = true;
        for (key, item) in items {
            is_empty = false;
            self.locate(pipeline.offset, limits::spend_steps(1))?;
            // The last variable gets the item. If there are two, the first gets its key or index.
            for (name, value) in pipeline.variables.iter().rev().zip([&item, &key]) {
                *self.variable_mut(*name)? = Some(value.clone());
            }
            let flow = self.in_new_scope(|frame| frame.run_body(&range.body, &Some(item), out))?;
            if flow == Flow::Break {
                break;
            }
        }
        if !is_empty {
            return Ok(Flow::Completed);
        }

        match self.run_body(&range.else_body, dot, out)? {
            // In Go, a `break` in the `else` body ends this loop, and not the one around it.
            Flow::Break => Ok(Flow::Completed),
            flow => Ok(flow),
        }
    }
}

/// The keys or indexes of a collection, each with its item.
type RangeItems<'a> = Box<dyn Iterator<Item = (Value, Value)> + 'a>;

/// Lists what a `range` that has `variable_count` variables visits.
fn range_items(collection: &Value, variable_count: usize) -> Result<RangeItems<'_>> {
    let indexes = (0..).map(Value::int);
    match collection {
        Value::Nil => Ok(Box::new(std::iter::empty())),
        Value::List(list) => Ok(Box::new(indexes.zip(list.iter().cloned()))),
        Value::Bytes(bytes) => {
            let items = bytes.iter().copied().map(Value::byte);
            Ok(Box::new(indexes.zip(items)))
        }
        Value::Map(map) => {
            // The loop's body may change the map.
            let entries = map.snapshot().into_iter();
            Ok(Box::new(entries.map(|(key, item)| (key.into(), item))))
        }
        Value::Int(..) if variable_count > 1 => Err(Error::new(
            "can't use a number to iterate over more than one variable",
        )),
        Value::Int(count, int_type) => {
            let numbers = (0..*count).map(|number| Value::Int(number, *int_type));
            Ok(Box::new(numbers.map(|number| (Value::Nil, number))))
        }
        _ => Err(Error::new(format!(
            "range can't iterate over a value of type {}",
            collection.type_name()
        ))),
    }
}

/// Appends the value of an action to the output.
fn print_result(value: MaybeValue, out: &mut Vec<u8>) -> Result<()> {
    match &value {
        None => out.extend_from_slice(NO_VALUE.as_bytes()),
        Some(value) => print::append_action_result(out, value)?,
    }
    limits::check_text_length(out.len())
}
