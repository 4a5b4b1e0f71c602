//! Turns the matches between two layers into a delta.

use std::fs::File;
use std::io::Write;
use std::ops::Range;

use super::block_builder::{BlockBuilder, PIECE_BYTES};
use super::budget::{LimitedOutput, QUICKEST_LEVEL, Timer, compression_level};
use super::compare::shifted;
use super::format::Header;
use super::matcher::{Match, find_matches};
use super::reader::LayerReader;
use super::{DeltaBudget, DeltaError};

/// Unrelated layers have shorter matches by chance, such as padding and licence texts.
const MIN_SIGNIFICANT_MATCH_BYTES: u64 = 8 << 10;
/// Related layers have significant matches in at least this much of the target.
const MIN_SHARED_PERCENT: u64 = 10;

/// Writes a delta that turns `base` into `target`.
///
/// This uses one thread. The compression depends on the time that is left, so the same layers may
/// give different deltas.
///
/// If the target has more new bytes than the budget allows, two quick checks come before any slow
/// compression. The error is [`DeltaError::TooLarge`] if the layers are unrelated, or if the new
/// bytes do not fit at zstd's quickest level. Such a delta might just fit, but is not worth a wait.
pub fn make_delta(
    base: &File,
    target: &File,
    output: &mut dyn Write,
    budget: &DeltaBudget,
) -> Result<(), DeltaError> {
    let timer = Timer::start(budget.time);
    let matches = find_matches(base, target, &timer)?;
    let mut encoder = Encoder {
        base: LayerReader::new(base)?,
        target: LayerReader::new(target)?,
        output: LimitedOutput::new(output, budget.max_delta_bytes),
        timer,
        stream_bytes: 0,
        block: BlockBuilder::default(),
    };
    let header = Header {
        base_size: encoder.base.size(),
        target_size: encoder.target.size(),
    };

    let copied_bytes: u64 = matches.iter().map(Match::length).sum();
    let new_bytes = header.target_size - copied_bytes;
    if new_bytes > budget.max_delta_bytes {
        if are_unrelated(&matches, new_bytes, header.target_size) {
            return Err(DeltaError::TooLarge);
        }
        encoder.check_new_bytes_fit(&matches, budget.max_delta_bytes)?;
    }
    // A difference takes about one byte for its distance, and one for its correction.
    let differences: u64 = matches.iter().map(|found| found.differences).sum();
    encoder.stream_bytes = new_bytes + 2 * differences;

    encoder.output.write(&header.to_bytes()?)?;
    encoder.write_blocks(&matches)
}

struct Encoder<'a> {
    base: LayerReader<'a>,
    target: LayerReader<'a>,
    output: LimitedOutput<'a>,
    timer: Timer,
    /// An estimate of the size of all blocks before compression.
    stream_bytes: u64,
    block: BlockBuilder,
}

impl Encoder<'_> {
    /// Compresses the new bytes quickly, only to learn their size.
    fn check_new_bytes_fit(&mut self, matches: &[Match], limit: u64) -> Result<(), DeltaError> {
        let mut compressor = zstd::Encoder::new(Vec::new(), QUICKEST_LEVEL)?;
        let mut size = 0;
        for piece in unmatched_ranges(matches, self.target.size()).flat_map(pieces) {
            self.timer.check()?;
            compressor.write_all(self.target.read(piece.start, piece.end - piece.start)?)?;
            size += compressor.get_ref().len() as u64;
            compressor.get_mut().clear();
            if size > limit {
                return Err(DeltaError::TooLarge);
            }
        }
        Ok(())
    }

    fn write_blocks(&mut self, matches: &[Match]) -> Result<(), DeltaError> {
        let mut following = matches.iter();
        for unmatched in unmatched_ranges(matches, self.target.size()) {
            for piece in pieces(unmatched) {
                self.make_room()?;
                let bytes = self.target.read(piece.start, piece.end - piece.start)?;
                self.block.add_new_bytes(bytes)?;
            }
            let Some(found) = following.next() else { break };
            for piece in pieces(found.start..found.end) {
                self.make_room()?;
                let base_start = shifted(piece.start, found.shift);
                let length = piece.end - piece.start;
                let base = self.base.read(base_start, length)?;
                let target = self.target.read(piece.start, length)?;
                self.block.add_copy(base_start, base, target)?;
            }
        }
        if self.target.size() > 0 {
            self.write_block()?;
        }
        Ok(())
    }

    fn make_room(&mut self) -> Result<(), DeltaError> {
        self.timer.check()?;
        if self.block.is_full() {
            self.write_block()?;
        }
        Ok(())
    }

    fn write_block(&mut self) -> Result<(), DeltaError> {
        let block = std::mem::take(&mut self.block).finish()?;
        let level = compression_level(self.stream_bytes, self.timer.time_left());
        self.output.write(&block.compress(level)?)
    }
}

/// Layers are unrelated if most of the target is new, and the rest matches only in short ranges.
fn are_unrelated(matches: &[Match], new_bytes: u64, target_size: u64) -> bool {
    if new_bytes <= target_size / 2 {
        return false;
    }
    let lengths = matches.iter().map(Match::length);
    let significant = lengths.filter(|length| *length >= MIN_SIGNIFICANT_MATCH_BYTES);
    significant.sum::<u64>() * 100 < target_size * MIN_SHARED_PERCENT
}

/// Returns the range before each match, and then the one after the last. Any may be empty.
fn unmatched_ranges(matches: &[Match], target_size: u64) -> impl Iterator<Item = Range<u64>> {
    let starts = std::iter::once(0).chain(matches.iter().map(|found| found.end));
    let ends = matches.iter().map(|found| found.start).chain([target_size]);
    starts.zip(ends).map(|(start, end)| start..end)
}

fn pieces(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    let starts = range.step_by(PIECE_BYTES as usize);
    starts.map(move |start| start..end.min(start + PIECE_BYTES))
}
