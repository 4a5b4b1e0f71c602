//! A folder of blobs. A file gets its place in `sha256/` only once it is whole, matches its digest
//! and is on the disk. Two processes may use one folder at the same time.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use towline_model::{BlobRef, Digest};

use super::error::BlobError;
use super::in_background;
use super::partial::{PartialBlob, describe_content};

/// The limit on a manifest or a configuration, which are read into memory.
pub const MAX_DOCUMENT_BYTES: u64 = 4 << 20;

const WHOLE_FOLDER: &str = "sha256";
/// A file here is named `HEX.SIZE`, so that a listing shows how much room it will take.
const PARTIAL_FOLDER: &str = "partial";
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// How far a folder may grow.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FolderLimits {
    /// `None` sets no limit.
    pub max_bytes: Option<u64>,
    /// How much of the disk has to stay free. The larger of these two counts.
    pub keep_free_percent: u8,
    pub keep_free_bytes: u64,
}

/// A handle to the folder.
#[derive(Clone)]
pub struct BlobFolder {
    root: Arc<Path>,
    limits: FolderLimits,
}

/// One file of the folder.
#[derive(Debug, Clone, Copy)]
pub struct FolderEntry {
    /// For a partial file, this has the size that it will have.
    pub blob: BlobRef,
    pub is_partial: bool,
    pub stored_bytes: u64,
    pub modified: SystemTime,
}

impl BlobFolder {
    /// Creates the folder if need be.
    pub fn open(root: &Path, limits: FolderLimits) -> io::Result<Self> {
        let folder = Self {
            root: root.into(),
            limits,
        };
        folder.create_folders()?;
        Ok(folder)
    }

