//! Finds the ranges of the target that the base has too, exactly or nearly.
//!
//! One pass over the target looks for *seeds*, which are short exact matches. Seeds then grow into
//! the gaps between them for as long as most bytes agree.

use std::fs::File;
use std::io;

use super::DeltaError;
use super::budget::Timer;
use super::compare::{Comparer, common_prefix, count_differences, shifted};
use super::index::BaseIndex;
use super::reader::LayerReader;

/// A longer exact match is found as several seeds.
const MAX_SEED_BYTES: u64 = 512;
/// This many equal bytes show that the previous match's shift still fits.
const MIN_CONTINUATION_BYTES: usize = 12;
/// A seed with a new shift must get this many more bytes right than the previous shift does.
const MIN_SEED_GAIN: u64 = 16;
/// A shorter match saves less than zstd would.
const MIN_MATCH_BYTES: u64 = 32;
/// Correcting a gap of this length costs less than a second instruction.
const MAX_BRIDGED_BYTES: u64 = 16;
/// A match may take over this many bytes from the one before it.
const MAX_ABSORBED_BYTES: u64 = 1024;
/// An instruction costs about as much as this many corrections.
const INSTRUCTION_COST: u64 = 8;
/// This keeps the matches within 128 MiB. The rest of the target then counts as new bytes.
const MAX_MATCHES: usize = 1 << 22;
/// Reading the clock costs more than one search for a seed.
const SEARCHES_PER_TIME_CHECK: usize = 4096;

/// A range of the target that resembles a range of the base.
#[derive(Clone, Copy)]
pub struct Match {
    pub start: u64,
    pub end: u64,
    /// Adding this to a position in the target gives the position in the base.
    pub shift: i64,
    /// About how many of its bytes need a correction.
    pub differences: u64,
}

impl Match {
    fn exact(start: u64, length: usize, shift: i64) -> Self {
        Self {
            start,
            end: start + length as u64,
            shift,
            differences: 0,
        }
    }

    pub fn length(&self) -> u64 {
        self.end - self.start
    }
}

/// Returns matches that do not overlap, in the order of the target.
pub fn find_matches(base: &File, target: &File, timer: &Timer) -> Result<Vec<Match>, DeltaError> {
    let mut matcher = Matcher {
        index: BaseIndex::build(&mut LayerReader::new(base)?, timer)?,
        base_at_shift: LayerReader::new(base)?,
        base_at_seed: LayerReader::new(base)?,
        target: LayerReader::new(target)?,
        comparer: Comparer::new(base, target)?,
        matches: Vec::new(),
    };
    matcher.search(timer)?;
    if let Some(last) = matcher.matches.last_mut() {
        let growth = (matcher.comparer).grow(last.end, matcher.target.size(), last.shift)?;
        last.end += growth.length;
        last.differences += growth.differences;
    }
    Ok(matcher.matches)
}

struct Matcher<'a> {
    index: BaseIndex,
    // The base has two readers, so that a look at a distant seed does not empty the other's buffer.
    base_at_shift: LayerReader<'a>,
    base_at_seed: LayerReader<'a>,
    target: LayerReader<'a>,
    comparer: Comparer<'a>,
    matches: Vec<Match>,
}

