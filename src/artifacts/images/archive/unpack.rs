//! Turns a compressed file or a pipe into a plain file, in which any part can be read at any time.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, Write};

use flate2::read::MultiGzDecoder;

use super::error::ArchiveError;

const COPY_BUFFER_BYTES: usize = 128 << 10;

#[derive(Clone, Copy)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    /// A format that neither archives nor layers may have, by its name.
    Other(&'static str),
}

impl Compression {
    /// Tells the compression from the first ten bytes of a file.
    pub fn of(start: &[u8]) -> Self {
        match start {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Self::Zstd,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Other("xz"),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => Self::Other("bzip2"),
            _ => Self::None,
        }
    }
}

/// Returns `file` itself if it is a plain file, and otherwise a temporary file with its content.
/// That has no name, so it vanishes however the process ends.
pub fn plain_file(mut file: File) -> Result<File, ArchiveError> {
    let mut start = Vec::new();
    (&file).take(10).read_to_end(&mut start)?;
    match Compression::of(&start) {
        Compression::None if file.metadata()?.is_file() => {
            file.rewind()?;
            Ok(file)
        }
        Compression::None => copy_to_temporary_file(Cursor::new(start).chain(file)),
        Compression::Gzip => {
            copy_to_temporary_file(MultiGzDecoder::new(Cursor::new(start).chain(file)))
        }
        Compression::Zstd => Err(ArchiveError::UnsupportedCompression("zstd")),
        Compression::Other(format) => Err(ArchiveError::UnsupportedCompression(format)),
    }
}

/// `io::copy` would not tell a damaged archive from a full disk.
fn copy_to_temporary_file(mut source: impl Read) -> Result<File, ArchiveError> {
    let mut copy = tempfile::tempfile().map_err(ArchiveError::TemporaryFile)?;
    let mut buffer = vec![0; COPY_BUFFER_BYTES];
    loop {
        let count = match source.read(&mut buffer) {
            Ok(0) => break,
            Ok(count) => count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                return Err(ArchiveError::Truncated);
            }
            Err(error) => return Err(ArchiveError::Damaged(error)),
        };
        copy.write_all(&buffer[..count])
            .map_err(ArchiveError::TemporaryFile)?;
    }
    copy.rewind()?;
    Ok(copy)
}
