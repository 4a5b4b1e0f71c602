//! Source text to syntax: the text between actions, and the actions that open and close blocks.

mod numbers;
mod pipeline;

use std::rc::Rc;

use bstr::ByteSlice;
use foldhash::HashMap;

use super::syntax::{Callee, Node, Pipeline, Source, Span, Template};
use super::{Definitions, Error, Result, Text, limits};

const MAX_NESTING: usize = 1000;

pub struct Parsed {
    pub main: Rc<Template>,
    pub definitions: Definitions,
}

pub fn parse(source: Source, callees: &HashMap<&'static [u8], Callee>) -> Result<Parsed> {
    limits::check_text(source.text.len())?;
    let source = Rc::new(source);
    let mut parser = Parser {
        source: &source,
        text: &source.text,
        at: 0,
        callees,
        variables: Vec::new(),
        open_ranges: 0,
        depth: 0,
        definitions: Definitions::default(),
    };
    match parser.body()? {
        (body, Ending::Text) => Ok(Parsed {
            main: parser.template(body),
            definitions: parser.definitions,
        }),
        (_, Ending::Else) => parser.fail("unexpected {{else}}"),
        (_, Ending::End) => parser.fail("unexpected {{end}}"),
    }
}

struct Parser<'a> {
    source: &'a Rc<Source>,
    text: &'a [u8],
    at: usize,
    callees: &'a HashMap<&'static [u8], Callee>,
    /// Those in scope, besides `$`.
    variables: Vec<&'a [u8]>,
    open_ranges: usize,
    depth: usize,
    definitions: Definitions,
}

/// What ended a run of nodes. After `Else`, the rest of that action is still to be read.
#[derive(PartialEq)]
enum Ending {
    Text,
    Else,
    End,
}

fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    fn span_from(&self, start: usize) -> Span {
        Span {
            start: start as u32,
            end: self.at as u32,
        }
    }

    fn fail<T>(&self, problem: impl std::fmt::Display) -> Result<T> {
        Err(Error::new(problem).at(self.source.place(self.at as u32)))
    }

    fn take(&mut self, prefix: &str) -> bool {
        let found = self.rest().starts_with(prefix.as_bytes());
        self.at += if found { prefix.len() } else { 0 };
        found
    }

    fn is_at_close(&self) -> bool {
        matches!(
            self.rest(),
            [b'}', b'}', ..] | [b' ' | b'\t' | b'\r' | b'\n', b'-', b'}', b'}', ..]
        )
    }

    /// Leaves the space that belongs to ` -}}`.
    fn skip_spaces(&mut self) {
        while self.rest().first().is_some_and(is_space) && !self.is_at_close() {
            self.at += 1;
        }
    }

    fn close(&mut self, context: &str) -> Result<()> {
        self.skip_spaces();
        if !self.is_at_close() {
            return self.unexpected(context);
        }
        if !self.take("}}") {
            self.at += 4;
            self.at += self.rest().iter().take_while(|byte| is_space(byte)).count();
        }
        Ok(())
    }

    fn unexpected<T>(&self, context: &str) -> Result<T> {
        match self.rest().chars().next() {
            None => self.fail("unclosed action"),
            Some(_) if self.is_at_close() => self.fail(format!("unexpected }}}} in {context}")),
            Some(rune) => self.fail(format!("unexpected {rune:?} in {context}")),
        }
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            let problem =
                format!("blocks and brackets nest deeper than the limit of {MAX_NESTING} levels");
            return Err(Error::limit(problem).at(self.source.place(self.at as u32)));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    fn template(&self, body: Vec<Node>) -> Rc<Template> {
        let is_blank = body.iter().all(
            |node| matches!(node, Node::Text(span) if self.source.slice(*span).trim().is_empty()),
        );
        Rc::new(Template {
            source: self.source.clone(),
            body,
            is_blank,
        })
    }

    /// Reads up to and including the next `{{`, and says whether there was one.
    fn text_before_action(&mut self, nodes: &mut Vec<Node>) -> bool {
        let start = self.at;
        let rest = self.rest();
        let open = memchr::memchr_iter(b'{', rest).find(|at| rest.get(at + 1) == Some(&b'{'));
        let (text, action) = rest.split_at(open.unwrap_or(rest.len()));
        let trims = matches!(action, [_, _, b'-', next, ..] if is_space(next));
        let kept = text.len()
            - if trims {
                text.iter().rev().take_while(|byte| is_space(byte)).count()
            } else {
                0
            };
        if kept > 0 {
            nodes.push(Node::Text(Span {
                start: start as u32,
                end: (start + kept) as u32,
            }));
        }
        self.at += text.len() + open.map_or(0, |_| if trims { 4 } else { 2 });
        open.is_some()
    }

    fn body(&mut self) -> Result<(Vec<Node>, Ending)> {
        let mut nodes = Vec::new();
        while self.text_before_action(&mut nodes) {
            limits::spend(1).map_err(|error| error.at(self.source.place(self.at as u32)))?;
            if self.take("/*") {
                self.comment()?;
                continue;
            }
            self.skip_spaces();
            let start = self.at;
            let node = match self.word() {
                b"end" => return self.close("end").map(|()| (nodes, Ending::End)),
                b"else" => return Ok((nodes, Ending::Else)),
                b"if" => self.nested(|parser| parser.choice("if"))?,
                b"with" => self.nested(|parser| parser.choice("with"))?,
                b"range" => self.nested(Self::range)?,
                b"break" => self.jump("break", Node::Break)?,
                b"continue" => self.jump("continue", Node::Continue)?,
                b"template" => self.call(false)?,
                b"block" => self.call(true)?,
                b"define" if self.depth == 0 => {
                    let name = self.name()?;
                    self.close("define")?;
                    self.define(name)?;
                    continue;
                }
                _ => {
                    self.at = start;
                    Node::Action(self.action("command")?)
                }
            };
            nodes.push(node);
        }
        Ok((nodes, Ending::Text))
    }

    fn comment(&mut self) -> Result<()> {
        let Some(length) = self.rest().find("*/") else {
            return self.fail("unclosed comment");
        };
        self.at += length + 2;
        if self.is_at_close() {
            self.close("comment")
        } else {
            self.fail("comment ends before closing delimiter")
        }
    }

    fn action(&mut self, context: &str) -> Result<Pipeline> {
        let pipeline = self.pipeline(context)?;
        self.close(context).map(|()| pipeline)
    }

    /// A body that `{{else}}` or `{{end}}` must end. Says whether it was the first.
    fn block(&mut self) -> Result<(Vec<Node>, bool)> {
        match self.body()? {
            (_, Ending::Text) => self.fail("unexpected EOF; an {{end}} is missing"),
            (nodes, ending) => Ok((nodes, ending == Ending::Else)),
        }
    }

    fn last_block(&mut self) -> Result<Vec<Node>> {
        match self.block()? {
            (_, true) => self.fail("expected end; found {{else}}"),
            (nodes, false) => Ok(nodes),
        }
    }

    fn otherwise(&mut self) -> Result<Vec<Node>> {
        self.close("else")?;
        self.last_block()
    }

    fn choice(&mut self, keyword: &str) -> Result<Node> {
        let scope = self.variables.len();
        let mut branches = Vec::with_capacity(1);
        let otherwise = loop {
            let condition = self.action(keyword)?;
            let (body, goes_on) = self.block()?;
            branches.push((condition, body));
            if !goes_on {
                break Vec::new();
            }
            self.skip_spaces();
            let start = self.at;
            if self.word() != keyword.as_bytes() {
                self.at = start;
                break self.otherwise()?;
            }
        };
        self.variables.truncate(scope);
        Ok(Node::Choice {
            moves_dot: keyword == "with",
            branches,
            otherwise,
        })
    }

    fn range(&mut self) -> Result<Node> {
        let scope = self.variables.len();
        let over = Box::new(self.action("range")?);
        self.open_ranges += 1;
        let (body, goes_on) = self.block()?;
        self.open_ranges -= 1;
        let otherwise = if goes_on {
            self.otherwise()?
        } else {
            Vec::new()
        };
        self.variables.truncate(scope);
        Ok(Node::Range {
            over,
            body,
            otherwise,
        })
    }

    fn jump(&mut self, keyword: &str, node: Node) -> Result<Node> {
        if self.open_ranges == 0 {
            return self.fail(format!("{{{{{keyword}}}}} outside {{{{range}}}}"));
        }
        self.close(keyword).map(|()| node)
    }

    fn name(&mut self) -> Result<Text> {
        self.skip_spaces();
        self.string()?.map_or_else(
            || self.unexpected("the place of a template's quoted name"),
            Ok,
        )
    }

    fn call(&mut self, defines: bool) -> Result<Node> {
        let at = self.at as u32;
        let name = self.name()?;
        self.skip_spaces();
        let data = if self.is_at_close() && !defines {
            None
        } else {
            Some(Box::new(self.pipeline("template clause")?))
        };
        self.close("template clause")?;
        if defines {
            self.define(name.clone())?;
        }
        Ok(Node::Template { at, name, data })
    }

    fn define(&mut self, name: Text) -> Result<()> {
        let outer = (
            std::mem::take(&mut self.variables),
            std::mem::take(&mut self.open_ranges),
        );
        let body = self.nested(Self::last_block)?;
        (self.variables, self.open_ranges) = outer;
        let template = self.template(body);
        match self.definitions.get(&name) {
            Some(earlier) if !earlier.is_blank && template.is_blank => {}
            Some(earlier) if !earlier.is_blank => {
                return self.fail(format!("multiple definition of template {name:?}"));
            }
            _ => _ = self.definitions.insert(name, template),
        }
        Ok(())
    }
}
