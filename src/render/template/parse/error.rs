//! The mistakes that the parser can find. Most of the messages are Go's.

use std::fmt;

use bstr::BString;

use crate::template::{Error, Text};

/// A mistake in a template's source.
#[derive(Debug, thiserror::Error)]
pub enum SyntaxError {
    #[error("unexpected {{{{else}}}}")]
    StrayElse,
    #[error("unexpected {{{{end}}}}")]
    StrayEnd,
    #[error("unexpected EOF; an {{{{end}}}} is missing")]
    MissingEnd,
    #[error("expected end; found {{{{else}}}}")]
    ElseInsteadOfEnd,
    #[error("{{{{{0}}}}} outside {{{{range}}}}")]
    OutsideRange(Construct),
    #[error("multiple definition of template {0:?}")]
    DuplicateDefinition(Text),

    #[error("unclosed action")]
    UnclosedAction,
    #[error("unexpected }}}} in {0}")]
    UnexpectedClose(Construct),
    #[error("unexpected {0:?} in {1}")]
    UnexpectedCharacter(char, Construct),
    #[error("unclosed comment")]
    UnclosedComment,
    #[error("comment ends before closing delimiter")]
    TextAfterComment,

    #[error("missing value for {0}")]
    EmptyPipeline(Construct),
    /// A value is piped into a constant. The first stage is number 1.
    #[error("non executable command in pipeline stage {stage}")]
    PipeIntoConstant { stage: usize },
    #[error("too many declarations in {0}")]
    TooManyDeclarations(Construct),
    #[error("undefined variable {0:?}")]
    UndefinedVariable(BString),
    #[error("unclosed left paren")]
    UnclosedParenthesis,

    #[error("bad number syntax")]
    InvalidNumber,
    #[error("unterminated raw quoted string")]
    UnterminatedRawString,
    #[error("unterminated quoted string")]
    UnterminatedString,
    #[error("invalid escape in a quoted string")]
    InvalidEscape,
}

impl From<SyntaxError> for Error {
    fn from(error: SyntaxError) -> Self {
        Self::new(error)
    }
}

/// What the parser is in the middle of reading. It displays as the words that errors use for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Construct {
    If,
    With,
    Range,
    Else,
    End,
    Break,
    Continue,
    Define,
    /// A `template` or `block` action.
    TemplateCall,
    TemplateName,
    Comment,
    /// An action that has no keyword.
    Command,
    Operand,
    Parentheses,
}

impl Construct {
    /// Returns the construct's name in errors. For a keyword, that is the keyword itself.
    pub fn name(self) -> &'static str {
        match self {
            Self::If => "if",
            Self::With => "with",
            Self::Range => "range",
            Self::Else => "else",
            Self::End => "end",
            Self::Break => "break",
            Self::Continue => "continue",
            Self::Define => "define",
            Self::TemplateCall => "template clause",
            Self::TemplateName => "the place of a template's quoted name",
            Self::Comment => "comment",
            Self::Command => "command",
            Self::Operand => "operand",
            Self::Parentheses => "parenthesized pipeline",
        }
    }
}

impl fmt::Display for Construct {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}
