//! Makes and applies deltas between two uncompressed image layers.
//!
//! A delta describes the *target* layer as new bytes and copies from the *base* layer. As in
//! bsdiff, a copy may be approximate: it comes with corrections for the bytes that differ. That
//! suits rebuilt programs, whose addresses shift, and tar headers, whose times change. Nothing here
//! parses tar, so files may be renamed or reordered.
//!
//! To make a delta, `index` samples the base, `matcher` finds the copies, and `encode` writes them.
//! `decode` applies a delta. Memory is bounded on both sides, whatever the size of the layers.
//!
//! # Format, version 1
//!
//! Bundles store deltas, so any change here needs a new version. Numbers are LEB128, and are
//! unsigned unless stated.
//!
//! ```text
//! delta  = "TOWDELTA", version (one byte), base size, target size, block...
//! block  = stream of instructions, stream of distances, stream of corrections, stream of new bytes
//! stream = size, and unless that is 0: size of the frame, one zstd frame with a checksum
//! ```
//!
//! A stream holds at most 8 MiB. Blocks follow each other until the target is complete, and nothing
//! follows the last. A block must use up all of its streams.
//!
//! | Stream | Content |
//! | --- | --- |
//! | Instructions | Three numbers each: how many new bytes to write, how far to move in the base (signed), and how many bytes to copy from there. Each instruction writes at least one byte. |
//! | Distances | For each correction, how many copied bytes stay unchanged before it. They count from the previous correction, across instructions. |
//! | Corrections | One byte each, which is added to the copied byte, modulo 256. |
//! | New bytes | The bytes that are not copied. |
//!
//! The position in the base is 0 at the start of each block, and advances with each copied byte.

mod block_builder;
mod budget;
mod compare;
mod decode;
mod encode;
mod error;
mod format;
mod index;
mod matcher;
mod reader;
#[cfg(test)]
mod tests;

pub use budget::DeltaBudget;
pub use decode::apply_delta;
pub use encode::make_delta;
pub use error::{DeltaError, Malformation};
