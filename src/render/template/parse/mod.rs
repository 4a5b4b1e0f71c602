//! Parses a template's source into the tree that `syntax` defines, by recursive descent.
//!
//! Start reading at [`Parser::parse_body`]. This file handles the actions that open and close
//! blocks, `pipeline` handles what stands inside one action, and `scanner` reads the tokens.

mod error;
mod numbers;
mod pipeline;
mod scanner;

use std::rc::Rc;

use bstr::ByteSlice;
use error::{Construct, SyntaxError};
use scanner::Scanner;

use super::limits::{self, LimitExceeded, MAX_SYNTAX_DEPTH};
use super::syntax::{
    Branch, Callees, Conditional, Definitions, Node, Pipeline, RangeLoop, SourceFile, Template,
    TemplateCall,
};
use super::{Result, Text};

/// The templates that one source holds.
pub struct ParsedSource {
    /// What stands outside every `define`.
    pub main: Rc<Template>,
    /// The templates that the source's `define` and `block` actions make.
    pub definitions: Definitions,
}

/// Parses `source`. A call to a function that is not in `callees` is an error.
pub fn parse(source: SourceFile, callees: &Callees) -> Result<ParsedSource> {
    limits::check_text_length(source.text.len())?;
    let source = Rc::new(source);
    let mut parser = Parser {
        source: &source,
        scanner: Scanner::new(&source),
        callees,
        variables: Vec::new(),
        open_ranges: 0,
        depth: 0,
        definitions: Definitions::default(),
    };

    let body = parser.parse_body()?;
    match body.terminator {
        Terminator::EndOfSource => Ok(ParsedSource {
            main: parser.make_template(body.nodes),
            definitions: parser.definitions,
        }),
        Terminator::Else => Err(parser.scanner.error(SyntaxError::StrayElse)),
        Terminator::End => Err(parser.scanner.error(SyntaxError::StrayEnd)),
    }
}

struct Parser<'a> {
    source: &'a Rc<SourceFile>,
    scanner: Scanner<'a>,
    callees: &'a Callees,
    /// The names of the variables that are in scope, apart from `$`.
    variables: Vec<&'a [u8]>,
    /// The number of `range` bodies around this position. `break` and `continue` need one.
    open_ranges: usize,
    /// The number of blocks and parentheses around this position.
    depth: usize,
    definitions: Definitions,
}

/// A run of nodes, and what ended it.
struct Body {
    nodes: Vec<Node>,
    terminator: Terminator,
}

#[derive(PartialEq)]
enum Terminator {
    EndOfSource,
    /// Only the word `else` has been read, since an `if` or a `with` may follow it in that action.
    Else,
    /// The whole `{{end}}` action has been read.
    End,
}

