//! The agent. The link and bundles only fill the stored copy of the assignment; the work reads only from that copy,
//! so it goes on in the same way whether or not the hub can be reached.

pub mod access;
pub mod blobs;
mod board;
mod census;
mod charts;
mod classify;
mod errands;
mod fence;
mod host;
mod identity;
mod keeper;
mod lease;
pub mod link;
pub mod mailbox;
mod mending;
pub mod notice;
mod orders;
mod preview;
mod pulse;
pub mod release;
mod stock;
mod trial;
mod tunnel;
mod vitals;
mod worker;

use std::fmt::Display;
use std::future::pending;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use anyhow::Context;
use blobs::Blobs;
use board::Board;
use bytes::Bytes;
use charts::Charts;
use fence::Fence;
use lease::Election;
use notice::LinkState;
use stock::StoredAssignment;
pub use stock::delivered_images;
use tokio::sync::{Mutex, Notify, watch};
use tokio_util::sync::CancellationToken;
use towline_link::net::{HubUrl, Retry, endpoints};
use towline_link::trust::{BundleKey, JoinToken};
use towline_model::{Census, ClusterName};
use towline_render::chart::Renderer;
use towline_render::heap;
use vitals::Vitals;

use crate::release::{AgentScope, ApiServer, Ledger, Site};

pub struct Settings {
    pub hubs: Vec<HubUrl>,
    pub token: Option<JoinToken>,
    pub bundle_key: Option<BundleKey>,
    pub cluster_name: ClusterName,
    /// `cluster_name` counts only until the site has a name.
    pub keeps_name: bool,
    pub kubeconfig: Option<PathBuf>,
    pub seat: AgentScope,
    pub lease_interval: Duration,
    pub metrics_listen: Option<String>,
    pub probe_socket: Option<String>,
    pub helm_binary: Option<PathBuf>,
    pub allow_tunnel: bool,
}

/// All that the leader holds. It lasts for one term, and a standby has none.
struct Agent {
    settings: Arc<Settings>,
    vitals: Arc<Vitals>,
    fence: Fence,
    /// When it took the Lease.
    term: Option<jiff::Timestamp>,
    site: Site,
    blobs: Blobs,
    charts: Charts,
    renderer: Renderer,
    /// `None` unless the site allows tunnels.
    tunnel_client: Option<kube::Client>,
    link: watch::Sender<LinkState>,
    /// Why the API server cannot be used; empty if it can.
    outage: watch::Sender<String>,
    /// Why the newest assignment cannot be stored; empty if it can.
    backlog: watch::Sender<String>,
    board: Board,
    /// `None` until it has been taken.
    census: watch::Sender<Option<Census>>,
    /// The one that the site has kept, if it does that.
    kept_name: OnceLock<ClusterName>,
    /// The newest assignment from the hub, encoded, until the keeper has stored it.
    received: watch::Sender<Bytes>,
    /// What is stored: the only thing that is acted on.
    stock: watch::Sender<Arc<StoredAssignment>>,
    /// The last one that the workers have their orders from.
    followed: watch::Sender<Arc<StoredAssignment>>,
    /// There may be blobs to drop.
    restock: Notify,
    keys: watch::Sender<identity::Keyring>,
    /// The stored assignment may not be the one in memory.
    head_differs: Notify,
    /// Held while the stock is read and written back.
    kept: Mutex<keeper::Kept>,
    /// Held while the keyring is.
    key_changes: Mutex<()>,
    /// The last one that was written.
    notice: Mutex<Option<notice::Notice>>,
}

