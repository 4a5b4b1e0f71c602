//! The OCI image layout, in which a bundle holds its images and containerd imports them.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::Context;
use oci_client::manifest::OCI_IMAGE_INDEX_MEDIA_TYPE;
use serde_json::json;
use towline_link::bundle::{Bundle, BundleWriter, blob_path};
use towline_model::{Digest, Image};

use super::name::parse;

/// The tag that each image is to have. A pinned digest overrules its tag, which only one image can have.
pub(super) fn tags<'a>(images: &[&'a Image]) -> anyhow::Result<Vec<(&'a Image, Option<String>)>> {
    let mut references = images
        .iter()
        .map(|image| Ok((*image, parse(&image.name)?)))
        .collect::<anyhow::Result<Vec<_>>>()?;
    references.sort_by_key(|(_, reference)| reference.digest().is_some());
    let mut taken = BTreeSet::new();
    let mut claim = |reference: &oci_client::Reference| {
        let tag = reference.tag()?.to_owned();
        taken
            .insert(format!(
                "{}/{}:{tag}",
                reference.registry(),
                reference.repository()
            ))
            .then_some(tag)
    };
    Ok(references
        .iter()
        .map(|(image, reference)| (*image, claim(reference)))
        .collect())
}

/// `oci-layout` and `index.json`. containerd finds a pinned image under its name and digest, without the tag.
pub fn layout_files(images: &[&Image]) -> anyhow::Result<[(&'static str, Vec<u8>); 2]> {
    let mut manifests = Vec::new();
    for (image, tag) in tags(images)? {
        let reference = parse(&image.name)?;
        let top = image
            .manifests
            .first()
            .context("an image has no manifest")?;
        for end in tag
            .map(|tag| format!(":{tag}"))
            .into_iter()
            .chain(reference.digest().map(|digest| format!("@{digest}")))
        {
            let name = format!("{}/{}{end}", reference.registry(), reference.repository());
            let annotations = json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name});
            let entry = json!({"mediaType": top.media_type, "digest": top.digest, "size": top.size, "annotations": annotations});
            if !manifests.contains(&entry) {
                manifests.push(entry);
            }
        }
    }
    let index = json!({"schemaVersion": 2, "mediaType": OCI_IMAGE_INDEX_MEDIA_TYPE, "manifests": manifests});
    Ok([
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        ("index.json", index),
    ]
    .map(|(path, json)| (path, json.to_string().into_bytes())))
}

fn digests(image: &Image) -> impl Iterator<Item = Digest> {
    image
        .manifests
        .iter()
        .map(|manifest| manifest.digest)
        .chain(image.blobs.iter().copied())
}

/// Whether `has` all of it, by path.
pub fn is_whole(image: &Image, has: impl Fn(&str) -> bool) -> bool {
    digests(image).all(|digest| has(&blob_path(digest)))
}

/// For `ctr images import`, and k3s's images folder. The bundle must have all of each.
pub fn write_archive<W: Write>(
    bundle: &Bundle,
    images: &[&Image],
    out: W,
    progress: impl Fn(u64),
) -> anyhow::Result<W> {
    let mut writer = BundleWriter::new(out);
    layout_files(images)?
        .iter()
        .try_for_each(|(path, content)| writer.add(path, content))?;
    let wanted = BTreeSet::from_iter(
        images
            .iter()
            .flat_map(|image| digests(image))
            .map(blob_path),
    );
    for part in bundle
        .signed
        .manifest
        .parts()
        .filter(|part| wanted.contains(&part.path))
    {
        writer.add_from(&part.path, part.size, bundle.reader(part, &progress))?;
    }
    Ok(writer.finish()?)
}
