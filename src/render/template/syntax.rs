//! A parsed template. Its text and its names are spans of the source, so parsing copies little.

use std::rc::Rc;

use bstr::ByteSlice;

use super::{Function, Text, Value};

pub struct Source {
    pub name: String,
    pub text: Text,
}

impl Source {
    pub fn slice(&self, span: Span) -> &[u8] {
        &self.text[span.start as usize..span.end as usize]
    }

    /// `name:line:column`, counted as Helm counts them: lines from 1, and bytes from 0.
    pub fn place(&self, offset: u32) -> String {
        let before = &self.text[..offset as usize];
        let column = before.len() - before.rfind_byte(b'\n').map_or(0, |end| end + 1);
        format!(
            "{}:{}:{column}",
            self.name,
            memchr::memchr_iter(b'\n', before).count() + 1
        )
    }
}

#[derive(Clone, Copy, Default)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }
}

pub struct Template {
    pub source: Rc<Source>,
    pub body: Vec<Node>,
    /// Nothing but white space and comments.
    pub is_blank: bool,
}

pub enum Node {
    Text(Span),
    /// Prints its value, unless it sets a variable.
    Action(Pipeline),
    /// A chain of `if` and `else if`, or of `with` and `else with`.
    Choice {
        moves_dot: bool,
        branches: Vec<(Pipeline, Vec<Node>)>,
        otherwise: Vec<Node>,
    },
    Range {
        over: Box<Pipeline>,
        body: Vec<Node>,
        otherwise: Vec<Node>,
    },
    Template {
        at: u32,
        name: Text,
        data: Option<Box<Pipeline>>,
    },
    Break,
    Continue,
}

pub struct Pipeline {
    pub at: u32,
    pub variables: Vec<Span>,
    /// `=` instead of `:=`.
    pub assigns: bool,
    pub commands: Vec<Command>,
}

pub struct Command {
    pub head: Operand,
    pub arguments: Vec<Operand>,
}

pub struct Operand {
    pub span: Span,
    pub term: Term,
    /// What follows the term, as in `.a.b`. May be empty.
    pub fields: Span,
}

pub enum Term {
    Dot,
    Nil,
    /// A string or a boolean.
    Literal(Value),
    Number(Box<Number>),
    Variable(Span),
    Function(Callee),
    Pipeline(Box<Pipeline>),
}

/// A number in the source has no type until it is used: `1.0` fits an `int` parameter.
pub struct Number {
    /// Where any type fits. `None` if it overflows an `int`.
    pub untyped: Option<Value>,
    pub integer: Option<i128>,
    pub float: Option<f64>,
}

#[derive(Clone, Copy)]
pub enum Callee {
    And,
    Or,
    Include,
    Tpl,
    Plain(&'static Function),
    Extra(usize),
}
