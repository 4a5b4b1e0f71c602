use std::io::{self, Read, Seek, Write};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};

use super::budget::compression_level;
use super::format::{Block, Header, Instruction, MAX_STREAM_BYTES};
use super::*;

const AMPLE: DeltaBudget = DeltaBudget {
    max_delta_bytes: u64::MAX,
    time: Duration::MAX,
};

fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

/// The file's cursor stays at its end, so any read through the cursor would fail a test.
fn file_with(bytes: &[u8]) -> std::fs::File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn make(base: &[u8], target: &[u8], budget: &DeltaBudget) -> Result<Vec<u8>, DeltaError> {
    let mut delta = Vec::new();
    make_delta(&file_with(base), &file_with(target), &mut delta, budget)?;
    Ok(delta)
}

fn apply(base: &[u8], mut delta: &[u8], limit: usize) -> Result<Vec<u8>, Malformation> {
    let mut base = file_with(base);
    let cursor = base.stream_position().unwrap();
    let mut target = Vec::new();
    let result = apply_delta(&base, &mut delta, &mut target, limit as u64);
    assert!(target.len() <= limit);
    assert_eq!(base.stream_position().unwrap(), cursor);
    match result {
        Ok(()) => Ok(target),
        Err(DeltaError::Malformed(malformation)) => Err(malformation),
        Err(other) => panic!("{other}"),
    }
}

/// Returns the delta, after checking that it gives the target back.
fn round_trip(base: &[u8], target: &[u8]) -> Vec<u8> {
    let delta = make(base, target, &AMPLE).unwrap();
    assert!(apply(base, &delta, target.len()).unwrap() == target);
    delta
}

/// Returns a base and a target whose delta uses all four streams.
fn small_layers() -> (Vec<u8>, Vec<u8>) {
    let base = random_bytes(1, 2000);
    let mut target = [&base[1000..], b"some new bytes", &base[..900]].concat();
    target[100] ^= 1;
    target[1500] ^= 0x80;
    (base, target)
}

fn delta_with(block: &Block, base_size: usize, target_size: usize) -> Vec<u8> {
    let header = Header {
        base_size: base_size as u64,
        target_size: target_size as u64,
    };
    [header.to_bytes().unwrap(), block.compress(1).unwrap()].concat()
}

#[test]
fn each_kind_of_edit_gives_a_small_delta() {
    let base = random_bytes(1, 600_000);
    let (front, back) = base.split_at(250_001);
    let new = random_bytes(2, 50_000);
    let mut relocated = base.clone();
    for byte in relocated.iter_mut().skip(100).step_by(7) {
        *byte = byte.wrapping_add(64);
    }
    for (case, target, max_size) in [
        ("unchanged", base.clone(), 60),
        ("cut short", front.to_vec(), 60),
        ("start removed", back.to_vec(), 60),
        ("reordered", [back, front].concat(), 100),
        ("repeated", [front, front, front].concat(), 100),
        ("prepended", [&new, front].concat(), 50_100),
        ("inserted", [front, &new, back].concat(), 50_100),
        ("appended", [back, &new].concat(), 50_100),
        ("every seventh byte changed", relocated, 300),
    ] {
        let size = round_trip(&base, &target).len();
        assert!(size <= max_size, "{case}: {size} bytes");
    }
}

#[test]
fn random_edits_round_trip() {
    for seed in 0..200 {
        let mut random = StdRng::seed_from_u64(seed);
        // Few distinct bytes give many matches by chance.
        let mask = [0x01, 0x03, 0xff][seed as usize % 3];
        let base = random_bytes(seed, random.random_range(0..6000));
        let base: Vec<u8> = base.iter().map(|byte| byte & mask).collect();
        let mut target = Vec::new();
        for _ in 0..random.random_range(0..12) {
            let start = random.random_range(0..=base.len());
            let end = base.len().min(start + random.random_range(0..1500));
            target.extend_from_slice(&base[start..end]);
            target.extend(random_bytes(random.random(), random.random_range(0..30)));
            let changed = random.random_range(0..=target.len());
            if let Some(byte) = target.get_mut(changed) {
                *byte = random.random();
            }
        }
        round_trip(&base, &target);
    }
}

#[test]
fn empty_and_tiny_layers_round_trip() {
    let layers: [&[u8]; 4] = [b"", b"x", &[0; 16], &[0; 1024]];
    for base in layers {
        for target in layers {
            round_trip(base, target);
        }
    }
}

#[test]
fn a_target_of_several_blocks_round_trips() {
    let base = random_bytes(1, 10_000);
    let mut changed = base.clone();
    changed[5000] ^= 1;
    let target = [changed.clone(), vec![7; MAX_STREAM_BYTES + 1], changed].concat();
    round_trip(&base, &target);
}

/// Bundles store deltas, so this one must always apply.
#[test]
fn a_delta_of_version_1_applies() {
    let delta = [
        &b"TOWDELTA\x01\x0a\x08"[..],
        b"\x06\x0f\x28\xb5\x2f\xfd\x20\x06\x31\0\0\x02\x05\x03\x00\x78\x03",
        b"\x01\x0a\x28\xb5\x2f\xfd\x20\x01\x09\0\0\x04",
        b"\x01\x0a\x28\xb5\x2f\xfd\x20\x01\x09\0\0\x08",
        b"\x02\x0b\x28\xb5\x2f\xfd\x20\x02\x11\0\0ab",
    ];
    let target = apply(b"0123456789", &delta.concat(), 8);
    assert_eq!(target.unwrap(), b"ab567092");
}

#[test]
fn every_truncation_is_an_error() {
    let (base, target) = small_layers();
    let delta = round_trip(&base, &target);
    for length in 0..delta.len() {
        let result = apply(&base, &delta[..length], target.len());
        assert_eq!(result, Err(Malformation::Truncated), "{length}");
    }
}

