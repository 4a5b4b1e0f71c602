//! Brings one image into the blob store, and pins its name for a revision.
//!
//! A blob that the store has already is not fetched again. But to know a digest must not be enough
//! to get the blob, so the image's own source has to have it too, the first time.

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, OnceCell};
use towline_artifacts::blobs::{BlobError, unpack_layer};
use towline_artifacts::registry::{self, Manifest, Reference, RegistryClient};
use towline_artifacts::source::open_image_source;
use towline_artifacts::stored::{Layer, PlatformImage, config_of, parse_manifest};
use towline_model::text::list_at_most;
use towline_model::{BlobRef, Digest, ImageProgress, Platform};

use super::Images;
use super::rules::ImageOrigin;
use super::shared::digest_of;
use crate::error::FetchError;
use crate::store::{ImagePins, RevisionId, StoredImage};

type Result<T> = std::result::Result<T, FetchError>;

/// The limit on the manifests of one image.
pub const MAX_MANIFESTS: usize = 500;
const MAX_PLATFORMS_NAMED: usize = 5;
/// A failure is kept for this many times as long as the attempt took, within the two bounds below.
/// A fleet that waits for a broken image then costs its registry little.
const RETRY_DELAY_FACTOR: u32 = 20;
const MIN_RETRY_DELAY: Duration = Duration::from_secs(5);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);

/// One image that a site needs.
pub struct WantedImage {
    pub name: Reference,
    pub origin: ImageOrigin,
    pub revision: RevisionId,
    /// If there are none, all are wanted.
    pub platforms: Vec<Platform>,
}

/// An image whose wanted platforms are all in the store.
pub struct FetchedImage {
    /// The image's own manifest or index comes first.
    pub manifests: Vec<BlobRef>,
    pub platforms: Vec<PlatformImage>,
}

/// The fetching of one [`WantedImage`].
#[derive(Default)]
pub struct FetchJob {
    done_bytes: AtomicU64,
    total_bytes: AtomicU64,
    outcome: Mutex<Option<Outcome>>,
}

enum Outcome {
    Fetched(Arc<FetchedImage>),
    Failed {
        error: FetchError,
        retry_at: Instant,
    },
}

impl FetchJob {
    pub fn progress(&self) -> ImageProgress {
        ImageProgress {
            done_bytes: self.done_bytes.load(Relaxed),
            total_bytes: self.total_bytes.load(Relaxed),
        }
    }
}

impl Images {
    /// Returns the job that fetches `wanted`. A corrected login or a new push makes it a new one.
    pub(super) fn fetch_job(&self, wanted: &WantedImage) -> Arc<FetchJob> {
        let rule = wanted.origin.rule.as_ref();
        let source = rule.map(|rule| (&rule.registry, &rule.secrets.credentials, &rule.secrets.ca));
        let name = wanted.name.to_string();
        let pushed = &wanted.origin.pushed;
        let inputs = (name, &wanted.revision, &wanted.platforms, source, pushed);
        self.fetches.get(digest_of(&inputs))
    }

    /// Runs the job, or waits for whoever runs it. It goes on if the caller leaves.
    pub(super) async fn fetch(
        self: Arc<Self>,
        job: Arc<FetchJob>,
        wanted: WantedImage,
    ) -> Result<Arc<FetchedImage>> {
        let running = tokio::spawn(async move {
            let mut outcome = job.outcome.lock().await;
            match &*outcome {
                Some(Outcome::Fetched(image)) => return Ok(image.clone()),
                Some(Outcome::Failed { error, retry_at }) if Instant::now() < *retry_at => {
                    return Err(error.clone());
                }
                _ => {}
            }

            let started = Instant::now();
            let result = self.fetch_and_pin(&job, &wanted).await.map(Arc::new);
            let delay = started.elapsed() * RETRY_DELAY_FACTOR;
            *outcome = Some(match result.clone() {
                Ok(image) => Outcome::Fetched(image),
                Err(error) => Outcome::Failed {
                    error,
                    retry_at: Instant::now() + delay.clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY),
                },
            });
            result
        });
        running.await.map_err(std::io::Error::other)?
    }

    /// Makes the next caller look at the store again, because a blob has come or gone.
    pub fn forget_fetches(&self) {
        self.fetches.forget_idle();
    }

    /// The name is pinned only once the image has proved sound, so that a broken one can be mended
    /// under the same tag.
    async fn fetch_and_pin(&self, job: &FetchJob, wanted: &WantedImage) -> Result<FetchedImage> {
        let _no_collection = self.collection.read().await;
        let name = wanted.name.to_string();
        let id = wanted.revision.row_id();
        loop {
            let pins = self.store.read().await?.object::<ImagePins>(&id).await?;
            let pin = pins.and_then(|mut pins| pins.images.remove(&name));
            let fetcher = ImageFetcher {
                images: self,
                job,
                wanted,
                known: pin.as_ref().or(wanted.origin.pushed.as_ref()),
                client: OnceCell::new(),
            };
            let image = fetcher.run().await?;
            let stored = StoredImage {
                root: image.manifests[0],
                manifests: image.manifests.iter().map(|blob| blob.digest).collect(),
                is_pushed: fetcher.is_pushed(),
            };
            let is_pinned = pin.is_some_and(|pin| pin.manifests.is_superset(&stored.manifests));
            if is_pinned || self.pin(wanted, stored).await? {
                return Ok(image);
            }
        }
    }

    /// Returns false if the name has been pinned to another image meanwhile.
    async fn pin(&self, wanted: &WantedImage, mut image: StoredImage) -> Result<bool> {
        let mut tx = self.store.write().await?;
        let stored = tx.object(&wanted.revision.row_id()).await?;
        let mut pins = stored.unwrap_or_else(|| ImagePins {
            revision: wanted.revision.clone(),
            images: Default::default(),
        });
        let name = wanted.name.to_string();
        if let Some(earlier) = pins.images.remove(&name) {
            if earlier.root != image.root {
                return Ok(false);
            }
            image.manifests.extend(earlier.manifests);
        }
        pins.images.insert(name, image);
        tx.save_object(&pins).await?;
        tx.commit().await?;
        Ok(true)
    }
}

