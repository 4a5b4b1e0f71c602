//! Reads and writes YAML as Go's libraries do (YAML 1.1), keeping line numbers, within stated limits.

mod documents;
mod encoding;
mod events;
mod json;
mod key_order;
mod node;
mod quick;
mod scalar;
mod tree;
mod writer;

pub use documents::{parse, parse_first};
pub use encoding::decode;
pub use events::{Event, Events};
pub use json::{layered, to_flow};
pub use key_order::sort_by_key;
pub use node::{Content, Node};
pub use scalar::Typed;
pub use tree::{Budget, Builder};
pub use writer::{Dialect, Place, Writer};

/// An error never quotes the input, which may be secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct Error {
    pub line: usize,
    pub problem: String,
    pub kind: ErrorKind,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ErrorKind {
    /// With go-yaml's words for it, which a template can see.
    Syntax(String),
    Meaning,
    Limit,
}

impl Error {
    pub fn new(line: usize, problem: impl Into<String>) -> Self {
        Self {
            line,
            problem: problem.into(),
            kind: ErrorKind::Meaning,
        }
    }

    fn limit(line: usize, problem: String) -> Self {
        Self {
            line,
            problem,
            kind: ErrorKind::Limit,
        }
    }
}

/// Parses text that holds one mapping, as a values file or `Chart.yaml` does. No content is an empty mapping.
pub fn parse_mapping(
    text: &str,
    budget: &mut Budget,
) -> Result<serde_json::Map<String, serde_json::Value>, Error> {
    let mut documents = parse(text, budget)?
        .into_iter()
        .filter(|document| !document.is_null());
    let Some(document) = documents.next() else {
        return Ok(serde_json::Map::new());
    };
    if let Some(second) = documents.next() {
        return Err(Error::new(
            second.line,
            "expected one document, and this is a second",
        ));
    }
    match document.to_json()? {
        serde_json::Value::Object(map) => Ok(map),
        _ => Err(Error::new(
            document.line,
            format!(
                "expected `key: value` pairs, found {}",
                document.description()
            ),
        )),
    }
}

#[cfg(test)]
mod tests;