impl Parser<'_> {
    /// Parses text and actions up to an `else`, an `end` or the end of the source.
    fn parse_body(&mut self) -> Result<Body> {
        let mut nodes = Vec::new();
        let terminator = loop {
            let text = self.scanner.read_text();
            if !text.span.is_empty() {
                nodes.push(Node::Text(text.span));
            }
            if !text.has_action {
                break Terminator::EndOfSource;
            }

            limits::spend_steps(1).map_err(|error| self.scanner.error(error))?;
            if self.scanner.take("/*") {
                self.scanner.skip_comment()?;
                continue;
            }

            self.scanner.skip_spaces();
            let action_start = self.scanner.offset();
            let node = match self.scanner.read_word() {
                b"end" => {
                    self.scanner.close_action(Construct::End)?;
                    break Terminator::End;
                }
                b"else" => break Terminator::Else,
                b"define" if self.depth == 0 => {
                    self.parse_define()?;
                    continue;
                }
                b"if" => self.nested(|parser| parser.parse_conditional(Construct::If))?,
                b"with" => self.nested(|parser| parser.parse_conditional(Construct::With))?,
                b"range" => self.nested(Self::parse_range)?,
                b"break" => self.parse_loop_control(Construct::Break, Node::Break)?,
                b"continue" => self.parse_loop_control(Construct::Continue, Node::Continue)?,
                b"template" => self.parse_template_call()?,
                b"block" => self.parse_block()?,
                _ => {
                    self.scanner.rewind(action_start);
                    Node::Action(self.parse_rest_of_action(Construct::Command)?)
                }
            };
            nodes.push(node);
        };
        Ok(Body { nodes, terminator })
    }

    /// Runs `parse` one level deeper. The limit keeps the recursion from overflowing the stack.
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_SYNTAX_DEPTH {
            return Err(self.scanner.error(LimitExceeded::SyntaxDepth));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    /// Parses a pipeline and the `}}` after it.
    fn parse_rest_of_action(&mut self, construct: Construct) -> Result<Pipeline> {
        let pipeline = self.parse_pipeline(construct)?;
        self.scanner.close_action(construct)?;
        Ok(pipeline)
    }

    fn parse_body_until_else_or_end(&mut self) -> Result<Body> {
        let body = self.parse_body()?;
        if body.terminator == Terminator::EndOfSource {
            return Err(self.scanner.error(SyntaxError::MissingEnd));
        }
        Ok(body)
    }

    fn parse_body_until_end(&mut self) -> Result<Vec<Node>> {
        let body = self.parse_body_until_else_or_end()?;
        if body.terminator == Terminator::Else {
            return Err(self.scanner.error(SyntaxError::ElseInsteadOfEnd));
        }
        Ok(body.nodes)
    }

    /// Parses from just after the word `else` through the `{{end}}`.
    fn parse_else_body(&mut self) -> Result<Vec<Node>> {
        self.scanner.close_action(Construct::Else)?;
        self.parse_body_until_end()
    }

    /// Parses from just after an `if` or a `with`, whichever `keyword` is, through its `{{end}}`.
    fn parse_conditional(&mut self, keyword: Construct) -> Result<Node> {
        let outer_variables = self.variables.len();
        // Most conditionals have one branch, and an empty `Vec` would grow to hold four.
        let mut branches = Vec::with_capacity(1);
        let else_body = loop {
            let condition = self.parse_rest_of_action(keyword)?;
            let body = self.parse_body_until_else_or_end()?;
            branches.push(Branch {
                condition,
                body: body.nodes,
            });
            if body.terminator == Terminator::End {
                break Vec::new();
            }

            // An `else if` continues only an `if`, and an `else with` continues only a `with`.
            self.scanner.skip_spaces();
            let after_else = self.scanner.offset();
            if self.scanner.read_word() != keyword.name().as_bytes() {
                self.scanner.rewind(after_else);
                break self.parse_else_body()?;
            }
        };
        self.variables.truncate(outer_variables);

        Ok(Node::Conditional(Conditional {
            sets_dot: keyword == Construct::With,
            branches,
            else_body,
        }))
    }

    /// Parses from just after a `range` through its `{{end}}`.
    fn parse_range(&mut self) -> Result<Node> {
        let outer_variables = self.variables.len();
        let pipeline = Box::new(self.parse_rest_of_action(Construct::Range)?);

        self.open_ranges += 1;
        let body = self.parse_body_until_else_or_end()?;
        self.open_ranges -= 1;

        let else_body = if body.terminator == Terminator::Else {
            self.parse_else_body()?
        } else {
            Vec::new()
        };
        self.variables.truncate(outer_variables);

        Ok(Node::Range(RangeLoop {
            pipeline,
            body: body.nodes,
            else_body,
        }))
    }

    /// Parses the rest of a `break` or `continue` action, and returns `node`.
    fn parse_loop_control(&mut self, keyword: Construct, node: Node) -> Result<Node> {
        if self.open_ranges == 0 {
            return Err(self.scanner.error(SyntaxError::OutsideRange(keyword)));
        }
        self.scanner.close_action(keyword)?;
        Ok(node)
    }

    fn parse_template_name(&mut self) -> Result<Text> {
        self.scanner.skip_spaces();
        let name = self.scanner.read_string()?;
        name.ok_or_else(|| self.scanner.unexpected(Construct::TemplateName))
    }

    /// Parses the rest of `{{template "name"}}` or `{{template "name" pipeline}}`.
    fn parse_template_call(&mut self) -> Result<Node> {
        let offset = self.scanner.offset() as u32;
        let name = self.parse_template_name()?;

        self.scanner.skip_spaces();
        let data = if self.scanner.is_at_action_end() {
            None
        } else {
            Some(Box::new(self.parse_pipeline(Construct::TemplateCall)?))
        };
        self.scanner.close_action(Construct::TemplateCall)?;
        Ok(Node::Template(TemplateCall { offset, name, data }))
    }

    /// Parses the rest of `{{block "name" pipeline}}`, which defines a template and calls it.
    fn parse_block(&mut self) -> Result<Node> {
        let offset = self.scanner.offset() as u32;
        let name = self.parse_template_name()?;
        let data = Some(Box::new(
            self.parse_rest_of_action(Construct::TemplateCall)?,
        ));
        self.parse_definition_body(name.clone())?;
        Ok(Node::Template(TemplateCall { offset, name, data }))
    }

    /// Parses from just after a `define` through its `{{end}}`.
    fn parse_define(&mut self) -> Result<()> {
        let name = self.parse_template_name()?;
        self.scanner.close_action(Construct::Define)?;
        self.parse_definition_body(name)
    }

    /// Parses the body of a `define` or `block`, and records it under `name`.
    fn parse_definition_body(&mut self, name: Text) -> Result<()> {
        // The body sees neither the variables nor the loops around it.
        let outer_variables = std::mem::take(&mut self.variables);
        let outer_ranges = std::mem::take(&mut self.open_ranges);
        let body = self.nested(Self::parse_body_until_end)?;
        self.variables = outer_variables;
        self.open_ranges = outer_ranges;

        // One source may define a name many times, as long as only one body is not blank.
        let template = self.make_template(body);
        let earlier = self.definitions.get(&name);
        if earlier.is_none_or(|earlier| earlier.is_blank) {
            self.definitions.insert(name, template);
        } else if !template.is_blank {
            return Err(self.scanner.error(SyntaxError::DuplicateDefinition(name)));
        }
        Ok(())
    }

    fn make_template(&self, body: Vec<Node>) -> Rc<Template> {
        let is_blank = body.iter().all(|node| match node {
            Node::Text(span) => self.source.slice(*span).trim().is_empty(),
            _ => false,
        });
        Rc::new(Template {
            source: self.source.clone(),
            body,
            is_blank,
        })
    }
}
