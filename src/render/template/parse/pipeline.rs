//! What stands inside an action: variables, commands and their operands.

use bstr::ByteSlice;

use super::{Parser, is_space, numbers};
use crate::golang::{letters, quoting};
use crate::template::syntax::{Command, Operand, Pipeline, Span, Term};
use crate::template::{Error, Result, Text};

impl<'a> Parser<'a> {
    /// Letters, digits and underscores. May be empty.
    pub(super) fn word(&mut self) -> &'a [u8] {
        let start = self.at;
        loop {
            self.at += self
                .rest()
                .iter()
                .take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_')
                .count();
            match self
                .rest()
                .first()
                .filter(|byte| !byte.is_ascii())
                .map(|_| bstr::decode_utf8(self.rest()))
            {
                Some((Some(rune), length))
                    if letters::is_letter(rune) || letters::is_digit(rune) =>
                {
                    self.at += length
                }
                _ => return &self.text[start..self.at],
            }
        }
    }

    fn is_at_end(&self) -> bool {
        self.is_at_close() || self.rest().starts_with(b")")
    }

    /// Reads up to, and not including, `}}` or `)`.
    pub(super) fn pipeline(&mut self, context: &str) -> Result<Pipeline> {
        self.skip_spaces();
        let at = self.at as u32;
        let (variables, assigns) = self.declarations(context)?;
        // Most have one, and a `Vec` would make room for four.
        let mut commands = Vec::with_capacity(1);
        loop {
            self.skip_spaces();
            if self.is_at_end() {
                break;
            }
            let command = self.command(context)?;
            let is_constant = matches!(
                command.head.term,
                Term::Nil | Term::Literal(_) | Term::Number(_) | Term::Dot
            );
            if is_constant && command.head.fields.is_empty() && !commands.is_empty() {
                return self.fail(format!(
                    "non executable command in pipeline stage {}",
                    commands.len() + 1
                ));
            }
            commands.push(command);
        }
        if commands.is_empty() {
            return self.fail(format!("missing value for {context}"));
        }
        Ok(Pipeline {
            at,
            variables,
            assigns,
            commands,
        })
    }

    fn declarations(&mut self, context: &str) -> Result<(Vec<Span>, bool)> {
        let mut variables = Vec::new();
        loop {
            let start = self.at;
            if !self.take("$") {
                return if variables.is_empty() {
                    Ok((variables, false))
                } else {
                    self.unexpected(context)
                };
            }
            self.word();
            let name = self.span_from(start);
            self.skip_spaces();
            // `$a=1` is not an assignment in Go, though `$a:=1` is a declaration.
            let assigns = self.at > name.end as usize && self.take("=");
            let is_last = assigns || self.take(":=");
            if !is_last && !self.take(",") {
                self.at = start;
                return Ok((variables, false));
            }
            variables.push(name);
            self.variables.push(&self.text[start..name.end as usize]);
            if is_last {
                return Ok((variables, assigns));
            }
            if context != "range" || variables.len() == 2 {
                return self.fail(format!("too many declarations in {context}"));
            }
            self.skip_spaces();
        }
    }

    /// Takes the `|` after it, if there is one.
    fn command(&mut self, context: &str) -> Result<Command> {
        let head = self.operand(context)?;
        let mut arguments = Vec::new();
        loop {
            let is_apart = self.rest().first().is_some_and(is_space);
            self.skip_spaces();
            if self.take("|") || self.is_at_end() {
                arguments.shrink_to_fit();
                return Ok(Command { head, arguments });
            }
            if !is_apart {
                return self.unexpected("operand");
            }
            arguments.push(self.operand("operand")?);
        }
    }

    fn operand(&mut self, context: &str) -> Result<Operand> {
        let start = self.at;
        let term = self.term(context)?;
        let fields_start = self.at;
        if matches!(term, Term::Nil | Term::Literal(_) | Term::Number(_)) {
            return Ok(Operand {
                span: self.span_from(start),
                term,
                fields: Span::default(),
            });
        }
        while matches!(self.rest(), [b'.', next, ..] if !next.is_ascii_digit()) {
            self.at += 1;
            if self.word().is_empty() {
                self.at -= 1;
                break;
            }
        }
        let fields = self.span_from(fields_start);
        if self.at == start {
            self.take(".");
        }
        Ok(Operand {
            span: self.span_from(start),
            term,
            fields,
        })
    }

    /// For a dot, this reads nothing: it may be the start of a field.
    fn term(&mut self, context: &str) -> Result<Term> {
        let start = self.at;
        if let Some(text) = self.string()? {
            return Ok(Term::Literal(text.into()));
        }
        match self.rest() {
            [b'0'..=b'9' | b'+' | b'-' | b'\'', ..] | [b'.', b'0'..=b'9', ..] => {
                let Some((number, length)) = numbers::read(self.rest()) else {
                    return self.fail("bad number syntax");
                };
                self.at += length;
                Ok(Term::Number(Box::new(number)))
            }
            [b'.', ..] => Ok(Term::Dot),
            [b'(', ..] => {
                self.at += 1;
                let inner = self.nested(|parser| parser.pipeline("parenthesized pipeline"))?;
                if self.take(")") {
                    Ok(Term::Pipeline(Box::new(inner)))
                } else {
                    self.fail("unclosed left paren")
                }
            }
            [b'$', ..] => {
                self.at += 1;
                self.word();
                let name = &self.text[start..self.at];
                if name != b"$" && !self.variables.iter().rev().any(|known| *known == name) {
                    return self.fail(format!("undefined variable {:?}", name.as_bstr()));
                }
                Ok(Term::Variable(self.span_from(start)))
            }
            _ => match self.word() {
                b"" => self.unexpected(context),
                b"nil" => Ok(Term::Nil),
                word @ (b"true" | b"false") => Ok(Term::Literal((word == b"true").into())),
                name => match self.callees.get(name) {
                    Some(callee) => Ok(Term::Function(*callee)),
                    None => {
                        Err(Error::function_not_defined(name).at(self.source.place(self.at as u32)))
                    }
                },
            },
        }
    }

    /// `None` if no string starts here.
    pub(super) fn string(&mut self) -> Result<Option<Text>> {
        let (length, text) = match self.rest() {
            [b'`', rest @ ..] => {
                let Some(length) = rest.find_byte(b'`') else {
                    return self.fail("unterminated raw quoted string");
                };
                (length, rest[..length].replace("\r", "").into())
            }
            [b'"', rest @ ..] => {
                let mut length = 0;
                while !matches!(rest.get(length), None | Some(b'"' | b'\n')) {
                    length += if rest[length] == b'\\' { 2 } else { 1 };
                }
                match rest.get(..=length) {
                    Some([quoted @ .., b'"']) if !quoted.contains(&b'\\') => {
                        (length, quoted.into())
                    }
                    Some([quoted @ .., b'"']) => match quoting::unquote(quoted) {
                        Some(text) => (length, text.into()),
                        None => return self.fail("invalid escape in a quoted string"),
                    },
                    _ => return self.fail("unterminated quoted string"),
                }
            }
            _ => return Ok(None),
        };
        self.at += length + 2;
        Ok(Some(text))
    }
}
