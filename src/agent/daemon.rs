//! The life of the agent's process: it stands by, leads for a term, and stands by again.

use std::future::pending;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio_util::sync::CancellationToken;
use towline_link::net::endpoints;
use towline_render::heap;

use crate::images::NodeStore;
use crate::leader::{Leader, TermClients};
use crate::leadership::{Election, Term};
use crate::release::{ApiServer, StateStore};
use crate::retry::retry_forever;
use crate::settings::AgentSettings;
use crate::supervisor::{Supervisor, Task};
use crate::telemetry::Telemetry;
use crate::{access, self_upgrade};

/// How long an agent whose task has failed stays out of the election. A standby can take over
/// meanwhile, and a failure that repeats does not become a busy loop.
const PAUSE_AFTER_TASK_FAILURE: Duration = Duration::from_secs(5);
/// How long an agent that stops tries to tell the leader that its node serves no more images.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);
const HTTPS_PORT: u16 = 443;

/// Runs the agent until `shutdown` is cancelled, or until a person has to change its settings.
///
/// The future is boxed so that its code is compiled in this crate, and not again in the caller's.
pub fn run(
    settings: AgentSettings,
    shutdown: CancellationToken,
) -> LocalBoxFuture<'static, anyhow::Result<()>> {
    async move {
        Daemon::new(settings, shutdown).await?.run().await?;
        tracing::info!("the agent has stopped");
        Ok(())
    }
    .boxed_local()
}

/// The state that lasts for the whole process. A standby holds nothing else.
struct Daemon {
    settings: AgentSettings,
    kube_config: kube::Config,
    /// The client for what an agent does before it leads, so no fence stops its writes.
    api: ApiServer,
    telemetry: Telemetry,
    /// `None` if the site has no image store.
    images: Option<Arc<NodeStore>>,
    shutdown: CancellationToken,
}

/// Why a term ended.
enum TermEnd {
    Shutdown,
    /// Another agent holds the Lease.
    LeaseLost,
    /// One of the leader's tasks panicked, or ended although it never should.
    TaskFailed,
    /// The agent cannot go on with its settings.
    Fatal(anyhow::Error),
}

impl Daemon {
    async fn new(settings: AgentSettings, shutdown: CancellationToken) -> anyhow::Result<Self> {
        if let Some(helm) = &settings.helm_binary {
            check_helm_binary(helm).await?;
        }
        let kube_config = access::agent_config(settings.kubeconfig.as_deref())?;

        // The election times its own retries, and has its own connections.
        let mut without_retries = kube_config.clone();
        without_retries.default_retry = false;
        let api = ApiServer {
            client: access::client(&without_retries)?,
        };

        let scope = &settings.scope;
        let open_images = |images| {
            let store = StateStore::new(&api, &scope.agent_namespace);
            NodeStore::open(images, store, &scope.instance, scope.own_release.is_some())
        };
        let images = settings.image_store.as_ref().map(open_images).transpose()?;

        let telemetry = Telemetry::default();
        if settings.scope.own_release.is_some() {
            // This pod may be a new version of the agent, so it is not ready until
            // `self_upgrade::check` has passed.
            let reason = "it is starting".to_owned();
            telemetry.readiness.set_unproven(Some(reason));
        }
        Ok(Self {
            settings,
            kube_config,
            api,
            telemetry,
            images,
            shutdown,
        })
    }

