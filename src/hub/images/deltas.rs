//! Chooses the layer from which a new one is made, and makes each delta once.
//!
//! A delta gives away parts of its base. So a base must be from an image of the same profile, which
//! the cluster may get.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, oneshot};
use tokio::time::{Instant, timeout_at};
use towline_artifacts::blobs::{BlobError, BlobFolder, describe_content, unpack_to_file};
use towline_artifacts::delta::{DeltaBudget, DeltaError, make_delta};
use towline_artifacts::registry::Reference;
use towline_artifacts::stored::{Layer, PlatformImage, config_of, parse_manifest};
use towline_model::{Digest, LayerDelta, ProfileName};

use super::Images;
use super::release::FetchedRelease;
use super::rules::ImageRules;
use super::shared::{SharedJobs, digest_of};
use crate::error::FetchError;
use crate::store::{Cluster, ImagePins, LayerComparison};

type Result<T> = std::result::Result<T, FetchError>;

/// A smaller layer always travels whole.
const MIN_LAYER_BYTES: u64 = 16 << 10;
/// From this size on a layer has a queue of its own, so that small ones do not wait for it.
const LARGE_LAYER_BYTES: u64 = 32 << 20;
/// A delta has to be smaller than this share of the layer.
const MAX_DELTA_PERCENT: u64 = 90;
const MAX_TIME_FOR_ONE_DELTA: Duration = Duration::from_secs(600);
/// After this long a site gets the layers whole. Their deltas are still made, for other sites.
const MAX_WAIT: Duration = Duration::from_secs(900);
/// The thread that makes a delta gives way to the hub's other work.
const NICENESS: i32 = 10;

/// The deltas that are being made, or wait for their turn.
pub struct DeltaQueue {
    jobs: SharedJobs<Mutex<()>>,
    small_slot: Semaphore,
    large_slot: Semaphore,
}

impl Default for DeltaQueue {
    fn default() -> Self {
        Self {
            jobs: SharedJobs::default(),
            small_slot: Semaphore::new(1),
            large_slot: Semaphore::new(1),
        }
    }
}

/// An earlier image that the site has.
pub struct HeldImage {
    repository: String,
    content: PlatformImage,
}

impl Images {
    /// Returns those of `manifests` that the cluster may use as bases, newest first.
    pub(super) async fn held_images(
        &self,
        rules: &ImageRules,
        cluster: &Cluster,
        profile: &ProfileName,
        mut manifests: BTreeSet<Digest>,
    ) -> Result<Vec<HeldImage>> {
        let ids: Vec<_> = rules
            .revisions_in_history(profile)
            .iter()
            .map(|id| id.row_id())
            .collect();
        let pins = self
            .store
            .read()
            .await?
            .objects_by_id::<ImagePins>(&ids)
            .await?;

        let mut held = Vec::new();
        for (name, image) in pins.into_iter().flatten().flat_map(|pins| pins.images) {
            let name = Reference::parse(&name);
            let Some(name) = name.filter(|name| rules.origin_of(name, cluster).is_some()) else {
                continue;
            };
            for digest in image.manifests {
                if manifests.remove(&digest)
                    && let Some(content) = self.read_platform(digest).await?
                {
                    let repository = name.full_repository();
                    held.push(HeldImage {
                        repository,
                        content,
                    });
                }
            }
        }
        Ok(held)
    }

    /// Returns `None` for an index, or if the store lacks the manifest or its configuration.
    pub async fn read_platform(&self, manifest: Digest) -> Result<Option<PlatformImage>> {
        let reading = async {
            let manifest = parse_manifest(self.blobs.read_document(manifest).await?)?;
            let Some(config) = config_of(&manifest)? else {
                return Ok(None);
            };
            let config = self.blobs.read_document(config.digest).await?;
            Ok(Some(PlatformImage::of(&manifest, &config)?))
        };
        match reading.await {
            Err(FetchError::Missing(_)) => Ok(None),
            outcome => outcome,
        }
    }

