//! Reads a layer at any position, without moving the file's cursor.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// Keeps the part of a file that was last asked for, so that nearby reads need no system call.
pub struct LayerReader<'a> {
    file: &'a File,
    size: u64,
    buffer: Vec<u8>,
    buffer_start: u64,
}

impl<'a> LayerReader<'a> {
    pub fn new(file: &'a File) -> io::Result<Self> {
        Ok(Self {
            file,
            size: file.metadata()?.len(),
            buffer: Vec::new(),
            buffer_start: 0,
        })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Returns `length` bytes from `start`, or fewer if the file ends first.
    pub fn read(&mut self, start: u64, length: u64) -> io::Result<&[u8]> {
        if start >= self.size {
            return Ok(&[]);
        }
        let end = self.size.min(start + length);
        let buffer_end = self.buffer_start + self.buffer.len() as u64;
        if start < self.buffer_start || end > buffer_end {
            self.fill(start, end, buffer_end)?;
        }
        let from = (start - self.buffer_start) as usize;
        let to = (end - self.buffer_start) as usize;
        Ok(&self.buffer[from..to])
    }

    fn fill(&mut self, start: u64, end: u64, buffer_end: u64) -> io::Result<()> {
        // Most jumps are followed by another jump, so only a sequential read looks far ahead.
        let is_sequential = (self.buffer_start..=buffer_end).contains(&start);
        let ahead = if is_sequential { 16 << 10 } else { 512 };
        self.buffer_start = start.saturating_sub(512);
        let length = self.size.min(end + ahead) - self.buffer_start;
        // `resize` would write each byte in turn, which is slow in an unoptimised build.
        self.buffer = vec![0; length as usize];
        self.file.read_exact_at(&mut self.buffer, self.buffer_start)
    }
}
