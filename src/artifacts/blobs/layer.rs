//! Uncompresses layers within a limit, and makes a layer from a delta.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use flate2::bufread::MultiGzDecoder;
use towline_model::{BlobRef, Digest, DigestHasher, LayerDelta};

use super::error::BlobError;
use super::folder::BlobFolder;
use crate::delta::apply_delta;

/// Any layer may unpack to this much, since a small one may hold a large file of zeros.
const ALWAYS_ALLOWED_BYTES: u64 = 1 << 30;
/// Real layers shrink to between a half and a tenth.
const MAX_COMPRESSION_RATIO: u64 = 100;
const BUFFER_BYTES: usize = 128 << 10;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];

/// Writes the layer `digest`, which is in `file`, without its compression. Returns the digest and
/// the size of that. As in containerd, the first bytes tell the compression.
pub fn unpack_layer(
    digest: Digest,
    mut file: &File,
    output: &mut dyn Write,
) -> Result<BlobRef, BlobError> {
    let packed_size = file.metadata()?.len();
    let limit = ALWAYS_ALLOWED_BYTES.max(packed_size.saturating_mul(MAX_COMPRESSION_RATIO));
    file.rewind()?;
    let mut packed = BufReader::with_capacity(BUFFER_BYTES, file);
    let start = packed.fill_buf()?;
    let mut unpacked: Box<dyn Read> = if start.starts_with(GZIP_MAGIC) {
        Box::new(MultiGzDecoder::new(packed))
    } else if start.starts_with(ZSTD_MAGIC) {
        Box::new(zstd::Decoder::with_buffer(packed)?)
    } else {
        Box::new(packed)
    };

    let layer = digest;
    let mut hasher = DigestHasher::default();
    let mut buffer = vec![0; BUFFER_BYTES];
    let mut size = 0;
    loop {
        let read = unpacked.read(&mut buffer);
        let length = read.map_err(|cause| BlobError::CannotUnpack { layer, cause })?;
        if length == 0 {
            let digest = hasher.finish();
            return Ok(BlobRef { digest, size });
        }
        size += length as u64;
        if size > limit {
            return Err(BlobError::UnpacksTooLarge { layer, limit });
        }
        hasher.update(&buffer[..length]);
        output.write_all(&buffer[..length])?;
    }
}

/// Like [`unpack_layer`], into a scratch file of `folder`. It stops before the disk is too full.
pub fn unpack_to_file(
    folder: &BlobFolder,
    digest: Digest,
    packed: &File,
) -> Result<(File, BlobRef), BlobError> {
    folder.require_free_space(unpack_layer(digest, packed, &mut io::sink())?.size)?;
    let mut file = folder.scratch_file()?;
    let unpacked = unpack_layer(digest, packed, &mut file)?;
    Ok((file, unpacked))
}

impl BlobFolder {
    /// Stores the uncompressed layer that a delta gives. The folder must have the delta, and its
    /// base in either form. The delta stays, since two layers that changed alike have the same one.
    pub async fn apply_delta(&self, recipe: LayerDelta) -> Result<(), BlobError> {
        let outcome = self.make_layer(recipe).await;
        if outcome
            .as_ref()
            .is_err_and(|error| !error.is_lack_of_room())
        {
            // A damaged base must not be offered for the next delta.
            self.verify(recipe.base).await?;
            self.verify(recipe.unpacked_base).await?;
        }
        outcome
    }

    async fn make_layer(&self, recipe: LayerDelta) -> Result<(), BlobError> {
        let Some(partial) = self.begin(recipe.unpacked).await? else {
            return Ok(());
        };
        let folder = self.clone();
        let write = move |output: &File| {
            let base = folder.open_unpacked_base(&recipe)?;
            let mut delta = BufReader::new(folder.open_blob(recipe.delta.digest)?);
            let mut output = BufWriter::with_capacity(BUFFER_BYTES, output);
            apply_delta(&base, &mut delta, &mut output, recipe.unpacked.size)?;
            Ok(output.flush()?)
        };
        partial.fill(write).await
    }

    fn open_unpacked_base(&self, recipe: &LayerDelta) -> Result<File, BlobError> {
        if self.has(recipe.unpacked_base) {
            return self.open_blob(recipe.unpacked_base);
        }
        let (file, _) = unpack_to_file(self, recipe.base, &self.open_blob(recipe.base)?)?;
        Ok(file)
    }
}