    /// Returns a delta for each of the `lacking` layers for which one is worth it.
    pub(super) async fn find_deltas(
        self: &Arc<Self>,
        release: &FetchedRelease,
        held: &[HeldImage],
        mut lacking: BTreeSet<Digest>,
    ) -> Vec<LayerDelta> {
        let mut jobs = Vec::new();
        for (pinned, image) in &release.images {
            let repository = Reference::parse(&pinned.name).map(|name| name.full_repository());
            for new in &image.platforms {
                let Some(old) = choose_image(repository.as_deref(), new, held) else {
                    continue;
                };
                for (base, layer) in pair_layers(&old.layers, &new.layers) {
                    if lacking.remove(&layer.blob.digest) {
                        jobs.push(tokio::spawn(self.clone().delta_between(base, layer)));
                    }
                }
            }
        }

        let deadline = Instant::now() + MAX_WAIT;
        let mut deltas = Vec::new();
        for job in jobs {
            match timeout_at(deadline, job).await {
                Ok(Ok(Ok(delta))) => deltas.extend(delta),
                Ok(Ok(Err(error))) => tracing::warn!("a layer travels whole: {error}"),
                Ok(Err(_)) | Err(_) => {}
            }
        }
        deltas
    }

    async fn delta_between(
        self: Arc<Self>,
        base: Layer,
        layer: Layer,
    ) -> Result<Option<LayerDelta>> {
        let id = LayerComparison::row_id(base.blob.digest, layer.blob.digest);
        let job = self.deltas.jobs.get(digest_of(&id));
        let _only_maker = job.lock().await;
        let stored = self
            .store
            .read()
            .await?
            .object::<LayerComparison>(&id)
            .await?;
        match stored.map(|comparison| comparison.delta) {
            Some(None) => return Ok(None),
            Some(Some(delta)) if self.blobs.has(delta.delta).await? => return Ok(Some(delta)),
            _ => {}
        }

        let slot = if layer.blob.size.max(base.blob.size) < LARGE_LAYER_BYTES {
            &self.deltas.small_slot
        } else {
            &self.deltas.large_slot
        };
        let _slot = slot.acquire().await;
        let _no_collection = self.collection.read().await;
        let comparison = LayerComparison {
            base: base.blob.digest,
            layer: layer.blob.digest,
            delta: self.make_and_store(base, layer).await?,
        };
        self.counters.layers_compared.inc();
        let mut tx = self.store.write().await?;
        tx.save_object(&comparison).await?;
        tx.commit().await?;
        Ok(comparison.delta)
    }

    async fn make_and_store(&self, base: Layer, layer: Layer) -> Result<Option<LayerDelta>> {
        let base = (base, self.blobs.open_file(base.blob).await?);
        let layer = (layer, self.blobs.open_file(layer.blob).await?);
        let folder = self.blobs.folder.clone();
        let (sender, made) = oneshot::channel();
        std::thread::Builder::new().spawn(move || {
            // On Linux this affects only the calling thread.
            _ = rustix::process::setpriority_process(None, NICENESS);
            _ = sender.send(compare(&folder, base, layer));
            towline_render::heap::trim();
        })?;
        let Some((delta, mut file)) = made.await.map_err(io::Error::other)?? else {
            return Ok(None);
        };

        let _lock = self.blobs.lock(delta.delta.digest).await;
        if let Some(partial) = self.blobs.folder.begin(delta.delta).await? {
            let copy = move |mut output: &File| Ok(io::copy(&mut file, &mut output).map(drop)?);
            partial.fill(copy).await?;
        }
        self.blobs.publish(delta.delta).await?;
        Ok(Some(delta))
    }
}

/// Makes the delta in a scratch file. Returns `None` if it would save too little, or take too long.
fn compare(
    folder: &BlobFolder,
    (base, packed_base): (Layer, File),
    (layer, packed_layer): (Layer, File),
) -> std::result::Result<Option<(LayerDelta, File)>, BlobError> {
    let unpack = |layer: Layer, packed| {
        let (file, unpacked) = unpack_to_file(folder, layer.blob.digest, packed)?;
        if layer.unpacked != Some(unpacked.digest) {
            return Err(BlobError::WrongUnpackedDigest(layer.blob.digest));
        }
        Ok((file, unpacked))
    };
    let (base_file, unpacked_base) = unpack(base, &packed_base)?;
    let (layer_file, unpacked) = unpack(layer, &packed_layer)?;

    let budget = DeltaBudget {
        max_delta_bytes: layer.blob.size / 100 * MAX_DELTA_PERCENT,
        time: MAX_TIME_FOR_ONE_DELTA,
    };
    let file = folder.scratch_file()?;
    let mut output = BufWriter::new(&file);
    match make_delta(&base_file, &layer_file, &mut output, &budget) {
        Err(DeltaError::TooLarge | DeltaError::OutOfTime) => return Ok(None),
        outcome => outcome?,
    }
    output.flush()?;
    drop(output);

    let delta = LayerDelta {
        layer: layer.blob.digest,
        unpacked,
        base: base.blob.digest,
        unpacked_base: unpacked_base.digest,
        delta: describe_content(&file)?,
    };
    Ok(Some((delta, file)))
}

