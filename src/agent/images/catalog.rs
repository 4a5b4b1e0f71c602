//! The list of the images that the site has, and the rules for which of them it keeps.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use towline_artifacts::blobs::BlobFolder;
use towline_artifacts::registry::Reference;
use towline_model::text::list_at_most;
use towline_model::{Digest, PinnedImage, Platform, ReleaseImages, ReleaseKey};

use crate::release::{Result, StateStore};
use crate::state::StoredAssignment;

pub const CATALOG_SECRET: &str = "towline.images";
/// Each node keeps a copy, so that it can serve before the API server is up.
const CATALOG_FILE: &str = "catalog.json";
const MAX_IMAGES_NAMED: usize = 3;
const MAX_RECEIPTS: usize = 3;

/// The content of the Secret `towline.images`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ImageCatalog {
    /// It rises with each change.
    pub version: u64,
    /// The password for the agents' peer ports.
    pub token: String,
    /// The addresses of those ports, with the leader's first.
    pub peers: Vec<String>,
    /// The platforms of the site's nodes.
    pub platforms: Vec<Platform>,
    /// The versions of releases whose images have all arrived.
    pub entries: Vec<CatalogEntry>,
    /// The images that are on their way. They are not served yet, but their blobs are kept.
    pub incoming: Vec<ReleaseImages>,
    /// The images that the last bundle brought for no release, such as the agent's own.
    pub extras: Vec<PinnedImage>,
    /// What `extras` was before it last changed.
    pub earlier_extras: Vec<PinnedImage>,
    /// The receipts that a bundle may still be made from, oldest first.
    pub receipts: Vec<ReceiptImages>,
}

/// The images that one receipt has listed. A bundle that is made from it relies on them.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ReceiptImages {
    /// The digest of the receipt's list of what the store has, by which a bundle names it.
    holdings: Digest,
    images: Vec<PinnedImage>,
}

/// The images of one generation of a release.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CatalogEntry {
    #[serde(flatten)]
    pub list: ReleaseImages,
    /// A digest of what the hub made the list from. It is `None` if the list came in a bundle.
    pub inputs: Option<Digest>,
    /// Whether the release may have images that the hub did not offer.
    #[serde(rename = "partial")]
    pub is_partial: bool,
    /// The containers' images that no Registry offers the site, and that its nodes pull themselves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncovered: Vec<String>,
    /// A sentence for each guessed image that was left out, and that a pod may need.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The catalog's version at which this generation was last about to be deployed. It is `None`
    /// once another one has been.
    pub active_since: Option<u64>,
}

impl CatalogEntry {
    /// Makes the entry of a list that did not come over the link. A hub is asked for it afresh.
    pub fn without_hub(list: ReleaseImages) -> Self {
        Self {
            list,
            inputs: None,
            is_partial: true,
            uncovered: Vec::new(),
            warnings: Vec::new(),
            active_since: None,
        }
    }

    /// Whether a node has nothing to do for this entry.
    pub fn is_empty(&self) -> bool {
        self.list.images.is_empty() && self.uncovered.is_empty()
    }

    /// Says for the release's status what the store lacks of its images. It may be empty.
    pub fn describe_omissions(&self) -> String {
        let mut sentences = self.warnings.clone();
        if !self.uncovered.is_empty() {
            sentences.insert(0, describe_unoffered(&self.uncovered));
        }
        sentences.join("; ")
    }
}

/// Says for a release's status that the store will not get these images.
pub fn describe_unoffered(names: &[String]) -> String {
    let names = list_at_most(names.iter(), MAX_IMAGES_NAMED);
    format!("no Registry offers {names}, which the nodes pull themselves")
}

impl ImageCatalog {
    /// Reads the Secret. One that is damaged counts as none.
    pub async fn read(store: &StateStore) -> Result<Option<Self>> {
        Ok(store.read_unless_damaged(CATALOG_SECRET).await?.1)
    }

