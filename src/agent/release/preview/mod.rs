//! Shows what a change would do to a release's objects, for `towline diff`. It writes nothing.
//!
//! Start at `compare`, which renders the release and pairs its objects with the deployed ones.
//! `diff` writes the diff of one pair, and shows no secret in it. Where a Secret went into a
//! render, it shows only the `public_lines`, which a render with decoys has too.

mod compare;
mod diff;
mod public_lines;

pub use compare::{EarlierRelease, Previewer};
