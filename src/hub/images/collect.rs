//! Deletes the pins of revisions that are gone, and then the blobs and deltas that nothing uses.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, SystemTime};

use towline_artifacts::stored::parse_manifest;
use towline_model::Digest;

use super::Images;
use crate::error::{FetchError, ImageError, Result};
use crate::store::{ImagePins, LayerComparison, PushedImage, Tx};

/// How long a download or a push that broke off can be resumed.
const PARTIAL_LIFETIME: Duration = Duration::from_secs(86_400);

impl Images {
    /// Deletes the blobs that nothing uses and that are older than `retention`. Returns how many.
    pub async fn collect(&self, retention: Duration) -> Result<usize> {
        self.finds.forget_idle();
        self.fetches.forget_idle();
        let before = |age| {
            SystemTime::now()
                .checked_sub(age)
                .unwrap_or(SystemTime::UNIX_EPOCH)
        };
        let abandoned = self.blobs.remove_abandoned(before(PARTIAL_LIFETIME));
        abandoned.map_err(ImageError::Store)?;
        let old = self.blobs.list_older_than(before(retention)).await;
        let old = old.map_err(ImageError::Store)?;

        // A fetch that is under way relies on blobs that no pin names yet. The next round will do.
        let Ok(_no_fetches) = self.collection.try_write() else {
            return Ok(0);
        };
        let manifests = self.drop_unused_pins().await?;
        if old.is_empty() {
            return Ok(0);
        }
        let mut used = self.blobs_of(manifests).await.map_err(ImageError::Store)?;
        self.drop_unused_deltas(&mut used).await?;

        let unused: Vec<_> = old.into_iter().filter(|one| !used.contains(one)).collect();
        for digest in &unused {
            self.blobs
                .remove(*digest)
                .await
                .map_err(ImageError::Store)?;
        }
        Ok(unused.len())
    }

    /// Returns the manifests that the remaining pins and the pushed images name.
    async fn drop_unused_pins(&self) -> Result<BTreeSet<Digest>> {
        let mut tx = self.store.read().await?;
        let all_pins = tx.objects::<ImagePins>().await?;
        let pushed = tx.objects::<PushedImage>().await?;
        drop(tx);
        if all_pins.is_empty() && pushed.is_empty() {
            return Ok(BTreeSet::new());
        }

        // The rules are read after the pins, so that they know every revision that has one.
        let rules = self.rules().await?;
        let mut assigned = HashSet::new();
        // A site that is behind has older images, from which its deltas are going to start.
        let mut lagging_profiles = HashSet::new();
        for row in self.store.cache.rows() {
            if row.cluster.reported != row.plan.stamp {
                lagging_profiles.extend(row.plan.shared.outline.placements.keys().cloned());
            }
            let releases = row.plan.shared.outline.assignment.releases.iter();
            assigned.extend(releases.map(|one| rules.revision_of(&one.profile, &row).row_id()));
        }

        let mut images: Vec<_> = pushed.into_iter().map(|pushed| pushed.image).collect();
        let mut unused_ids = Vec::new();
        for pins in all_pins {
            let id = pins.revision.row_id();
            let profile = &pins.revision.profile;
            let kept = if lagging_profiles.contains(profile) {
                rules.revisions_in_history(profile)
            } else {
                rules.revisions(profile)
            };
            if kept.contains(&pins.revision) || assigned.contains(&id) {
                images.extend(pins.images.into_values());
            } else {
                unused_ids.push(id);
            }
        }
        self.delete_rows::<ImagePins>(&unused_ids).await?;
        Ok(images
            .into_iter()
            .flat_map(|image| image.manifests)
            .collect())
    }

    /// Returns `manifests`, with their configurations and layers.
    async fn blobs_of(&self, manifests: BTreeSet<Digest>) -> Result<HashSet<Digest>, FetchError> {
        let mut used = HashSet::new();
        for digest in manifests {
            used.insert(digest);
            let manifest = match self.blobs.read_document(digest).await {
                Err(FetchError::Missing(_)) => continue,
                stored => parse_manifest(stored?)?,
            };
            used.extend(manifest.blobs().map(|blob| blob.digest));
        }
        Ok(used)
    }

    /// Adds the deltas between two layers in `used` to it, and forgets the others.
    async fn drop_unused_deltas(&self, used: &mut HashSet<Digest>) -> Result<()> {
        let comparisons = self
            .store
            .read()
            .await?
            .objects::<LayerComparison>()
            .await?;
        let mut unused_ids = Vec::new();
        for LayerComparison { base, layer, delta } in comparisons {
            if used.contains(&base) && used.contains(&layer) {
                used.extend(delta.map(|found| found.delta.digest));
            } else {
                unused_ids.push(LayerComparison::row_id(base, layer));
            }
        }
        self.delete_rows::<LayerComparison>(&unused_ids).await
    }

    async fn delete_rows<T: crate::store::StoredObject>(&self, ids: &[String]) -> Result<()> {
        if !ids.is_empty() {
            let mut tx: Tx = self.store.write().await?;
            tx.delete_objects::<T>(ids).await?;
            tx.commit().await?;
        }
        Ok(())
    }
}
