//! The protocol's messages, and their conversion to and from the types of `towline_model`.
//!
//! `build.rs` generates the module [`v1`] from `proto/towline/v1`. Whatever arrives from a peer is
//! checked and bounded in the conversions here, so that nothing further in has to.
//!
//! | File | What it converts |
//! | --- | --- |
//! | `assignment` | what a hub sends: releases, removals and HealthRules |
//! | `update` | an assignment, less what the agent has of it, with `delta` for large contents |
//! | `diff` | the answer to a preview |
//! | `options` | a release's options and checks |
//! | `remedy` | what an operator decides about a stuck release |
//! | `windows` | when a site may change |
//! | `images` | the lists of a release's images, and their deltas |
//! | `status` | what an agent sends: reports and journal entries |
//! | `census` | a site's nodes and unmanaged releases |
//! | `identifiers` | release keys and stamps, which travel both ways |
//!
//! Messages that have no counterpart in the model, such as most of the Admin API's, are used as
//! they are generated.
//!
//! # Adding a field to the protocol
//!
//! 1. Add the field to its message in `proto/towline/v1`, with a number that was never used. Never
//!    renumber, retype or remove a field. An older peer leaves the new one out, so its zero value
//!    must mean "as before".
//! 2. Add it to the model's type. If that is stored as JSON, give the field `#[serde(default)]`.
//!    If the message has no such type, fill the field where the message is built, and skip the
//!    next step. The hub builds the Admin API's responses in `src/hub/admin`.
//! 3. Build. The compiler points at each conversion that lacks the field. In a function, add a line
//!    for it. In a call of `copy_fields!` or `convert_release_options!`, add its name to the list;
//!    the `convert` file shows what the macros expand to.
//! 4. If an agent sends it and it is a text or a list, bound its size where it is decoded, as
//!    `status` does with `one_line` and `take`.
//! 5. If an older agent would do harm by ignoring it, add a name to
//!    [`towline_model::AGENT_CAPABILITIES`], and put that in `requires` of each release that uses
//!    the field. Such an agent then refuses the release by name.
//! 6. If it holds a token or values, make sure that its message is in `SECRET_MESSAGES` in
//!    `build.rs`, and see `redaction`.
//!
//! A new enum value goes into the list of its `map_variants!` call.

mod assignment;
mod census;
mod convert;
mod delta;
mod diff;
mod identifiers;
mod images;
mod options;
mod redaction;
mod remedy;
mod status;
mod update;
mod windows;

use std::time::Duration;

pub use assignment::{decode_assignment, encode_assignment};
pub use census::{bounded_census, digest_of_census};
pub use diff::{pack_diff, unpack_diff};
pub use identifiers::decode_stamp;
pub use images::MAX_BLOB_PIECE_BYTES;
pub use status::{bounded_api_versions, digest_of_api_versions};
pub use update::{
    AssignmentUpdate, Numbers, PackedScripts, UpdateDraft, base_sums, digest_of_scripts,
};

/// The messages, clients and servers that are generated from `proto/towline/v1`.
#[allow(clippy::large_enum_variant, reason = "generated code")]
pub mod v1 {
    tonic::include_proto!("towline.v1");
}

/// The protocol's encoded `FileDescriptorSet`, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// The version of this program, which it tells its peers.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The key of the metadata in which an operator's call has the id that `WatchCall` takes.
pub const CALL_ID_METADATA_KEY: &str = "towline-call-id";

/// The size of the parts in which assignments, charts and a tunnel's bytes travel. It is small
/// enough that a heartbeat never waits long behind one on a slow link.
pub const PART_BYTES: usize = 16 << 10;

/// The largest diff of one release that an agent sends.
pub const MAX_DIFF_BYTES: usize = 1 << 20;

/// From this many seconds on, a difference between a site's clock and the hub's gets a warning.
pub const CLOCK_SKEW_WARNING_SECONDS: u64 = 120;

/// How long an agent waits in silence before it gives the connection up. That is two and a half
/// intervals, so one heartbeat can be lost.
pub fn silence_limit(heartbeat_interval: Duration) -> Duration {
    heartbeat_interval * 5 / 2
}
