//! Keeps the blobs that one command has downloaded, so that each is fetched once for all bundles.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytes::Bytes;
use towline_link::bundle::{BundleWriter, read_range};
use towline_model::{BlobRef, Digest, DigestHasher};

use crate::Progress;
use crate::blobs::BlobError;

const COPY_BYTES: u64 = 1 << 20;

/// The blobs lie one after another in a file that has no name, so that nothing is left behind
/// however the command ends.
pub struct BlobCache {
    /// The folder to make the file in, when it is first needed.
    folder: PathBuf,
    file: Option<File>,
    length: u64,
    offsets: HashMap<Digest, u64>,
}

/// A blob that is being added to the cache.
pub struct CacheWriter<'a> {
    cache: &'a mut BlobCache,
    blob: BlobRef,
    written: u64,
    hasher: DigestHasher,
}

impl BlobCache {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            file: None,
            length: 0,
            offsets: HashMap::new(),
        }
    }

    pub fn has(&self, digest: Digest) -> bool {
        self.offsets.contains_key(&digest)
    }

    /// Begins to add a blob. Unless that is finished, the next one takes its place.
    pub fn writer(&mut self, blob: BlobRef) -> CacheWriter<'_> {
        CacheWriter {
            cache: self,
            blob,
            written: 0,
            hasher: DigestHasher::default(),
        }
    }

    fn read_piece(&self, digest: Digest, start: u64, length: u64) -> io::Result<Vec<u8>> {
        match (self.offsets.get(&digest), &self.file) {
            (Some(offset), Some(file)) => read_range(file, offset + start, length),
            (Some(_), None) => Ok(Vec::new()),
            (None, _) => Err(io::Error::other(BlobError::Missing(digest))),
        }
    }

    /// Reads a manifest or a configuration.
    pub fn read(&self, blob: BlobRef) -> io::Result<Bytes> {
        Ok(self.read_piece(blob.digest, 0, blob.size)?.into())
    }

    /// Writes a blob to the current part of `writer`.
    pub fn copy(
        &self,
        blob: BlobRef,
        writer: &mut BundleWriter<impl Write>,
        progress: &dyn Progress,
    ) -> io::Result<()> {
        for start in (0..blob.size).step_by(COPY_BYTES as usize) {
            let length = COPY_BYTES.min(blob.size - start);
            writer.write_to_part(&self.read_piece(blob.digest, start, length)?)?;
            progress.advance(length);
        }
        Ok(())
    }
}

impl CacheWriter<'_> {
    pub fn write(&mut self, piece: &[u8]) -> io::Result<()> {
        let cache = &mut *self.cache;
        let file = match &mut cache.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&cache.folder)?),
        };
        file.write_all_at(piece, cache.length + self.written)?;
        self.written += piece.len() as u64;
        self.hasher.update(piece);
        Ok(())
    }

    /// Keeps the blob. Returns false if it does not match its digest.
    pub fn finish(self) -> bool {
        let is_sound = self.written == self.blob.size && self.hasher.finish() == self.blob.digest;
        if is_sound {
            self.cache
                .offsets
                .insert(self.blob.digest, self.cache.length);
            self.cache.length += self.written;
        }
        is_sound
    }
}
