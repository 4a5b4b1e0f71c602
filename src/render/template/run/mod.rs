//! Runs parsed templates by walking their trees.
//!
//! This file has the [`Interpreter`], which finds templates by name and calls one from another.
//! Each such call gets a [`Frame`], whose work is spread over these modules:
//!
//! - `frame` holds the variables, and runs text, conditionals and loops.
//! - `evaluate` evaluates pipelines, and the fields of their operands.
//! - `call` calls functions and methods.
//! - `arguments` checks a call against the function's Go signature.

mod arguments;
mod call;
mod evaluate;
mod frame;

use std::rc::Rc;

use bstr::ByteSlice;
use frame::Frame;

use super::limits::{self, LimitExceeded, MAX_CALL_DEPTH};
use super::parse::{self, ParsedSource};
use super::print::NO_VALUE;
use super::syntax::{SourceFile, Template};
use super::{Error, Result, Templates, Text, Value};

/// The room that a template's output starts with. It is enough for most named templates.
const INITIAL_OUTPUT_BYTES: usize = 128;

/// A value, or `None` for no value at all, which is Go's zero `reflect.Value`.
///
/// Go tells that from an interface that holds nil. A missing key gives nil, and selecting a field
/// of nil is an error, so `.absent.a` fails. But a nil that is the result of a command becomes no
/// value, and every field of that is no value too, so `(.absent).a` is fine.
type MaybeValue = Option<Value>;

fn nil_to_no_value(value: Value) -> MaybeValue {
    if value.is_nil() { None } else { Some(value) }
}

impl Templates {
    /// Runs the template called `name`, with `data` as its dot. As Helm does, this deletes every
    /// `<no value>` from the output, unless the templates are a profile's.
    pub fn render(&self, name: &str, data: Value) -> Result<Vec<u8>> {
        limits::set_current_file(name);
        let mut interpreter = Interpreter {
            templates: self,
            tpl_scopes: Vec::new(),
            call_depth: 0,
        };
        match interpreter.include(name.as_bytes(), &data) {
            Ok(output) if self.is_strict => Ok(output),
            Ok(output) => Ok(delete_no_value(output)),
            Err(error) if error.location().is_none() => Err(error.in_file(name)),
            Err(error) => Err(error),
        }
    }
}

fn delete_no_value(output: Vec<u8>) -> Vec<u8> {
    if output.contains_str(NO_VALUE) {
        output.replace(NO_VALUE, "")
    } else {
        output
    }
}

/// The state of one render that all its template calls share. An error ends the render, so nothing
/// here is restored after one.
struct Interpreter<'a> {
    templates: &'a Templates,
    /// The texts of the `tpl` calls under way that define templates, the innermost last. Their
    /// definitions can be seen only until that call returns.
    tpl_scopes: Vec<Rc<ParsedSource>>,
    /// The number of template calls that are under way.
    call_depth: usize,
}

impl Interpreter<'_> {
    /// Finds the innermost definition of `name` that is not blank, or else the outermost blank one.
    fn find_template(&self, name: &[u8]) -> Result<Rc<Template>> {
        let tpl_scopes = self.tpl_scopes.iter().rev().map(|tpl| &tpl.definitions);
        let mut blank = None;
        for definitions in tpl_scopes.chain([&self.templates.definitions]) {
            match definitions.get(name) {
                Some(template) if template.is_blank => blank = Some(template),
                Some(template) => return Ok(template.clone()),
                None => {}
            }
        }
        blank
            .cloned()
            .ok_or_else(|| Error::new(format!("template {:?} not defined", name.as_bstr())))
    }

    /// Runs `template` in a new frame, and appends its output to `out`.
    fn execute(&mut self, template: &Template, dot: MaybeValue, out: &mut Vec<u8>) -> Result<()> {
        if self.call_depth == MAX_CALL_DEPTH {
            return Err(LimitExceeded::CallDepth.into());
        }
        self.call_depth += 1;
        Frame::new(self, &template.source, dot.clone()).run_body(&template.body, &dot, out)?;
        self.call_depth -= 1;
        Ok(())
    }

    /// Implements Helm's `include`, which runs a named template and returns its output.
    fn include(&mut self, name: &[u8], data: &Value) -> Result<Vec<u8>> {
        let template = self.find_template(name)?;
        let mut output = Vec::with_capacity(INITIAL_OUTPUT_BYTES);
        self.execute(&template, nil_to_no_value(data.clone()), &mut output)?;
        Ok(output)
    }

    /// Implements Helm's `tpl`, which runs `text` as a template and returns its output.
    fn tpl(&mut self, text: &Text, data: &Value) -> Result<Text> {
        let is_plain_text = !text.contains_str("{{") && !text.contains_str(NO_VALUE);
        if is_plain_text {
            return Ok(text.clone());
        }
        let parsed = self.parse_tpl_text(text)?;

        let outer_scopes = self.tpl_scopes.len();
        if !parsed.definitions.is_empty() {
            self.tpl_scopes.push(parsed.clone());
        }
        let mut output = Vec::new();
        self.execute(&parsed.main, nil_to_no_value(data.clone()), &mut output)?;
        self.tpl_scopes.truncate(outer_scopes);

        Ok(delete_no_value(output).into())
    }

    /// Parses `text`, or finds it among the texts that have been parsed before.
    fn parse_tpl_text(&self, text: &Text) -> Result<Rc<ParsedSource>> {
        let cache = &self.templates.tpl_cache;
        if let Some(parsed) = cache.borrow().get(text) {
            return Ok(parsed.clone());
        }
        let source = SourceFile {
            name: "the text given to tpl".to_owned(),
            text: text.clone(),
        };
        let parsed = Rc::new(parse::parse(source, &self.templates.callees)?);
        cache.borrow_mut().insert(text.clone(), parsed.clone());
        Ok(parsed)
    }
}
