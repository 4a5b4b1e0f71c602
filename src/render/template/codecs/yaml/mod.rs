//! Converts values to and from YAML. The crate's `yaml` module handles the text, and this one
//! handles the Go types.

mod read;
mod write;

pub use read::{read_list, read_map};
pub use write::{to_pretty_yaml, to_yaml};
