//! Parses what stands inside an action: the variables that it sets, its commands and their
//! operands.

use super::Parser;
use super::error::{Construct, SyntaxError};
use crate::template::syntax::{Command, Operand, Pipeline, Span, Term};
use crate::template::{Error, Result};

/// The start of a pipeline that sets variables, such as `$name =` or `$key, $value :=`.
#[derive(Default)]
struct Declarations {
    variables: Vec<Span>,
    is_assignment: bool,
}

impl Parser<'_> {
    /// Parses up to, and not including, a `}}` or a `)`.
    pub(super) fn parse_pipeline(&mut self, construct: Construct) -> Result<Pipeline> {
        self.scanner.skip_spaces();
        let offset = self.scanner.offset() as u32;
        let declarations = self.parse_declarations(construct)?;

        // Most pipelines have one command, and an empty `Vec` would grow to hold four.
        let mut commands = Vec::with_capacity(1);
        loop {
            self.scanner.skip_spaces();
            if self.scanner.is_at_pipeline_end() {
                break;
            }
            let command = self.parse_command(construct)?;
            if !commands.is_empty() && !can_take_piped_value(&command.head) {
                let stage = commands.len() + 1;
                return Err(self.scanner.error(SyntaxError::PipeIntoConstant { stage }));
            }
            commands.push(command);
        }
        if commands.is_empty() {
            return Err(self.scanner.error(SyntaxError::EmptyPipeline(construct)));
        }

        Ok(Pipeline {
            offset,
            variables: declarations.variables,
            is_assignment: declarations.is_assignment,
            commands,
        })
    }

    /// Parses the variables that a pipeline sets, if it sets any, and brings them into scope.
    fn parse_declarations(&mut self, construct: Construct) -> Result<Declarations> {
        let max_variables = if construct == Construct::Range { 2 } else { 1 };
        let mut declarations = Declarations::default();
        loop {
            let Some(name) = self.scanner.read_variable() else {
                let follows_comma = !declarations.variables.is_empty();
                if follows_comma {
                    return Err(self.scanner.unexpected(construct));
                }
                return Ok(declarations);
            };

            // In Go `$a:=1` is a declaration, but `$a=1` is not an assignment: it needs a space.
            self.scanner.skip_spaces();
            let has_space = self.scanner.offset() > name.end as usize;
            declarations.is_assignment = has_space && self.scanner.take("=");
            let is_last = declarations.is_assignment || self.scanner.take(":=");
            if !is_last && !self.scanner.take(",") {
                // The variable is not being set. It starts the pipeline's first command.
                self.scanner.rewind(name.start as usize);
                return Ok(declarations);
            }

            declarations.variables.push(name);
            self.variables.push(self.source.slice(name));
            if is_last {
                return Ok(declarations);
            }
            if declarations.variables.len() == max_variables {
                let error = SyntaxError::TooManyDeclarations(construct);
                return Err(self.scanner.error(error));
            }
            self.scanner.skip_spaces();
        }
    }

    /// Parses one command, and the `|` after it if there is one.
    fn parse_command(&mut self, construct: Construct) -> Result<Command> {
        let head = self.parse_operand(construct)?;
        let mut arguments = Vec::new();
        loop {
            let has_space = self.scanner.is_at_space();
            self.scanner.skip_spaces();
            if self.scanner.take("|") || self.scanner.is_at_pipeline_end() {
                arguments.shrink_to_fit();
                return Ok(Command { head, arguments });
            }
            if !has_space {
                return Err(self.scanner.unexpected(Construct::Operand));
            }
            arguments.push(self.parse_operand(Construct::Operand)?);
        }
    }

    fn parse_operand(&mut self, construct: Construct) -> Result<Operand> {
        let start = self.scanner.offset();
        let term = self.parse_term(construct)?;
        let fields = if term.is_constant() {
            Span::default()
        } else {
            self.scanner.read_fields()
        };
        // A dot that starts no field has not been read yet.
        if matches!(term, Term::Dot) && fields.is_empty() {
            self.scanner.take(".");
        }
        Ok(Operand {
            span: self.scanner.span_from(start),
            term,
            fields,
        })
    }

    /// Parses the start of an operand. It does not read a dot, which may be the start of a field.
    fn parse_term(&mut self, construct: Construct) -> Result<Term> {
        if let Some(text) = self.scanner.read_string()? {
            return Ok(Term::Literal(text.into()));
        }
        if let Some(number) = self.scanner.read_number()? {
            return Ok(Term::Number(Box::new(number)));
        }
        if self.scanner.rest().starts_with(b".") {
            return Ok(Term::Dot);
        }
        if self.scanner.take("(") {
            return self.parse_parenthesized();
        }
        if let Some(name) = self.scanner.read_variable() {
            self.check_variable_is_declared(name)?;
            return Ok(Term::Variable(name));
        }
        match self.scanner.read_word() {
            b"" => Err(self.scanner.unexpected(construct)),
            b"nil" => Ok(Term::Nil),
            b"true" => Ok(Term::Literal(true.into())),
            b"false" => Ok(Term::Literal(false.into())),
            name => match self.callees.get(name) {
                Some(callee) => Ok(Term::Function(*callee)),
                None => Err(self.scanner.error(Error::function_not_defined(name))),
            },
        }
    }

    /// Parses from just after a `(` through its `)`.
    fn parse_parenthesized(&mut self) -> Result<Term> {
        let pipeline = self.nested(|parser| parser.parse_pipeline(Construct::Parentheses))?;
        if !self.scanner.take(")") {
            return Err(self.scanner.error(SyntaxError::UnclosedParenthesis));
        }
        Ok(Term::Pipeline(Box::new(pipeline)))
    }

    fn check_variable_is_declared(&self, name: Span) -> Result<()> {
        let name = self.source.slice(name);
        // The search starts from the end, because recent variables are used most.
        if name == b"$" || self.variables.iter().rev().any(|known| *known == name) {
            return Ok(());
        }
        Err(self
            .scanner
            .error(SyntaxError::UndefinedVariable(name.into())))
    }
}

/// Returns false for the operands that Go's parser refuses after a `|`. Others, such as variables,
/// fail only when the template runs.
fn can_take_piped_value(head: &Operand) -> bool {
    match head.term {
        Term::Dot => !head.fields.is_empty(),
        _ => !head.term.is_constant(),
    }
}
