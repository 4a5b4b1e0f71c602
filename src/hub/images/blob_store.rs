//! Where the hub keeps the blobs of images: in a folder, or in an S3-compatible bucket.
//!
//! A blob always arrives in the folder, which checks it. With a bucket it then moves there.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::buffered::BufWriter;
use object_store::path::Path as ObjectPath;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore};
use towline_artifacts::blobs::{
    BlobError, BlobFolder, FolderLimits, MAX_DOCUMENT_BYTES, describe_content, in_background,
};
use towline_model::{BlobRef, Digest};

use super::shared::SharedJobs;
use crate::error::FetchError;

type Result<T> = std::result::Result<T, FetchError>;

/// The folder within the data directory.
const DEFAULT_FOLDER: &str = "blobs";
/// The database is on the same disk as a rule, and images must not take its room.
const KEEP_FREE_BYTES: u64 = 256 << 20;
/// How much goes to or comes from the bucket in one request. S3 takes 10,000 parts for an object.
const BUCKET_PIECE_BYTES: u64 = 8 << 20;
const BUCKET_RETRY_TIME: Duration = Duration::from_secs(20);
/// How long a passed check holds, so that no site can keep the hub busy with checking.
const CHECK_LIFETIME: Duration = Duration::from_secs(60);
const MAX_UNPACKING_AT_ONCE: usize = 2;

/// The value of `--blob-store`.
#[derive(Debug, Clone)]
pub enum BlobLocation {
    Folder(PathBuf),
    Bucket { name: String, prefix: String },
}

/// The text is not a valid [`BlobLocation`].
#[derive(Debug, thiserror::Error)]
#[error("write a folder, or s3://BUCKET or s3://BUCKET/PREFIX; AWS_ENDPOINT_URL names the server")]
pub struct InvalidBlobLocation;

impl FromStr for BlobLocation {
    type Err = InvalidBlobLocation;

    fn from_str(text: &str) -> std::result::Result<Self, InvalidBlobLocation> {
        let Some((scheme, rest)) = text.split_once("://") else {
            return Ok(Self::Folder(text.into()));
        };
        let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if scheme != "s3" || name.is_empty() || rest.contains(['@', ':', '?']) {
            return Err(InvalidBlobLocation);
        }
        Ok(Self::Bucket {
            name: name.to_owned(),
            prefix: prefix.to_owned(),
        })
    }
}

struct Bucket {
    client: Arc<AmazonS3>,
    /// The common start of the blobs' keys.
    prefix: ObjectPath,
}

impl Bucket {
    /// Takes the server, the region and the login from AWS's usual environment variables.
    fn open(name: &str, prefix: &str) -> object_store::Result<Self> {
        let builder = AmazonS3Builder::from_env().with_bucket_name(name);
        let keys = [AmazonS3ConfigKey::Endpoint, AmazonS3ConfigKey::S3Endpoint];
        let mut endpoints = keys.iter().filter_map(|key| builder.get_config_value(key));
        let is_plain_http = endpoints.any(|url| url.starts_with("http://"));
        let retry = RetryConfig {
            retry_timeout: BUCKET_RETRY_TIME,
            ..RetryConfig::default()
        };
        let client = builder.with_allow_http(is_plain_http).with_retry(retry);
        Ok(Self {
            client: Arc::new(client.build()?),
            prefix: ObjectPath::from(format!("{prefix}/sha256")),
        })
    }

    fn key(&self, digest: Digest) -> ObjectPath {
        ObjectPath::from(format!("{}/{}", self.prefix, digest.hex()))
    }
}

/// The blob store.
pub struct BlobStore {
    /// With a bucket, this holds only what is on its way there.
    pub folder: BlobFolder,
    /// One of these is held while a layer is unpacked to check it.
    pub unpacking_slots: Semaphore,
    bucket: Option<Bucket>,
    /// For each blob, the lock on writing it, and when it was last found sound.
    locks: SharedJobs<Mutex<Option<Instant>>>,
}

