//! Sends an assignment as an update: only what it has that an earlier one, the base, does not.
//!
//! A release whose generation is not above the base's counter has not changed since the base. So
//! the hub needs no memory of what it has sent, and reads only the payloads that have changed. It
//! makes a `draft`, and the agent can `rebuild` the whole assignment from that. The HealthRules and
//! the Classifiers' questions travel together as the `scripts`, which go by their digest.

mod draft;
mod rebuild;
mod scripts;
#[cfg(test)]
mod tests;

pub use draft::{Numbers, UpdateDraft};
pub use rebuild::{AssignmentUpdate, base_sums};
pub use scripts::{PackedScripts, digest_of_scripts};
use towline_model::{ReleaseKey, Stamp};

/// Names an unchanged release in four bytes, with the hash FNV-1a. Two releases that get the same
/// name cost one whole update. The base's counter goes in so that they do not do so again.
fn fingerprint(base: &Stamp, key: &ReleaseKey, generation: u64) -> u32 {
    const OFFSET_BASIS: u32 = 0x811c_9dc5;
    const PRIME: u32 = 0x0100_0193;
    let fields: [&[u8]; 5] = [
        &base.counter.to_be_bytes(),
        key.namespace.as_str().as_bytes(),
        b"/",
        key.name.as_str().as_bytes(),
        &generation.to_be_bytes(),
    ];
    let bytes = fields.into_iter().flatten();
    bytes.fold(OFFSET_BASIS, |hash, byte| {
        (hash ^ u32::from(*byte)).wrapping_mul(PRIME)
    })
}
