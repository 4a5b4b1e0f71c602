//! Writes the OCI image layout, in which a bundle holds its images and containerd imports them.

use std::collections::BTreeSet;
use std::io::Write;

use serde_json::{Value, json};
use towline_link::bundle::{Bundle, BundleWriter, blob_path};
use towline_model::{Digest, Image};

use super::error::ImageError;
use super::name::{InvalidImageName, parse_reference};
use crate::Progress;
use crate::registry::{OCI_INDEX_MEDIA_TYPE, Reference};

/// An image, and the tag that it gets at the site.
pub(super) struct TaggedImage<'a> {
    pub image: &'a Image,
    /// The image's name, parsed.
    pub reference: Reference,
    /// This is `None` if the name has no tag, or if another image has taken it.
    pub tag: Option<String>,
}

/// Decides which image gets each tag, and returns the images with the unpinned ones first.
///
/// `app:1` and `app:1@sha256:…` may be different images, and only one can have the tag. The
/// unpinned one gets it, since a runtime finds the other by its digest.
pub(super) fn assign_tags<'a>(
    images: impl IntoIterator<Item = &'a Image>,
) -> Result<Vec<TaggedImage<'a>>, InvalidImageName> {
    let mut tagged = Vec::new();
    for image in images {
        tagged.push(TaggedImage {
            image,
            reference: parse_reference(&image.name)?,
            tag: None,
        });
    }
    tagged.sort_by_key(|entry| entry.reference.digest.is_some());

    let mut taken = BTreeSet::new();
    for entry in &mut tagged {
        let Some(tag) = &entry.reference.tag else {
            continue;
        };
        if taken.insert(format!("{}:{tag}", entry.reference.full_repository())) {
            entry.tag = Some(tag.to_owned());
        }
    }
    Ok(tagged)
}

/// Returns the paths and the contents of the files `oci-layout` and `index.json`.
pub fn layout_files(images: &[&Image]) -> Result<[(&'static str, Vec<u8>); 2], ImageError> {
    let mut entries = Vec::new();
    for tagged in assign_tags(images.iter().copied())? {
        for entry in index_entries(&tagged)? {
            if !entries.contains(&entry) {
                entries.push(entry);
            }
        }
    }

    let marker = json!({"imageLayoutVersion": "1.0.0"});
    let index = json!({
        "schemaVersion": 2,
        "mediaType": OCI_INDEX_MEDIA_TYPE,
        "manifests": entries,
    });
    Ok([
        ("oci-layout", marker.to_string().into_bytes()),
        ("index.json", index.to_string().into_bytes()),
    ])
}

/// Returns an entry for each name under which containerd is to find the image. It looks for a
/// pinned image under its repository and digest, without the tag.
fn index_entries(tagged: &TaggedImage) -> Result<Vec<Value>, ImageError> {
    let Some(top_manifest) = tagged.image.manifests.first() else {
        return Err(ImageError::NoManifest);
    };

    let repository = tagged.reference.full_repository();
    let mut names = Vec::new();
    if let Some(tag) = &tagged.tag {
        names.push(format!("{repository}:{tag}"));
    }
    if let Some(digest) = &tagged.reference.digest {
        names.push(format!("{repository}@{digest}"));
    }

    let entries = names.iter().map(|name| {
        json!({
            "mediaType": top_manifest.media_type,
            "digest": top_manifest.digest,
            "size": top_manifest.size,
            "annotations": {
                "io.containerd.image.name": name,
                "org.opencontainers.image.ref.name": name,
            },
        })
    });
    Ok(entries.collect())
}

/// Returns the digests of an image's manifests, configurations and layers.
fn all_digests(image: &Image) -> impl Iterator<Item = Digest> {
    let manifests = image.manifests.iter().map(|manifest| manifest.digest);
    manifests.chain(image.blobs.iter().copied())
}

/// Returns whether a bundle holds all of `image`. `has_path` says whether it holds one file.
pub fn is_complete(image: &Image, has_path: impl Fn(&str) -> bool) -> bool {
    all_digests(image).all(|digest| has_path(&blob_path(digest)))
}

/// Writes `images` as an archive for `ctr images import` or for k3s's images folder. Each of them
/// must be complete in the bundle.
pub fn write_archive<W: Write>(
    bundle: &Bundle,
    images: &[&Image],
    output: W,
    progress: &dyn Progress,
) -> Result<W, ImageError> {
    let mut writer = BundleWriter::new(output);
    for (path, content) in layout_files(images)? {
        writer.add(path, &content)?;
    }

    let wanted_paths: BTreeSet<String> = images
        .iter()
        .flat_map(|image| all_digests(image))
        .map(blob_path)
        .collect();
    for part in bundle.signed.manifest.parts() {
        if wanted_paths.contains(&part.path) {
            let content = bundle.reader(part, |bytes| progress.advance(bytes));
            writer.add_from(&part.path, part.size, content)?;
        }
    }
    Ok(writer.finish()?)
}
