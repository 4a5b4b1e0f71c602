//! Deletes the blobs that no image of the catalog has.

use std::collections::HashSet;
use std::time::Duration;

use towline_artifacts::blobs::{BlobError, BlobFolder, FolderEntry};
use towline_model::Digest;

use super::twin::twin_documents;
use crate::images::catalog::ImageCatalog;
use crate::images::content::read_platforms;

/// How long a file stays that the catalog has never named. It may be a delta, or part of an import.
const STRAY_LIFETIME: Duration = Duration::from_secs(86_400);
/// The same, if the store is full.
const STRAY_LIFETIME_WHEN_FULL: Duration = Duration::from_secs(600);

/// Remembers what the catalog named last time, since that can go as soon as it no longer does.
#[derive(Default)]
pub struct Sweeper {
    used: HashSet<Digest>,
}

impl Sweeper {
    pub async fn sweep(
        &mut self,
        folder: &BlobFolder,
        catalog: &ImageCatalog,
    ) -> Result<(), BlobError> {
        let used = used_blobs(folder, catalog).await;
        for entry in folder.list()? {
            let digest = entry.blob.digest;
            let is_expired = self.used.contains(&digest) || is_older(&entry, STRAY_LIFETIME);
            // A delta is in no manifest, and a slow download may pause for days.
            let may_be_incoming = !self.used.contains(&digest) && !catalog.incoming.is_empty();
            if is_expired && !may_be_incoming && !used.contains(&digest) {
                folder.remove_entry(&entry)?;
            }
        }
        self.used = used;
        Ok(())
    }
}

/// Deletes the files that the catalog does not name, unless they have only just been written.
pub async fn make_room(folder: &BlobFolder, catalog: &ImageCatalog) -> Result<(), BlobError> {
    let used = used_blobs(folder, catalog).await;
    for entry in folder.list()? {
        if !used.contains(&entry.blob.digest) && is_older(&entry, STRAY_LIFETIME_WHEN_FULL) {
            folder.remove_entry(&entry)?;
        }
    }
    Ok(())
}

fn is_older(entry: &FolderEntry, age: Duration) -> bool {
    entry.modified.elapsed().is_ok_and(|elapsed| elapsed > age)
}

async fn used_blobs(folder: &BlobFolder, catalog: &ImageCatalog) -> HashSet<Digest> {
    let incoming = catalog.incoming.iter().flat_map(|list| &list.images);
    let mut used = HashSet::new();
    for image in catalog.served_images().chain(incoming) {
        used.extend(image.manifests.iter().map(|blob| blob.digest));
        let platforms = read_platforms(folder, image).await.unwrap_or_default();
        for platform in &platforms {
            used.insert(platform.config.digest);
            used.extend(platform.layers.iter().flat_map(|layer| layer.digests()));
        }
        let twin = twin_documents(folder, image, &platforms).unwrap_or_default();
        used.extend(twin.iter().map(|document| Digest::of(document)));
    }
    used
}
