//! Reads and writes JSON as Go's `encoding/json` does. `serde_json` would not do, because it
//! escapes, formats floats and words its errors differently, and templates can see all of that.

mod read;
mod write;

pub(super) use read::expect_type;
pub use read::{read, read_prefix};
pub(super) use write::{
    ObjectEncoding, Style, encode_float, encode_object, unsupported_type, write,
};
