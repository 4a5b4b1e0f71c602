//! Finds where a configuration or a layer is, and streams it into a bundle.

use towline_model::Digest;
use url::Url;

use crate::images::error::ImageError;
use crate::registry::{Descriptor, RegistryClient};

const MAX_URLS_PER_LAYER: usize = 5;

/// A blob that has not been downloaded yet.
#[derive(Clone)]
pub(super) struct RemoteBlob {
    pub size: u64,
    /// The client for a repository whose image has the blob.
    client: RegistryClient,
    /// Where the blob is, if it is not in that repository.
    foreign_url: Option<Url>,
    /// The name of that image at its source.
    image: String,
}

impl RemoteBlob {
    /// Returns `None` for a foreign layer that cannot be carried.
    ///
    /// A mirror may hold a copy of such a layer. Otherwise it is fetched from one of its URLs, as a
    /// runtime would do, unless its licence forbids passing it on.
    pub async fn locate(client: &RegistryClient, image: &str, blob: &Descriptor) -> Option<Self> {
        let mut remote = Self {
            size: blob.size,
            client: client.clone(),
            foreign_url: None,
            image: image.to_owned(),
        };
        if !blob.is_foreign() || client.has_blob(&blob.digest).await.unwrap_or(false) {
            return Some(remote);
        }
        if blob.is_non_distributable() {
            return None;
        }

        for url in blob.urls().iter().take(MAX_URLS_PER_LAYER) {
            if let Ok(url) = Url::parse(url)
                && matches!(url.scheme(), "http" | "https")
                && client.serves(url.clone()).await.unwrap_or(false)
            {
                remote.foreign_url = Some(url);
                return Some(remote);
            }
        }
        None
    }

    /// Gives `write` the whole blob in pieces. The caller checks its digest.
    pub async fn download(
        &self,
        digest: Digest,
        mut write: impl FnMut(&[u8]) -> std::io::Result<()>,
    ) -> Result<(), ImageError> {
        let mut download = match &self.foreign_url {
            Some(url) => self.client.download_url(url.clone(), self.size),
            None => self.client.download_blob(&digest.into(), self.size),
        };
        let failed = |error: crate::registry::Error| ImageError::PullBlob {
            blob: digest,
            image: self.image.clone(),
            source: error.into(),
        };
        while let Some(piece) = download.next_piece().await.map_err(failed)? {
            write(&piece)?;
        }
        Ok(())
    }
}