/// Returns the held image that is most likely the earlier version of `new`. It is from the same
/// repository, or failing that from one with the same last name, as after a move.
fn choose_image<'a>(
    repository: Option<&str>,
    new: &PlatformImage,
    held: &'a [HeldImage],
) -> Option<&'a PlatformImage> {
    let repository = repository?;
    let last_name = repository.rsplit('/').next();
    let mut candidates: Vec<_> = held.iter().collect();
    candidates.retain(|old| {
        old.content.platform == new.platform
            && old.content.manifest != new.manifest
            && old.repository.rsplit('/').next() == last_name
    });
    let best = candidates
        .into_iter()
        .min_by_key(|old| old.repository != repository);
    Some(&best?.content)
}

/// Pairs each new layer with the old one that it replaces. If as many layers came as went, they are
/// paired in order. Otherwise the size is the best hint.
fn pair_layers(old: &[Layer], new: &[Layer]) -> Vec<(Layer, Layer)> {
    let only_in = |these: &[Layer], those: &[Layer]| -> Vec<Layer> {
        let is_in_both = |layer: &Layer| those.iter().any(|other| other.blob == layer.blob);
        these
            .iter()
            .filter(|layer| !is_in_both(layer))
            .copied()
            .collect()
    };
    let gone = only_in(old, new);
    let added = only_in(new, old);

    let mut pairs = Vec::new();
    for (index, layer) in added.iter().enumerate() {
        let size = layer.blob.size;
        let is_alike = |base: &&Layer| base.blob.size.abs_diff(size) < base.blob.size.max(size) / 2;
        let in_order = gone.get(index).filter(|_| gone.len() == added.len());
        let nearest = || gone.iter().min_by_key(|base| base.blob.size.abs_diff(size));
        if let Some(base) = in_order.filter(is_alike).or_else(nearest)
            && size >= MIN_LAYER_BYTES
            && base.unpacked.is_some()
            && layer.unpacked.is_some()
        {
            pairs.push((*base, *layer));
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use towline_model::BlobRef;

    use super::*;

    /// A layer of this many MiB, which tell it from the others.
    fn layer(mebibytes: u64) -> Layer {
        let digest = Digest::of(&mebibytes.to_le_bytes());
        let size = mebibytes << 20;
        Layer {
            blob: BlobRef { digest, size },
            unpacked: Some(digest),
        }
    }

    #[test]
    fn a_new_layer_is_paired_with_the_one_that_it_replaces() {
        for (case, old, new, expected) in [
            (
                "the top changed",
                &[9, 20][..],
                &[9, 21][..],
                &[(20, 21)][..],
            ),
            (
                "two alike changed",
                &[20, 23],
                &[24, 21],
                &[(20, 24), (23, 21)],
            ),
            ("two were swapped", &[5, 90], &[91, 6], &[(90, 91), (5, 6)]),
            (
                "one was inserted",
                &[9, 50],
                &[9, 2, 51],
                &[(50, 2), (50, 51)],
            ),
            ("one was only added", &[9], &[9, 30], &[]),
            ("the new one is tiny", &[9], &[0], &[]),
        ] {
            let layers = |sizes: &[u64]| sizes.iter().copied().map(layer).collect::<Vec<_>>();
            let expected = expected
                .iter()
                .map(|(base, new)| (layer(*base), layer(*new)));
            let pairs = pair_layers(&layers(old), &layers(new));
            assert_eq!(pairs, expected.collect::<Vec<_>>(), "{case}");
        }
    }
}
