//! How the commands that are run at a site find its agent, and speak to it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use towline_agent::access;
use towline_agent::mailbox::{self, Answer, Request};
use towline_agent::notice::{self, Notice};
use towline_agent::release::{ApiServer, StateKind, StateStore};
use towline_model::{Health, Namespace, ReleaseKey, ReleaseState, ReleaseStatus};

use super::output::say;

/// For an agent that is starting, or a leader that is being replaced.
pub const PATIENCE: Duration = Duration::from_secs(30);
const DEFAULT_HOME: &str = "towline-system";
const POLL: Duration = Duration::from_millis(250);
/// A release that has failed for this long has had several tries.
const FAILURE_PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct AgentPlace {
    /// [default: KUBECONFIG, then ~/.kube/config, then the pod's own credentials]
    #[arg(long, env = "TOWLINE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The agent's namespace [default: towline-system, or the only one that has an agent]
    #[arg(long, env = "TOWLINE_NAMESPACE", value_name = "NAMESPACE")]
    agent_namespace: Option<Namespace>,
}

pub struct LocalAgent {
    pub api: ApiServer,
    pub home: Namespace,
    pub store: StateStore,
}

impl AgentPlace {
    /// Where it is, or would be.
    pub async fn find(&self) -> anyhow::Result<LocalAgent> {
        let api = ApiServer {
            client: access::for_person(self.kubeconfig.as_deref()).await?,
        };
        let mut home = self.agent_namespace.clone();
        let usual = DEFAULT_HOME.parse()?;
        if home.is_none() {
            // Not everyone may look.
            let mut homes = StateStore::homes(&api, StateKind::Status)
                .await
                .unwrap_or_default();
            if !homes.contains(&usual) {
                ensure!(
                    homes.len() < 2,
                    "several namespaces have an agent; choose one with --agent-namespace"
                );
                home = homes.pop();
            }
        }
        let home = home.unwrap_or(usual);
        Ok(LocalAgent {
            store: StateStore::new(&api, &home),
            api,
            home,
        })
    }

    /// Gives a notice that is current.
    pub async fn await_agent(&self, timeout: Duration) -> anyhow::Result<(LocalAgent, Notice)> {
        let started = Instant::now();
        let mut is_told = false;
        loop {
            let agent = self.find().await?;
            match notice::read(&agent.api, &agent.home).await? {
                Some((notice, true)) => return Ok((agent, notice)),
                _ if started.elapsed() > timeout => return Err(agent.missing()),
                _ if !std::mem::replace(&mut is_told, true) => {
                    say("waiting for the agent to start")
                }
                _ => tokio::time::sleep(2 * POLL).await,
            }
        }
    }
}

/// What keeps it from being as it should, if anything.
fn shortfall(status: &ReleaseStatus) -> Option<String> {
    let is_well = status.health <= Health::Suspended;
    let is_done = match status.state {
        ReleaseState::Applied => is_well,
        ReleaseState::Blocked => status.held,
        other => matches!(other, ReleaseState::Removed | ReleaseState::Orphaned),
    };
    (!is_done).then(|| {
        format!("{}, {}: {}", status.state, status.health, status.message)
            .trim_end_matches([':', ' '])
            .to_owned()
    })
}

impl LocalAgent {
    pub fn missing(&self) -> anyhow::Error {
        anyhow::anyhow!(
            "no agent is running in the namespace {}; install agent-chart, or pass --agent-namespace",
            self.home
        )
    }

    pub async fn ask(&self, request: &Request, timeout: Duration) -> anyhow::Result<String> {
        match mailbox::ask(&self.store, request, timeout).await? {
            Answer::Done(text) => Ok(text),
            Answer::Refused(reason) | Answer::Lacking(reason) => bail!(reason),
        }
    }

    /// Waits for one release or all, saying what changes. It outlasts a restart of the agent or the API server.
    /// Gives those that are held, whose health it does not wait for.
    pub async fn await_releases(
        &self,
        only: Option<&ReleaseKey>,
        timeout: Duration,
    ) -> anyhow::Result<Vec<String>> {
        let started = Instant::now();
        let mut told = BTreeMap::new();
        let mut failing = BTreeMap::new();
        let mut held = Vec::new();
        loop {
            let notice = notice::read(&self.api, &self.home)
                .await
                .map_err(anyhow::Error::from);
            let notice = notice.and_then(|found| {
                found
                    .filter(|(_, is_current)| *is_current)
                    .ok_or_else(|| self.missing())
            });
            let behind = match notice {
                Ok((Notice { mut releases, .. }, _)) => {
                    releases.retain(|(key, _)| only.is_none_or(|only| only == key));
                    held = releases
                        .iter()
                        .filter(|(_, status)| status.held)
                        .map(|(key, _)| key.to_string())
                        .collect();
                    let failed = releases
                        .iter()
                        .filter(|(_, status)| status.state == ReleaseState::Failed);
                    failing = failed
                        .map(|(key, _)| {
                            (
                                key.clone(),
                                failing.get(key).copied().unwrap_or_else(Instant::now),
                            )
                        })
                        .collect();
                    releases
                        .iter()
                        .filter_map(|(key, status)| Some((key.to_string(), shortfall(status)?)))
                        .collect()
                }
                Err(error) => BTreeMap::from([("the site".to_owned(), error.to_string())]),
            };
            if behind.is_empty() {
                return Ok(held);
            }
            let has_failed = failing
                .values()
                .any(|since: &Instant| since.elapsed() > FAILURE_PATIENCE);
            if has_failed || started.elapsed() > timeout {
                let list: String = behind
                    .iter()
                    .map(|(key, reason)| format!("\n  {key}: {reason}"))
                    .collect();
                let what = if has_failed {
                    "a release keeps failing".to_owned()
                } else {
                    format!("timed out after {timeout:?}")
                };
                bail!(
                    "{what}; the agent goes on trying, and `towline site rollback` backs out:{list}"
                );
            }
            behind
                .iter()
                .filter(|(key, reason)| told.get(*key) != Some(*reason))
                .for_each(|(key, reason)| say(format!("{key}: {reason}")));
            told = behind;
            tokio::time::sleep(POLL).await;
        }
    }
}