    /// Reads this node's copy, if it has a usable one.
    pub fn read_copy(folder: &BlobFolder) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(folder.root().join(CATALOG_FILE)).ok()?).ok()
    }

    /// Replaces this node's copy.
    pub fn write_copy(&self, folder: &BlobFolder) -> std::io::Result<()> {
        folder.replace_file(
            &folder.root().join(CATALOG_FILE),
            &serde_json::to_vec(self)?,
        )
    }

    /// Returns the entry of exactly this generation.
    pub fn entry(&self, key: &ReleaseKey, generation: u64) -> Option<&CatalogEntry> {
        let found = self.entry_up_to(key, generation);
        found.filter(|entry| entry.list.generation == generation)
    }

    /// Returns the release's newest entry that is not after `generation`.
    pub fn entry_up_to(&self, key: &ReleaseKey, generation: u64) -> Option<&CatalogEntry> {
        let entries = self.entries.iter();
        let earlier =
            entries.filter(|one| one.list.key == *key && one.list.generation <= generation);
        earlier.max_by_key(|entry| entry.list.generation)
    }

    /// Whether the entry is the one that is deployed, or the one that will be next.
    pub fn is_current(&self, entry: &CatalogEntry) -> bool {
        entry.active_since.is_some() || self.entry_up_to(&entry.list.key, u64::MAX) == Some(entry)
    }

    /// Notes that these images are on their way, in place of any others of the same release.
    pub fn expect(&mut self, list: ReleaseImages) {
        match self.incoming.iter_mut().find(|old| old.key == list.key) {
            Some(old) => *old = list,
            None => self.incoming.push(list),
        }
    }

    /// Adds an entry, in place of any of the same generation. Its images are no longer incoming.
    pub fn insert(&mut self, mut entry: CatalogEntry) {
        let ReleaseImages {
            key, generation, ..
        } = &entry.list;
        let is_same = |list: &ReleaseImages| list.key == *key && list.generation == *generation;
        self.incoming.retain(|list| !is_same(list));
        match self.entries.iter_mut().find(|old| is_same(&old.list)) {
            Some(old) => {
                entry.active_since = old.active_since;
                *old = entry;
            }
            None => self.entries.push(entry),
        }
    }

    /// Makes the tags stand for the images of this generation, as of the next version.
    pub fn activate(&mut self, key: &ReleaseKey, generation: u64) {
        let next_version = self.version + 1;
        for entry in self.entries.iter_mut().filter(|one| one.list.key == *key) {
            let since = entry.active_since.unwrap_or(next_version);
            entry.active_since = (entry.list.generation == generation).then_some(since);
        }
    }

    /// Drops what no release runs, is going to run, or can be rolled back to. `is_known` says
    /// whether a release that is not assigned may still be running.
    pub fn drop_unused(
        &mut self,
        stored: &StoredAssignment,
        is_known: impl Fn(&ReleaseKey) -> bool,
    ) {
        let assignment = &stored.assignment;
        let mut kept = BTreeSet::new();
        for version in stored.all_versions() {
            let entry = self.entry_up_to(&version.key, version.generation);
            kept.extend(entry.map(|entry| (entry.list.key.clone(), entry.list.generation)));
        }
        // Until a release's next images are known, any of the earlier ones may be among them.
        let known = self
            .entries
            .iter()
            .map(|entry| &entry.list)
            .chain(&self.incoming);
        let known: BTreeSet<_> = known
            .map(|list| (list.key.clone(), list.generation))
            .collect();
        self.entries.retain(|entry| {
            let ReleaseImages {
                key, generation, ..
            } = &entry.list;
            // A bundle's images are entered just before its assignment.
            let is_ahead = *generation > assignment.stamp.counter;
            let Some(assigned) = assignment.release(key) else {
                return is_ahead || is_known(key);
            };
            is_ahead
                || entry.active_since.is_some()
                || kept.contains(&(key.clone(), *generation))
                || !known.contains(&(key.clone(), assigned.generation))
        });
        // A newer generation may well have the same images, so the list stays until it has its own.
        let entries = &self.entries;
        self.incoming.retain(|list| {
            let is_overtaken = |one: &CatalogEntry| {
                one.list.key == list.key && one.list.generation > list.generation
            };
            assignment.release(&list.key).is_some() && !entries.iter().any(is_overtaken)
        });
    }

    /// Keeps the store's own images for the sake of a receipt with these `holdings`.
    pub fn keep_for_receipt(&mut self, holdings: Digest) {
        if self.receipts.iter().any(|one| one.holdings == holdings) {
            return;
        }
        let mut images: Vec<PinnedImage> = Vec::new();
        for image in self.own_images() {
            if !images.contains(image) {
                images.push(image.clone());
            }
        }
        self.receipts.push(ReceiptImages { holdings, images });
        // If the receipts are getting lost, the oldest is the one that the hub has.
        if self.receipts.len() > MAX_RECEIPTS {
            self.receipts.remove(1);
        }
    }

    /// Forgets the receipts before the one with these `holdings`, which the hub is known to have.
    pub fn drop_receipts_before(&mut self, holdings: Digest) {
        let found = self
            .receipts
            .iter()
            .position(|one| one.holdings == holdings);
        self.receipts.drain(..found.unwrap_or(0));
    }

    /// Returns the images that are served. If several have one name, the first is meant by it: that
    /// of the last deployment, or else the oldest, so that a tag moves only with an upgrade.
    pub fn served_images(&self) -> impl Iterator<Item = &PinnedImage> {
        let of_receipts = self.receipts.iter().flat_map(|receipt| &receipt.images);
        self.own_images().chain(of_receipts)
    }

    /// Like [`Self::served_images`], without those that are kept only for the sake of a receipt.
    pub fn own_images(&self) -> impl Iterator<Item = &PinnedImage> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by_key(|entry| (Reverse(entry.active_since), entry.list.generation));
        let of_releases = entries.into_iter().flat_map(|entry| &entry.list.images);
        of_releases.chain(&self.extras).chain(&self.earlier_extras)
    }

    /// Returns the image that a tag stands for. Without `registry`, any registry's will do.
    pub fn find_tag(
        &self,
        registry: Option<&str>,
        repository: &str,
        tag: &str,
    ) -> Option<&PinnedImage> {
        let named = self.served_images().filter(|image| {
            Reference::parse(&image.name).is_some_and(|name| {
                registry.is_none_or(|registry| name.registry.eq_ignore_ascii_case(registry))
                    && name.repository == repository
                    && name.tag.as_deref() == Some(tag)
            })
        });
        // The tag in `app:1@sha256:…` is only a comment, which nothing has checked.
        let found = named.min_by_key(|image| image.is_named_by_digest());
        found.filter(|image| !self.is_left_to_nodes(&image.name))
    }

    /// Whether a deployed release has this name and no content for it. What the store has under
    /// the name is then from an earlier version, and may not be what the name means today.
    fn is_left_to_nodes(&self, name: &str) -> bool {
        let deployed = || self.entries.iter().filter(|one| one.active_since.is_some());
        let mut uncovered = deployed().flat_map(|entry| &entry.uncovered);
        let mut carried = deployed().flat_map(|entry| &entry.list.images);
        uncovered.any(|one| one == name) && !carried.any(|image| image.name == name)
    }

    /// Whether the site has this content under this name, for whichever platforms.
    pub fn has_image(&self, image: &PinnedImage) -> bool {
        let mut images = self.served_images();
        images.any(|one| one.name == image.name && one.manifests.first() == image.manifests.first())
    }

    /// Returns an image that has this manifest or index.
    pub fn find_manifest(&self, digest: Digest) -> Option<&PinnedImage> {
        let mut images = self.served_images();
        images.find(|image| image.manifests.iter().any(|blob| blob.digest == digest))
    }
}

