//! The agent. The link only fills the stored copy of the assignment; the work reads only from that copy,
//! so it goes on in the same way whether or not the hub can be reached.

mod blobs;
mod board;
mod charts;
mod heap;
mod identity;
mod keeper;
mod link;
mod orders;
mod pulse;
mod session;

mod worker;

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::chart::Renderer;
use crate::model::{Assignment, ClusterName, Namespace};
use crate::net::{self, HubUrl, Retry};
use crate::release::{ApiServer, Ledger, Site};
use crate::trust::JoinToken;
use blobs::Blobs;
use board::Board;
use charts::Charts;
pub use heap::keep_small as keep_heap_small;

pub struct Settings {
    pub hubs: Vec<HubUrl>,
    pub token: Option<JoinToken>,
    pub cluster_name: ClusterName,
    pub kubeconfig: Option<PathBuf>,
    pub namespace: Namespace,
    pub instance: String,
    pub helm_binary: Option<PathBuf>,
}

struct Agent {
    settings: Settings,
    site: Site,
    blobs: Blobs,
    charts: Charts,
    renderer: Renderer,
    /// Why the API server cannot be used; empty if it can.
    outage: watch::Sender<String>,
    /// Why the newest assignment cannot be stored; empty if it can.
    backlog: watch::Sender<String>,
    board: Board,
    /// The newest assignment from the hub, encoded, until the keeper has stored it.
    received: watch::Sender<Bytes>,
    /// The stored assignment: the only one that is acted on.
    assignment: watch::Sender<Arc<Assignment>>,
}

/// Stopping needs no clean-up: any step may be the last, and the next start finishes it.
pub async fn run(settings: Settings, shutdown: CancellationToken) -> anyhow::Result<()> {
    shutdown.run_until_cancelled(serve(settings)).await.transpose()?;
    tracing::info!("the agent has stopped");
    Ok(())
}

async fn serve(settings: Settings) -> anyhow::Result<()> {
    if let Some(helm) = &settings.helm_binary {
        let version = tokio::process::Command::new(helm).arg("version").output().await;
        version.with_context(|| format!("cannot run --helm-binary {}", helm.display()))?;
    }
    let api = ApiServer { client: connect(settings.kubeconfig.as_deref()).await? };

    persist(|| api.ensure_namespace(settings.namespace.as_str())).await;
    let site = Site::new(api, &settings.namespace, &settings.instance);
    let agent = Arc::new(Agent {
        renderer: Renderer::new(settings.helm_binary.clone(), settings.kubeconfig.clone()),
        blobs: Blobs::new(site.store.clone()),
        charts: Charts::default(),
        board: Board::default(),
        outage: watch::Sender::default(),
        backlog: watch::Sender::default(),
        received: watch::Sender::default(),
        assignment: watch::Sender::default(),
        settings,
        site,
    });
    persist(|| keeper::restore(&agent)).await;
    let known = persist(|| Ledger::keys(&agent.site.store)).await;
    // Before the first report, so that it covers every release.
    let mut workers = orders::Workers::new(agent.clone(), known);
    workers.follow_assignment();
    tracing::info!(cluster = %agent.settings.cluster_name, "the agent has started");
    tokio::select! {
        failed = link::run(&agent) => failed,
        () = keeper::run(&agent) => Ok(()),
        () = pulse::run(&agent) => Ok(()),
        () = workers.run() => Ok(()),
    }
}

async fn connect(kubeconfig: Option<&std::path::Path>) -> anyhow::Result<kube::Client> {
    let file = match kubeconfig {
        Some(path) => Some(Kubeconfig::read_from(path).with_context(|| format!("cannot read {}", path.display()))?),
        None => None,
    };
    let config = match file {
        Some(file) => {
            let names_a_proxy = file
                .clusters
                .iter()
                .filter_map(|named| named.cluster.as_ref())
                .any(|cluster| cluster.proxy_url.is_some());
            let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                .await
                .context("cannot use the kubeconfig")?;
            // HTTPS_PROXY is set for the hub's sake. Like kubectl, reach a local API server directly.
            if !names_a_proxy && config.cluster_url.host().is_some_and(net::is_loopback) {
                config.proxy_url = None;
            }
            config
        }
        None => kube::Config::incluster().map_err(|error| {
            anyhow::anyhow!("no in-cluster credentials ({error}); outside a pod, pass --kubeconfig")
        })?,
    };
    config.try_into().context("cannot set up the Kubernetes client")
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
async fn persist<T, E: Display, F: Future<Output = Result<T, E>>>(mut attempt: impl FnMut() -> F) -> T {
    let (mut retry, mut complaints) =
        (Retry::new(Duration::from_millis(500), Duration::from_secs(10)), Complaints::default());
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => complaints.add(format!("{error}; trying again")),
        }
        retry.wait().await;
    }
}