impl BlobStore {
    /// Opens the store at `location`, or else in the data directory. It calls no server yet.
    pub fn open(location: Option<&BlobLocation>, data_dir: &Path) -> anyhow::Result<Self> {
        let mut root = data_dir.join(DEFAULT_FOLDER);
        let mut bucket = None;
        match location {
            Some(BlobLocation::Folder(folder)) => root.clone_from(folder),
            Some(BlobLocation::Bucket { name, prefix }) => {
                bucket = Some(Bucket::open(name, prefix).context("cannot use --blob-store")?);
            }
            None => {}
        }
        let limits = FolderLimits {
            keep_free_bytes: KEEP_FREE_BYTES,
            ..FolderLimits::default()
        };
        let folder = BlobFolder::open(&root, limits)
            .with_context(|| format!("cannot make the blob store {}", root.display()))?;
        Ok(Self {
            folder,
            unpacking_slots: Semaphore::new(MAX_UNPACKING_AT_ONCE),
            bucket,
            locks: SharedJobs::default(),
        })
    }

    /// Waits until nothing else in this process is storing or checking the blob.
    pub async fn lock(&self, digest: Digest) -> BlobLock {
        self.locks.get(digest).lock_owned().await
    }

    /// Returns whether the blob is there, with that size.
    pub async fn has(&self, blob: BlobRef) -> Result<bool> {
        Ok(self.size_of(blob.digest).await? == Some(blob.size))
    }

