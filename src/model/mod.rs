//! The product's vocabulary. Values are checked once, when they are made, and nothing here does I/O.

mod assignment;
mod digest;
mod labels;
mod names;
mod plan;
mod profile;
mod secret;
mod status;
pub mod text;

pub use assignment::*;
pub use digest::*;
pub use labels::*;
pub use names::*;
pub use plan::*;
pub use profile::*;
pub use secret::*;
pub use status::*;

/// A value that breaks a rule. The text names the value and the rule.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);
