//! Where the bytes of one file of an archive are, and how to read them.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use towline_model::{Digest, DigestHasher};

use super::error::ArchiveError;

/// The limit on a manifest or an index, which is the one that registries have.
pub const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
const READ_BUFFER_BYTES: usize = 128 << 10;

#[derive(Debug, Clone)]
pub enum Blob {
    TarEntry {
        tar: Arc<File>,
        offset: u64,
        size: u64,
    },
    File {
        path: PathBuf,
        size: u64,
    },
    Memory(Bytes),
}

impl Blob {
    pub fn size(&self) -> u64 {
        match self {
            Self::TarEntry { size, .. } | Self::File { size, .. } => *size,
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }

    pub fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        let (file, offset) = match self {
            Self::TarEntry { tar, offset, .. } => (tar.clone(), *offset),
            Self::File { path, .. } => (Arc::new(File::open(path)?), 0),
            Self::Memory(bytes) => return Ok(Box::new(Cursor::new(bytes.clone()))),
        };
        Ok(Box::new(FileRange {
            file,
            offset,
            remaining: self.size(),
        }))
    }

    /// Reads a manifest or an index into memory. `path` is for errors.
    pub fn read_document(&self, path: &str) -> Result<Bytes, ArchiveError> {
        if self.size() > MAX_DOCUMENT_BYTES {
            let path = path.to_owned();
            return Err(ArchiveError::DocumentTooLarge { path });
        }
        let mut bytes = Vec::new();
        self.open()?.read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }

    /// Works like [`Self::read_document`], and decodes the JSON.
    pub fn read_json<T: DeserializeOwned>(&self, path: &str) -> Result<T, ArchiveError> {
        let bytes = self.read_document(path)?;
        serde_json::from_slice(&bytes).map_err(|error| ArchiveError::Malformed {
            path: path.to_owned(),
            cause: error.to_string(),
        })
    }

    /// Returns the first bytes, which are enough to tell how it is compressed.
    pub fn magic_bytes(&self) -> io::Result<Vec<u8>> {
        let mut start = Vec::new();
        self.open()?.take(10).read_to_end(&mut start)?;
        Ok(start)
    }

    /// Reads it all, a piece at a time, to compute its digest.
    pub fn digest(&self) -> io::Result<Digest> {
        let mut reader = self.open()?;
        let mut hasher = DigestHasher::default();
        let mut buffer = vec![0; READ_BUFFER_BYTES];
        loop {
            match reader.read(&mut buffer)? {
                0 => return Ok(hasher.finish()),
                count => hasher.update(&buffer[..count]),
            }
        }
    }
}

/// Reads a part of a file. It never moves the file's own position, so readers can share the file.
struct FileRange {
    file: Arc<File>,
    offset: u64,
    remaining: u64,
}

impl Read for FileRange {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.remaining.min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let count = self.file.read_at(&mut buffer[..wanted], self.offset)?;
        if count == 0 {
            let message = "the archive has become shorter since it was opened";
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, message));
        }
        self.offset += count as u64;
        self.remaining -= count as u64;
        Ok(count)
    }
}