impl Matcher<'_> {
    fn search(&mut self, timer: &Timer) -> Result<(), DeltaError> {
        let mut pace = Pace::new(self.index.stride());
        let mut position = 0;
        loop {
            timer.check()?;
            let must_hurry = timer.is_half_over();
            for _ in 0..SEARCHES_PER_TIME_CHECK {
                if position >= self.target.size() || self.matches.len() >= MAX_MATCHES {
                    return Ok(());
                }
                if let Some(seed) = self.find_seed(position)? {
                    position = seed.end;
                    pace.count_seed(seed.length());
                    self.add(seed)?;
                } else {
                    position += pace.step_after_miss(must_hurry);
                }
            }
        }
    }

    fn find_seed(&mut self, position: u64) -> io::Result<Option<Match>> {
        let target = self.target.read(position, MAX_SEED_BYTES)?;
        let shift = self.matches.last().map_or(0, |last| last.shift);
        let continued = (self.base_at_shift).read(shifted(position, shift), MAX_SEED_BYTES)?;
        let length = common_prefix(target, continued);
        if length >= MIN_CONTINUATION_BYTES {
            return Ok(Some(Match::exact(position, length, shift)));
        }

        let Some(base_position) = self.index.find(target) else {
            return Ok(None);
        };
        let candidate = self.base_at_seed.read(base_position, MAX_SEED_BYTES)?;
        let length = common_prefix(target, candidate);
        if count_differences(&target[..length], continued) < MIN_SEED_GAIN {
            return Ok(None);
        }
        let new_shift = base_position as i64 - position as i64;
        Ok(Some(Match::exact(position, length, new_shift)))
    }

    /// Appends a seed, and settles the gap before it.
    fn add(&mut self, mut next: Match) -> io::Result<()> {
        while let Some(last) = self.matches.last().copied() {
            let Some(differences) = self.differences_if_absorbed(&last, &next)? else {
                break;
            };
            self.matches.pop();
            next.start = last.start;
            next.differences += differences;
        }

        let mut gap_start = 0;
        if let Some(last) = self.matches.last_mut() {
            let growth = self.comparer.grow(last.end, next.start, last.shift)?;
            last.end += growth.length;
            last.differences += growth.differences;
            gap_start = last.end;
        }
        let growth = self.comparer.grow(next.start, gap_start, next.shift)?;
        next.start -= growth.length;
        next.differences += growth.differences;

        if let Some(last) = self.matches.pop_if(|last| can_bridge(last, &next)) {
            next.differences += last.differences + (next.start - last.end);
            next.start = last.start;
        } else {
            self.matches.pop_if(|last| last.length() < MIN_MATCH_BYTES);
        }
        self.matches.push(next);
        Ok(())
    }

    /// Returns the differences that `next` would gain by starting where `last` does, unless two
    /// matches are cheaper. A tar header often matches some other header first, and its own file's
    /// shift is found only later.
    fn differences_if_absorbed(&mut self, last: &Match, next: &Match) -> io::Result<Option<u64>> {
        let length = next.start - last.start;
        if last.shift == next.shift || length > MAX_ABSORBED_BYTES {
            return Ok(None);
        }
        let differences = self.comparer.differences(last.start, length, next.shift)?;
        // A new byte costs about half as much as a correction.
        let separate_cost = last.differences + (next.start - last.end) / 2 + INSTRUCTION_COST;
        if differences > separate_cost || 2 * differences >= length {
            return Ok(None);
        }
        Ok(Some(differences))
    }
}

fn can_bridge(last: &Match, next: &Match) -> bool {
    last.shift == next.shift && next.start - last.end <= MAX_BRIDGED_BYTES
}

/// Makes the search skip bytes where it has lately found little, so that new data passes quickly.
/// A long match is still found, and then grows back over what was skipped.
struct Pace {
    recent_misses: u64,
    misses_per_speedup: u64,
}

impl Pace {
    const MAX_STEP: u64 = 17;
    /// Each byte of a seed makes up for this many misses.
    const SEED_CREDIT: u64 = 4;

    fn new(index_stride: u64) -> Self {
        Self {
            recent_misses: 0,
            misses_per_speedup: 16 * index_stride,
        }
    }

    fn count_seed(&mut self, length: u64) {
        let credit = length * Self::SEED_CREDIT;
        self.recent_misses = self.recent_misses.saturating_sub(credit);
    }

    /// The step is odd, so that it keeps meeting the index's samples, whose stride is a power of 2.
    fn step_after_miss(&mut self, must_hurry: bool) -> u64 {
        let step = (self.recent_misses / self.misses_per_speedup) | 1;
        if must_hurry || step >= Self::MAX_STEP {
            return Self::MAX_STEP;
        }
        self.recent_misses += 1;
        step
    }
}
