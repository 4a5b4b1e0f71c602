//! Builds what the leader holds during a term, and hands each of its tasks the parts that it needs.
//! This is the only file that sees all of them, so a new long-lived task is added here.

use std::sync::Arc;

use futures::FutureExt;
use jiff::Timestamp;
use tokio::sync::{Notify, watch};
use towline_model::ReleaseKey;
use towline_render::chart::Renderer;

use crate::access::without_impersonation;
use crate::images::{ImageKeeper, NodeStore, SiteImages};
use crate::leadership::Fence;
use crate::link::{self, LinkServices, Previewer, SiteHost};
use crate::observers::{ApiServerCheck, CensusTaker, FactCollector};
use crate::release::{ApiServer, Ledger, Site};
use crate::requests::{MailboxServer, RequestHandler};
use crate::retry::retry_forever;
use crate::settings::AgentSettings;
use crate::state::blobs::BlobStore;
use crate::state::{
    AssignmentIntake, AssignmentSnapshot, AssignmentStore, BlobUpkeep, ChartStore, KeyStore,
    Keyring, StateRepair, StatusPublisher, restore_journal,
};
use crate::status::{Conditions, StatusTable};
use crate::supervisor::{Supervisor, Task, TaskFailure};
use crate::telemetry::{LeaderStatus, Telemetry};
use crate::worker::{Dispatcher, WorkerContext};

/// The clients of the API server that last for one term.
pub struct TermClients {
    /// The agent's own client. Its writes pass the term's fence.
    api: ApiServer,
    /// The client for acting as a profile's service account. It is like `api`, but leaves out any
    /// impersonation that the kubeconfig asks for.
    impersonator: ApiServer,
    /// The client for operators' requests. It is `None` unless the site allows tunnels.
    tunnel: Option<kube::Client>,
}

impl TermClients {
    /// Makes clients whose writes stop when `fence` closes.
    pub fn new(config: &kube::Config, fence: &Fence, allow_tunnel: bool) -> anyhow::Result<Self> {
        let client = fence.client(config)?;
        let tunnel = if allow_tunnel {
            Some(link::tunnel_client(config)?)
        } else {
            None
        };
        let impersonator = if config.auth_info.impersonate.is_some() {
            fence.client(&without_impersonation(config))?
        } else {
            client.clone()
        };
        Ok(Self {
            api: ApiServer { client },
            impersonator: ApiServer {
                client: impersonator,
            },
            tunnel,
        })
    }
}

/// The inputs of one term.
pub struct Leader<'a> {
    pub settings: &'a AgentSettings,
    pub telemetry: &'a Telemetry,
    pub clients: TermClients,
    pub fence: &'a Fence,
    /// `None` if the site has no image store.
    pub node_images: Option<&'a Arc<NodeStore>>,
    /// When this agent took the Lease.
    pub term_start: Option<Timestamp>,
}

/// Why the leader's tasks stopped.
enum Stop {
    /// The stored assignment was lost or replaced by an older copy, so all that was read from the
    /// cluster may be out of date.
    StateRewound,
    /// The site has no identity and cannot get one.
    CannotEnrol(anyhow::Error),
}

/// What the leader keeps in memory when it starts over. The Secrets that hold these have just been
/// lost or replaced by older copies, so reading them again may not bring the same values back.
#[derive(Default)]
struct Inheritance {
    keys: Keyring,
    assignment: AssignmentSnapshot,
}

/// The leader's view of its cluster, which is made anew whenever it starts over.
struct Stores {
    site: Arc<Site>,
    keys: KeyStore,
    assignments: AssignmentStore,
    charts: Arc<ChartStore>,
    statuses: StatusTable,
    conditions: Conditions,
}