pub async fn run(settings: Settings, shutdown: CancellationToken) -> anyhow::Result<()> {
    if let Some(helm) = &settings.helm_binary {
        let version = tokio::process::Command::new(helm)
            .arg("version")
            .output()
            .await;
        version.with_context(|| format!("cannot run --helm-binary {}", helm.display()))?;
    }
    let config = access::for_agent(settings.kubeconfig.as_deref()).await?;
    // The election has its own pace, and its own connections.
    let mut impatient = config.clone();
    impatient.default_retry = false;
    let api = ApiServer {
        client: impatient
            .try_into()
            .context("cannot set up the Kubernetes client")?,
    };
    let settings = Arc::new(settings);
    let vitals = Arc::<Vitals>::default();
    vitals.trial.send_replace(
        settings
            .seat
            .own_release
            .as_ref()
            .map(|_| "it is starting".to_owned()),
    );
    let observe = async {
        let port = async {
            endpoints::serve_port(settings.metrics_listen.as_ref()?, &*vitals)
                .await
                .err()
        };
        let socket = async {
            endpoints::serve_socket(settings.probe_socket.as_ref()?, &*vitals)
                .await
                .err()
        };
        let trial = trial::stand(&settings, &api, &vitals);
        tokio::select! {
            Some(error) = port => error,
            Some(error) = socket => error,
            never = async { trial.await; pending().await } => never,
        }
    };
    tokio::select! {
        error = observe => return Err(error),
        ended = take_turns(&settings, &api, &config, &vitals, &shutdown) => ended?,
    }
    tracing::info!("the agent has stopped");
    Ok(())
}

/// Ending a term needs no clean-up: any step may be the last, and the next leader finishes it.
async fn take_turns(
    settings: &Arc<Settings>,
    api: &ApiServer,
    config: &kube::Config,
    vitals: &Arc<Vitals>,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    let seat = &settings.seat;
    if !seat.is_confined() {
        shutdown
            .run_until_cancelled(persist(|| api.ensure_namespace(seat.home.as_str())))
            .await;
    }
    let mut election = Election::new(
        api.client.clone(),
        &seat.home,
        &seat.instance,
        settings.lease_interval,
    );
    while let Some(mut term) = shutdown
        .run_until_cancelled(election.campaign(vitals))
        .await
    {
        let fence = term.fence.clone();
        let api = ApiServer {
            client: fence
                .client(config.clone())
                .context("cannot set up the Kubernetes client")?,
        };
        let tunnel_client = settings
            .allow_tunnel
            .then(|| tunnel::client(config))
            .transpose()?;
        let impersonator = match config.auth_info.impersonate {
            Some(_) => ApiServer {
                client: fence.client(without_impersonation(config))?,
            },
            None => api.clone(),
        };
        let clients = Clients {
            api,
            impersonator,
            tunnel: tunnel_client,
        };
        let began = term.began();
        vitals.terms.inc();
        // On the heap, so that a standby does not carry its state.
        let leading = Box::pin(async {
            let mut agent = Agent::new(settings, vitals, clients.clone(), &fence, began);
            loop {
                lead(agent.clone()).await?;
                tracing::warn!(
                    "the agent's state was put back or lost, so it reads the cluster afresh"
                );
                let successor = Agent::new(settings, vitals, clients.clone(), &fence, began);
                // The keys and the assignment come from memory, since their Secrets may be lost again at any moment.
                successor.keys.send_replace(agent.keys.borrow().clone());
                keeper::inherit(&successor, &agent).await;
                agent = successor;
            }
        });
        let ended = tokio::select! {
            biased;
            () = shutdown.cancelled() => Some(Ok(())),
            rival = election.hold(&mut term) => {
                tracing::warn!("no longer the leader, since {rival} has the Lease");
                None
            }
            failed = leading => Some(failed),
        };
        fence.close();

        vitals.leader.send_replace(Weak::new());
        if let Some(ended) = ended {
            election.resign(term).await;
            return ended;
        }
        heap::trim_soon();
    }
    Ok(())
}

/// The ways to the API server that last for one term.
#[derive(Clone)]
struct Clients {
    api: ApiServer,
    impersonator: ApiServer,
    tunnel: Option<kube::Client>,
}

fn without_impersonation(config: &kube::Config) -> kube::Config {
    let mut config = config.clone();
    config.auth_info.impersonate = None;
    config.auth_info.impersonate_groups = None;
    config
}