#[cfg(test)]
mod tests {
    use towline_model::{Assignment, BlobRef, ChartRef, Release, ReleaseContent, Values};

    use super::*;

    fn key() -> ReleaseKey {
        ReleaseKey::parse("ns", "web").unwrap()
    }

    /// Every generation has other content under the same tag.
    fn catalog_of(generations: &[u64]) -> ImageCatalog {
        let mut catalog = ImageCatalog::default();
        for &generation in generations {
            let image = PinnedImage {
                name: "a.example/web:latest".to_owned(),
                manifests: vec![BlobRef::of(&vec![0; generation as usize])],
                is_declared: true,
            };
            catalog.insert(CatalogEntry::without_hub(ReleaseImages {
                key: key(),
                generation,
                images: vec![image],
            }));
        }
        catalog
    }

    fn assignment_of(generation: Option<u64>) -> Assignment {
        let mut assignment = Assignment::default();
        assignment.stamp.counter = 5;
        if let Some(generation) = generation {
            let chart = ChartRef {
                name: "web".into(),
                version: "1".into(),
                digest: Digest::of(b""),
                size: 1,
            };
            let content = ReleaseContent::chart(chart, Values::default());
            let mut release = Release::new(key(), "p".parse().unwrap(), content);
            release.generation = generation;
            assignment.releases.push(release);
        }
        assignment
    }

    #[test]
    fn the_images_of_what_runs_what_comes_and_what_ran_before_stay() {
        for (case, assigned, previous, active, is_known, expected) in [
            (
                "after an upgrade",
                Some(4),
                Some(3),
                4,
                true,
                &[3, 4, 6][..],
            ),
            (
                "3 failed, and 4 comes",
                Some(4),
                Some(1),
                3,
                true,
                &[1, 3, 4, 6],
            ),
            ("2 got no list", Some(4), Some(2), 4, true, &[1, 4, 6]),
            ("5 may be an undo", Some(5), Some(4), 4, true, &[1, 3, 4, 6]),
            ("it is an orphan", None, None, 4, true, &[1, 3, 4, 6]),
            ("it is uninstalled", None, None, 4, false, &[6]),
        ] {
            let mut catalog = catalog_of(&[1, 3, 4, 6]);
            catalog.activate(&key(), active);
            let stored = StoredAssignment {
                assignment: assignment_of(assigned).into(),
                previous: assignment_of(previous).into(),
                holds: Vec::new(),
            };

            catalog.drop_unused(&stored, |_| is_known);

            let kept: Vec<_> = catalog
                .entries
                .iter()
                .map(|one| one.list.generation)
                .collect();
            assert_eq!(kept, expected, "{case}");
        }
    }

    #[test]
    fn a_tag_moves_only_when_a_generation_is_deployed() {
        let meant = |catalog: &ImageCatalog, registry| {
            let image = catalog.find_tag(registry, "web", "latest");
            image.map(|image| image.manifests[0].size)
        };
        let mut catalog = catalog_of(&[2, 1, 3]);
        assert_eq!(meant(&catalog, Some("a.example")), Some(1));
        assert_eq!(meant(&catalog, Some("b.example")), None);
        for generation in [3, 2] {
            catalog.activate(&key(), generation);
            assert_eq!(meant(&catalog, None), Some(generation));
        }

        // The store does not stand in for a registry with the bytes of an earlier version.
        let mut uncovered = catalog_of(&[4]).entries.remove(0);
        uncovered.uncovered = vec![uncovered.list.images.remove(0).name];
        catalog.insert(uncovered);
        assert_eq!(meant(&catalog, None), Some(2));
        catalog.activate(&key(), 4);
        assert_eq!(meant(&catalog, None), None);
    }
}