    /// Returns `None` unless the whole blob is there.
    pub async fn size_of(&self, digest: Digest) -> Result<Option<u64>> {
        let Some(bucket) = &self.bucket else {
            return Ok(self.folder.size_of(digest));
        };
        match bucket.client.head(&bucket.key(digest)).await {
            Ok(metadata) => Ok(Some(metadata.size)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Reads a piece that lies within the blob.
    pub async fn read(&self, digest: Digest, offset: u64, length: u64) -> Result<Bytes> {
        let Some(bucket) = &self.bucket else {
            return read_piece(self.folder.open_blob(digest)?, offset, length).await;
        };
        let key = bucket.key(digest);
        match bucket.client.get_range(&key, offset..offset + length).await {
            Err(object_store::Error::NotFound { .. }) => Err(FetchError::Missing(digest)),
            outcome => Ok(outcome?),
        }
    }

    /// Reads a manifest or a configuration. One that is damaged is deleted.
    pub async fn read_document(&self, digest: Digest) -> Result<Bytes> {
        if self.bucket.is_none() {
            return Ok(self.folder.read_document(digest)?);
        }
        let size = self.size_of(digest).await?;
        let size = size.ok_or(FetchError::Missing(digest))?;
        if size > MAX_DOCUMENT_BYTES {
            return Err(BlobError::DocumentTooLarge(digest).into());
        }
        let content = self.read(digest, 0, size).await?;
        if Digest::of(&content) != digest {
            self.remove(digest).await?;
            return Err(FetchError::Missing(digest));
        }
        Ok(content)
    }

    /// Stores a manifest.
    pub async fn write_document(&self, content: Bytes) -> Result<()> {
        match &self.bucket {
            Some(bucket) => {
                let key = bucket.key(Digest::of(&content));
                bucket.client.put(&key, content.into()).await?;
            }
            None => _ = self.folder.write_document(&content)?,
        }
        Ok(())
    }

    /// Opens a blob as a file, which from a bucket is a copy that nothing has checked.
    pub async fn open_file(&self, blob: BlobRef) -> Result<File> {
        if self.bucket.is_none() {
            return Ok(self.folder.open_blob(blob.digest)?);
        }
        let file = self.folder.scratch_file()?;
        for offset in (0..blob.size).step_by(BUCKET_PIECE_BYTES as usize) {
            let length = BUCKET_PIECE_BYTES.min(blob.size - offset);
            let piece = self.read(blob.digest, offset, length).await?;
            let handle = file.try_clone()?;
            in_background(move || Ok(handle.write_all_at(&piece, offset)?)).await?;
        }
        Ok(file)
    }

    /// Moves a blob that is whole in the folder to the bucket, if there is one.
    pub async fn publish(&self, blob: BlobRef) -> Result<()> {
        let Some(bucket) = &self.bucket else {
            return Ok(());
        };
        let file = self.folder.open_blob(blob.digest)?;
        let key = bucket.key(blob.digest);
        let capacity = BUCKET_PIECE_BYTES as usize;
        let writer = BufWriter::with_capacity(bucket.client.clone(), key, capacity);
        let mut writer = writer.with_max_concurrency(2);
        if let Err(error) = copy_to_bucket(&file, blob.size, &mut writer).await {
            // A bucket keeps the parts of an unfinished upload, and bills for them.
            _ = writer.abort().await;
            return Err(error);
        }
        let completed = tokio::io::AsyncWriteExt::shutdown(&mut writer).await;
        completed.map_err(|error| {
            tracing::error!("cannot use the bucket: {error}");
            FetchError::Bucket
        })?;
        Ok(self.folder.remove(blob.digest)?)
    }

    /// Returns whether a blob is there and matches its digest. One that does not is deleted.
    pub async fn verify(&self, digest: Digest) -> Result<bool> {
        let mut checked = self.lock(digest).await;
        if checked.is_some_and(|time| time.elapsed() < CHECK_LIFETIME) {
            return Ok(true);
        }
        let is_sound = self.verify_unlocked(digest).await?;
        *checked = is_sound.then(Instant::now);
        Ok(is_sound)
    }

    /// Like [`Self::verify`], for a caller that holds the blob's lock.
    pub async fn verify_unlocked(&self, digest: Digest) -> Result<bool> {
        let Some(size) = self.size_of(digest).await? else {
            return Ok(false);
        };
        let file = self.open_file(BlobRef { digest, size }).await?;
        if in_background(move || describe_content(&file)).await?.digest != digest {
            tracing::error!("the blob {digest} in the hub's store is damaged, and is deleted");
            self.remove(digest).await?;
            return Ok(false);
        }
        Ok(true)
    }

    /// Returns the blobs that were written before `cutoff`.
    pub async fn list_older_than(&self, cutoff: SystemTime) -> Result<Vec<Digest>> {
        let mut digests = Vec::new();
        let Some(bucket) = &self.bucket else {
            let mut entries = self.folder.list()?;
            entries.retain(|entry| !entry.is_partial && entry.modified < cutoff);
            return Ok(entries.iter().map(|entry| entry.blob.digest).collect());
        };
        let mut objects = bucket.client.list(Some(&bucket.prefix));
        while let Some(object) = objects.try_next().await? {
            if let Some(Ok(digest)) = object.location.filename().map(str::parse)
                && SystemTime::from(object.last_modified) < cutoff
            {
                digests.push(digest);
            }
        }
        Ok(digests)
    }

    /// Deletes the files in the folder that were left on their way into the store before `cutoff`.
    pub fn remove_abandoned(&self, cutoff: SystemTime) -> Result<()> {
        for entry in self.folder.list()? {
            if entry.is_partial && entry.modified < cutoff {
                self.folder.remove_entry(&entry)?;
            }
        }
        self.locks.forget_idle();
        Ok(())
    }

    /// Deletes a blob. It may be gone already.
    pub async fn remove(&self, digest: Digest) -> Result<()> {
        if let Some(bucket) = &self.bucket {
            bucket.client.delete(&bucket.key(digest)).await?;
        }
        Ok(self.folder.remove(digest)?)
    }
}

/// The lock on storing or checking one blob. It holds when the blob was last found sound.
pub type BlobLock = OwnedMutexGuard<Option<Instant>>;

async fn read_piece(file: File, offset: u64, length: u64) -> Result<Bytes> {
    let reading = in_background(move || {
        let mut piece = vec![0; length as usize];
        file.read_exact_at(&mut piece, offset)?;
        Ok(piece.into())
    });
    Ok(reading.await?)
}

async fn copy_to_bucket(file: &File, size: u64, writer: &mut BufWriter) -> Result<()> {
    for offset in (0..size).step_by(BUCKET_PIECE_BYTES as usize) {
        let length = BUCKET_PIECE_BYTES.min(size - offset);
        let piece = read_piece(file.try_clone()?, offset, length).await?;
        writer.put(piece).await?;
    }
    Ok(())
}