impl Agent {
    fn name(&self) -> &ClusterName {
        self.kept_name.get().unwrap_or(&self.settings.cluster_name)
    }

    fn new(
        settings: &Arc<Settings>,
        vitals: &Arc<Vitals>,
        clients: Clients,
        fence: &Fence,
        term: Option<jiff::Timestamp>,
    ) -> Arc<Self> {
        let mut site = Site::new(clients.api, settings.seat.clone());
        site.impersonator = clients.impersonator;
        site.lacks_link.send_replace(!settings.hubs.is_empty());
        let agent = Arc::new(Self {
            settings: settings.clone(),
            vitals: vitals.clone(),
            fence: fence.clone(),
            term,
            renderer: Renderer::new(settings.helm_binary.clone(), settings.kubeconfig.clone()),
            blobs: Blobs::new(site.store.clone()),
            charts: Charts::default(),
            board: Board::default(),
            census: watch::Sender::default(),
            kept_name: OnceLock::new(),
            link: watch::Sender::new(LinkState {
                offline: settings.hubs.is_empty(),
                ..LinkState::default()
            }),
            outage: watch::Sender::default(),
            backlog: watch::Sender::default(),
            received: watch::Sender::default(),
            stock: watch::Sender::default(),
            followed: watch::Sender::default(),
            restock: Notify::new(),
            keys: watch::Sender::default(),
            head_differs: Notify::new(),
            kept: Mutex::default(),
            key_changes: Mutex::default(),
            notice: Mutex::default(),
            tunnel_client: clients.tunnel,
            site,
        });
        vitals.leader.send_replace(Arc::downgrade(&agent));
        agent
    }
}

/// Returns without an error when the agent has to start over from what the cluster holds.
async fn lead(agent: Arc<Agent>) -> anyhow::Result<()> {
    persist(|| identity::prepare(&agent)).await;
    persist(|| notice::restore(&agent)).await;
    persist(|| keeper::restore(&agent)).await;
    let known = persist(|| Ledger::keys(&agent.site.store))
        .await
        .into_iter()
        .map(|key| agent.site.seat.at_hub(key))
        .collect();
    // Before the first report, so that it covers every release.
    let mut workers = orders::Workers::new(agent.clone(), known);
    workers.follow_assignment();
    tracing::info!(cluster = %agent.name(), "the agent has started, and leads as {}", agent.site.seat.instance);
    let errands = async {
        // A receipt must not be numbered before the next leader is sure to count on above it.
        persist(|| notice::write(&agent)).await;
        mailbox::serve(&agent).await;
    };
    let work = async {
        tokio::join!(
            keeper::run(&agent),
            pulse::run(&agent),
            classify::run(&agent),
            census::run(&agent),
            notice::publish(&agent),
            errands,
            workers.run()
        );
        pending().await
    };
    tokio::select! {
        failed = link::run(&*agent, &agent.settings.hubs) => failed.map(drop),
        () = mending::run(&agent) => Ok(()),
        never = work => never,
    }
}

/// Logs a trouble when it begins or changes, not at each retry.
#[derive(Default)]
struct Complaints(Vec<String>);

impl Complaints {
    fn add(&mut self, trouble: impl Display) {
        const REMEMBERED: usize = 8;
        let trouble = trouble.to_string();
        if !self.0.contains(&trouble) {
            tracing::warn!("{trouble}");
            self.0.insert(0, trouble);
            self.0.truncate(REMEMBERED);
        }
    }
}

/// Repeats something that the agent cannot do without, until it succeeds.
async fn persist<T, E: Display, F: Future<Output = Result<T, E>>>(
    mut attempt: impl FnMut() -> F,
) -> T {
    let mut retry = Retry::new(Duration::from_millis(500), Duration::from_secs(10));
    let mut complaints = Complaints::default();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => complaints.add(format!("{error}; trying again")),
        }
        retry.wait().await;
    }
}
