//! Keeps large content in files that are named by their digests.
//!
//! `folder` is the store of a site's node, and of a hub that has no bucket. A blob enters it as a
//! `partial` file, which can be resumed. `layer` uncompresses layers, and applies deltas to them.

mod error;
mod folder;
mod layer;
mod partial;

pub use error::BlobError;
pub use folder::{BlobFolder, FolderEntry, FolderLimits, MAX_DOCUMENT_BYTES};
pub use layer::{unpack_layer, unpack_to_file};
pub use partial::{PartialBlob, describe_content};

/// Runs work that blocks, such as hashing a file, without holding up the runtime.
pub async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, BlobError> + Send + 'static,
) -> Result<T, BlobError> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(std::io::Error::other)?
}
