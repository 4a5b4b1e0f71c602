//! Fills the streams of one block from pieces of the target.

use std::io;

use super::format::{Block, Instruction, MAX_STREAM_BYTES};

/// The most bytes that are added to a block in one step.
pub const PIECE_BYTES: u64 = 256 << 10;
/// This leaves room in every stream for one more piece.
const FULL_BLOCK_BYTES: usize = MAX_STREAM_BYTES - 2 * PIECE_BYTES as usize;
/// Runs of this length are compared as a whole, since most need no correction.
const RUN_BYTES: usize = 128;

/// A block that is being filled.
#[derive(Default)]
pub struct BlockBuilder {
    streams: Block,
    /// The last instruction, which stays out of its stream while it can still grow.
    instruction: Instruction,
    base_position: u64,
    /// How many bytes have been copied since the last correction.
    distance: u64,
}

impl BlockBuilder {
    /// Whether the block must end before another piece is added.
    pub fn is_full(&self) -> bool {
        self.streams.size() >= FULL_BLOCK_BYTES
    }

    /// Returns the block, which must have had at least one byte added.
    pub fn finish(mut self) -> io::Result<Block> {
        self.end_instruction()?;
        Ok(self.streams)
    }

    pub fn add_new_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.instruction.copy_length > 0 {
            self.end_instruction()?;
        }
        self.instruction.new_length += bytes.len() as u64;
        self.streams.new_bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Adds a copy of the bytes `base`, with the corrections that turn them into `target`.
    pub fn add_copy(&mut self, base_start: u64, base: &[u8], target: &[u8]) -> io::Result<()> {
        if base_start != self.base_position {
            if self.instruction.copy_length > 0 {
                self.end_instruction()?;
            }
            self.instruction.base_move = base_start as i64 - self.base_position as i64;
        }
        self.instruction.copy_length += base.len() as u64;
        self.base_position = base_start + base.len() as u64;

        for (base_run, target_run) in base.chunks(RUN_BYTES).zip(target.chunks(RUN_BYTES)) {
            if base_run == target_run {
                self.distance += base_run.len() as u64;
            } else {
                self.add_corrections(base_run, target_run)?;
            }
        }
        Ok(())
    }

    fn add_corrections(&mut self, base: &[u8], target: &[u8]) -> io::Result<()> {
        for (old, new) in base.iter().zip(target) {
            if old == new {
                self.distance += 1;
            } else {
                leb128::write::unsigned(&mut self.streams.distances, self.distance)?;
                self.streams.corrections.push(new.wrapping_sub(*old));
                self.distance = 0;
            }
        }
        Ok(())
    }

    fn end_instruction(&mut self) -> io::Result<()> {
        std::mem::take(&mut self.instruction).write(&mut self.streams.instructions)
    }
}
