//! Describes new bytes by the blocks that they share with old ones, which only the other end has.
//!
//! The end with the old bytes sends a hash of each block. The other end slides a window over the
//! new bytes to find those blocks, wherever they have moved to. A digest of the result catches a
//! block that was mistaken for another.

use std::collections::HashMap;

use bytes::Bytes;
use prost::Message;
use towline_model::{Digest, Invalid, MAX_ASSIGNMENT_BYTES, deflate, inflate};

use super::v1::{BlockSums, Delta, DeltaStep};

const MIN_BLOCK_BYTES: usize = 256;
/// JSON's escapes can make a payload several times as long as it is in an assignment.
const MAX_RESULT_BYTES: usize = 4 * MAX_ASSIGNMENT_BYTES;
/// The base of the polynomial hash. It is odd, so that no byte's weight becomes zero.
const HASH_BASE: u64 = 0x9e37_79b9_7f4a_7c15;

/// Returns the sums from which [`make_delta`] can work.
pub(super) fn block_sums(old: &[u8]) -> BlockSums {
    // One change costs all the sums and one block. At this size the two are equal, and least.
    let block_size = (old.len() * size_of::<u64>()).isqrt().max(MIN_BLOCK_BYTES);
    BlockSums {
        size: old.len() as u64,
        block_size: block_size as u64,
        sums: old.chunks(block_size).map(hash).collect(),
    }
}

/// Returns a packed delta that gives `new`, or `None` if `old` describes no bytes. Its time is
/// linear in the sizes of the two, whatever they hold.
pub(super) fn make_delta(old: &BlockSums, new: &[u8]) -> Option<Vec<u8>> {
    let is_usable = (MIN_BLOCK_BYTES as u64..=MAX_RESULT_BYTES as u64).contains(&old.block_size)
        && old.size.div_ceil(old.block_size) == old.sums.len() as u64;
    if !is_usable {
        return None;
    }
    let last_sum = *old.sums.last()?;

    // The window never has the length of a short last block, so that is looked for only at the end.
    let tail_length = (old.size % old.block_size) as usize;
    let body = match new.len().checked_sub(tail_length) {
        Some(start) if hash(&new[start..]) == last_sum => &new[..start],
        _ => new,
    };
    let mut steps = Vec::new();
    let rest = copy_known_blocks(old, body, &mut steps);
    let copied_tail = (new.len() - body.len()) as u64;
    add_step(&mut steps, rest, old.size - copied_tail, copied_tail);

    let digest = Digest::of(new).to_string();
    Some(deflate(&Delta { steps, digest }.encode_to_vec()))
}

/// Adds the steps up to the last old block that `new` has, and returns what follows that block.
fn copy_known_blocks<'a>(old: &BlockSums, new: &'a [u8], steps: &mut Vec<DeltaStep>) -> &'a [u8] {
    let full_blocks = old.size / old.block_size;
    let offsets = (0..full_blocks).map(|index| index * old.block_size);
    let offsets_by_sum: HashMap<_, _> = old.sums.iter().copied().zip(offsets).collect();
    let block_size = old.block_size as usize;

    let mut rest = new;
    while let Some((start, offset)) = find_block(rest, block_size, &offsets_by_sum) {
        add_step(steps, &rest[..start], offset, old.block_size);
        rest = &rest[start + block_size..];
    }
    rest
}

/// Finds the first old block in `bytes`. Returns where it starts there, and in the old bytes.
fn find_block(
    bytes: &[u8],
    block_size: usize,
    offsets_by_sum: &HashMap<u64, u64>,
) -> Option<(usize, u64)> {
    let weight_of_leaving_byte = HASH_BASE.wrapping_pow(block_size as u32);
    let mut sum = hash(bytes.get(..block_size)?);
    let mut start = 0;
    loop {
        if let Some(offset) = offsets_by_sum.get(&sum) {
            return Some((start, *offset));
        }
        let entering = *bytes.get(start + block_size)?;
        let leaving = u64::from(bytes[start]).wrapping_mul(weight_of_leaving_byte);
        sum = extend_hash(sum, entering).wrapping_sub(leaving);
        start += 1;
    }
}

