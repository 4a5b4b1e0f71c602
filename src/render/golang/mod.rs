//! How Go's standard library spells and reads numbers, letters, quoted text, times and URLs. Charts depend on all of it.

pub mod duration;
pub mod layout;
pub mod letters;
pub mod numbers;
pub mod quoting;
pub mod url;
