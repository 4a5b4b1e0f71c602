//! Downloads charts from classic HTTP repositories, whose `index.yaml` points to the archives.
//!
//! `client` makes the requests, `index` parses the index, and `index_cache` lets fetches share it.

mod client;
mod index;
mod index_cache;

use super::archive::{PublishedArchive, verify_digest};
use super::error::Error;
use super::mirror::{self, ChartMirror};
use super::registry;
use super::request::ChartFetch;
use client::RepositoryClient;
use index::IndexEntry;
pub use index_cache::IndexCache;

/// Downloads a chart from the repository at `location`, to which mirrors have been applied. Returns
/// `None` if the request resolves to a version that the caller already has.
pub async fn download(
    location: &str,
    mirrors: &[ChartMirror],
    indexes: &IndexCache,
    fetch: &ChartFetch<'_>,
) -> Result<Option<PublishedArchive>, Error> {
    let client = RepositoryClient::new(location, fetch)?;
    let entry = indexes.resolve(&client, fetch).await?;
    if fetch.stored_versions.contains(&entry.version) {
        return Ok(None);
    }

    match download_entry(&client, mirrors, &entry, fetch).await {
        Ok(bytes) => Ok(Some(PublishedArchive {
            version: entry.version,
            bytes,
        })),
        Err(error) => {
            // The entry may be wrong, and the index may have been corrected since.
            indexes.forget(fetch).await;
            Err(error)
        }
    }
}

async fn download_entry(
    client: &RepositoryClient,
    mirrors: &[ChartMirror],
    entry: &IndexEntry,
    fetch: &ChartFetch<'_>,
) -> Result<Vec<u8>, Error> {
    // A mirror's copy of an index still points at the original repository's archives.
    let url = client.resolve(&mirror::apply(mirrors, &entry.url))?;

    if url.scheme() == "oci" {
        // The index then lists the digest of the manifest and not of the archive, so the
        // registry's own digests are checked instead.
        let reference = url.as_str().trim_start_matches("oci://");
        let authentication = client.authentication_at_registry(&url);
        return registry::download_reference(reference, &entry.version, authentication, fetch)
            .await;
    }

    let archive = client.download_archive(url).await?;
    if let Some(digest) = &entry.digest {
        verify_digest(&archive, digest.parse().map_err(Error::InvalidDigest)?)?;
    }
    Ok(archive)
}
