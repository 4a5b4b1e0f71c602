//! Pushes a bundle's images to the site's registry, under the paths at which a containerd mirror looks for them.

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use oci_client::{Reference, RegistryOperation};
use tokio::time::Instant;
use towline_link::bundle::{Bundle, blob_path, read_part};
use towline_model::{Digest, Image};

use super::layout::tags;
use super::name::parse;
use super::registry::{Registries, Registry, STALL_TIMEOUT};

const PIECE_BYTES: u64 = 1 << 20;
/// A registry hashes each upload on one core, and then waits for its disk.
const PARALLEL_UPLOADS: usize = 4;

/// `[http[s]://]HOST[:PORT][/PREFIX]`
#[derive(Debug, Clone)]
pub struct Destination {
    host: String,
    prefix: String,
    is_plain: bool,
}

impl FromStr for Destination {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("https", text));
        ensure!(
            !rest.contains('@'),
            "keep the password out of the URL, and use `docker login`"
        );
        let (host, prefix) = rest
            .trim_end_matches('/')
            .split_once('/')
            .unwrap_or((rest.trim_end_matches('/'), ""));
        let prefix = if prefix.is_empty() {
            String::new()
        } else {
            format!("{prefix}/")
        };
        let is_valid = url::Url::parse(&format!("https://{host}")).is_ok()
            && parse(&format!("host.invalid/{prefix}image")).is_ok();
        ensure!(
            ["http", "https", "oci"].contains(&scheme) && is_valid,
            "write it as https://HOST:PORT, or with /PREFIX after that"
        );
        Ok(Self {
            host: host.to_owned(),
            prefix,
            is_plain: scheme == "http",
        })
    }
}

impl Destination {
    /// A mirror is asked for the path alone, whichever registry it stands in for.
    fn repository_of(&self, image: &Image) -> anyhow::Result<Reference> {
        Ok(Reference::with_tag(
            self.host.clone(),
            format!("{}{}", self.prefix, parse(&image.name)?.repository()),
            "latest".to_owned(),
        ))
    }
}

enum Supply {
    /// Its offset and size.
    Bundle(u64, u64),
    /// Another repository of the same registry.
    Neighbour(Reference),
}

/// A push for which all is at hand.
pub struct Push<'a> {
    bundle: &'a Bundle,
    registry: Registry,
    /// What the registry lacks.
    blobs: Vec<(Reference, Digest, Supply)>,
    images: Vec<(&'a Image, Reference, Option<String>)>,
}

impl<'a> Push<'a> {
    /// It only reads. `delivered` are the images that earlier bundles brought. `None` if the bundle has no images.
    pub async fn plan(
        bundle: &'a Bundle,
        delivered: &[Image],
        to: &Destination,
        registries: &mut Registries,
    ) -> anyhow::Result<Option<Self>> {
        let mut images = Vec::new();
        let mut tagged = HashMap::new();
        for (image, tag) in tags(&Vec::from_iter(&bundle.signed.manifest.cargo.images))? {
            let repository = to.repository_of(image)?;
            let rival = tag.clone().map(|tag| {
                *tagged
                    .entry((repository.repository().to_owned(), tag))
                    .or_insert(image)
            });
            let rival = rival.filter(|rival| rival.manifests != image.manifests);
            if let Some(rival) = rival.filter(|_| !image.name.contains('@')) {
                bail!(
                    "{} and {} differ, and one mirror has one name for both; pin one by digest, or use --image-archive",
                    rival.name,
                    image.name
                );
            }
            images.push((image, repository, tag.filter(|_| rival.is_none())));
        }
        let Some((_, first, _)) = images.first() else {
            return Ok(None);
        };
        let registry = registries
            .open(first, RegistryOperation::Push, to.is_plain)
            .await?;
        let has = async |repository: &Reference, blob: Digest| {
            registry
                .call(registry.client.blob_exists(repository, &blob.to_string()))
                .await
        };
        let mut blobs = BTreeMap::new();
        for (image, repository, _) in &images {
            for &blob in &image.blobs {
                let place = (repository.repository().to_owned(), blob);
                if blobs.contains_key(&place) || has(repository, blob).await? {
                    continue;
                }
                let mut supply = bundle
                    .place(&blob_path(blob))
                    .map(|(offset, size)| Supply::Bundle(offset, size));
                // Without a cluster, only the bundle's own list shows where an earlier one may have left a layer.
                let known = delivered.iter().chain(&bundle.signed.manifest.cargo.images);
                for neighbour in known
                    .filter(|old| old.blobs.contains(&blob))
                    .map(|old| to.repository_of(old))
                {
                    let neighbour = neighbour?;
                    if supply.is_none() && has(&neighbour, blob).await? {
                        supply = Some(Supply::Neighbour(neighbour));
                    }
                }
                let supply = supply.with_context(|| {
                    towline_link::bundle::Error::Lacking(format!(
                        "the layer {blob} of {}",
                        image.name
                    ))
                })?;
                blobs.insert(place, (repository.clone(), blob, supply));
            }
        }
        Ok(Some(Self {
            bundle,
            registry,
            blobs: blobs.into_values().collect(),
            images,
        }))
    }

