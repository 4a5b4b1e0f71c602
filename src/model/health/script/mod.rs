//! Runs the Lua and CEL scripts of HealthRules, checks and Classifiers.
//!
//! Scripts are untrusted, and neither interpreter can be stopped from within at every step. They
//! therefore run in a child process, which the kernel holds to its limits. Start with
//! [`ScriptRunner`], the parent's side. `child` is the other side, and calls `lua` and `cel`.
//! The two sides exchange lines of JSON: first the [`ScriptProgram`], then an object for a verdict
//! as often as needed.

mod cel;
mod child;
mod compile;
mod error;
mod lua;
mod program;
mod runner;

pub use child::serve_parent;
pub use compile::check_script;
pub use error::CompileError;
pub use program::ScriptProgram;
pub use runner::ScriptRunner;
