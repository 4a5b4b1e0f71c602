//! Why a template cannot be parsed or run, and where.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How many callers a message lists, at each end of a long chain.
const SHOWN_CALLERS: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// A mistake in the template, or in the data that it was given.
    Fault,
    /// The template's own `fail` or `required`.
    Refusal,
    /// Unlike a fault, no function may swallow this.
    Limit,
}

/// Boxed, because every step of a template returns a `Result`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Details {
    cause: Cause,
    message: String,
    /// Innermost first.
    places: Vec<String>,
    undefined_function: Option<String>,
}

impl Error {
    pub fn new(message: impl fmt::Display) -> Self {
        Self::caused_by(Cause::Fault, message)
    }

    pub fn limit(message: impl fmt::Display) -> Self {
        Self::caused_by(Cause::Limit, message)
    }

    pub fn caused_by(cause: Cause, message: impl fmt::Display) -> Self {
        Self(Box::new(Details {
            cause,
            message: message.to_string(),
            places: Vec::new(),
            undefined_function: None,
        }))
    }

    pub(super) fn function_not_defined(name: &[u8]) -> Self {
        let name = bstr::BStr::new(name);
        let mut error = Self::new(format!("function {name:?} not defined"));
        error.0.undefined_function = Some(name.to_string());
        error
    }

    /// The function's name, if the template calls one that does not exist.
    pub(super) fn undefined_function(&self) -> Option<&str> {
        self.0.undefined_function.as_deref()
    }

    /// Where the error arose, such as `web/templates/a.yaml:3:7`.
    pub fn location(&self) -> Option<&str> {
        self.0.places.first().map(String::as_str)
    }

    pub fn cause(&self) -> Cause {
        self.0.cause
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// For the functions that report a fault in their result: its message, unless it is a limit.
    pub fn into_message(self) -> Result<String> {
        if self.cause() == Cause::Limit {
            Err(self)
        } else {
            Ok(self.0.message)
        }
    }

    /// Adds the next place outwards, such as `web/templates/a.yaml:3:7`.
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.0.places.push(place.to_string());
        self
    }

    pub(super) fn is_placed(&self) -> bool {
        !self.0.places.is_empty()
    }

    pub(super) fn prefixed(mut self, prefix: impl fmt::Display) -> Self {
        self.0.message = format!("{prefix}: {}", self.0.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Details {
            message, places, ..
        } = &*self.0;
        let Some((innermost, callers)) = places.split_first() else {
            return out.write_str(message);
        };
        write!(out, "{innermost}: {message}")?;
        let hidden = SHOWN_CALLERS..callers.len().saturating_sub(SHOWN_CALLERS);
        for (index, caller) in callers.iter().enumerate() {
            if !hidden.contains(&index) {
                write!(out, "\n  from {caller}")?;
            } else if index == hidden.start {
                write!(out, "\n  ({} more)", hidden.len())?;
            }
        }
        Ok(())
    }
}

impl std::error::Error for Error {}