    pub fn bytes(&self) -> u64 {
        self.blobs
            .iter()
            .map(|(.., supply)| {
                if let Supply::Bundle(_, size) = supply {
                    *size
                } else {
                    0
                }
            })
            .sum()
    }

    /// Tags move last, and only to what is whole.
    pub async fn run(self, progress: impl Fn(u64)) -> anyhow::Result<()> {
        let Registry { client, .. } = &self.registry;
        let registry = &self.registry;
        let push = async |(repository, blob, supply): &(Reference, Digest, Supply)| {
            let pushed = match supply {
                Supply::Bundle(offset, size) => {
                    self.upload(repository, *blob, *offset, *size, &progress)
                        .await
                }
                Supply::Neighbour(neighbour) => self.borrow(repository, *blob, neighbour).await,
            };
            pushed.with_context(|| format!("cannot push {blob} to {}", repository.repository()))
        };
        stream::iter(&self.blobs)
            .map(push)
            .buffer_unordered(PARALLEL_UPLOADS)
            .try_collect::<()>()
            .await?;
        for (image, repository, tag) in &self.images {
            let by_digest = image.manifests.iter().rev().map(|manifest| {
                (
                    manifest,
                    repository.clone_with_digest(manifest.digest.to_string()),
                )
            });
            let by_tag = tag.clone().map(|tag| {
                Reference::with_tag(
                    repository.registry().to_owned(),
                    repository.repository().to_owned(),
                    tag,
                )
            });
            for (manifest, reference) in by_digest.chain(image.manifests.first().zip(by_tag)) {
                let bytes = self
                    .bundle
                    .read(&blob_path(manifest.digest))?
                    .context("the bundle lacks one of its manifests")?;
                let pushing =
                    client.push_manifest_raw(&reference, bytes, manifest.media_type.parse()?);
                registry
                    .call(pushing)
                    .await
                    .with_context(|| format!("cannot push {}", image.name))?;
            }
        }
        Ok(())
    }

    /// A registry that wants a token for each repository refuses to link the two.
    async fn borrow(
        &self,
        repository: &Reference,
        blob: Digest,
        neighbour: &Reference,
    ) -> anyhow::Result<()> {
        let Registry { client, .. } = &self.registry;
        let registry = &self.registry;
        let digest = blob.to_string();
        if registry
            .call(client.mount_blob(repository, neighbour, &digest))
            .await
            .is_ok()
        {
            return Ok(());
        }
        let source = registry
            .call(client.pull_blob_stream(neighbour, digest.as_str()))
            .await?;
        self.send(
            repository,
            blob,
            source.content_length,
            source.stream,
            &drop,
        )
        .await
    }

    async fn upload(
        &self,
        repository: &Reference,
        blob: Digest,
        offset: u64,
        size: u64,
        progress: &impl Fn(u64),
    ) -> anyhow::Result<()> {
        let file = self.bundle.file.try_clone()?;
        let piece = move |done| {
            read_part(&file, offset + done, PIECE_BYTES.min(size - done)).map(Into::into)
        };
        self.send(
            repository,
            blob,
            Some(size),
            stream::iter((0..size).step_by(PIECE_BYTES as usize).map(piece)),
            progress,
        )
        .await
    }

    /// It may take any time, as long as it moves.
    async fn send(
        &self,
        repository: &Reference,
        blob: Digest,
        size: Option<u64>,
        pieces: impl futures::Stream<Item = std::io::Result<bytes::Bytes>> + Send + 'static,
        progress: &impl Fn(u64),
    ) -> anyhow::Result<()> {
        let sent = Arc::new(AtomicU64::new(0));
        let digest = blob.to_string();
        let counter = sent.clone();
        let pieces = pieces.map(move |piece| {
            Ok(piece.inspect(|piece| _ = counter.fetch_add(piece.len() as u64, Relaxed))?)
        });
        let mut pushing = Box::pin(
            self.registry
                .client
                .push_blob_stream(repository, pieces, &digest, size),
        );
        let mut moved = Instant::now();
        loop {
            let outcome = tokio::time::timeout(Duration::from_millis(200), &mut pushing).await;
            let news = sent.swap(0, Relaxed);
            progress(news);
            match outcome {
                Ok(pushed) => {
                    return pushed
                        .map(drop)
                        .map_err(|error| self.registry.explain(error).into());
                }
                Err(_) if news > 0 => moved = Instant::now(),
                // At the end the registry may have to move all of it.
                Err(_) => ensure!(
                    moved.elapsed() < 5 * STALL_TIMEOUT,
                    "the registry stopped answering"
                ),
            }
        }
    }
}
