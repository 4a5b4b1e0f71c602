//! Stores charts and assignments in the cluster by digest, in chunks that fit a Secret.
//!
//! Chunks are written first to last and deleted last to first. So if the last chunk of a blob
//! exists, the others do too, wherever a write or a delete was interrupted.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use towline_model::{ChartRef, Digest};

use super::previewed::{PreviewedChunk, charts_to_keep};
use crate::release::{Result, SecretMetadata, StateKind, StateStore};

/// The size of each chunk but the last.
pub const CHUNK_BYTES: usize = 512 << 10;
/// The label that holds the short digest of the blob that a chunk belongs to.
const DIGEST_LABEL: &str = "towline.dev/digest";
/// The label that marks the chunks of a chart which came with a preview. It holds the chart's size.
const PREVIEWED_LABEL: &str = "towline.dev/previewed";

/// Identifies a blob.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    pub digest: Digest,
    /// The length in bytes.
    pub size: usize,
}

impl From<&ChartRef> for Blob {
    fn from(chart: &ChartRef) -> Self {
        Self {
            digest: chart.digest,
            size: chart.size as usize,
        }
    }
}

impl Blob {
    /// Returns the names of the Secrets that hold the blob, in order.
    pub fn chunk_names(self) -> impl Iterator<Item = String> {
        let count = self.size.div_ceil(CHUNK_BYTES);
        (0..count).map(move |index| chunk_name(self.digest, index))
    }
}

fn chunk_name(digest: Digest, index: usize) -> String {
    format!("towline.chunk.{}.{index}", digest.short_hex())
}

/// The blobs in the agent's namespace.
pub struct BlobStore {
    store: StateStore,
}

impl BlobStore {
    /// Opens the blobs in `store`. This makes no call.
    pub fn new(store: StateStore) -> Self {
        Self { store }
    }

    /// Reads a blob up to its first missing chunk. The caller has to check the digest.
    pub async fn read(&self, blob: Blob) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for name in blob.chunk_names() {
            let Some((_, chunk)) = self.store.read_bytes(&name).await? else {
                break;
            };
            bytes.extend(chunk);
        }
        Ok(bytes)
    }

    /// Reads a blob and checks its digest. If it is incomplete or damaged, this deletes its chunks,
    /// so that it can be written afresh, and returns `None`.
    pub async fn read_verified(&self, blob: Blob) -> Result<Option<Vec<u8>>> {
        let bytes = self.read(blob).await?;
        if Digest::of(&bytes) == blob.digest {
            return Ok(Some(bytes));
        }
        self.delete(blob.digest).await?;
        Ok(None)
    }

    /// Returns whether the blob was written to its end. It reads only the last chunk.
    pub async fn is_complete(&self, blob: Blob) -> Result<bool> {
        let last_index = blob.size.saturating_sub(1) / CHUNK_BYTES;
        let last_name = chunk_name(blob.digest, last_index);
        Ok(self.store.read_bytes(&last_name).await?.is_some())
    }

    /// Stores `bytes` as a blob.
    pub async fn write(&self, bytes: &[u8]) -> Result<Blob> {
        let digest = Digest::of(bytes);
        for (index, chunk) in bytes.chunks(CHUNK_BYTES).enumerate() {
            self.write_chunk(digest, index, chunk).await?;
        }
        Ok(Blob {
            digest,
            size: bytes.len(),
        })
    }

    /// Stores a chart that came with a preview, and first deletes older ones to make room. The
    /// charts in `used` belong to the assignment, and neither count nor go.
    pub async fn write_previewed(
        &self,
        chart: &ChartRef,
        archive: &[u8],
        used: Vec<Digest>,
    ) -> Result<()> {
        let mut chunks = self.chunks_except(used.into_iter()).await?;
        // Any other blob may be part of a bundle that is being imported.
        chunks.retain(|chunk| as_previewed(chunk).is_some());
        self.delete_unless_previewed(chunks, Some(archive.len()))
            .await?;

        for (index, chunk) in archive.chunks(CHUNK_BYTES).enumerate() {
            let mut secret = chunk_secret(chart.digest, index);
            secret.set_label(PREVIEWED_LABEL, archive.len());
            self.create_chunk(secret, chunk).await?;
        }
        Ok(())
    }

    /// Stores one chunk of the blob with this digest. The earlier chunks must be stored already.
    pub async fn write_chunk(&self, digest: Digest, index: usize, chunk: &[u8]) -> Result<()> {
        self.create_chunk(chunk_secret(digest, index), chunk).await
    }

    async fn create_chunk(&self, mut secret: SecretMetadata, chunk: &[u8]) -> Result<()> {
        let writing = self
            .store
            .write_bytes(StateKind::Chunk, &mut secret, chunk.to_vec());
        match writing.await {
            // The chunk exists, and its name says that it has the same content.
            Err(error) if error.is_conflict() => Ok(()),
            other => other,
        }
    }

    /// Deletes the blob with this digest.
    pub async fn delete(&self, digest: Digest) -> Result<()> {
        let mut chunks = self.store.list(StateKind::Chunk).await?;
        chunks.retain(|chunk| chunk.label(DIGEST_LABEL) == digest.short_hex());
        self.delete_chunks(chunks.iter().collect()).await
    }

    /// Deletes every blob but those with these digests, and the charts of recent previews.
    pub async fn keep_only(&self, digests: impl Iterator<Item = Digest>) -> Result<()> {
        let unused = self.chunks_except(digests).await?;
        self.delete_unless_previewed(unused, None).await
    }

    /// Lists the chunks of all blobs but those with these digests.
    async fn chunks_except(
        &self,
        digests: impl Iterator<Item = Digest>,
    ) -> Result<Vec<SecretMetadata>> {
        let excepted: BTreeSet<_> = digests.map(|digest| digest.short_hex()).collect();
        let mut chunks = self.store.list(StateKind::Chunk).await?;
        chunks.retain(|chunk| !excepted.contains(chunk.label(DIGEST_LABEL)));
        Ok(chunks)
    }

    /// Deletes `chunks`, except those that [`charts_to_keep`] keeps.
    async fn delete_unless_previewed(
        &self,
        chunks: Vec<SecretMetadata>,
        incoming_bytes: Option<usize>,
    ) -> Result<()> {
        let previewed = chunks.iter().filter_map(as_previewed).collect();
        let kept = charts_to_keep(previewed, incoming_bytes, Timestamp::now());
        let unwanted = chunks
            .iter()
            .filter(|chunk| !kept.contains(chunk.label(DIGEST_LABEL)))
            .collect();
        self.delete_chunks(unwanted).await
    }

    async fn delete_chunks(&self, mut chunks: Vec<&SecretMetadata>) -> Result<()> {
        // The highest index comes first. The length puts chunk 10 before chunk 9.
        chunks.sort_by_key(|chunk| Reverse((chunk.name.len(), chunk.name.clone())));
        for chunk in chunks {
            self.store.delete(chunk).await?;
        }
        Ok(())
    }
}

fn chunk_secret(digest: Digest, index: usize) -> SecretMetadata {
    let mut secret = SecretMetadata::named(chunk_name(digest, index));
    secret.set_label(DIGEST_LABEL, digest.short_hex());
    secret
}

/// Returns `None` unless the chunk came with a preview.
fn as_previewed(chunk: &SecretMetadata) -> Option<PreviewedChunk<'_>> {
    Some(PreviewedChunk {
        digest: chunk.label(DIGEST_LABEL),
        chart_bytes: chunk.label(PREVIEWED_LABEL).parse().ok()?,
        stored_at: chunk.created()?,
    })
}