    async fn run(&self) -> anyhow::Result<()> {
        let mut tasks = Vec::new();
        if let Some(address) = &self.settings.metrics_listen {
            let serving = endpoints::serve_port(address, &self.telemetry);
            tasks.push(Task::new("metrics port", serving.map(|end| end.map(drop))));
        }
        if let Some(name) = &self.settings.probe_socket {
            let serving = endpoints::serve_socket(name, &self.telemetry);
            tasks.push(Task::new("probe socket", serving.map(|end| end.map(drop))));
        }
        tasks.push(Task::endless("self-upgrade check", async {
            self_upgrade::check(&self.settings, &self.api, &self.telemetry.readiness).await;
            pending().await
        }));
        if let Some(images) = &self.images {
            let url = &self.kube_config.cluster_url;
            let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
            let api_server = (host.to_owned(), url.port_u16().unwrap_or(HTTPS_PORT));
            tasks.push(Task::new("image mirror", images.run(api_server)));
        }
        tasks.push(Task::new("election", self.run_elections()));

        let outcome = Supervisor::default().run(tasks).await;
        if let Some(images) = &self.images {
            _ = tokio::time::timeout(FAREWELL_TIMEOUT, images.leave()).await;
        }
        outcome?
    }

    /// Leads whenever this agent wins the Lease, until the shutdown.
    async fn run_elections(&self) -> anyhow::Result<()> {
        let scope = &self.settings.scope;
        if !scope.is_confined() {
            let creating =
                retry_forever(|| self.api.ensure_namespace(scope.agent_namespace.as_str()));
            self.shutdown.run_until_cancelled(creating).await;
        }

        let mut election = Election::new(
            self.api.client.clone(),
            &scope.agent_namespace,
            &scope.instance,
            self.settings.lease_interval,
        );
        loop {
            let acquiring = election.acquire(&self.telemetry.readiness);
            let Some(mut term) = self.shutdown.run_until_cancelled(acquiring).await else {
                return Ok(());
            };

            match self.run_term(&mut election, &mut term).await? {
                TermEnd::Shutdown => {
                    election.resign(term).await;
                    return Ok(());
                }
                TermEnd::Fatal(error) => {
                    election.resign(term).await;
                    return Err(error);
                }
                TermEnd::TaskFailed => {
                    tracing::warn!("the agent gives up the Lease, and will start a new term");
                    election.resign(term).await;
                    let pause = tokio::time::sleep(PAUSE_AFTER_TASK_FAILURE);
                    self.shutdown.run_until_cancelled(pause).await;
                }
                TermEnd::LeaseLost => {}
            }
            heap::trim_soon();
        }
    }

    /// Does the leader's work and renews the Lease, until the term ends.
    ///
    /// The work is then cancelled wherever it stands. That is safe, because the next leader
    /// finishes any step that was begun.
    async fn run_term(&self, election: &mut Election, term: &mut Term) -> anyhow::Result<TermEnd> {
        let fence = term.fence.clone();
        let leader = Leader {
            settings: &self.settings,
            telemetry: &self.telemetry,
            clients: TermClients::new(&self.kube_config, &fence, self.settings.allow_tunnel)?,
            fence: &fence,
            node_images: self.images.as_ref(),
            term_start: term.started_at(),
        };
        self.telemetry.counters.terms.inc();

        let renewing = async {
            let rival = election.renew_until_lost(term).await;
            tracing::warn!("no longer the leader, since {rival} has the Lease");
            TermEnd::LeaseLost
        };
        let leading = async {
            // The future is made on the heap, so that a standby does not carry its state.
            match Box::pin(leader.run()).await {
                Ok(fatal) => TermEnd::Fatal(fatal),
                Err(_task_failure) => TermEnd::TaskFailed,
            }
        };
        let tasks = vec![
            Task::new("Lease renewal", renewing),
            Task::new("leader", leading),
        ];
        let supervisor = Supervisor::default();
        let end = tokio::select! {
            biased;
            () = self.shutdown.cancelled() => TermEnd::Shutdown,
            end = supervisor.run(tasks) => end.unwrap_or(TermEnd::TaskFailed),
        };

        fence.close();
        self.telemetry.set_leader_status(None);
        Ok(end)
    }
}

async fn check_helm_binary(helm: &Path) -> anyhow::Result<()> {
    tokio::process::Command::new(helm)
        .arg("version")
        .output()
        .await
        .with_context(|| format!("cannot run --helm-binary {}", helm.display()))?;
    Ok(())
}
