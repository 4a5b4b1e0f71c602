//! Runs a template's blocks, and one template from another.

mod arguments;
mod evaluate;

use std::rc::Rc;

use bstr::ByteSlice;

use super::parse::{self, Parsed};
use super::syntax::{Node, Pipeline, Source, Span, Template};
use super::{Error, Result, Templates, Text, Value, format, limits};

const MAX_CALL_DEPTH: usize = 5000;
const NO_VALUE: &str = "<no value>";

/// Go tells no value at all from an interface that holds nil: `(.absent).a` is fine, and `.absent.a` is an error.
type Slot = Option<Value>;

pub fn render(templates: &Templates, name: &[u8], data: Value) -> Result<Vec<u8>> {
    let text = Machine {
        templates,
        snippets: Vec::new(),
        depth: 0,
    }
    .include(name, &data)?;
    Ok(if templates.is_strict {
        text
    } else {
        without_no_value(text)
    })
}

fn without_no_value(text: Vec<u8>) -> Vec<u8> {
    if text.contains_str(NO_VALUE) {
        text.replace(NO_VALUE, "")
    } else {
        text
    }
}

fn present(value: Value) -> Slot {
    Some(value).filter(|value| !value.is_nil())
}

struct Machine<'a> {
    templates: &'a Templates,
    /// The `tpl` calls under way that define templates, which only they can see.
    snippets: Vec<Rc<Parsed>>,
    depth: usize,
}

impl Machine<'_> {
    fn find(&self, name: &[u8]) -> Result<Rc<Template>> {
        let scopes = self
            .snippets
            .iter()
            .rev()
            .map(|snippet| &snippet.definitions)
            .chain([&self.templates.definitions]);
        let mut found = scopes.filter_map(|definitions| definitions.get(name));
        let template = found
            .clone()
            .find(|template| !template.is_blank)
            .or_else(|| found.next_back());
        template
            .cloned()
            .ok_or_else(|| Error::new(format!("template {:?} not defined", name.as_bstr())))
    }

    fn execute(&mut self, template: &Template, data: Slot, out: &mut Vec<u8>) -> Result<()> {
        if self.depth == MAX_CALL_DEPTH {
            return Err(Error::limit(format!(
                "templates call each other deeper than the limit of {MAX_CALL_DEPTH} levels"
            )));
        }
        self.depth += 1;
        let mut frame = Frame {
            machine: self,
            source: &template.source,
            root: data.clone(),
            variables: Vec::new(),
        };
        frame.run(&template.body, &data, out)?;
        self.depth -= 1;
        Ok(())
    }

    fn include(&mut self, name: &[u8], data: &Value) -> Result<Vec<u8>> {
        let mut out = Vec::with_capacity(128);
        self.execute(&*self.find(name)?, present(data.clone()), &mut out)
            .map(|()| out)
    }

    fn tpl(&mut self, text: &Text, data: &Value) -> Result<Text> {
        if !text.contains_str("{{") && !text.contains_str(NO_VALUE) {
            return Ok(text.clone());
        }
        let known = self.templates.snippets.borrow().get(text).cloned();
        let snippet = match known {
            Some(snippet) => snippet,
            None => {
                let source = Source {
                    name: "the text given to tpl".to_owned(),
                    text: text.clone(),
                };
                let snippet = Rc::new(parse::parse(source, &self.templates.callees)?);
                self.templates
                    .snippets
                    .borrow_mut()
                    .insert(text.clone(), snippet.clone());
                snippet
            }
        };
        let mut out = Vec::new();
        let scopes = self.snippets.len();
        self.snippets
            .extend((!snippet.definitions.is_empty()).then(|| snippet.clone()));
        self.execute(&snippet.main, present(data.clone()), &mut out)?;
        self.snippets.truncate(scopes);
        Ok(without_no_value(out).into())
    }
}

/// One call of one template.
struct Frame<'a, 'm> {
    machine: &'a mut Machine<'m>,
    source: &'a Source,
    /// `$`.
    root: Slot,
    variables: Vec<(&'a [u8], Slot)>,
}

#[derive(PartialEq)]
enum Flow {
    Next,
    Break,
    Continue,
}

impl<'a> Frame<'a, '_> {
    /// Says where an error is, unless something further in has.
    fn placed<T>(&self, at: u32, result: Result<T>) -> Result<T> {
        result.map_err(|error| {
            if error.is_placed() {
                error
            } else {
                error.at(self.source.place(at))
            }
        })
    }

    fn variable(&mut self, name: Span) -> Result<&mut Slot> {
        let name = self.source.slice(name);
        match self
            .variables
            .iter_mut()
            .rev()
            .find(|(known, _)| *known == name)
        {
            Some((_, slot)) => Ok(slot),
            None if name == b"$" => Ok(&mut self.root),
            None => Err(Error::new(format!(
                "undefined variable: {}",
                name.as_bstr()
            ))),
        }
    }

