//! A wrapper for data that must not reach a log, a status or an event.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Hides its content from `Debug`. Unlike the types of the `secrecy` crate, it can be compared and
/// serialised, and it serialises as the bare content.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Sensitive<T>(T);

impl<T> Sensitive<T> {
    /// Marks `value` as sensitive.
    pub fn new(value: T) -> Self {
        Self(value)
    }

    /// Returns the content. The caller must keep it out of logs and messages.
    pub fn expose(&self) -> &T {
        &self.0
    }

    /// Works like [`Self::expose`], and gives the content up.
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> fmt::Debug for Sensitive<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[redacted]")
    }
}

/// A chart's values, as the YAML text that the operator wrote. They stay text all the way to the
/// renderer, so that no number or quoted word changes its type on the way.
pub type Values = Sensitive<String>;
