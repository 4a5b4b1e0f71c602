//! A blob that is being written. What has been written outlasts the writer, and the next one goes
//! on from there.

use std::fs::{self, File, TryLockError};
use std::io::{self, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use towline_model::{BlobRef, DigestHasher};

use super::error::BlobError;
use super::in_background;

const READ_BYTES: usize = 128 << 10;

/// Holds the lock on a partial file.
pub struct PartialBlob {
    blob: BlobRef,
    /// A write that outlives a cancelled caller has a handle too, and so keeps the lock.
    file: Arc<File>,
    offset: u64,
    path: PathBuf,
    whole_path: PathBuf,
}

impl PartialBlob {
    /// Returns `None` if another writer has the file.
    pub(super) fn lock(
        blob: BlobRef,
        path: &Path,
        whole_path: PathBuf,
    ) -> io::Result<Option<Self>> {
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        // The last writer may have moved or deleted the file between the opening and the locking.
        let metadata = file.metadata()?;
        if !fs::metadata(path).is_ok_and(|named| named.ino() == metadata.ino()) {
            return Ok(None);
        }
        Ok(Some(Self {
            blob,
            file: Arc::new(file),
            offset: metadata.len().min(blob.size),
            path: path.to_owned(),
            whole_path,
        }))
    }

    /// Returns how many bytes have been written.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Returns how many bytes are still to be written.
    pub fn remaining(&self) -> u64 {
        self.blob.size - self.offset
    }

    /// Writes the next bytes.
    pub async fn append(&mut self, data: Bytes) -> Result<(), BlobError> {
        let length = data.len() as u64;
        if length > self.remaining() {
            return Err(BlobError::WrongDigest(self.blob.digest));
        }
        let file = self.file.clone();
        let offset = self.offset;
        in_background(move || Ok(file.write_all_at(&data, offset)?)).await?;
        self.offset += length;
        Ok(())
    }

    /// Checks the digest, and makes the blob whole. Content that does not match is deleted.
    pub async fn finish(self) -> Result<(), BlobError> {
        self.finish_if(|_| Ok(())).await
    }

    /// Like [`Self::finish`], but the content must also pass `check`, which may block.
    pub async fn finish_if(
        self,
        check: impl FnOnce(&File) -> Result<(), BlobError> + Send + 'static,
    ) -> Result<(), BlobError> {
        in_background(move || {
            let checked = self.verify().and_then(|()| check(&self.file));
            self.keep_if(checked)
        })
        .await
    }

    /// Has `write`, which may block, make the whole content. Nothing stays unless that matches.
    pub async fn fill(
        self,
        write: impl FnOnce(&File) -> Result<(), BlobError> + Send + 'static,
    ) -> Result<(), BlobError> {
        in_background(move || {
            self.file.set_len(0)?;
            let checked = write(&self.file).and_then(|()| self.verify());
            self.keep_if(checked)
        })
        .await
    }

    /// Deletes what has been written.
    pub fn discard(self) -> Result<(), BlobError> {
        Ok(fs::remove_file(&self.path)?)
    }

    fn verify(&self) -> Result<(), BlobError> {
        if describe_content(&self.file)? != self.blob {
            return Err(BlobError::WrongDigest(self.blob.digest));
        }
        Ok(())
    }

    fn keep_if(self, checked: Result<(), BlobError>) -> Result<(), BlobError> {
        if let Err(error) = checked {
            self.discard()?;
            return Err(error);
        }
        // Without this, a power cut could leave the new name on a file with holes.
        self.file.sync_all()?;
        Ok(fs::rename(&self.path, &self.whole_path)?)
    }
}

/// Reads a whole file, and returns its digest and its size. It leaves the file at its start.
pub fn describe_content(mut file: &File) -> Result<BlobRef, BlobError> {
    let mut hasher = DigestHasher::default();
    let mut buffer = vec![0; READ_BYTES];
    let mut size = 0;
    loop {
        let length = file.read_at(&mut buffer, size)?;
        if length == 0 {
            break;
        }
        hasher.update(&buffer[..length]);
        size += length as u64;
    }
    file.rewind()?;
    let digest = hasher.finish();
    Ok(BlobRef { digest, size })
}
