//! Finds where in the base a few bytes of the target may occur.

use super::DeltaError;
use super::budget::Timer;
use super::reader::LayerReader;

const KEY_BYTES: usize = 16;
/// A slot holds the number of a sample in its low bits, and more of the key's hash in the rest.
const SAMPLE_BITS: u32 = 24;
const SAMPLE_MASK: u32 = (1 << SAMPLE_BITS) - 1;
const MIN_STRIDE: u64 = 8;
const SAMPLES_PER_READ: u64 = 4096;

/// A hash table of evenly spaced samples of the base. A larger base is sampled more thinly, so the
/// table never passes 128 MiB. Where samples collide, the last one stays.
pub struct BaseIndex {
    slots: Vec<u32>,
    /// The distance between samples, which is a power of two.
    stride: u64,
}

impl BaseIndex {
    pub fn build(base: &mut LayerReader, timer: &Timer) -> Result<Self, DeltaError> {
        let thinnest = base.size().div_ceil(1 << SAMPLE_BITS);
        let stride = thinnest.next_power_of_two().max(MIN_STRIDE);
        let samples = base.size().div_ceil(stride);
        let mut index = Self {
            slots: vec![0; 2 * samples.next_power_of_two() as usize],
            stride,
        };
        for first in (0..samples).step_by(SAMPLES_PER_READ as usize) {
            timer.check()?;
            let length = (SAMPLES_PER_READ - 1) * stride + KEY_BYTES as u64;
            let mut bytes = base.read(first * stride, length)?;
            let mut sample = first as u32;
            while let Some(key) = bytes.first_chunk() {
                let place = index.place(key);
                index.slots[place.slot] = place.tag | sample;
                sample += 1;
                bytes = bytes.get(stride as usize..).unwrap_or_default();
            }
        }
        Ok(index)
    }

    pub fn stride(&self) -> u64 {
        self.stride
    }

    /// Returns a position in the base that probably starts as `bytes` does.
    pub fn find(&self, bytes: &[u8]) -> Option<u64> {
        let place = self.place(bytes.first_chunk()?);
        let entry = self.slots[place.slot];
        if entry & !SAMPLE_MASK != place.tag {
            return None;
        }
        Some(u64::from(entry & SAMPLE_MASK) * self.stride)
    }

    fn place(&self, key: &[u8; KEY_BYTES]) -> Place {
        // The high bits of a product depend on every bit of the key. A collision costs only a
        // missed match, so the hash need not resist attacks.
        const MULTIPLIER: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
        let hash = u128::from_le_bytes(*key).wrapping_mul(MULTIPLIER);
        let tag = (hash >> 120) as u32;
        let slot_bits = self.slots.len().ilog2();
        Place {
            slot: ((hash << 8) >> (128 - slot_bits)) as usize,
            // The tag is never 0, which marks an empty slot.
            tag: tag.max(1) << SAMPLE_BITS,
        }
    }
}

struct Place {
    slot: usize,
    tag: u32,
}