    /// This is repeated before each use, since people empty a full disk by hand. Only the owner can
    /// read the folders, as images may be private.
    fn create_folders(&self) -> io::Result<()> {
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(0o700);
        builder.create(self.root.join(WHOLE_FOLDER))?;
        builder.create(self.root.join(PARTIAL_FOLDER))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    fn whole_path(&self, digest: Digest) -> PathBuf {
        self.root.join(WHOLE_FOLDER).join(digest.hex())
    }

    fn partial_path(&self, blob: BlobRef) -> PathBuf {
        let name = format!("{}.{}", blob.digest.hex(), blob.size);
        self.root.join(PARTIAL_FOLDER).join(name)
    }

    /// Returns `None` unless the whole blob is there.
    pub fn size_of(&self, digest: Digest) -> Option<u64> {
        Some(fs::metadata(self.whole_path(digest)).ok()?.len())
    }

    pub fn has(&self, digest: Digest) -> bool {
        self.size_of(digest).is_some()
    }

    /// Returns how many of the blob's bytes have arrived.
    pub fn stored_bytes(&self, blob: BlobRef) -> u64 {
        let partial_size = || Some(fs::metadata(self.partial_path(blob)).ok()?.len());
        self.size_of(blob.digest).or_else(partial_size).unwrap_or(0)
    }

    /// Opens a whole blob.
    pub fn open_blob(&self, digest: Digest) -> Result<File, BlobError> {
        File::open(self.whole_path(digest)).map_err(|error| match error.kind() {
            ErrorKind::NotFound => BlobError::Missing(digest),
            _ => error.into(),
        })
    }

    /// Opens what has arrived of a blob that is not whole yet. Nothing has checked those bytes.
    pub fn open_partial(&self, blob: BlobRef) -> Option<File> {
        File::open(self.partial_path(blob)).ok()
    }

    /// Reads a manifest or a configuration. One that is damaged is deleted.
    pub fn read_document(&self, digest: Digest) -> Result<Bytes, BlobError> {
        let mut content = Vec::new();
        let file = self.open_blob(digest)?;
        file.take(MAX_DOCUMENT_BYTES + 1)
            .read_to_end(&mut content)?;
        if content.len() as u64 > MAX_DOCUMENT_BYTES {
            return Err(BlobError::DocumentTooLarge(digest));
        }
        if Digest::of(&content) != digest {
            self.remove(digest)?;
            return Err(BlobError::Missing(digest));
        }
        Ok(content.into())
    }

    /// Stores a small blob. It does not count against the limits, so that a full store can still
    /// serve what it has.
    pub fn write_document(&self, content: &[u8]) -> Result<BlobRef, BlobError> {
        let blob = BlobRef::of(content);
        if !self.has(blob.digest) {
            self.replace_file(&self.whole_path(blob.digest), content)?;
        }
        Ok(blob)
    }

    /// Gives a file in or below the root this content, in one step.
    pub fn replace_file(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        self.create_folders()?;
        let mut file = tempfile::NamedTempFile::new_in(&self.root)?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    }

    /// Returns whether a blob is there and matches its digest. One that does not is deleted.
    pub async fn verify(&self, digest: Digest) -> Result<bool, BlobError> {
        let file = match self.open_blob(digest) {
            Err(BlobError::Missing(_)) => return Ok(false),
            opened => opened?,
        };
        let is_sound = in_background(move || describe_content(&file)).await?.digest == digest;
        if !is_sound {
            self.remove(digest)?;
        }
        Ok(is_sound)
    }

    /// Begins or resumes a blob, after any other writer of it. Returns `None` if it is whole.
    pub async fn begin(&self, blob: BlobRef) -> Result<Option<PartialBlob>, BlobError> {
        let path = self.partial_path(blob);
        loop {
            if self.has(blob.digest) {
                return Ok(None);
            }
            if !path.exists() {
                self.require_room(&[blob])?;
            }
            match PartialBlob::lock(blob, &path, self.whole_path(blob.digest))? {
                Some(partial) if self.has(blob.digest) => partial.discard()?,
                Some(partial) => return Ok(Some(partial)),
                None => tokio::time::sleep(LOCK_POLL_INTERVAL).await,
            }
        }
    }

    /// Adds one piece of an upload, and returns how many bytes the folder then has. A piece that
    /// does not start there is ignored, so an empty one only asks.
    pub async fn receive(&self, blob: BlobRef, offset: u64, data: Bytes) -> Result<u64, BlobError> {
        let Some(mut partial) = self.begin(blob).await? else {
            return Ok(blob.size);
        };
        if offset == partial.offset() {
            partial.append(data).await?;
        }
        let stored = partial.offset();
        if stored == blob.size {
            partial.finish().await?;
        }
        Ok(stored)
    }

    /// Fails unless all of `blobs` would fit, beside the partial files once those are whole.
    pub fn require_room(&self, blobs: &[BlobRef]) -> Result<(), BlobError> {
        let is_new =
            |blob: &&BlobRef| !self.has(blob.digest) && !self.partial_path(**blob).exists();
        let sizes = blobs.iter().filter(is_new).map(|blob| blob.size);
        let needed = sizes.fold(0, u64::saturating_add);
        if needed == 0 {
            return Ok(());
        }

        let mut entries = self.list_folder(PARTIAL_FOLDER)?;
        if self.limits.max_bytes.is_some() {
            entries.extend(self.list_folder(WHOLE_FOLDER)?);
        }
        let sizes = entries.iter().map(|entry| entry.blob.size);
        let used = sizes.fold(0, u64::saturating_add);
        if let Some(limit) = self.limits.max_bytes
            && used.saturating_add(needed) > limit
        {
            return Err(BlobError::OverLimit {
                used,
                needed,
                limit,
            });
        }
        let on_disk: u64 = entries.iter().map(|entry| entry.stored_bytes).sum();
        self.require_free_space(needed.saturating_add(used.saturating_sub(on_disk)))
    }

    /// Fails unless the disk can take `needed` bytes, and keep its reserve.
    pub(super) fn require_free_space(&self, needed: u64) -> Result<(), BlobError> {
        let disk = rustix::fs::statvfs(&*self.root).map_err(io::Error::from)?;
        let free = disk.f_bavail * disk.f_frsize;
        let taken = disk.f_blocks.saturating_sub(disk.f_bfree) * disk.f_frsize;
        let share = (free + taken) / 100 * u64::from(self.limits.keep_free_percent);
        let reserve = share.max(self.limits.keep_free_bytes);
        if needed.saturating_add(reserve) > free {
            return Err(BlobError::TooLittleSpace {
                needed,
                free,
                reserve,
            });
        }
        Ok(())
    }

    /// Makes a file that has no name, and so is gone when it is closed or the process is killed.
    pub fn scratch_file(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.root)
    }

