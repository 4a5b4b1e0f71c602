//! Puts a release's images on the node ahead of its upgrade, if the node needs them.
//!
//! A node is taken to need them if its runtime has any image of the same repositories, since it
//! then runs the release or has done so. Any other node pulls from its mirror when a pod comes.

use std::collections::BTreeSet;

use towline_artifacts::blobs::BlobError;
use towline_artifacts::registry::Reference;
use towline_model::{PinnedImage, Platform, ReleaseKey};

use super::NodeStore;
use super::runtime::{Runtime, RuntimeError};
use super::twin::store_twin;
use crate::images::catalog::{CatalogEntry, ImageCatalog};
use crate::images::content::read_platforms;

/// Why an image is not on the node.
#[derive(Debug, thiserror::Error)]
pub enum PreloadError {
    #[error(transparent)]
    Blob(#[from] BlobError),
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(
        "cannot pull {image} from the node's mirror; containerd's registry config_path must be \
         images.containerd.hostsFolder of agent-chart; {cause}"
    )]
    Pull { image: String, cause: RuntimeError },
    #[error("no Registry offers {image}, and the node cannot pull it itself; {cause}")]
    Uncovered { image: String, cause: RuntimeError },
}

/// Remembers which entries it has put on the node, so that it never brings back an image that the
/// kubelet has deleted for lack of room.
#[derive(Default)]
pub struct Preloader {
    done: Vec<CatalogEntry>,
    /// The repositories of the node's images. It is `None` until this round has needed them.
    repositories: Option<BTreeSet<String>>,
}

impl Preloader {
    pub fn begin_round(&mut self, catalog: &ImageCatalog) {
        self.done.retain(|entry| catalog.entries.contains(entry));
        self.repositories = None;
    }

    /// Pulls what the node needs of the entry. The error is a sentence for the release's status.
    pub async fn preload(
        &mut self,
        node: &NodeStore,
        catalog: &ImageCatalog,
        entry: &CatalogEntry,
    ) -> Result<(), String> {
        let Some(runtime) = node.runtime.as_ref().filter(|_| !self.done.contains(entry)) else {
            return Ok(());
        };
        let on_node = self
            .repositories(runtime)
            .await
            .map_err(|e| e.to_string())?;
        if runs_release(on_node, catalog, &entry.list.key) {
            for image in &entry.list.images {
                let Some(name) = Reference::parse(&image.name) else {
                    continue;
                };
                // An operator's chart may name dozens of images, of which a site uses one.
                if image.is_declared || on_node.contains(&name.full_repository()) {
                    let pulling = pull(node, runtime, catalog, entry, image, &name);
                    pulling.await.map_err(|error| error.to_string())?;
                }
            }
        }
        // These come over the site's own link, which must not happen ahead of a window.
        for image in entry
            .uncovered
            .iter()
            .filter(|_| entry.active_since.is_some())
        {
            if repository_of(image).is_some_and(|repository| on_node.contains(&repository)) {
                let pulling = pull_from_elsewhere(runtime, image);
                pulling.await.map_err(|error| error.to_string())?;
            }
        }
        self.done.push(entry.clone());
        Ok(())
    }

    /// Whether the release runs on this node, or might.
    pub async fn is_needed_here(
        &mut self,
        node: &NodeStore,
        catalog: &ImageCatalog,
        entry: &CatalogEntry,
    ) -> bool {
        let Some(runtime) = &node.runtime else {
            return true;
        };
        let on_node = self.repositories(runtime).await;
        on_node.map_or(true, |on_node| {
            runs_release(on_node, catalog, &entry.list.key)
        })
    }

    async fn repositories(&mut self, runtime: &Runtime) -> Result<&BTreeSet<String>, RuntimeError> {
        if self.repositories.is_none() {
            let images = runtime.images().await?;
            let names = images
                .iter()
                .flat_map(|one| one.repo_tags.iter().chain(&one.repo_digests));
            self.repositories = Some(names.filter_map(|name| repository_of(name)).collect());
        }
        Ok(self.repositories.get_or_insert_default())
    }
}

fn repository_of(name: &str) -> Option<String> {
    Some(Reference::parse(name)?.full_repository())
}

fn runs_release(on_node: &BTreeSet<String>, catalog: &ImageCatalog, key: &ReleaseKey) -> bool {
    let versions = catalog
        .entries
        .iter()
        .filter(|entry| entry.list.key == *key);
    let images = versions.flat_map(|entry| &entry.list.images);
    let mut repositories = images.filter_map(|image| repository_of(&image.name));
    repositories.any(|repository| on_node.contains(&repository))
}

async fn pull(
    node: &NodeStore,
    runtime: &Runtime,
    catalog: &ImageCatalog,
    entry: &CatalogEntry,
    image: &PinnedImage,
    name: &Reference,
) -> Result<(), PreloadError> {
    let mut platforms = read_platforms(&node.folder, image).await?;
    platforms.retain(|offered| Platform::own().accepts(&offered.platform));
    if platforms.is_empty() {
        return Ok(());
    }

    let full_name = match &name.digest {
        Some(digest) => format!("{}@{digest}", name.full_repository()),
        None => image.name.clone(),
    };
    if let Some(present) = runtime.find(&full_name).await? {
        let is_same = platforms
            .iter()
            .any(|one| one.config.digest.to_string() == present.id);
        // A tag that the running pods use moves only once their upgrade is about to begin.
        if is_same || entry.active_since.is_none() {
            return Ok(());
        }
    }
    if name.digest.is_some() {
        node.pull_twin(image).await?;
    } else {
        let tag = name.digest_or_tag();
        let meant = catalog.find_tag(Some(&name.registry), &name.repository, &tag);
        if meant.is_none_or(|meant| meant.manifests.first() != image.manifests.first()) {
            return Ok(());
        }
    }
    pull_by_name(runtime, full_name).await
}

/// Pulls an image that the store lacks, so that no pod is stopped whose successor cannot start.
async fn pull_from_elsewhere(runtime: &Runtime, image: &str) -> Result<(), PreloadError> {
    if runtime.find(image).await?.is_some() {
        return Ok(());
    }
    match runtime.pull(image).await {
        // The registry answers, and the kubelet will bring the pod's own login.
        Err(error) if error.is_lack_of_login() => Ok(()),
        outcome => outcome.map_err(|cause| PreloadError::Uncovered {
            image: image.to_owned(),
            cause,
        }),
    }
}

async fn pull_by_name(runtime: &Runtime, image: String) -> Result<(), PreloadError> {
    match runtime.pull(&image).await {
        Err(cause @ RuntimeError::Refused(_)) => Err(PreloadError::Pull { image, cause }),
        outcome => Ok(outcome?),
    }
}

impl NodeStore {
    /// Makes sure that the runtime has the image's twin, if the folder lacks a layer of the
    /// original. The runtime can then pull the original without asking for that layer.
    pub(super) async fn pull_twin(&self, image: &PinnedImage) -> Result<(), PreloadError> {
        let Some((runtime, repository)) = self.runtime.as_ref().zip(repository_of(&image.name))
        else {
            return Ok(());
        };
        let Some(twin) = store_twin(&self.folder, image).await? else {
            return Ok(());
        };
        let name = format!("{repository}@{twin}");
        let _only_pull = self.twin_pull.lock().await;
        if runtime.find(&name).await?.is_none() {
            pull_by_name(runtime, name).await?;
        }
        Ok(())
    }
}
