//! Pulls images with every platform that they have. Manifests keep their exact bytes, so a pinned digest still resolves.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures::StreamExt;
use oci_client::client::BlobResponse;
use oci_client::manifest::{
    IMAGE_CONFIG_MEDIA_TYPE, IMAGE_DOCKER_CONFIG_MEDIA_TYPE, IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::{Reference, RegistryOperation};
use serde::Deserialize;
use towline_link::bundle::{BundlePart, BundleWriter, blob_path};
use towline_link::net::Retry;
use towline_model::text::root_cause;
use towline_model::{Digest, Image, ImageManifest, SiteArtifacts};

use super::name::parse;
use super::registry::{Error, Failure, Registries, Registry, STALL_TIMEOUT};

const MEDIA_TYPES: [&str; 4] = [
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
];
const CONFIG_TYPES: [&str; 3] = [
    IMAGE_CONFIG_MEDIA_TYPE,
    IMAGE_DOCKER_CONFIG_MEDIA_TYPE,
    "application/octet-stream",
];
/// Of one image.
const MAX_MANIFESTS: usize = 500;
const MAX_MANIFEST_BYTES: usize = 4 << 20;
/// In a row, with nothing gained.
const MAX_FAILURES: u32 = 4;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    media_type: Option<String>,
    schema_version: Option<u64>,
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    digest: Digest,
    size: u64,
    #[serde(default)]
    media_type: String,
}

impl Document {
    /// Registries also hold charts, signatures and policies, which no runtime can unpack.
    fn is_other_artifact(&self) -> bool {
        let is_for_image = |config: &Descriptor| {
            config.media_type.is_empty() || CONFIG_TYPES.contains(&config.media_type.as_str())
        };
        self.config
            .as_ref()
            .is_some_and(|config| !is_for_image(config))
    }
}

impl Descriptor {
    /// Such as Windows' base layers, which no registry holds.
    fn is_foreign(&self) -> bool {
        self.media_type.contains(".foreign.") || self.media_type.contains(".nondistributable.")
    }
}

enum Origin {
    Manifest(Bytes),
    Blob {
        size: u64,
        registry: Registry,
        repository: Reference,
    },
}

/// Finds out what images consist of.
pub struct Pulls {
    registries: Registries,
    /// FROM and TO, as starts of names.
    mirrors: Vec<(String, String)>,
    resolved: Resolved,
}

#[derive(Default)]
pub struct Resolved {
    pub images: Vec<Image>,
    origins: BTreeMap<Digest, Origin>,
}

impl Pulls {
    pub fn new(registries: Registries, mirrors: Vec<(String, String)>) -> Self {
        Self {
            registries,
            mirrors,
            resolved: Resolved::default(),
        }
    }

    /// The longest FROM wins.
    pub(super) fn source_of(&self, name: &str) -> anyhow::Result<Reference> {
        let fits = self
            .mirrors
            .iter()
            .filter_map(|(from, to)| Some((to, name.strip_prefix(from)?)));
        let best = fits
            .filter(|(_, rest)| rest.starts_with('/'))
            .min_by_key(|(_, rest)| rest.len());
        parse(&best.map_or_else(|| name.to_owned(), |(to, rest)| format!("{to}{rest}")))
    }

    pub(super) fn has_admitted(&self, source: &Reference) -> bool {
        self.registries.has_admitted(source)
    }

    /// If it fails, nothing of that image is kept.
    pub(super) async fn add(&mut self, name: &str, is_guess: bool) -> Result<(), Error> {
        let broken = |message: String| Error::new(Failure::Broken, message);
        let source = self
            .source_of(name)
            .map_err(|error| broken(error.to_string()))?;
        let registry = self
            .registries
            .open(&source, RegistryOperation::Pull, false)
            .await?;
        let mut due = VecDeque::from([source.clone()]);
        let mut manifests = Vec::new();
        let mut blobs = BTreeSet::new();
        let mut origins = Vec::new();
        while let Some(reference) = due.pop_front() {
            if manifests.len() + due.len() >= MAX_MANIFESTS {
                return Err(broken(format!(
                    "it has more than {MAX_MANIFESTS} manifests"
                )));
            }
            let is_top = manifests.is_empty();
            let (bytes, document) = match read_manifest(&registry, &reference).await {
                // Its index shows that it is an image, whatever is said of the rest.
                Err(error) if !is_top => {
                    return Err(broken(format!("cannot get one of its manifests: {error}")));
                }
                other => other?,
            };
            self.registries.note_admitted(&source);
            if is_top && is_guess && document.is_other_artifact() {
                return Err(Error::new(
                    Failure::Absent,
                    "it is another kind of artifact",
                ));
            }
            let digest = Digest::of(&bytes);
            let usual_type = match (&document.manifests, &document.config) {
                (Some(_), _) => OCI_IMAGE_INDEX_MEDIA_TYPE,
                (_, Some(_)) => OCI_IMAGE_MEDIA_TYPE,
                _ if document.schema_version.is_none() => return Err(no_manifest()),
                _ => {
                    let message = "its manifest has Docker's first schema, which no runtime supports any more";
                    return Err(broken(message.to_owned()));
                }
            };
            due.extend(
                document
                    .manifests
                    .iter()
                    .flatten()
                    .map(|child| source.clone_with_digest(child.digest.to_string())),
            );
            for Descriptor { digest, size, .. } in document
                .config
                .into_iter()
                .chain(document.layers.into_iter().flatten())
                .filter(|blob| !blob.is_foreign())
            {
                blobs.insert(digest);
                origins.push((
                    digest,
                    Origin::Blob {
                        size,
                        registry: registry.clone(),
                        repository: source.clone(),
                    },
                ));
            }
            // One that two indexes share has to come after both.
            manifests.push(ImageManifest {
                media_type: document.media_type.unwrap_or(usual_type.to_owned()),
                digest,
                size: bytes.len() as u64,
            });
            origins.push((digest, Origin::Manifest(bytes)));
        }
        for (digest, origin) in origins {
            self.resolved.origins.entry(digest).or_insert(origin);
        }
        self.resolved.images.push(Image {
            name: name.to_owned(),
            manifests,
            blobs: blobs.into_iter().collect(),
        });
        Ok(())
    }

