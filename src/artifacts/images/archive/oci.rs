//! Lists the images of an OCI layout, which has `index.json` and a file for each blob.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use towline_model::Digest;

use super::ListedImage;
use super::blob::Blob;
use super::error::ArchiveError;
use super::files::ArchiveFiles;
use crate::registry::{Descriptor, Manifest, Reference};

const INDEX_PATH: &str = "index.json";
const CONTAINERD_NAME_ANNOTATION: &str = "io.containerd.image.name";
const REFERENCE_ANNOTATION: &str = "org.opencontainers.image.ref.name";
/// containerd puts this on an entry that is about an image, such as its signature.
const SUBJECT_ANNOTATION: &str = "io.containerd.manifest.subject";
const MAX_INDEX_DEPTH: usize = 8;

#[derive(Deserialize)]
struct LayoutIndex {
    /// Some versions of Docker write null here for an image that has no tag.
    manifests: Option<Vec<Descriptor>>,
}

/// Returns the images that `index.json` lists, if it is there, and adds what they have to `blobs`.
pub fn list_images(
    files: &ArchiveFiles,
    blobs: &mut BTreeMap<Digest, Blob>,
) -> Result<Vec<ListedImage>, ArchiveError> {
    let Some(index) = files.find(INDEX_PATH)? else {
        return Ok(Vec::new());
    };
    let index: LayoutIndex = index.read_json(INDEX_PATH)?;

    let mut images = Vec::new();
    for entry in index.manifests.unwrap_or_default() {
        let name = full_name(&entry);
        if name.is_none() && entry.annotation(SUBJECT_ANNOTATION).is_some() {
            continue;
        }
        let mut walk = ImageWalk {
            files,
            archive_blobs: blobs,
            image_blobs: Vec::new(),
            seen: BTreeSet::new(),
            has_whole_platform: false,
        };
        walk.visit_manifest(&entry, 0)?;
        let root = sha256_of(&entry)?;
        if !walk.has_whole_platform {
            return Err(ArchiveError::NoPlatform(root));
        }
        images.push(ListedImage {
            names: name.into_iter().collect(),
            root,
            blobs: walk.image_blobs,
        });
    }
    Ok(images)
}

fn full_name(entry: &Descriptor) -> Option<String> {
    if let Some(name) = entry.annotation(CONTAINERD_NAME_ANNOTATION)
        && !name.is_empty()
    {
        return Some(name);
    }
    // Most tools write only a tag here, and `latest` must not become an image at Docker Hub.
    let name = entry.annotation(REFERENCE_ANNOTATION)?;
    let is_more_than_tag = name.contains(['/', ':']) && !name.starts_with("sha256:");
    (is_more_than_tag && Reference::parse(&name).is_some()).then_some(name)
}

/// Collects the blobs of one image.
struct ImageWalk<'a> {
    files: &'a ArchiveFiles,
    archive_blobs: &'a mut BTreeMap<Digest, Blob>,
    image_blobs: Vec<(Digest, u64)>,
    /// The digests in `image_blobs`.
    seen: BTreeSet<Digest>,
    has_whole_platform: bool,
}

impl ImageWalk<'_> {
    /// Visits a manifest or an index, which is below `depth` other indexes of the image.
    fn visit_manifest(&mut self, entry: &Descriptor, depth: usize) -> Result<(), ArchiveError> {
        let digest = sha256_of(entry)?;
        if self.seen.contains(&digest) {
            return Ok(());
        }
        if depth > MAX_INDEX_DEPTH {
            return Err(ArchiveError::TooDeep(digest));
        }
        let path = blob_path(digest);
        let is_root = depth == 0;
        // An export has only the platforms that were pulled, though its index lists them all.
        if !is_root && self.files.find(&path)?.is_none() {
            return Ok(());
        }

        let bytes = self
            .files
            .require("manifest", &path)?
            .read_document(&path)?;
        if Digest::of(&bytes) != digest {
            let expected = digest;
            return Err(ArchiveError::WrongDigest { path, expected });
        }
        let manifest = Manifest::parse(bytes).map_err(|error| {
            let cause = match error {
                crate::registry::Error::NotAManifest => "it is no manifest".to_owned(),
                other => other.to_string(),
            };
            ArchiveError::Malformed { path, cause }
        })?;

        for child in &manifest.children {
            self.visit_manifest(child, depth + 1)?;
        }
        if let Some(config) = &manifest.config {
            let is_whole = is_root || self.was_pulled(config, &manifest.layers)?;
            self.add("config", config, is_whole)?;
            for layer in &manifest.layers {
                self.add("layer", layer, is_whole && !layer.is_foreign())?;
            }
            if is_whole && (is_root || !entry.is_attestation()) {
                self.has_whole_platform = true;
            }
        }
        self.add("manifest", entry, true)
    }

    /// containerd also exports the manifest of a platform of which it has no config or no layers.
    fn was_pulled(&self, config: &Descriptor, layers: &[Descriptor]) -> Result<bool, ArchiveError> {
        if !self.holds(config)? {
            return Ok(false);
        }
        for layer in layers {
            if self.holds(layer)? {
                return Ok(true);
            }
        }
        Ok(layers.is_empty())
    }

    fn holds(&self, descriptor: &Descriptor) -> Result<bool, ArchiveError> {
        let path = blob_path(sha256_of(descriptor)?);
        Ok(self.files.find(&path)?.is_some())
    }

    /// Adds a blob to the image, if the archive holds it.
    fn add(
        &mut self,
        role: &'static str,
        descriptor: &Descriptor,
        is_required: bool,
    ) -> Result<(), ArchiveError> {
        if !is_required && !self.holds(descriptor)? {
            return Ok(());
        }
        let digest = sha256_of(descriptor)?;
        let path = blob_path(digest);
        let blob = self.files.require(role, &path)?;
        if blob.size() != descriptor.size {
            return Err(ArchiveError::WrongSize {
                path,
                expected: descriptor.size,
                actual: blob.size(),
            });
        }
        if self.seen.insert(digest) {
            self.image_blobs.push((digest, descriptor.size));
            self.archive_blobs.insert(digest, blob);
        }
        Ok(())
    }
}

fn sha256_of(descriptor: &Descriptor) -> Result<Digest, ArchiveError> {
    let digest = &descriptor.digest;
    let sha256 = digest.as_sha256();
    sha256.ok_or_else(|| ArchiveError::UnsupportedDigest(digest.to_string()))
}

fn blob_path(digest: Digest) -> String {
    format!("blobs/sha256/{}", digest.hex())
}
