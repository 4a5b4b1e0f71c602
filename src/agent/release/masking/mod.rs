//! Keeps values and Secret data out of everything that leaves the site: errors, statuses, Events
//! and diffs. Nothing here does I/O.
//!
//! Start at `redactor`, which knows secrets as they were given and removes them from text. A chart
//! can also encode a secret in any way, and `masks` holds the words that it made of one. Those
//! words are found by rendering the chart again with the stand-ins of `decoy`: a word that is not
//! among the `public_words` of that render came from a secret. `render/provenance.rs` does that.
//!
//! `matching` has the rules by which a secret is found in a text.

pub mod decoy;
mod masks;
mod matching;
mod public_words;
mod redactor;

pub use masks::{Masks, WordOrigin};
pub use matching::{MASK, MIN_WHOLE_WORD_BYTES, for_each_word};
pub use public_words::PublicWords;
pub use redactor::Redactor;