    pub(super) fn finish(mut self) -> Resolved {
        self.resolved
            .images
            .sort_by(|left, right| left.name.cmp(&right.name));
        self.resolved
    }
}

/// A web server or a proxy may answer any path with a page.
fn no_manifest() -> Error {
    Error::new(
        Failure::Unreachable,
        "what came from the registry is no manifest",
    )
}

async fn read_manifest(
    registry: &Registry,
    reference: &Reference,
) -> Result<(Bytes, Document), Error> {
    let (bytes, _) = registry
        .call(
            registry
                .client
                .pull_manifest_raw(reference, &registry.auth, &MEDIA_TYPES),
        )
        .await?;
    if bytes.len() > MAX_MANIFEST_BYTES {
        let message = format!(
            "a manifest is over the limit of {} MiB",
            MAX_MANIFEST_BYTES >> 20
        );
        return Err(Error::new(Failure::Broken, message));
    }
    if reference
        .digest()
        .is_some_and(|pinned| pinned != Digest::of(&bytes).to_string())
    {
        return Err(Error::new(
            Failure::Broken,
            "the registry sent another manifest than the one asked for",
        ));
    }
    match serde_json::from_slice(&bytes) {
        Ok(document) => Ok((bytes, document)),
        Err(error) if error.is_data() => Err(Error::new(
            Failure::Broken,
            "a manifest cannot be read, or has digests other than SHA-256",
        )),
        Err(_) => Err(no_manifest()),
    }
}

impl Resolved {
    /// Every manifest, and each blob that the site lacks. A node's runtime drops layers as it sees fit, so only a registry
    /// is counted on for the layers that a new image shares with an old one.
    pub fn parts(&self, holdings: &SiteArtifacts) -> Vec<BundlePart> {
        let shared = BTreeSet::from_iter(
            holdings
                .images
                .iter()
                .filter(|_| holdings.in_registry)
                .flat_map(|image| &image.blobs),
        );
        let new = self
            .images
            .iter()
            .filter(|image| !holdings.images.contains(image));
        let wanted = BTreeSet::from_iter(
            new.flat_map(|image| &image.blobs)
                .filter(|blob| !shared.contains(blob)),
        );
        let part = |(digest, origin): (&Digest, &Origin)| {
            let size = match origin {
                Origin::Manifest(bytes) => bytes.len() as u64,
                Origin::Blob { size, .. } => wanted.contains(digest).then_some(*size)?,
            };
            Some(BundlePart {
                path: blob_path(*digest),
                size,
                digest: *digest,
            })
        };
        self.origins.iter().filter_map(part).collect()
    }

    /// A download that breaks goes on from there.
    pub async fn copy(
        &self,
        part: &BundlePart,
        out: &mut BundleWriter<impl Write>,
        progress: impl Fn(u64),
    ) -> anyhow::Result<()> {
        out.begin(part)?;
        let (registry, repository) = match self
            .origins
            .get(&part.digest)
            .context("it is not part of any image")?
        {
            Origin::Blob {
                registry,
                repository,
                ..
            } => (registry, repository),
            Origin::Manifest(bytes) => {
                return Ok(out
                    .extend(bytes)
                    .and_then(|()| out.end())
                    .map(|()| progress(part.size))?);
            }
        };
        let mut done = 0;
        let mut failures = 0;
        let mut retry = Retry::new(Duration::from_millis(250), Duration::from_secs(10));
        while done < part.size {
            let before = done;
            let cause = match registry
                .call(registry.client.pull_blob_stream_partial(
                    repository,
                    part.digest.to_string().as_str(),
                    done,
                    None,
                ))
                .await
            {
                Ok(response) => {
                    // A registry that ignores the range starts from the beginning.
                    let (mut stream, mut surplus) = match response {
                        BlobResponse::Partial(blob) => (blob.stream, 0),
                        BlobResponse::Full(blob) => (blob.stream, done),
                    };
                    loop {
                        let piece = match tokio::time::timeout(STALL_TIMEOUT, stream.next()).await {
                            Ok(Some(Ok(piece))) => piece,
                            Ok(Some(Err(error))) => break root_cause(&error),
                            Ok(None) => break "the registry sent too little".to_owned(),
                            Err(_) => break "the registry stopped sending".to_owned(),
                        };
                        let skipped = surplus.min(piece.len() as u64);
                        out.extend(&piece[skipped as usize..])?;
                        progress(piece.len() as u64 - skipped);
                        surplus -= skipped;
                        done = done + piece.len() as u64 - skipped;
                    }
                }
                Err(error) => format!("{error:#}"),
            };
            failures = if done > before { 0 } else { failures + 1 };
            ensure!(
                failures < MAX_FAILURES,
                "cannot pull {} of {repository}: {cause}",
                part.digest
            );
            if failures > 0 {
                retry.wait().await;
            }
        }
        Ok(out.end()?)
    }
}
