//! What every agent does for its own node, whether or not it leads.
//!
//! `sync` makes the node's folder follow the catalog. It has `hosts` enter the agent as containerd's
//! mirror, `preload` put images on the node through the `runtime`, and `sweep` delete the rest.
//! `server` answers containerd through `mirror`, and the other agents through `exchange`.

mod blob_response;
mod exchange;
mod hosts;
mod mirror;
mod preload;
mod runtime;
mod server;
mod sweep;
mod sync;
mod twin;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;
use tokio::sync::{Mutex, Notify, watch};
use towline_artifacts::blobs::BlobFolder;
use towline_link::net::{self, endpoints::bind_when_free};

use self::runtime::Runtime;
pub(super) use self::sweep::make_room;
use super::catalog::ImageCatalog;
use super::record::NodeRecord;
use super::settings::ImageStoreSettings;
use crate::release::StateStore;

/// One node's copy of the site's store.
pub struct NodeStore {
    pub folder: BlobFolder,
    pub settings: ImageStoreSettings,
    store: StateStore,
    catalog: watch::Sender<Arc<ImageCatalog>>,
    /// What the leader is to know. A task writes each change to the Secret.
    record: watch::Sender<NodeRecord>,
    /// `None` if the agent has not been given containerd's socket.
    runtime: Option<Runtime>,
    /// It is held while a twin is pulled, so that one pull serves all who need it.
    twin_pull: Mutex<()>,
    /// Is notified when a damaged blob has been deleted.
    blob_lost: Notify,
}

impl NodeStore {
    /// Opens the folder. `is_pod` says whether the agent runs in a pod named `instance`.
    pub fn open(
        settings: &ImageStoreSettings,
        store: StateStore,
        instance: &str,
        is_pod: bool,
    ) -> anyhow::Result<Arc<Self>> {
        let folder = BlobFolder::open(&settings.folder, settings.limits)
            .with_context(|| format!("cannot use --image-store {}", settings.folder.display()))?;
        let record = NodeRecord {
            instance: instance.to_owned(),
            is_pod,
            ..NodeRecord::default()
        };
        let socket = settings.runtime.socket.as_deref();
        Ok(Arc::new(Self {
            catalog: watch::Sender::new(
                ImageCatalog::read_copy(&folder).unwrap_or_default().into(),
            ),
            record: watch::Sender::new(record),
            runtime: socket.map(Runtime::new).transpose()?,
            settings: settings.clone(),
            folder,
            store,
            twin_pull: Mutex::default(),
            blob_lost: Notify::new(),
        }))
    }

    /// Serves and follows the catalog. It returns only if an address can never be used.
    /// `api_server` is a host and a port, by whose route the node's own IP can be found.
    pub async fn run(self: &Arc<Self>, api_server: (String, u16)) -> anyhow::Result<()> {
        let bind = async |address: &str| {
            let listener = bind_when_free(address).await;
            listener.with_context(|| format!("cannot listen on {address}"))
        };
        let mirror = bind(&self.settings.listen).await?;
        let for_peers = match &self.settings.peer_listen {
            Some(address) => Some(bind(address).await?),
            None => None,
        };
        let mirror_address = mirror.local_addr()?;
        let listening = for_peers.as_ref().unwrap_or(&mirror).local_addr()?;
        let own_ip = self.own_ip(listening, api_server).await;
        let address = SocketAddr::new(own_ip, listening.port()).to_string();
        self.record.send_modify(|record| record.address = address);
        tracing::info!("serving images on {mirror_address}");

        tokio::select! {
            () = server::serve(self, mirror, for_peers) => {}
            () = self.follow_catalog() => {}
            () = self.keep_in_step(mirror_address) => {}
            () = self.publish_record() => {}
        }
        Ok(())
    }

    async fn own_ip(&self, listening: SocketAddr, (host, port): (String, u16)) -> IpAddr {
        match self.settings.peer_ip {
            Some(ip) => ip,
            None if !listening.ip().is_unspecified() => listening.ip(),
            None => {
                let found = net::own_address_towards(&host, port, listening).await;
                found.unwrap_or(Ipv4Addr::LOCALHOST.into())
            }
        }
    }

    /// Tells the leader not to wait for this node any more.
    pub async fn leave(&self) {
        let name = NodeRecord::secret_name(&self.record.borrow().instance);
        // If this fails, the leader notices by itself.
        _ = self.store.delete_named(&name).await;
    }

    /// Whether an image that is named by its digest can run here from uncompressed layers.
    pub fn pulls_twins(&self) -> bool {
        self.runtime.is_some()
    }

    /// Returns where the other agents reach this one. It is empty until the port is open.
    pub fn address(&self) -> String {
        self.record.borrow().address.clone()
    }

    /// Waits until the node has worked through this version of the catalog.
    pub async fn wait_for_version(&self, version: u64) {
        _ = self
            .record
            .subscribe()
            .wait_for(|record| record.version >= version)
            .await;
    }

    fn current_catalog(&self) -> Arc<ImageCatalog> {
        self.catalog.borrow().clone()
    }
}
