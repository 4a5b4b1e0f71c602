//! The error that says why a template cannot be parsed or run, and where.

use std::fmt;

use bstr::ByteSlice;

/// The result of parsing or running a template.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How many callers an error shows at each end of a long chain of calls.
const SHOWN_CALLERS: usize = 4;

/// The kind of an [`Error`]. Callers decide by this, and never by the message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorCause {
    /// There is a mistake in the template, or in the data that it was given.
    Mistake,
    /// The template itself called `fail`, or `required` with an empty value.
    ExplicitFailure,
    /// The render went past one of its limits. Functions such as `toYaml` and `fromJson` swallow
    /// other errors, but must pass this one on.
    LimitExceeded,
}

/// A place in a template. It is shown as `name:line:column`, or as the name alone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    /// The name of the file or of the template.
    pub name: String,
    /// It is `None` if the error is about the file as a whole.
    pub position: Option<Position>,
}

/// A place in a file. As in Helm, lines count from 1, and columns count bytes from 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.position {
            Some(Position { line, column }) => write!(out, "{}:{line}:{column}", self.name),
            None => out.write_str(&self.name),
        }
    }
}

/// A failure to parse or run a template.
///
/// Two errors are equal if they have the same cause, message and locations.
// The details are boxed, because every step of a template returns a `Result`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Details {
    cause: ErrorCause,
    message: String,
    /// Where the error arose, and then each call that led there, from the innermost outwards.
    locations: Vec<Location>,
    /// The function's name, if the template calls one that does not exist.
    undefined_function: Option<String>,
}

impl Error {
    /// Makes an error for a mistake in the template or its data.
    pub fn new(message: impl fmt::Display) -> Self {
        Self::caused_by(ErrorCause::Mistake, message)
    }

    /// Makes an error for a limit that the render went past.
    pub fn limit(message: impl fmt::Display) -> Self {
        Self::caused_by(ErrorCause::LimitExceeded, message)
    }

    /// Makes an error that has no location yet.
    pub fn caused_by(cause: ErrorCause, message: impl fmt::Display) -> Self {
        Self(Box::new(Details {
            cause,
            message: message.to_string(),
            locations: Vec::new(),
            undefined_function: None,
        }))
    }

    /// Makes the error for a call to a function that does not exist.
    pub(super) fn function_not_defined(name: &[u8]) -> Self {
        let name = name.as_bstr();
        let mut error = Self::new(format!("function {name:?} not defined"));
        error.0.undefined_function = Some(name.to_string());
        error
    }

    /// Returns the kind of the error.
    pub fn cause(&self) -> ErrorCause {
        self.0.cause
    }

    /// Returns what went wrong, without any location. It may quote the template's data.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Returns where the error arose, such as `web/templates/a.yaml:3:7`, if that is known.
    pub fn location(&self) -> Option<&Location> {
        self.0.locations.first()
    }

    /// Returns the line in which the error arose, counted from 1, if that is known.
    pub fn line(&self) -> Option<usize> {
        Some(self.location()?.position?.line)
    }

    /// Returns the function's name, if the template calls one that does not exist.
    pub(super) fn undefined_function(&self) -> Option<&str> {
        self.0.undefined_function.as_deref()
    }

    /// Swallows the error and returns its message, for the functions that report a failure in their
    /// result. A [`ErrorCause::LimitExceeded`] cannot be swallowed, and is returned again.
    pub fn message_unless_limit(self) -> Result<String> {
        match self.cause() {
            ErrorCause::LimitExceeded => Err(self),
            ErrorCause::Mistake | ErrorCause::ExplicitFailure => Ok(self.0.message),
        }
    }

    /// Adds a location. The first says where the error arose, and each later one names a caller.
    pub fn with_location(mut self, location: Location) -> Self {
        self.0.locations.push(location);
        self
    }

    /// Adds a location that is a whole file or template.
    pub fn in_file(self, name: impl fmt::Display) -> Self {
        self.with_location(Location {
            name: name.to_string(),
            position: None,
        })
    }

    /// Puts `prefix` and a colon before the message.
    pub(super) fn prefixed(mut self, prefix: impl fmt::Display) -> Self {
        self.0.message = format!("{prefix}: {}", self.0.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Some((innermost, callers)) = self.0.locations.split_first() else {
            return out.write_str(self.message());
        };
        write!(out, "{innermost}: {}", self.message())?;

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

#[cfg(test)]
mod tests {
    use super::*;

    fn at(name: &str, line: usize, column: usize) -> Location {
        Location {
            name: name.to_owned(),
            position: Some(Position { line, column }),
        }
    }

    #[test]
    fn the_location_is_the_innermost_one() {
        assert_eq!(Error::new("a: b").location(), None);

        let error = Error::new("a: b")
            .with_location(at("inner", 1, 2))
            .with_location(at("outer", 3, 4));
        assert_eq!(error.location(), Some(&at("inner", 1, 2)));
        assert_eq!(error.line(), Some(1));
        assert_eq!(error.to_string(), "inner:1:2: a: b\n  from outer:3:4");
    }

    #[test]
    fn errors_differ_by_message_and_by_location() {
        let error = Error::new("a").with_location(at("file", 1, 0));
        assert_eq!(error, Error::new("a").with_location(at("file", 1, 0)));
        assert_ne!(error, Error::new("b").with_location(at("file", 1, 0)));
        assert_ne!(error, Error::new("a").with_location(at("file", 2, 0)));
    }
}