/// Adds a step, or lengthens the last one if the new one only continues it.
fn add_step(steps: &mut Vec<DeltaStep>, literal: &[u8], offset: u64, length: u64) {
    match steps.last_mut() {
        Some(last) if literal.is_empty() && last.offset + last.length == offset => {
            last.length += length;
        }
        _ => steps.push(DeltaStep {
            literal: Bytes::copy_from_slice(literal),
            offset,
            length,
        }),
    }
}

fn hash(bytes: &[u8]) -> u64 {
    bytes.iter().copied().fold(0, extend_hash)
}

fn extend_hash(sum: u64, byte: u8) -> u64 {
    sum.wrapping_mul(HASH_BASE).wrapping_add(byte.into())
}

/// Carries out what [`make_delta`] gave. It fails if the delta was made for other bytes than `old`.
pub(super) fn apply_delta(old: &[u8], packed_delta: &[u8]) -> Result<Vec<u8>, Invalid> {
    let misfit = || Invalid("a delta does not fit the stored version".to_owned());
    let delta = Delta::decode(Bytes::from(inflate(packed_delta)?)).map_err(|_| misfit())?;

    let mut new = Vec::new();
    for step in delta.steps {
        let copied = old
            .get(step.offset as usize..)
            .and_then(|rest| rest.get(..step.length as usize))
            .ok_or_else(misfit)?;
        if new.len() + step.literal.len() + copied.len() > MAX_RESULT_BYTES {
            return Err(misfit());
        }
        new.extend_from_slice(&step.literal);
        new.extend_from_slice(copied);
    }

    if Digest::of(&new).to_string() != delta.digest {
        return Err(misfit());
    }
    Ok(new)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns text of 65 bytes for each line, which compresses only by half.
    fn text(lines: std::ops::Range<u32>) -> String {
        let line = |number: u32| Digest::of(&number.to_be_bytes()).hex() + "\n";
        lines.map(line).collect()
    }

    #[test]
    fn a_delta_gives_the_new_bytes_and_costs_about_what_has_changed() {
        let old = text(0..3_000);
        for (case, new, most_bytes) in [
            ("nothing changes", old.clone(), 150),
            ("a new first line", format!("a\n{old}"), 150),
            ("a new last line", format!("{old}a\n"), 1_000),
            ("a line goes", text(0..1_000) + &text(1_001..3_000), 1_700),
            ("halves swap", text(1_500..3_000) + &text(0..1_500), 1_700),
            ("all is new", text(3_000..3_100), 4_500),
            ("less than a block is left", "a".to_owned(), 150),
            ("nothing is left", String::new(), 150),
        ] {
            let delta = make_delta(&block_sums(old.as_bytes()), new.as_bytes()).unwrap();
            assert!(delta.len() <= most_bytes, "{case}: {}", delta.len());
            let result = apply_delta(old.as_bytes(), &delta).unwrap();
            assert!(result == new.as_bytes(), "{case}");
        }
    }

    #[test]
    fn old_bytes_of_any_length_will_do() {
        for length in [1, 255, 256, 257, 512, 10_000] {
            let old = vec![0; length];
            let new = [&old[..], b"a", &old[..]].concat();
            let delta = make_delta(&block_sums(&old), &new).unwrap();
            assert!(apply_delta(&old, &delta).unwrap() == new, "{length}");
        }
    }

    #[test]
    fn a_delta_is_refused_for_other_bytes() {
        let old = text(0..100);
        let delta = make_delta(&block_sums(old.as_bytes()), old.as_bytes()).unwrap();
        for other in [text(1..101), text(0..50)] {
            assert!(apply_delta(other.as_bytes(), &delta).is_err());
        }
    }

    #[test]
    fn sums_that_contradict_themselves_give_no_delta() {
        for (size, block_size, count) in [(0, 0, 0), (0, 256, 0), (9, 1, 9), (u64::MAX, 256, 1)] {
            let sums = BlockSums {
                size,
                block_size,
                sums: vec![0; count],
            };
            assert!(make_delta(&sums, b"new").is_none(), "{size} {block_size}");
        }
    }
}
