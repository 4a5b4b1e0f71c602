//! The tree of a parsed template. It refers to text and names by their spans in the source, so that
//! parsing copies little.
//!
//! The terms are Go's. An *action* is what stands between `{{` and `}}`. A *pipeline* is a chain of
//! *commands* with `|` between them. *Dot* is the current value, which a template writes as `.`.

use std::rc::Rc;

use bstr::ByteSlice;
use foldhash::HashMap;

use super::{Function, Location, Position, Text, Value};

/// Templates by the names under which `include` and `template` find them.
pub type Definitions = HashMap<Text, Rc<Template>>;

/// What each function name stands for.
pub type Callees = HashMap<&'static [u8], Callee>;

/// The text of a file of templates, or a text that was given to `tpl`.
pub struct SourceFile {
    /// The name that errors show.
    pub name: String,
    pub text: Text,
}

impl SourceFile {
    /// Returns the text that `span` covers.
    pub fn slice(&self, span: Span) -> &[u8] {
        &self.text[span.start as usize..span.end as usize]
    }

    /// Returns the line and column of a byte offset, with the name of this file.
    pub fn location(&self, offset: u32) -> Location {
        let before = &self.text[..offset as usize];
        let line = memchr::memchr_iter(b'\n', before).count() + 1;
        let line_start = before.rfind_byte(b'\n').map_or(0, |newline| newline + 1);
        let column = before.len() - line_start;
        Location {
            name: self.name.to_string(),
            position: Some(Position { line, column }),
        }
    }
}

/// A range of bytes in a [`SourceFile`]. The limit on a text's length keeps offsets within 32 bits.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// Makes the span from `start` up to, and not including, `end`.
    pub fn new(start: usize, end: usize) -> Self {
        Self {
            start: start as u32,
            end: end as u32,
        }
    }

    /// Returns whether the span covers no bytes.
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }
}

/// The top level of a file, or the body of one `define` or `block`.
pub struct Template {
    pub source: Rc<SourceFile>,
    pub body: Vec<Node>,
    /// Whether the body holds nothing but white space and comments.
    pub is_blank: bool,
}

/// One element of a template's body.
pub enum Node {
    /// Text between actions, which is copied to the output.
    Text(Span),
    /// A pipeline whose value is printed, unless the pipeline sets a variable.
    Action(Pipeline),
    /// A chain of `if` and `else if`, or of `with` and `else with`.
    Conditional(Conditional),
    Range(RangeLoop),
    Template(TemplateCall),
    Break,
    Continue,
}

/// An `if` or a `with`, up to its `end`.
pub struct Conditional {
    /// This is true for `with`, whose branch sees the value of its condition as dot.
    pub sets_dot: bool,
    pub branches: Vec<Branch>,
    pub else_body: Vec<Node>,
}

/// A condition, and the body that runs if it is the first true one in its chain.
pub struct Branch {
    pub condition: Pipeline,
    pub body: Vec<Node>,
}

/// A `range`, up to its `end`.
pub struct RangeLoop {
    /// This gives the collection, and declares the loop's variables.
    pub pipeline: Box<Pipeline>,
    pub body: Vec<Node>,
    /// This runs if the collection is empty.
    pub else_body: Vec<Node>,
}

/// A `template` action, or the call that a `block` makes to its own body.
pub struct TemplateCall {
    /// The offset in the source that errors point to.
    pub offset: u32,
    pub name: Text,
    /// This gives the dot of the called template. With `None`, that template's dot has no value.
    pub data: Option<Box<Pipeline>>,
}

/// Commands that each pass their result to the next, such as `$name := .Values.name | quote`.
pub struct Pipeline {
    /// The offset in the source that errors point to.
    pub offset: u32,
    /// The variables that receive the result. Only a `range` may have two.
    pub variables: Vec<Span>,
    /// Whether the pipeline assigns to existing variables with `=`, and does not declare new ones.
    pub is_assignment: bool,
    pub commands: Vec<Command>,
}

/// A value, or a function or method with its arguments.
pub struct Command {
    pub head: Operand,
    pub arguments: Vec<Operand>,
}

/// A term with the fields that are selected from it, such as `$chart.Values.name`.
pub struct Operand {
    /// The whole operand.
    pub span: Span,
    pub term: Term,
    /// The fields with their dots, such as `.Values.name`. The span is empty if there are none.
    pub fields: Span,
}

/// The start of an [`Operand`].
pub enum Term {
    /// Dot. It is also the term of an operand that starts with a field, such as `.Values`.
    Dot,
    Nil,
    /// A string or a boolean.
    Literal(Value),
    Number(Box<NumberLiteral>),
    /// A variable, by its name with the `$`.
    Variable(Span),
    Function(Callee),
    /// A pipeline in parentheses.
    Pipeline(Box<Pipeline>),
}

impl Term {
    /// Returns whether the term is `nil`, a string, a boolean or a number.
    pub fn is_constant(&self) -> bool {
        matches!(self, Self::Nil | Self::Literal(_) | Self::Number(_))
    }
}

/// A number in the source, in each form that it can take. As in Go, it has no type until it is
/// used, so `1.0` fits an `int` parameter.
pub struct NumberLiteral {
    /// The value where any type would fit, or `None` if it is an integer that overflows `int`.
    pub untyped: Option<Value>,
    /// This is `None` unless the number is whole.
    pub integer: Option<i128>,
    /// This is `None` if the number has an imaginary part.
    pub float: Option<f64>,
}

/// What a function name stands for. The interpreter runs the first four itself: `and` and `or`
/// evaluate their arguments lazily, and `include` and `tpl` run other templates.
#[derive(Clone, Copy)]
pub enum Callee {
    And,
    Or,
    Include,
    Tpl,
    Function(&'static Function),
    /// The function at this index among those that were given to `Templates::new`.
    Extra(usize),
}