#[test]
fn every_bit_flip_is_an_error_or_harmless() {
    let (base, target) = small_layers();
    let delta = round_trip(&base, &target);
    for bit in 0..delta.len() * 8 {
        let mut damaged = delta.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        if let Ok(result) = apply(&base, &damaged, 1 << 20) {
            assert!(result == target, "bit {bit}");
        }
    }
}

#[test]
fn damage_behind_a_valid_checksum_never_panics() {
    let (base, target) = small_layers();
    let delta = round_trip(&base, &target);
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..1000 {
        let mut rest = delta.as_slice();
        Header::read(&mut rest).unwrap();
        let mut block = Block::read(&mut rest).unwrap();
        let stream = match random.random_range(0..3) {
            0 => &mut block.instructions,
            1 => &mut block.distances,
            _ => &mut block.corrections,
        };
        let index = random.random_range(0..stream.len());
        let replacement = vec![random.random(); random.random_range(0..12)];
        stream.splice(index..=index, replacement);
        let damaged = delta_with(&block, base.len(), target.len());
        if let Ok(result) = apply(&base, &damaged, target.len()) {
            assert_eq!(result.len(), target.len());
        }
    }
}

#[test]
fn impossible_instructions_are_refused() {
    for (case, new_length, base_move, copy_length) in [
        ("writes nothing", 0, 0, 0),
        ("before the base", 0, -1, 5),
        ("past the base", 0, 6, 5),
        ("far past the base", 0, i64::MAX, 5),
        ("past the target", 0, 0, 6),
        ("lengths overflow", u64::MAX, 0, 2),
    ] {
        let instruction = Instruction {
            new_length,
            base_move,
            copy_length,
        };
        let mut block = Block::default();
        instruction.write(&mut block.instructions).unwrap();
        let result = apply(&[0; 10], &delta_with(&block, 10, 5), 5);
        assert_eq!(result, Err(Malformation::OutOfRange), "{case}");
    }
}

#[test]
fn huge_sizes_are_refused_before_they_are_allocated() {
    for sizes in [[MAX_STREAM_BYTES as u64 + 1, 20], [20, 1 << 40]] {
        let mut delta = b"TOWDELTA\x01\x00\x05".to_vec();
        for size in sizes {
            leb128::write::unsigned(&mut delta, size).unwrap();
        }
        assert_eq!(apply(b"", &delta, 5), Err(Malformation::OutOfRange));
    }
}

#[test]
fn a_delta_that_does_not_fit_says_why() {
    let delta = round_trip(b"base", b"target");
    let wrong_base = Malformation::WrongBaseSize {
        expected: 4,
        actual: 5,
    };
    assert_eq!(apply(b"other", &delta, 6), Err(wrong_base));
    let too_large = Malformation::TargetTooLarge { size: 6, limit: 5 };
    assert_eq!(apply(b"base", &delta, 5), Err(too_large));
    let longer = [&delta[..], b"x"].concat();
    assert_eq!(apply(b"base", &longer, 6), Err(Malformation::UnusedData));
    let newer = Malformation::UnknownVersion(2);
    assert_eq!(apply(b"base", b"TOWDELTA\x02", 6), Err(newer));
    assert_eq!(apply(b"", &[0; 20], 6), Err(Malformation::NotADelta));
}

#[test]
fn a_failed_read_is_not_called_damage() {
    struct BrokenLink;
    impl Read for BrokenLink {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::ConnectionReset.into())
        }
    }
    let mut delta = b"TOWDELTA\x01".chain(BrokenLink);
    let result = apply_delta(&file_with(b""), &mut delta, &mut io::sink(), 1);
    assert!(matches!(result, Err(DeltaError::Io(_))));
}

#[test]
fn the_size_budget_is_exact() {
    let (base, target) = small_layers();
    let mut budget = AMPLE;
    budget.max_delta_bytes = round_trip(&base, &target).len() as u64;
    assert!(make(&base, &target, &budget).is_ok());
    budget.max_delta_bytes -= 1;
    let result = make(&base, &target, &budget);
    assert!(matches!(result, Err(DeltaError::TooLarge)));
}

#[test]
fn a_hopeless_delta_is_refused_before_anything_is_written() {
    let base = random_bytes(1, 100_000);
    let budget = DeltaBudget {
        max_delta_bytes: 100_000,
        ..AMPLE
    };
    let mostly_new = [base.clone(), random_bytes(2, 400_000)].concat();
    for (case, target) in [("unrelated", vec![7; 400_000]), ("mostly new", mostly_new)] {
        let mut delta = Vec::new();
        let result = make_delta(&file_with(&base), &file_with(&target), &mut delta, &budget);
        assert!(matches!(result, Err(DeltaError::TooLarge)), "{case}");
        assert!(delta.is_empty(), "{case}");
    }
}

#[test]
fn no_time_is_an_error() {
    let (base, target) = small_layers();
    let budget = DeltaBudget {
        time: Duration::ZERO,
        ..AMPLE
    };
    let result = make(&base, &target, &budget);
    assert!(matches!(result, Err(DeltaError::OutOfTime)));
}

#[test]
fn more_bytes_or_less_time_give_a_quicker_level() {
    for (megabytes, seconds, level) in [
        (2, 600, 19),
        (100, 600, 15),
        (2000, 600, 3),
        (2, 1, 15),
        (100, 1, 1),
    ] {
        let chosen = compression_level(megabytes * 1_000_000, Duration::from_secs(seconds));
        assert_eq!(chosen, level, "{megabytes} MB in {seconds} s");
    }
}
