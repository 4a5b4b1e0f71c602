//! Gets the images that the hub offers a cluster, just as the cluster's agent would over its link.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::Mutex;
use towline_link::bundle::{BundlePart, blob_path, delta_path};
use towline_link::client::HubClient;
use towline_link::wire::MAX_BLOB_PIECE_BYTES;
use towline_link::wire::v1::{ListImages, PullImagesRequest};
use towline_model::{
    BlobRef, ClusterName, Digest, Image, ImageManifest, LayerDelta, PinnedImage, Platform, Release,
    ReleaseImages, SiteArtifacts,
};

use super::cache::BlobCache;
use crate::Progress;
use crate::blobs::{BlobError, MAX_DOCUMENT_BYTES};
use crate::stored::{
    ImageTransfer, LackingLayers, ListOutcome, TransferError, parse_manifest, platform_images,
};

type Result<T> = std::result::Result<T, TransferError>;

/// What the hub has given for one bundle. All its `parts` are in the cache.
#[derive(Default)]
pub struct HubImages {
    pub releases: Vec<ReleaseImages>,
    /// The same images, as the bundle's list of contents has them.
    pub images: Vec<Image>,
    pub deltas: Vec<LayerDelta>,
    /// The parts by their paths.
    pub parts: BTreeMap<String, BundlePart>,
    /// The names that the hub has looked up, and found to be nothing that the site needs.
    pub dismissed: BTreeSet<String>,
    /// By release, the containers' images that the hub does not offer, unless their names are secret.
    pub uncovered: BTreeMap<String, Vec<String>>,
}

/// Asks the hub on behalf of one cluster.
pub struct HubPuller<'a> {
    pub client: &'a mut HubClient,
    pub cache: &'a mut BlobCache,
    pub cluster: &'a ClusterName,
    pub platforms: &'a [Platform],
    pub excluded: &'a [String],
    /// What the bundle may leave out.
    pub at_site: &'a SiteArtifacts,
    pub progress: &'a dyn Progress,
}

impl HubPuller<'_> {
    /// Adds the images of one release to `pulled`. If the hub cannot render the release, it returns
    /// the cause, which may quote the release's secrets.
    pub async fn pull(
        &mut self,
        release: &Release,
        pulled: &mut HubImages,
    ) -> Result<Option<String>> {
        let mut transfer = self.open(release).await?;
        let has_announced = std::sync::Once::new();
        let note = format!("waiting for the hub to fetch the images of {}", release.key);
        let announce = |_| has_announced.call_once(|| self.progress.note(&note));
        let list = match transfer.list(announce).await? {
            ListOutcome::Listed(list) => list,
            ListOutcome::Unrendered(cause) => return Ok(Some(cause)),
        };
        pulled.dismissed.extend(list.dismissed);
        if !list.uncovered.is_empty() {
            pulled
                .uncovered
                .insert(release.key.to_string(), list.uncovered);
        }
        for warning in &list.warnings {
            self.progress.warn(&format!("{}: {warning}", release.key));
        }

        let held = self.held_blobs();
        let store = self.at_site.store.as_ref();
        let reader = Mutex::new(CachingReader {
            transfer,
            cache: self.cache,
        });
        let mut lacking = LackingLayers::default();
        let mut parts = Vec::new();
        for pinned in &list.images {
            let read = async |blob| reader.lock().await.document(blob).await;
            let platforms = platform_images(pinned, &read).await?;
            let mut image = describe(pinned, &read).await?;
            let layers = platforms.iter().flat_map(|platform| &platform.layers);
            let configs = platforms.iter().map(|platform| platform.config);
            let blobs = layers
                .clone()
                .map(|layer| layer.blob)
                .chain(configs.clone());
            image.blobs = Vec::from_iter(blobs.map(|blob| blob.digest).collect::<BTreeSet<_>>());

            parts.extend(pinned.manifests.iter().copied());
            if store.is_some() || !self.at_site.images.contains(&image) {
                parts.extend(configs.filter(|config| !held.contains(&config.digest)));
                let takes_unpacked =
                    store.is_some_and(|one| pinned.takes_unpacked(one.pulls_twins));
                for layer in layers {
                    lacking.add(layer, takes_unpacked, |digest| held.contains(&digest));
                }
            }
            if !pulled.images.contains(&image) {
                pulled.images.push(image);
            }
        }

        let mut reader = reader.into_inner();
        let held_manifests = store.map_or(&[][..], |store| &store.manifests);
        let candidates = lacking.delta_candidates();
        let deltas = reader
            .transfer
            .find_deltas(&candidates, held_manifests)
            .await?;
        let has_delta = |blob: &BlobRef| deltas.iter().any(|delta| delta.layer == blob.digest);
        parts.extend(lacking.blobs().filter(|blob| !has_delta(blob)));

        let whole = parts.into_iter().map(|blob| (blob_path(blob.digest), blob));
        let as_deltas = deltas
            .iter()
            .map(|one| (delta_path(one.delta.digest), one.delta));
        for (path, blob) in whole.chain(as_deltas) {
            reader.fetch(blob).await?;
            let BlobRef { digest, size } = blob;
            pulled
                .parts
                .insert(path.clone(), BundlePart { path, size, digest });
        }
        for delta in deltas {
            if !pulled.deltas.contains(&delta) {
                pulled.deltas.push(delta);
            }
        }
        pulled.releases.push(ReleaseImages {
            key: release.key.clone(),
            generation: release.generation,
            images: list.images,
        });
        Ok(None)
    }

    fn held_blobs(&self) -> HashSet<Digest> {
        self.at_site.reusable_blobs().collect()
    }

    async fn open(&mut self, release: &Release) -> Result<ImageTransfer> {
        let list = ListImages {
            key: Some((&release.key).into()),
            generation: release.generation,
            platforms: self.platforms.iter().map(ToString::to_string).collect(),
            skips_unavailable: false,
            excluded: self.excluded.to_vec(),
        };
        let mut cluster = self.cluster.to_string();
        let call = async |requests: BoxStream<'static, _>| {
            let messages = requests.map(move |request| PullImagesRequest {
                cluster: std::mem::take(&mut cluster),
                request: Some(request),
            });
            let responses = self
                .client
                .admin()
                .pull_images(messages)
                .await?
                .into_inner();
            Ok(responses.map_ok(|response| response.reply).boxed())
        };
        ImageTransfer::open(list, call).await
    }
}