/// One attempt at one image.
struct ImageFetcher<'a> {
    images: &'a Images,
    job: &'a FetchJob,
    wanted: &'a WantedImage,
    /// What the name was pinned to or pushed as, if it was.
    known: Option<&'a StoredImage>,
    /// It stays empty while nothing has to be asked, so a pinned image needs no registry.
    client: OnceCell<RegistryClient>,
}

impl ImageFetcher<'_> {
    async fn run(&self) -> Result<FetchedImage> {
        self.job.done_bytes.store(0, Relaxed);
        self.job.total_bytes.store(0, Relaxed);
        let image = self.fetch_documents().await?;

        let layers = image.platforms.iter().flat_map(|one| &one.layers);
        let total = layers
            .map(|layer| layer.blob.size)
            .fold(0, u64::saturating_add);
        self.job.total_bytes.store(total, Relaxed);
        for platform in &image.platforms {
            let is_known = self.is_known(platform.manifest.digest);
            for layer in &platform.layers {
                let done = self.job.done_bytes.load(Relaxed);
                self.fetch_blob(*layer, is_known).await?;
                self.job.done_bytes.store(done + layer.blob.size, Relaxed);
            }
        }
        Ok(image)
    }

    fn is_pushed(&self) -> bool {
        self.known.is_some_and(|known| known.is_pushed)
    }

    fn is_known(&self, manifest: Digest) -> bool {
        self.known
            .is_some_and(|known| known.manifests.contains(&manifest))
    }

    /// Fetches the manifests and the configurations of the wanted platforms.
    async fn fetch_documents(&self) -> Result<FetchedImage> {
        let wanted = &self.wanted.platforms;
        let mut image = FetchedImage {
            manifests: Vec::new(),
            platforms: Vec::new(),
        };
        let mut has_linux = false;
        let mut seen = BTreeSet::new();
        let mut queue = VecDeque::from([self.fetch_root().await?]);
        while let Some(manifest) = queue.pop_front() {
            for child in &manifest.children {
                let platform = child.platform();
                has_linux |= platform.as_ref().is_none_or(|one| one.os == "linux");
                let is_wanted = platform.is_none_or(|platform| platform.is_among(wanted));
                let digest = child.blob().ok_or(FetchError::OtherAlgorithm)?.digest;
                if !is_wanted || !seen.insert(digest) {
                    continue;
                }
                if seen.len() > MAX_MANIFESTS {
                    return Err(FetchError::TooManyManifests {
                        limit: MAX_MANIFESTS,
                    });
                }
                queue.extend(self.fetch_child(digest).await?);
            }
            image.manifests.push(BlobRef::of(&manifest.bytes));
            if let Some(config) = config_of(&manifest)? {
                let as_layer = Layer {
                    blob: config,
                    unpacked: None,
                };
                self.fetch_blob(as_layer, self.is_known(manifest.digest()))
                    .await?;
                let config = self.images.blobs.read_document(config.digest).await?;
                let build = PlatformImage::of(&manifest, &config)?;
                // An image that has no index names its platform only here.
                let has_index = !seen.is_empty();
                has_linux |= build.platform.os == "linux";
                if has_index || !build.is_for_others(wanted) {
                    image.platforms.push(build);
                }
            }
        }

        if !image.platforms.is_empty() {
            Ok(image)
        } else if has_linux {
            let mut wanted = list_at_most(wanted.iter(), MAX_PLATFORMS_NAMED);
            if wanted.is_empty() {
                wanted = "any platform".to_owned();
            }
            Err(FetchError::NoPlatform { wanted })
        } else {
            Err(FetchError::NotForLinux)
        }
    }

    async fn fetch_root(&self) -> Result<Manifest> {
        let name = &self.wanted.name;
        match (&name.digest, self.known) {
            (Some(digest), _) => {
                let digest = digest.as_sha256().ok_or(FetchError::OtherAlgorithm)?;
                self.fetch_manifest(digest).await
            }
            (None, Some(known)) => self.fetch_manifest(known.root.digest).await,
            (None, None) => self.download_manifest(&name.digest_or_tag()).await,
        }
    }

    /// Returns `None` if the source lacks this platform, as a mirror or an archive may.
    async fn fetch_child(&self, digest: Digest) -> Result<Option<Manifest>> {
        let pushed = self.wanted.origin.pushed.as_ref();
        let was_pushed = pushed.is_some_and(|pushed| pushed.manifests.contains(&digest));
        if self.is_pushed() && !was_pushed && !self.is_known(digest) {
            return Ok(None);
        }
        match self.fetch_manifest(digest).await {
            Err(FetchError::NotFound) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    async fn fetch_manifest(&self, digest: Digest) -> Result<Manifest> {
        if self.is_known(digest) || self.is_pushed() {
            match self.images.blobs.read_document(digest).await {
                Err(FetchError::Missing(_)) => self.require_registry(digest)?,
                stored => return Ok(parse_manifest(stored?)?),
            }
        }
        self.download_manifest(&digest.to_string()).await
    }

    async fn download_manifest(&self, tag_or_digest: &str) -> Result<Manifest> {
        let downloaded = self.client().await?.manifest(tag_or_digest).await;
        let manifest = downloaded.map_err(|error| self.explain(error))?;
        let blobs = &self.images.blobs;
        blobs.write_document(manifest.bytes.clone()).await?;
        Ok(manifest)
    }

    /// Stores a layer or a configuration. `is_known` says that its source was seen to have it.
    async fn fetch_blob(&self, layer: Layer, is_known: bool) -> Result<()> {
        let blobs = &self.images.blobs;
        let blob = layer.blob;
        let _lock = blobs.lock(blob.digest).await;
        if blobs.has(blob).await? {
            if is_known || self.is_pushed() {
                return Ok(());
            }
            let at_source = self.client().await?.has_blob(&blob.digest.into()).await;
            let is_at_source = at_source.map_err(|error| self.explain(error))?;
            return is_at_source.then_some(()).ok_or(FetchError::NotFound);
        }

        self.require_registry(blob.digest)?;
        // The manifest may be wrong about the size, or the stored blob may have been cut short.
        if blobs.verify_unlocked(blob.digest).await? {
            return Err(BlobError::WrongDigest(blob.digest).into());
        }
        if let Some(mut partial) = blobs.folder.begin(blob).await? {
            let client = self.client().await?;
            let download = client.download_blob(&blob.digest.into(), blob.size);
            let mut download = download.starting_at(partial.offset());
            while let Some(piece) = download.next_piece().await.map_err(|e| self.explain(e))? {
                let length = piece.len() as u64;
                partial.append(piece).await?;
                self.job.done_bytes.fetch_add(length, Relaxed);
                self.images.counters.image_bytes_fetched.inc_by(length);
            }
            let _slot = blobs.unpacking_slots.acquire().await;
            partial
                .finish_if(move |file| check_layer(layer, file))
                .await?;
        }
        blobs.publish(blob).await
    }

    /// Fails for a blob that the store lacks, if the image was pushed.
    fn require_registry(&self, digest: Digest) -> Result<()> {
        if self.is_pushed() {
            return Err(FetchError::PushedBlobMissing(digest));
        }
        Ok(())
    }

    async fn client(&self) -> Result<&RegistryClient> {
        let rule = self.wanted.origin.rule.as_ref();
        let rule = rule.ok_or(FetchError::NotFound)?;
        let open = || open_image_source(&rule.registry, &rule.secrets, &self.wanted.name);
        let client = self.client.get_or_try_init(open).await;
        client
            .map_err(|error| FetchError::Other(format!("registry/{}: {error}", rule.registry.name)))
    }

    fn explain(&self, error: registry::Error) -> FetchError {
        let rule = self.wanted.origin.rule.as_ref();
        FetchError::of_registry(error, rule.map_or("", |rule| rule.registry.name.as_str()))
    }
}

/// Fails unless the layer in `file` unpacks within the limit, to what its configuration says. A
/// node would otherwise find out, in the middle of an upgrade.
pub fn check_layer(layer: Layer, file: &File) -> std::result::Result<(), BlobError> {
    let Some(expected) = layer.unpacked else {
        return Ok(());
    };
    let digest = layer.blob.digest;
    if unpack_layer(digest, file, &mut std::io::sink())?.digest != expected {
        return Err(BlobError::WrongUnpackedDigest(digest));
    }
    Ok(())
}
