//! The error of reading YAML.

/// Why YAML cannot be read. It never quotes the input, which may be secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct Error {
    /// The line, counted from 1.
    pub line: usize,
    /// What is wrong, in words for the person who wrote the YAML.
    pub problem: String,
    pub kind: ErrorKind,
}

/// The classes of error that the template function `fromYaml` treats differently.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ErrorKind {
    /// The text is not YAML. This holds go-yaml's own message, which a template can see.
    Syntax(String),
    /// The text is YAML, but its content cannot be used, as when a key is a list.
    Content,
    /// The input is too large or too deep.
    Limit,
}

impl Error {
    /// Makes an error about the content of a document whose syntax is sound.
    pub fn new(line: usize, problem: impl Into<String>) -> Self {
        Self {
            line,
            problem: problem.into(),
            kind: ErrorKind::Content,
        }
    }

    pub(super) fn limit(line: usize, problem: impl Into<String>) -> Self {
        Self {
            line,
            problem: problem.into(),
            kind: ErrorKind::Limit,
        }
    }
}

/// Returns the number of the line on which `text` ends, counted from 1.
pub fn line_at_end(text: &[u8]) -> usize {
    text.split(|byte| *byte == b'\n').count()
}