    /// Lists the whole and the partial files.
    pub fn list(&self) -> io::Result<Vec<FolderEntry>> {
        Ok([
            self.list_folder(WHOLE_FOLDER)?,
            self.list_folder(PARTIAL_FOLDER)?,
        ]
        .concat())
    }

    fn list_folder(&self, name: &str) -> io::Result<Vec<FolderEntry>> {
        self.create_folders()?;
        let mut entries = Vec::new();
        for file in fs::read_dir(self.root.join(name))? {
            entries.extend(describe_file(&file?));
        }
        Ok(entries)
    }

    /// Deletes a whole blob. It may be gone already.
    pub fn remove(&self, digest: Digest) -> io::Result<()> {
        match fs::remove_file(self.whole_path(digest)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    /// Deletes a listed file, unless someone is writing to it.
    pub fn remove_entry(&self, entry: &FolderEntry) -> Result<(), BlobError> {
        let blob = entry.blob;
        if !entry.is_partial {
            return Ok(self.remove(blob.digest)?);
        }
        let path = self.partial_path(blob);
        match PartialBlob::lock(blob, &path, self.whole_path(blob.digest))? {
            Some(partial) => partial.discard(),
            None => Ok(()),
        }
    }
}

/// Returns `None` for a file that is not a blob, or that has just been deleted.
fn describe_file(file: &fs::DirEntry) -> Option<FolderEntry> {
    let name = file.file_name().into_string().ok()?;
    let metadata = file.metadata().ok()?;
    let (hex, final_size) = match name.split_once('.') {
        Some((hex, size)) => (hex, Some(size.parse().ok()?)),
        None => (name.as_str(), None),
    };
    Some(FolderEntry {
        blob: BlobRef {
            digest: hex.parse().ok()?,
            size: final_size.unwrap_or(metadata.len()),
        },
        is_partial: final_size.is_some(),
        stored_bytes: metadata.len(),
        modified: metadata.modified().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder_of(max_bytes: u64) -> (tempfile::TempDir, BlobFolder) {
        let root = tempfile::tempdir().unwrap();
        let limits = FolderLimits {
            max_bytes: Some(max_bytes),
            ..FolderLimits::default()
        };
        let folder = BlobFolder::open(root.path(), limits).unwrap();
        (root, folder)
    }

    #[tokio::test]
    async fn a_blob_is_readable_only_once_it_is_whole_and_sound() {
        let (_root, folder) = folder_of(100);
        let blob = BlobRef::of(b"abcdef");
        let send =
            async |offset, data: &'static str| folder.receive(blob, offset, data.into()).await;

        assert_eq!(send(0, "abc").await.unwrap(), 3);
        assert_eq!(send(0, "abc").await.unwrap(), 3, "a repeated piece");
        assert!(!folder.has(blob.digest));
        assert!(matches!(
            send(3, "xyz").await,
            Err(BlobError::WrongDigest(_))
        ));
        assert_eq!(folder.stored_bytes(blob), 0);
        assert!(matches!(
            send(0, "abcdefg").await,
            Err(BlobError::WrongDigest(_))
        ));

        assert_eq!(send(0, "abcdef").await.unwrap(), 6);
        assert_eq!(folder.read_document(blob.digest).unwrap(), "abcdef");

        fs::write(folder.whole_path(blob.digest), "rotten").unwrap();
        assert!(!folder.verify(blob.digest).await.unwrap());
        assert!(!folder.has(blob.digest));
    }

    #[tokio::test]
    async fn a_partial_file_counts_with_its_final_size_and_stays_while_it_is_written() {
        let (_root, folder) = folder_of(10);
        let second = BlobRef::of(b"ghijkl");
        let writer = folder.begin(BlobRef::of(b"abcdef")).await.unwrap();
        let entry = folder.list().unwrap()[0];

        folder.remove_entry(&entry).unwrap();
        let refusal = folder.begin(second).await.err().unwrap();
        assert!(matches!(refusal, BlobError::OverLimit { used: 6, .. }));

        drop(writer);
        folder.remove_entry(&entry).unwrap();
        assert!(folder.begin(second).await.unwrap().is_some());
    }
}
