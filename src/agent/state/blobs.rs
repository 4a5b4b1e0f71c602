//! Charts and assignments, stored in the cluster by digest, in chunks that fit a Secret.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use towline_model::{ChartRef, Digest};

use crate::release::{Result, StateKind, StateStore, Stored};

pub const CHUNK_BYTES: usize = 512 << 10;
const DIGEST_LABEL: &str = "towline.dev/digest";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    pub digest: Digest,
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
    pub fn chunk_names(self) -> impl Iterator<Item = String> {
        (0..self.size.div_ceil(CHUNK_BYTES)).map(move |index| chunk_name(self.digest, index))
    }
}

pub struct Blobs(StateStore);

fn chunk_name(digest: Digest, index: usize) -> String {
    format!("towline.chunk.{}.{index}", digest.short())
}

impl Blobs {
    pub fn new(store: StateStore) -> Self {
        Self(store)
    }

    /// The start of a blob, as far as it is stored. The caller checks the digest.
    pub async fn read(&self, Blob { digest, size }: Blob) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for index in 0..size.div_ceil(CHUNK_BYTES) {
            let Some((_, chunk)) = self.0.read_bytes(&chunk_name(digest, index)).await? else {
                break;
            };
            bytes.extend(chunk);
        }
        Ok(bytes)
    }

    /// What there is of one that is damaged or incomplete is dropped, so that it can be written afresh.
    pub async fn read_whole(&self, blob: Blob) -> Result<Option<Vec<u8>>> {
        let bytes = self.read(blob).await?;
        if Digest::of(&bytes) == blob.digest {
            Ok(Some(bytes))
        } else {
            self.discard(blob.digest).await.map(|()| None)
        }
    }

    /// Chunks are written in order, so the last one vouches for the rest.
    pub async fn is_complete(&self, Blob { digest, size }: Blob) -> Result<bool> {
        Ok(self
            .0
            .read_bytes(&chunk_name(digest, size.saturating_sub(1) / CHUNK_BYTES))
            .await?
            .is_some())
    }

    pub async fn write_chunk(&self, digest: Digest, index: usize, chunk: &[u8]) -> Result<()> {
        let mut stored = Stored::named(chunk_name(digest, index));
        stored.set_label(DIGEST_LABEL, digest.short());
        match self
            .0
            .write_bytes(StateKind::Chunk, &mut stored, chunk.to_vec())
            .await
        {
            // The name says what it holds.
            Err(error) if error.is_conflict() => Ok(()),
            other => other,
        }
    }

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

    pub async fn discard(&self, digest: Digest) -> Result<()> {
        self.delete_where(|label| label == digest.short()).await
    }

    pub async fn keep_only(&self, digests: impl Iterator<Item = Digest>) -> Result<()> {
        let wanted: BTreeSet<_> = digests.map(|digest| digest.short()).collect();
        self.delete_where(|label| !wanted.contains(label)).await
    }

    async fn delete_where(&self, unwanted: impl Fn(&str) -> bool) -> Result<()> {
        let mut chunks = self.0.list(StateKind::Chunk).await?;
        // The last one goes first, since it vouches for the rest.
        chunks.sort_by_key(|stored| std::cmp::Reverse((stored.name.len(), stored.name.clone())));
        for stored in chunks {
            if unwanted(stored.label(DIGEST_LABEL)) {
                self.0.delete(&stored).await?;
            }
        }
        Ok(())
    }
}
