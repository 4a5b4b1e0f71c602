//! Go's `text/template`, with the functions of Sprig and Helm. The output is byte for byte that of
//! Helm, so the code copies the oddities of the Go libraries, and says so where it does.
//!
//! Start reading at [`Templates`]. A template goes through these modules:
//!
//! 1. `parse` turns its source into the tree that `syntax` defines, and resolves function names.
//! 2. `run` walks that tree. The data is made of [`Value`]s, which keep their Go types.
//! 3. `print` writes values as Go's `fmt` does.
//!
//! The functions that a template can call are in three places: `builtins` has Go's own, `codecs`
//! has those for YAML, JSON and TOML, and `sprig` has the rest. To add one, add a row to the
//! `FUNCTIONS` table of the file that fits. `function` explains how to write the row.
//!
//! A template is untrusted, so parse and run it inside [`limits::confine`]. [`ProfileTemplates`] is
//! the stricter variant of the engine that renders the templates in a profile.

mod builtins;
mod codecs;
mod error;
mod function;
mod heap;
pub mod limits;
mod parse;
mod print;
mod profile;
mod run;
mod sprig;
mod syntax;
mod templates;
mod value;

pub use codecs::{json, to_yaml};
pub use error::{Error, ErrorCause, Location, Position, Result};
pub use function::{Arg, ExtraFunction, Function, Param};
pub(crate) use function::{function, functions};
pub use heap::tune_for_one_render;
pub use profile::ProfileTemplates;
pub use sprig::base_name;
pub use templates::Templates;
pub use value::{
    ANY_LIST, ANY_MAP, CollectionType, Complex, ElementType, Entries, Field, INT_LIST, IntType,
    List, Map, Object, PlainStruct, TEXT_LIST, TEXT_MAP, Text, Value,
};

#[cfg(test)]
mod fuzz_tests;