impl Leader<'_> {
    /// Leads until the future is dropped, or until something goes wrong.
    ///
    /// `Ok` holds an error with which the whole agent has to exit. `Err` means that a task has
    /// failed, which ends only this term.
    pub async fn run(&self) -> Result<anyhow::Error, TaskFailure> {
        let mut inheritance = Inheritance::default();
        loop {
            let stores = self.open_stores(inheritance);
            let stop = tokio::select! {
                biased;
                // Without one of its watches, the leader would report statuses that are stale.
                failure = stores.site.background.wait_for_panic() => return Err(failure),
                stop = self.run_tasks(&stores) => stop?,
            };
            match stop {
                Stop::CannotEnrol(error) => return Ok(error),
                Stop::StateRewound => tracing::warn!(
                    "the agent's state was put back or lost, so it reads the cluster afresh"
                ),
            }
            inheritance = Inheritance {
                keys: stores.keys.current(),
                assignment: stores.assignments.into_snapshot(),
            };
        }
    }

    fn open_stores(&self, inheritance: Inheritance) -> Stores {
        let has_hub = !self.settings.hubs.is_empty();
        let mut site = Site::new(self.clients.api.clone(), self.settings.scope.clone());
        site.impersonator = self.clients.impersonator.clone();
        // The link is not up yet. A site that has no hub needs no link, so it never lacks one.
        site.lacks_link.send_replace(has_hub);
        let site = Arc::new(site);

        let statuses = StatusTable::default();
        let conditions = Conditions::default();
        conditions.link.send_modify(|link| link.offline = !has_hub);
        self.telemetry.set_leader_status(Some(LeaderStatus {
            statuses: statuses.clone(),
            conditions: conditions.clone(),
        }));

        Stores {
            keys: KeyStore::new(site.clone(), inheritance.keys),
            assignments: AssignmentStore::new(
                site.clone(),
                statuses.clone(),
                inheritance.assignment,
            ),
            charts: Arc::new(ChartStore::new(BlobStore::new(site.store.clone()))),
            site,
            statuses,
            conditions,
        }
    }

    /// Reads the stored state, and then runs every task of the leader until one of them stops.
    async fn run_tasks(&self, stores: &Stores) -> Result<Stop, TaskFailure> {
        let Stores {
            site,
            keys,
            assignments,
            charts,
            statuses,
            conditions,
        } = stores;
        let settings = self.settings;

        let cluster = &retry_forever(|| keys.prepare(settings)).await;
        retry_forever(|| restore_journal(site)).await;
        retry_forever(|| assignments.restore()).await;
        let releases_with_ledgers = list_releases_with_ledgers(site).await;
        let images = self.load_images(stores).await;

        // These are the channels between the tasks. The fields that take them say what they carry.
        let received = &watch::Sender::default();
        let census = &watch::Sender::default();
        let dispatched = &watch::Sender::default();
        let unused_blobs = &Notify::new();
        let head_changed = &Notify::new();

        let worker_context = Arc::new(WorkerContext {
            site: site.clone(),
            charts: charts.clone(),
            images: images.clone(),
            renderer: Renderer::new(settings.helm_binary.clone(), settings.kubeconfig.clone()),
            statuses: statuses.clone(),
            stored: assignments.subscribe(),
            clock: conditions.clock.clone(),
            counters: self.telemetry.counters.clone(),
            cluster: cluster.clone(),
            wanted_objects: Default::default(),
        });
        let publisher = &StatusPublisher {
            site,
            statuses,
            conditions,
            keys,
            cluster,
            token: settings.token.as_ref(),
            term_start: self.term_start,
            has_image_store: images.is_some(),
            published: Default::default(),
        };
        let host = SiteHost {
            settings,
            cluster,
            site,
            keys,
            statuses,
            assignments,
            charts,
            conditions,
            fence: self.fence,
            received,
            services: LinkServices {
                site,
                keys,
                counters: &self.telemetry.counters,
                census,
                tunnel_client: self.clients.tunnel.as_ref(),
                previewer: Previewer {
                    site,
                    charts,
                    assignments,
                    renderer: &worker_context.renderer,
                },
            },
        };
        let intake = AssignmentIntake {
            site,
            cluster,
            assignments,
            received,
            storage_problem: &conditions.storage_problem,
            upkeep: BlobUpkeep {
                site,
                assignments,
                charts,
                unused_blobs,
            },
        };
        let repair = StateRepair {
            site,
            assignments,
            keys,
            publisher,
            link: &conditions.link,
            head_changed,
        };
        let mailbox = MailboxServer {
            store: &site.store,
            handler: RequestHandler {
                site,
                assignments,
                keys,
                statuses,
                publisher,
                cluster,
                census,
                dispatched,
                unused_blobs,
                images: images.as_deref(),
            },
        };
        let api_server_check = ApiServerCheck {
            store: &site.store,
            assignments,
            fence: self.fence,
            outage: &conditions.api_outage,
            head_changed,
        };
        let facts = FactCollector {
            site,
            assignments,
            statuses,
        };
        let census_taker = CensusTaker {
            site,
            statuses,
            census,
        };
        let image_keeper = images.as_deref().map(|images| ImageKeeper {
            images,
            assignments,
            charts,
            statuses,
            census,
        });

        // The workers start before the link, so that the first report covers every release.
        let supervisor = Supervisor::default();
        let dispatcher = Dispatcher::start(
            &supervisor,
            worker_context.clone(),
            dispatched,
            releases_with_ledgers,
        );
        let instance = &site.scope.instance;
        tracing::info!(%cluster, "the agent has started, and leads as {instance}");

        let linking = link::run(&host, &settings.hubs).map(|Err(error)| Stop::CannotEnrol(error));
        let mut tasks = vec![
            Task::new("link", linking),
            Task::new("state repair", repair.run().map(|()| Stop::StateRewound)),
            Task::endless("assignment intake", intake.run()),
            Task::endless("API server check", api_server_check.run()),
            Task::endless("cluster facts", facts.run()),
            Task::endless("census", census_taker.run()),
            Task::endless("status publisher", publisher.run()),
            Task::endless("mailbox", mailbox.run()),
            Task::endless("dispatcher", dispatcher.run()),
        ];
        if let Some(keeper) = &image_keeper {
            tasks.push(Task::endless("image keeper", keeper.run()));
        }
        supervisor.run(tasks).await
    }

    /// Returns `None` if the site has no image store.
    async fn load_images(&self, stores: &Stores) -> Option<Arc<SiteImages>> {
        let node = self.node_images?;
        let has_hub = !self.settings.hubs.is_empty();
        let has_assignment = stores.assignments.current().assignment.stamp.counter > 0;
        let load = || SiteImages::load(stores.site.clone(), node.clone(), has_hub, has_assignment);
        Some(retry_forever(load).await)
    }
}

/// Lists the releases that an agent has worked on in this cluster, by the keys that the hub uses.
async fn list_releases_with_ledgers(site: &Site) -> Vec<ReleaseKey> {
    let local_keys = retry_forever(|| Ledger::keys(&site.store)).await;
    local_keys
        .into_iter()
        .map(|key| site.scope.to_hub_key(key))
        .collect()
}
