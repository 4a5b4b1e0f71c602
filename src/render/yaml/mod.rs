//! Reads and writes YAML as Helm's Go libraries do, which is YAML 1.1 with go-yaml's oddities. The
//! reader keeps line numbers, and holds its input to the `limits` on size and depth.
//!
//! To read, start with `documents`, which turns text into trees of [`Node`]. It tries the `quick`
//! reader first, and otherwise uses `libyaml`, whose `events` the `builder` makes into a tree. A
//! node keeps each scalar as it was written, and `scalar` decides its type only when asked.
//!
//! To write, use [`Writer`] with the keys in `key_order`, or [`to_flow`] where the exact bytes do
//! not have to be Helm's.

mod builder;
mod documents;
mod encoding;
mod error;
mod events;
mod json;
mod key_order;
mod libyaml;
mod limits;
mod masking;
mod node;
mod quick;
mod scalar;
mod style;
mod writer;

pub use builder::TreeBuilder;
pub use documents::{parse, parse_first, parse_mapping};
pub use encoding::decode;
pub use error::{Error, ErrorKind};
pub use events::{Event, Events};
pub use json::{merge_layers, to_flow};
pub use key_order::sort_by_key;
pub use limits::Budget;
pub use node::{Node, NodeContent};
pub use scalar::ScalarValue;
pub use style::Dialect;
pub use writer::{ValuePosition, Writer};

#[cfg(test)]
mod tests;
