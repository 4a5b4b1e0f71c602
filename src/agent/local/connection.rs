//! Finds a cluster's agent, and sends it requests.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use towline_artifacts::Progress;
use towline_model::Namespace;

use super::error::LocalError;
use crate::access;
use crate::mailbox::{self, SiteAnswer, SiteRequest};
use crate::release::{ApiServer, StateKind, StateStore};
use crate::site_status::{self, SiteStatus};

/// How long to wait for an agent that is starting, or for a leader that is being replaced.
pub const AGENT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_NAMESPACE: &str = "towline-system";
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Says where to look for the agent.
pub struct AgentLocator {
    /// `None` means `KUBECONFIG`, then `~/.kube/config`, then the pod's own credentials.
    pub kubeconfig: Option<PathBuf>,
    /// `None` means `towline-system`, or else the only namespace that has an agent.
    pub namespace: Option<Namespace>,
}

/// The namespace in which an agent runs or would run, and access to its Secrets.
pub struct LocalAgent {
    pub(super) api: ApiServer,
    pub(super) namespace: Namespace,
    pub(super) store: StateStore,
}

impl AgentLocator {
    /// Connects to the cluster and picks the agent's namespace. No agent has to be running there.
    pub async fn locate(&self) -> Result<LocalAgent, LocalError> {
        let client = access::command_client(self.kubeconfig.as_deref())
            .map_err(|error| LocalError::Kubeconfig(error.into()))?;
        let api = ApiServer { client };
        let namespace = match &self.namespace {
            Some(namespace) => namespace.clone(),
            None => discover_namespace(&api).await?,
        };
        Ok(LocalAgent {
            store: StateStore::new(&api, &namespace),
            api,
            namespace,
        })
    }

    /// Waits until an agent is running, and returns it with the status that it has published.
    pub(super) async fn wait_for_agent(
        &self,
        timeout: Duration,
        progress: &dyn Progress,
    ) -> Result<(LocalAgent, SiteStatus), LocalError> {
        let started = Instant::now();
        let mut has_announced_wait = false;
        loop {
            // The namespace is picked anew each time, since an agent may appear in any.
            let agent = self.locate().await?;
            if let Some(status) = agent.read_current_status().await? {
                return Ok((agent, status));
            }
            if started.elapsed() > timeout {
                return Err(LocalError::NoAgent(agent.namespace));
            }

            if has_announced_wait {
                tokio::time::sleep(POLL_INTERVAL).await;
            } else {
                progress.note("waiting for the agent to start");
                has_announced_wait = true;
            }
        }
    }
}

async fn discover_namespace(api: &ApiServer) -> Result<Namespace, LocalError> {
    let default: Namespace = DEFAULT_NAMESPACE.parse()?;
    // Not everyone may list Secrets in all namespaces. For them, the default has to do.
    let listed = StateStore::namespaces_with(api, StateKind::Status).await;
    let mut with_agent = listed.unwrap_or_default();

    if with_agent.contains(&default) {
        return Ok(default);
    }
    if with_agent.len() > 1 {
        return Err(LocalError::SeveralAgents);
    }
    Ok(with_agent.pop().unwrap_or(default))
}

impl LocalAgent {
    /// Returns the published status, or `None` unless the agent that wrote it still leads.
    pub(super) async fn read_current_status(&self) -> Result<Option<SiteStatus>, LocalError> {
        match site_status::read(&self.api, &self.namespace).await? {
            Some((status, is_current)) if is_current => Ok(Some(status)),
            _ => Ok(None),
        }
    }

    /// Sends a request to the agent, and returns its answer even if that is a refusal.
    pub(super) async fn send(
        &self,
        request: &SiteRequest,
        timeout: Duration,
    ) -> Result<SiteAnswer, LocalError> {
        let answer = mailbox::ask(&self.store, request, timeout).await;
        answer.map_err(|error| LocalError::NoAnswer(error.into()))
    }

    /// Has the agent carry out a request, and returns the text of its answer.
    pub(super) async fn execute(&self, request: &SiteRequest) -> Result<String, LocalError> {
        match self.send(request, AGENT_TIMEOUT).await? {
            SiteAnswer::Done(text) => Ok(text),
            SiteAnswer::Refused(reason) | SiteAnswer::Missing(reason) => {
                Err(LocalError::Refused(reason))
            }
        }
    }
}
