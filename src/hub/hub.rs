//! Builds the parts of a running hub, and holds a handle to each.
//!
//! The operators' commands and agents' sessions use most parts, and so take the whole [`Hub`]. The
//! parts themselves and the background tasks are given only the handles that they need.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use towline_artifacts::source::SourceFetcher;
use towline_link::net::HubUrl;
use towline_link::trust::random_id;

use crate::access::Authenticator;
use crate::availability::Availability;
use crate::clock::Clock;
use crate::content::Archives;
use crate::counters::Counters;
use crate::data_dir::DataDir;
use crate::images::{BlobStore, Images};
use crate::keys::KeyRing;
use crate::links::{AgentRouter, Connectivity, Links, Previews};
use crate::peers::Peers;
use crate::reconciler::Reconciler;
use crate::reports::ReportWriter;
use crate::session::ScriptsCache;
use crate::settings::HubSettings;
use crate::store::Store;

const MAX_DELTAS_AT_ONCE: usize = 4;

/// The URLs at which this hub is reached.
pub struct HubAddresses {
    /// The URL for a client on the same machine.
    pub local: HubUrl,
    /// The URLs of `--advertise`.
    pub advertised: Vec<HubUrl>,
    /// The URL that other replicas dial.
    pub for_replicas: HubUrl,
}

impl HubAddresses {
    /// Returns the URLs that new agents and operators are told to dial.
    pub fn for_clients(&self) -> Vec<String> {
        if self.advertised.is_empty() {
            return vec![self.local.to_string()];
        }
        self.advertised.iter().map(HubUrl::to_string).collect()
    }

    /// Returns the URLs for `admin.yaml`, which is mostly used on the hub's own machine.
    pub fn for_admin_config(&self) -> Vec<HubUrl> {
        [std::slice::from_ref(&self.local), &self.advertised].concat()
    }

    fn certificate_hosts(&self) -> Vec<String> {
        let urls = self.advertised.iter().chain([&self.local]);
        urls.map(|url| url.host().to_owned()).collect()
    }
}

/// One running hub.
pub struct Hub {
    pub settings: HubSettings,
    pub addresses: HubAddresses,
    /// A random name for this process among the replicas of one database.
    pub replica_id: String,
    pub clock: Clock,
    pub data_dir: Arc<DataDir>,
    pub store: Store,
    pub availability: Arc<Availability>,
    pub counters: Arc<Counters>,
    pub keys: Arc<KeyRing>,
    pub authenticator: Arc<Authenticator>,
    pub links: Arc<Links>,
    pub connectivity: Arc<Connectivity>,
    pub previews: Arc<Previews>,
    pub router: Arc<AgentRouter>,
    pub peers: Arc<Peers>,
    pub scripts: ScriptsCache,
    /// A link holds one of these while it works out the deltas of an update.
    pub delta_slots: Semaphore,
    pub reconciler: Arc<Reconciler>,
    pub report_writer: ReportWriter,
    pub sources: Arc<SourceFetcher>,
    pub archives: Arc<Archives>,
    pub images: Arc<Images>,
    /// This is cancelled when the process is asked to stop.
    pub shutdown: CancellationToken,
}

impl Hub {
    /// Builds the parts over an open data directory. It starts no task.
    pub async fn new(
        settings: HubSettings,
        addresses: HubAddresses,
        data_dir: DataDir,
        report_writer: ReportWriter,
        clock: Clock,
        shutdown: CancellationToken,
    ) -> anyhow::Result<Self> {
        let store = data_dir.store.clone();
        let replica_id = random_id();
        let availability = Arc::new(Availability::new(clock.now()));
        let counters = Arc::new(Counters::default());

        let hosts = addresses.certificate_hosts();
        let keys = KeyRing::load(store.clone(), hosts, settings.certificate_lifetime).await?;
        let keys = Arc::new(keys);
        let authenticator = Arc::new(Authenticator {
            store: store.clone(),
            keys: keys.clone(),
            clock,
        });

        let links = Arc::new(Links::default());
        store.cache.set_link_listener({
            let links = links.clone();
            move |cluster| links.notify_cluster_changed(cluster)
        });
        let connectivity = Arc::new(Connectivity {
            store: store.clone(),
            links: links.clone(),
            replica_id: replica_id.clone(),
            is_database_shared: settings.database.is_some(),
            clock,
        });
        let previews = Arc::new(Previews::default());
        let router = Arc::new(AgentRouter::new(connectivity.clone(), previews.clone()));
        let peers = Arc::new(Peers::new(connectivity.clone(), keys.clone()));

        let reconciler = Arc::new(Reconciler::new(
            store.clone(),
            connectivity.clone(),
            availability.clone(),
            counters.clone(),
            peers.clone(),
            clock,
        ));
        reconciler.help_other_replicas();
        let sources = Arc::new(SourceFetcher::new(settings.mirrors.clone()));
        let archives = Arc::new(Archives::new(store.clone(), counters.clone()));
        let images = Arc::new(Images::new(
            BlobStore::open(settings.blob_store.as_ref(), &settings.data_dir)?,
            store.clone(),
            reconciler.clone(),
            archives.clone(),
            counters.clone(),
        ));

        Ok(Self {
            settings,
            addresses,
            replica_id,
            clock,
            data_dir: Arc::new(data_dir),
            store,
            availability,
            counters,
            keys,
            authenticator,
            links,
            connectivity,
            previews,
            router,
            peers,
            scripts: ScriptsCache::default(),
            delta_slots: Semaphore::new(MAX_DELTAS_AT_ONCE),
            reconciler,
            report_writer,
            sources,
            archives,
            images,
            shutdown,
        })
    }
}
