//! Reads and writes TOML as Helm does with the Go library `BurntSushi/toml`.

mod read;
mod write;

pub use read::read;
pub use write::{write, write_or_describe_error};