/// Returns the image with its manifests, and as yet without its blobs.
async fn describe(
    pinned: &PinnedImage,
    read: impl AsyncFn(BlobRef) -> Result<bytes::Bytes>,
) -> Result<Image> {
    let mut manifests = Vec::new();
    for blob in &pinned.manifests {
        manifests.push(ImageManifest {
            media_type: parse_manifest(read(*blob).await?)?.media_type,
            digest: blob.digest,
            size: blob.size,
        });
    }
    Ok(Image {
        name: pinned.name.clone(),
        manifests,
        blobs: Vec::new(),
    })
}

/// Reads blobs from the hub into the cache.
struct CachingReader<'a> {
    transfer: ImageTransfer,
    cache: &'a mut BlobCache,
}

impl CachingReader<'_> {
    async fn document(&mut self, blob: BlobRef) -> Result<bytes::Bytes> {
        if blob.size > MAX_DOCUMENT_BYTES {
            return Err(BlobError::DocumentTooLarge(blob.digest).into());
        }
        self.fetch(blob).await?;
        Ok(self.cache.read(blob).map_err(BlobError::from)?)
    }

    /// A blob that does not match its digest is read again, after the hub has checked its copy.
    async fn fetch(&mut self, blob: BlobRef) -> Result<()> {
        if self.cache.has(blob.digest)
            || self.read(blob, false).await?
            || self.read(blob, true).await?
        {
            return Ok(());
        }
        Err(BlobError::WrongDigest(blob.digest).into())
    }

    /// Returns whether the content matched its digest.
    async fn read(&mut self, blob: BlobRef, is_suspect: bool) -> Result<bool> {
        let piece_bytes = u64::from(MAX_BLOB_PIECE_BYTES);
        let length_at = |offset: u64| piece_bytes.min(blob.size - offset) as u32;
        let offsets = (0..blob.size).step_by(piece_bytes as usize);
        // The next piece is asked for before this one is read, so that the hub never waits.
        let mut unrequested = offsets.clone();
        let mut request_next = |transfer: &ImageTransfer| {
            if let Some(offset) = unrequested.next() {
                transfer.request_piece(blob.digest, offset, length_at(offset), is_suspect);
            }
        };

        let mut writer = self.cache.writer(blob);
        request_next(&self.transfer);
        for offset in offsets {
            request_next(&self.transfer);
            let piece = self.transfer.next_piece(length_at(offset)).await?;
            writer.write(&piece).map_err(BlobError::from)?;
        }
        Ok(writer.finish())
    }
}
