//! Measures how alike the target and the base are at a given shift.

use std::fs::File;
use std::io;

use super::reader::LayerReader;

/// A match stops growing when different bytes outnumber equal ones by this many.
const MAX_DEFICIT: i64 = 256;
const STEP_BYTES: u64 = 128;

/// Returns the position in the base for one in the target. A position before the base's start
/// wraps to one past its end, where there is nothing to read either.
pub fn shifted(position: u64, shift: i64) -> u64 {
    position.wrapping_add_signed(shift)
}

pub fn common_prefix(left: &[u8], right: &[u8]) -> usize {
    // These two cases are the most common by far, and are quick even in an unoptimised build.
    if left.first() != right.first() {
        return 0;
    }
    if left == right {
        return left.len();
    }
    left.iter().zip(right).take_while(|(a, b)| a == b).count()
}

/// Counts the bytes of `target` that `base` gets wrong or lacks.
pub fn count_differences(target: &[u8], base: &[u8]) -> u64 {
    let equal = target.iter().zip(base).filter(|(a, b)| a == b).count();
    (target.len() - equal) as u64
}

/// The bytes by which a match can grow.
#[derive(Clone, Copy, Default)]
pub struct Growth {
    pub length: u64,
    pub differences: u64,
}

pub struct Comparer<'a> {
    base: LayerReader<'a>,
    target: LayerReader<'a>,
}

impl<'a> Comparer<'a> {
    pub fn new(base: &'a File, target: &'a File) -> io::Result<Self> {
        Ok(Self {
            base: LayerReader::new(base)?,
            target: LayerReader::new(target)?,
        })
    }

    pub fn differences(&mut self, start: u64, length: u64, shift: i64) -> io::Result<u64> {
        let target = self.target.read(start, length)?;
        let base = self.base.read(shifted(start, shift), length)?;
        Ok(count_differences(target, base))
    }

    /// Goes from the `edge` of a match towards `limit`, which may lie on either side. It returns
    /// the growth in which equal bytes outnumber different ones the most.
    pub fn grow(&mut self, edge: u64, limit: u64, shift: i64) -> io::Result<Growth> {
        let is_forward = limit > edge;
        let base_edge = shifted(edge, shift);
        let room_in_base = if is_forward {
            self.base.size().saturating_sub(base_edge)
        } else {
            base_edge
        };
        let room = room_in_base.min(edge.abs_diff(limit));

        let mut best = Growth::default();
        let mut tried = Growth::default();
        let mut deficit = 0;
        while tried.length < room && deficit < MAX_DEFICIT {
            let length = STEP_BYTES.min(room - tried.length);
            let start = if is_forward {
                edge + tried.length
            } else {
                edge - tried.length - length
            };
            let target = self.target.read(start, length)?;
            let base = self.base.read(shifted(start, shift), length)?;
            let mut pairs = target.iter().zip(base);
            let mut next_pair = || match is_forward {
                true => pairs.next(),
                false => pairs.next_back(),
            };
            let length_after_step = tried.length + length;
            while let Some((new, old)) = next_pair() {
                tried.length += 1;
                if new != old {
                    tried.differences += 1;
                    deficit += 1;
                } else if deficit > 0 {
                    deficit -= 1;
                } else {
                    best = tried;
                }
            }
            // A file that changes size meanwhile gives short reads, which must not stall the loop.
            tried.length = length_after_step;
        }
        Ok(best)
    }
}
