//! Writes and reads the header and the blocks of a delta. The parent module describes the format.

use std::io::{self, Read};

use zstd::bulk::Compressor;

use super::{DeltaError, Malformation};

const MAGIC: [u8; 8] = *b"TOWDELTA";
const VERSION: u8 = 1;
/// This bounds the memory for applying a delta, which holds four streams and one frame.
pub const MAX_STREAM_BYTES: usize = 8 << 20;

pub struct Header {
    pub base_size: u64,
    pub target_size: u64,
}

impl Header {
    pub fn to_bytes(&self) -> io::Result<Vec<u8>> {
        let mut bytes = MAGIC.to_vec();
        bytes.push(VERSION);
        leb128::write::unsigned(&mut bytes, self.base_size)?;
        leb128::write::unsigned(&mut bytes, self.target_size)?;
        Ok(bytes)
    }

    pub fn read(delta: &mut impl Read) -> Result<Self, DeltaError> {
        let mut start = [0; MAGIC.len() + 1];
        delta.read_exact(&mut start).map_err(read_error)?;
        let [magic @ .., version] = start;
        if magic != MAGIC {
            return Err(Malformation::NotADelta.into());
        }
        if version != VERSION {
            return Err(Malformation::UnknownVersion(version).into());
        }
        Ok(Self {
            base_size: read_number(delta)?,
            target_size: read_number(delta)?,
        })
    }
}

/// The uncompressed streams of one block. Each kind of data compresses best apart from the others.
#[derive(Default)]
pub struct Block {
    pub instructions: Vec<u8>,
    pub distances: Vec<u8>,
    pub corrections: Vec<u8>,
    pub new_bytes: Vec<u8>,
}

impl Block {
    fn streams(&self) -> [&[u8]; 4] {
        [
            &self.instructions,
            &self.distances,
            &self.corrections,
            &self.new_bytes,
        ]
    }

    /// Returns the size of all streams together.
    pub fn size(&self) -> usize {
        self.streams().iter().map(|stream| stream.len()).sum()
    }

    pub fn compress(&self, level: i32) -> io::Result<Vec<u8>> {
        let mut compressor = Compressor::new(level)?;
        compressor.include_checksum(true)?;
        let mut bytes = Vec::new();
        for stream in self.streams() {
            leb128::write::unsigned(&mut bytes, stream.len() as u64)?;
            if !stream.is_empty() {
                let frame = compressor.compress(stream)?;
                leb128::write::unsigned(&mut bytes, frame.len() as u64)?;
                bytes.extend_from_slice(&frame);
            }
        }
        Ok(bytes)
    }

    pub fn read(delta: &mut impl Read) -> Result<Self, DeltaError> {
        Ok(Self {
            instructions: read_stream(delta)?,
            distances: read_stream(delta)?,
            corrections: read_stream(delta)?,
            new_bytes: read_stream(delta)?,
        })
    }
}

/// Writes some new bytes, moves in the base, and copies from there.
#[derive(Default)]
pub struct Instruction {
    pub new_length: u64,
    pub base_move: i64,
    pub copy_length: u64,
}

impl Instruction {
    pub fn write(&self, stream: &mut Vec<u8>) -> io::Result<()> {
        leb128::write::unsigned(stream, self.new_length)?;
        leb128::write::signed(stream, self.base_move)?;
        leb128::write::unsigned(stream, self.copy_length)?;
        Ok(())
    }

    pub fn read(stream: &mut &[u8]) -> Result<Self, DeltaError> {
        Ok(Self {
            new_length: read_number(stream)?,
            base_move: leb128::read::signed(stream).map_err(number_error)?,
            copy_length: read_number(stream)?,
        })
    }
}

fn read_stream(delta: &mut impl Read) -> Result<Vec<u8>, DeltaError> {
    let size = read_size(delta, MAX_STREAM_BYTES)?;
    if size == 0 {
        return Ok(Vec::new());
    }
    let frame_size = read_size(delta, zstd::zstd_safe::compress_bound(size))?;
    let mut frame = vec![0; frame_size];
    delta.read_exact(&mut frame).map_err(read_error)?;
    // Decompressing in one call allocates no window, whatever size the frame asks for.
    match zstd::bulk::decompress(&frame, size) {
        Ok(stream) if stream.len() == size => Ok(stream),
        _ => Err(Malformation::DamagedStream.into()),
    }
}

fn read_size(delta: &mut impl Read, limit: usize) -> Result<usize, DeltaError> {
    let size = read_number(delta)?;
    if size > limit as u64 {
        return Err(Malformation::OutOfRange.into());
    }
    Ok(size as usize)
}

pub fn read_number(input: &mut impl Read) -> Result<u64, DeltaError> {
    leb128::read::unsigned(input).map_err(number_error)
}

fn number_error(error: leb128::read::Error) -> DeltaError {
    match error {
        leb128::read::Error::IoError(error) => read_error(error),
        leb128::read::Error::Overflow => Malformation::OutOfRange.into(),
    }
}

fn read_error(error: io::Error) -> DeltaError {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => Malformation::Truncated.into(),
        _ => error.into(),
    }
}