    fn run(&mut self, nodes: &'a [Node], dot: &Slot, out: &mut Vec<u8>) -> Result<Flow> {
        for node in nodes {
            let scope = self.variables.len();
            let flow = match node {
                Node::Text(span) => {
                    out.extend_from_slice(self.source.slice(*span));
                    self.placed(span.start, limits::check_text(out.len()))?;
                    continue;
                }
                Node::Action(pipeline) => {
                    let value = self.pipeline(pipeline, dot)?;
                    if pipeline.variables.is_empty() {
                        self.placed(pipeline.at, print(value, out))?;
                    }
                    continue;
                }
                Node::Template { at, name, data } => {
                    let data = data
                        .as_ref()
                        .map_or(Ok(None), |data| self.pipeline(data, dot))?;
                    let found = limits::spend(1).and_then(|()| self.machine.find(name));
                    let result =
                        found.and_then(|template| self.machine.execute(&template, data, out));
                    result.map_err(|error| error.at(self.source.place(*at)))?;
                    continue;
                }
                Node::Choice {
                    moves_dot,
                    branches,
                    otherwise,
                } => self.choose(*moves_dot, branches, otherwise, dot, out)?,
                Node::Range {
                    over,
                    body,
                    otherwise,
                } => match self.range(over, body, dot, out)? {
                    true => Flow::Next,
                    // A `break` there ends this range, and not the one around it.
                    false => Some(self.run(otherwise, dot, out)?)
                        .filter(|flow| *flow != Flow::Break)
                        .unwrap_or(Flow::Next),
                },
                Node::Break => Flow::Break,
                Node::Continue => Flow::Continue,
            };
            self.variables.truncate(scope);
            if flow != Flow::Next {
                return Ok(flow);
            }
        }
        Ok(Flow::Next)
    }

    fn choose(
        &mut self,
        moves_dot: bool,
        branches: &'a [(Pipeline, Vec<Node>)],
        otherwise: &'a [Node],
        dot: &Slot,
        out: &mut Vec<u8>,
    ) -> Result<Flow> {
        for (condition, body) in branches {
            let value = self.pipeline(condition, dot)?;
            if value.as_ref().is_some_and(Value::is_true) {
                return self.run(body, if moves_dot { &value } else { dot }, out);
            }
        }
        self.run(otherwise, dot, out)
    }

    /// Says whether there was anything to range over.
    fn range(
        &mut self,
        over: &'a Pipeline,
        body: &'a [Node],
        dot: &Slot,
        out: &mut Vec<u8>,
    ) -> Result<bool> {
        let value = self.pipeline(over, dot)?.unwrap_or_default();
        let items = self.placed(over.at, items_of(&value, over.variables.len()))?;
        let scope = self.variables.len();
        let mut was_entered = false;
        for (key, item) in items {
            self.placed(over.at, limits::spend(1))?;
            for (name, value) in over.variables.iter().rev().zip([&item, &key]) {
                *self.variable(*name)? = Some(value.clone());
            }
            was_entered = true;
            let flow = self.run(body, &Some(item), out)?;
            self.variables.truncate(scope);
            if flow == Flow::Break {
                break;
            }
        }
        Ok(was_entered)
    }
}

fn items_of(
    value: &Value,
    variables: usize,
) -> Result<Box<dyn Iterator<Item = (Value, Value)> + '_>> {
    let indices = (0..).map(Value::int);
    Ok(match value {
        Value::Nil => Box::new(std::iter::empty()),
        Value::List(list) => Box::new(indices.zip(list.iter().cloned())),
        Value::Bytes(bytes) => Box::new(indices.zip(bytes.iter().copied().map(Value::byte))),
        Value::Map(map) => Box::new(
            map.snapshot()
                .into_iter()
                .map(|(key, item)| (key.into(), item)),
        ),
        Value::Int(..) if variables > 1 => {
            return Err(Error::new(
                "can't use a number to iterate over more than one variable",
            ));
        }
        Value::Int(count, type_) => {
            Box::new((0..*count).map(|number| (Value::Nil, Value::Int(number, *type_))))
        }
        _ => {
            return Err(Error::new(format!(
                "range can't iterate over a value of type {}",
                value.type_name()
            )));
        }
    })
}

fn print(value: Slot, out: &mut Vec<u8>) -> Result<()> {
    match &value {
        None => out.extend_from_slice(NO_VALUE.as_bytes()),
        Some(value) => format::append_printed(out, value)?,
    }
    limits::check_text(out.len())
}
