//! Applies a delta, trusting nothing that it says.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;

use super::format::{Block, Header, Instruction, read_number};
use super::{DeltaError, Malformation};

const BUFFER_BYTES: usize = 256 << 10;

/// Writes the target. The caller checks its digest, since another base of the same size goes
/// unnoticed here.
///
/// This reads `delta` to its end, and needs about 40 MiB at most.
pub fn apply_delta(
    base: &File,
    delta: &mut dyn Read,
    output: &mut dyn Write,
    max_target_bytes: u64,
) -> Result<(), DeltaError> {
    let mut delta = BufReader::new(delta);
    let header = Header::read(&mut delta)?;
    check_header(&header, base.metadata()?.len(), max_target_bytes)?;

    let mut decoder = Decoder {
        base,
        base_size: header.base_size,
        output: BufWriter::with_capacity(BUFFER_BYTES, output),
        target_bytes_left: header.target_size,
        buffer: vec![0; BUFFER_BYTES],
    };
    while decoder.target_bytes_left > 0 {
        decoder.apply_block(&Block::read(&mut delta)?)?;
    }
    if delta.bytes().next().transpose()?.is_some() {
        return Err(Malformation::UnusedData.into());
    }
    Ok(decoder.output.flush()?)
}

fn check_header(header: &Header, base_size: u64, limit: u64) -> Result<(), Malformation> {
    if header.base_size != base_size {
        return Err(Malformation::WrongBaseSize {
            expected: header.base_size,
            actual: base_size,
        });
    }
    if header.target_size > limit {
        let size = header.target_size;
        return Err(Malformation::TargetTooLarge { size, limit });
    }
    Ok(())
}

struct Decoder<'a> {
    base: &'a File,
    base_size: u64,
    output: BufWriter<&'a mut dyn Write>,
    target_bytes_left: u64,
    buffer: Vec<u8>,
}

impl Decoder<'_> {
    fn apply_block(&mut self, block: &Block) -> Result<(), DeltaError> {
        let mut instructions = block.instructions.as_slice();
        let mut new_bytes = block.new_bytes.as_slice();
        let mut corrections = Corrections::new(block)?;
        let mut base_position: u64 = 0;
        loop {
            let instruction = Instruction::read(&mut instructions)?;
            self.count_output(&instruction)?;

            let written = usize::try_from(instruction.new_length)
                .ok()
                .and_then(|length| new_bytes.split_off(..length))
                .ok_or(Malformation::Truncated)?;
            self.output.write_all(written)?;

            let start = base_position
                .checked_add_signed(instruction.base_move)
                .ok_or(Malformation::OutOfRange)?;
            base_position = start
                .checked_add(instruction.copy_length)
                .filter(|end| *end <= self.base_size)
                .ok_or(Malformation::OutOfRange)?;
            self.copy(start, base_position, &mut corrections)?;

            if instructions.is_empty() {
                break;
            }
        }
        if !new_bytes.is_empty() || !corrections.are_used_up() {
            return Err(Malformation::UnusedData.into());
        }
        Ok(())
    }

    /// An instruction must write something, so that the size of the target also bounds the work.
    fn count_output(&mut self, instruction: &Instruction) -> Result<(), Malformation> {
        let length = (instruction.new_length)
            .checked_add(instruction.copy_length)
            .filter(|length| (1..=self.target_bytes_left).contains(length))
            .ok_or(Malformation::OutOfRange)?;
        self.target_bytes_left -= length;
        Ok(())
    }

    fn copy(
        &mut self,
        start: u64,
        end: u64,
        corrections: &mut Corrections,
    ) -> Result<(), DeltaError> {
        for position in (start..end).step_by(BUFFER_BYTES) {
            let length = (end - position).min(BUFFER_BYTES as u64);
            let bytes = &mut self.buffer[..length as usize];
            self.base.read_exact_at(bytes, position)?;
            corrections.apply(bytes)?;
            self.output.write_all(bytes)?;
        }
        Ok(())
    }
}

/// The corrections of a block that are still to be applied.
struct Corrections<'a> {
    distances: &'a [u8],
    values: &'a [u8],
    /// How many copied bytes stay unchanged before the next correction, if there is one.
    next_distance: Option<u64>,
}

impl<'a> Corrections<'a> {
    fn new(block: &'a Block) -> Result<Self, DeltaError> {
        let mut corrections = Self {
            distances: &block.distances,
            values: &block.corrections,
            next_distance: None,
        };
        corrections.read_distance()?;
        Ok(corrections)
    }

    fn read_distance(&mut self) -> Result<(), DeltaError> {
        self.next_distance = match self.distances {
            [] => None,
            _ => Some(read_number(&mut self.distances)?),
        };
        Ok(())
    }

    /// Corrects the next bytes that the block copies.
    fn apply(&mut self, mut bytes: &mut [u8]) -> Result<(), DeltaError> {
        while let Some(distance) = self.next_distance {
            if let Some(beyond) = distance.checked_sub(bytes.len() as u64) {
                self.next_distance = Some(beyond);
                break;
            }
            let index = distance as usize;
            let value = self.values.split_off_first();
            bytes[index] = bytes[index].wrapping_add(*value.ok_or(Malformation::Truncated)?);
            bytes = &mut bytes[index + 1..];
            self.read_distance()?;
        }
        Ok(())
    }

    fn are_used_up(&self) -> bool {
        self.next_distance.is_none() && self.values.is_empty()
    }
}
