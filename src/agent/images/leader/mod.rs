//! The leader's part in the image store: it fills the store, and writes the catalog.
//!
//! `keeper` is the task that sees to it that each assigned release has its images. `download` gets
//! those of one release from the hub, with `layers` and as fast as the `pacer` allows. `import` takes
//! them from a bundle instead. `nodes` follows the nodes' records, for a worker that is about to
//! upgrade.

mod download;
mod import;
mod keeper;
mod layers;
mod nodes;
mod pacer;
mod platforms;

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{Mutex, watch};
use towline_link::trust::random;
use towline_model::ReleaseKey;

pub use self::import::ImageImportError;
pub use self::keeper::ImageKeeper;
use self::nodes::KnownNode;
pub use self::nodes::NodeWait;
use super::catalog::{CATALOG_SECRET, ImageCatalog};
use super::node::NodeStore;
use crate::release::{Result, Site, StateKind};

/// The site's images, as the leader's tasks share them.
pub struct SiteImages {
    /// Whether images can come over a link. Otherwise a release has all that it will ever get.
    pub has_hub: bool,
    site: Arc<Site>,
    node: Arc<NodeStore>,
    catalog: watch::Sender<Arc<ImageCatalog>>,
    /// The highest version that a write has been begun with. It is held during a write.
    last_version: Mutex<u64>,
    /// The other agents and this one, by the names of their Secrets.
    nodes: watch::Sender<BTreeMap<String, KnownNode>>,
}

impl SiteImages {
    /// Reads the catalog. If its Secret is lost, this node's copy stands in for it, unless the site
    /// has no assignment either. The copy may then be from an earlier cluster on this node.
    pub async fn load(
        site: Arc<Site>,
        node: Arc<NodeStore>,
        has_hub: bool,
        has_assignment: bool,
    ) -> Result<Arc<Self>> {
        let copy = ImageCatalog::read_copy(&node.folder).filter(|_| has_assignment);
        let catalog = ImageCatalog::read(&site.store)
            .await?
            .or(copy)
            .unwrap_or_default();
        let images = Self {
            has_hub,
            site,
            node,
            last_version: Mutex::new(catalog.version),
            catalog: watch::Sender::new(catalog.into()),
            nodes: watch::Sender::default(),
        };
        let give_token = |catalog: &mut ImageCatalog| {
            if catalog.token.is_empty() {
                catalog.token = hex::encode(random::<32>());
            }
        };
        images.edit(give_token).await?;
        Ok(Arc::new(images))
    }

    /// Returns the catalog as it is stored.
    pub fn catalog(&self) -> Arc<ImageCatalog> {
        self.catalog.borrow().clone()
    }

    /// Watches the catalog.
    pub fn subscribe(&self) -> watch::Receiver<Arc<ImageCatalog>> {
        self.catalog.subscribe()
    }

    /// Makes the tags stand for the images of this generation, which is about to be deployed.
    pub async fn activate(&self, key: &ReleaseKey, generation: u64) -> Result<()> {
        self.edit(|catalog| catalog.activate(key, generation)).await
    }

    /// Stores a change to the catalog, unless it changes nothing.
    async fn edit(&self, change: impl FnOnce(&mut ImageCatalog)) -> Result<()> {
        let mut last_version = self.last_version.lock().await;
        let mut current = ImageCatalog::clone(&self.catalog());
        current.version = *last_version;
        let mut next = current.clone();
        change(&mut next);
        if next == current {
            return Ok(());
        }
        // A write that is cancelled may still arrive, so its version is never used again.
        *last_version += 1;
        next.version = *last_version;
        self.write(&next).await?;
        self.catalog.send_replace(next.into());
        Ok(())
    }

    /// Writes the Secret again if someone has deleted or changed it.
    async fn repair(&self) -> Result<()> {
        let _only_writer = self.last_version.lock().await;
        let catalog = self.catalog();
        if ImageCatalog::read(&self.site.store).await?.as_ref() == Some(&catalog) {
            return Ok(());
        }
        self.write(&catalog).await
    }

    async fn write(&self, catalog: &ImageCatalog) -> Result<()> {
        let store = &self.site.store;
        let mut secret = store.metadata_for_write(CATALOG_SECRET).await?;
        store
            .write(StateKind::ImageCatalog, &mut secret, catalog)
            .await
    }
}
