//! Lists the images of Docker's `manifest.json`. That format keeps no manifest of an image, so each
//! gets a new one, whose digest is not the one that it had in a registry.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};
use towline_model::Digest;

use super::ListedImage;
use super::blob::Blob;
use super::error::ArchiveError;
use super::files::ArchiveFiles;
use super::unpack::Compression;

const LIST_PATH: &str = "manifest.json";
const MANIFEST_MEDIA_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG_MEDIA_TYPE: &str = "application/vnd.oci.image.config.v1+json";
const PLAIN_LAYER_MEDIA_TYPE: &str = "application/vnd.oci.image.layer.v1.tar";
const GZIP_LAYER_MEDIA_TYPE: &str = "application/vnd.oci.image.layer.v1.tar+gzip";
const ZSTD_LAYER_MEDIA_TYPE: &str = "application/vnd.oci.image.layer.v1.tar+zstd";

/// An entry of `manifest.json`. Its config and its layers are paths in the archive.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SavedImage {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct ImageConfig {
    rootfs: RootFilesystem,
}

#[derive(Deserialize)]
struct RootFilesystem {
    /// The digest of each layer when it is not compressed.
    diff_ids: Option<Vec<Digest>>,
}

/// A blob, as the new manifest refers to it.
#[derive(Clone, Copy)]
struct DescribedBlob {
    media_type: &'static str,
    digest: Digest,
    size: u64,
}

impl DescribedBlob {
    fn to_json(self) -> Value {
        json!({"mediaType": self.media_type, "digest": self.digest, "size": self.size})
    }
}

/// Returns the images that `manifest.json` lists, if it is there, and adds what they have to
/// `blobs`. It reads every layer once, for its digest.
pub fn list_images(
    files: &ArchiveFiles,
    blobs: &mut BTreeMap<Digest, Blob>,
) -> Result<Vec<ListedImage>, ArchiveError> {
    let mut converter = Converter {
        files,
        blobs,
        layers_by_path: BTreeMap::new(),
    };
    let saved = read_list(files)?;
    saved
        .into_iter()
        .map(|one| converter.convert(one))
        .collect()
}

/// Gives each of the `images` that has no name those that `manifest.json` has for its config.
pub fn name_unnamed_images(
    files: &ArchiveFiles,
    images: &mut [ListedImage],
) -> Result<(), ArchiveError> {
    let mut unnamed: Vec<_> = images.iter_mut().collect();
    unnamed.retain(|image| image.names.is_empty());
    if unnamed.is_empty() {
        return Ok(());
    }
    for saved in read_list(files)? {
        let Some(config) = files.find(&saved.config)? else {
            continue;
        };
        let config = config.digest()?;
        for image in &mut unnamed {
            if image.blobs.iter().any(|(digest, _)| *digest == config) {
                image
                    .names
                    .extend(saved.repo_tags.iter().flatten().cloned());
            }
        }
    }
    Ok(())
}

fn read_list(files: &ArchiveFiles) -> Result<Vec<SavedImage>, ArchiveError> {
    match files.find(LIST_PATH)? {
        Some(list) => list.read_json(LIST_PATH),
        None => Ok(Vec::new()),
    }
}

/// Makes OCI images of the entries of `manifest.json`.
struct Converter<'a> {
    files: &'a ArchiveFiles,
    blobs: &'a mut BTreeMap<Digest, Blob>,
    /// Images often share their largest layers, which this spares reading again.
    layers_by_path: BTreeMap<String, DescribedBlob>,
}

impl Converter<'_> {
    fn convert(&mut self, saved: SavedImage) -> Result<ListedImage, ArchiveError> {
        let config = self.files.require("config", &saved.config)?;
        let rootfs = config.read_json::<ImageConfig>(&saved.config)?.rootfs;
        let config = self.add(CONFIG_MEDIA_TYPE, config)?;

        let paths = saved.layers.unwrap_or_default();
        let diff_ids = rootfs.diff_ids.unwrap_or_default();
        if paths.len() != diff_ids.len() {
            return Err(ArchiveError::Malformed {
                path: LIST_PATH.to_owned(),
                cause: format!("{:?} has another number of layers", saved.config),
            });
        }
        let mut layers = Vec::new();
        for (path, expected) in paths.into_iter().zip(diff_ids) {
            let layer = self.add_layer(&path)?;
            // The new manifest would vouch for a damaged layer, and only a node would find out.
            if layer.media_type == PLAIN_LAYER_MEDIA_TYPE && layer.digest != expected {
                return Err(ArchiveError::WrongDigest { path, expected });
            }
            layers.push(layer);
        }

        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_MEDIA_TYPE,
            "config": config.to_json(),
            "layers": layers.iter().map(|layer| layer.to_json()).collect::<Vec<_>>(),
        });
        let manifest = Blob::Memory(manifest.to_string().into());
        let manifest = self.add(MANIFEST_MEDIA_TYPE, manifest)?;

        let mut seen = BTreeSet::new();
        let mut blobs = Vec::new();
        for blob in layers.into_iter().chain([config, manifest]) {
            if seen.insert(blob.digest) {
                blobs.push((blob.digest, blob.size));
            }
        }
        Ok(ListedImage {
            names: saved.repo_tags.unwrap_or_default(),
            root: manifest.digest,
            blobs,
        })
    }

    fn add_layer(&mut self, path: &str) -> Result<DescribedBlob, ArchiveError> {
        if let Some(layer) = self.layers_by_path.get(path) {
            return Ok(*layer);
        }
        let blob = self.files.require("layer", path)?;
        let media_type = match Compression::of(&blob.magic_bytes()?) {
            Compression::None => PLAIN_LAYER_MEDIA_TYPE,
            Compression::Gzip => GZIP_LAYER_MEDIA_TYPE,
            Compression::Zstd => ZSTD_LAYER_MEDIA_TYPE,
            Compression::Other(format) => {
                let path = path.to_owned();
                return Err(ArchiveError::UnsupportedLayer { path, format });
            }
        };
        let layer = self.add(media_type, blob)?;
        self.layers_by_path.insert(path.to_owned(), layer);
        Ok(layer)
    }

    fn add(&mut self, media_type: &'static str, blob: Blob) -> Result<DescribedBlob, ArchiveError> {
        let described = DescribedBlob {
            media_type,
            digest: blob.digest()?,
            size: blob.size(),
        };
        self.blobs.insert(described.digest, blob);
        Ok(described)
    }
}
