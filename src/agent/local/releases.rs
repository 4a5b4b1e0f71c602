//! Holds, rolls back and resumes a release at its site, and waits for releases to be ready.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use towline_artifacts::Progress;
use towline_model::{Health, Namespace, ReleaseKey, ReleaseName, ReleaseState, ReleaseStatus};

use super::connection::{AGENT_TIMEOUT, AgentLocator, LocalAgent};
use super::error::{LocalError, UnreadyReleases};
use crate::mailbox::SiteRequest;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The agent has had several tries at a release that has been failed for this long.
const MAX_FAILED_TIME: Duration = Duration::from_secs(30);

/// What a person can do about the agent's control of a release.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HoldAction {
    /// The agent leaves the release alone from now on.
    Hold,
    /// The agent puts back the previous version, and then leaves the release alone.
    Rollback,
    /// The agent follows the assignment again.
    Resume,
}

/// Names one of the agent's releases.
pub struct ReleaseQuery {
    pub name: ReleaseName,
    /// This may be `None` if only one namespace has a release of that name.
    pub namespace: Option<Namespace>,
}

impl ReleaseQuery {
    fn matches(&self, key: &ReleaseKey) -> bool {
        let namespace = self.namespace.as_ref();
        key.name == self.name && namespace.is_none_or(|namespace| key.namespace == *namespace)
    }

    fn find_in(&self, releases: &[(ReleaseKey, ReleaseStatus)]) -> Result<ReleaseKey, LocalError> {
        let keys = releases.iter().map(|(key, _)| key);
        let matching: Vec<_> = keys.filter(|key| self.matches(key)).collect();
        match matching[..] {
            [key] => Ok(key.clone()),
            [] => Err(LocalError::NoSuchRelease(match &self.namespace {
                Some(namespace) => format!("{namespace}/{}", self.name),
                None => self.name.to_string(),
            })),
            _ => Err(LocalError::AmbiguousRelease(self.name.clone())),
        }
    }
}

/// Has the agent carry out `action`, and returns the key of the release. After a hold or a rollback
/// it waits up to `timeout` for the release to come to rest.
pub async fn change_hold(
    locator: &AgentLocator,
    query: &ReleaseQuery,
    action: HoldAction,
    timeout: Duration,
    progress: &dyn Progress,
) -> Result<ReleaseKey, LocalError> {
    // The published status trails the agent a little, and may not list a new release yet.
    let (agent, _) = locator.wait_for_agent(AGENT_TIMEOUT, progress).await?;
    agent.execute(&SiteRequest::Refresh).await?;
    let (agent, status) = locator.wait_for_agent(AGENT_TIMEOUT, progress).await?;
    let key = query.find_in(&status.releases)?;

    let request = match action {
        HoldAction::Hold => SiteRequest::Hold(key.clone()),
        HoldAction::Rollback => SiteRequest::Rollback(key.clone()),
        HoldAction::Resume => SiteRequest::Resume(key.clone()),
    };
    agent.execute(&request).await?;

    if action != HoldAction::Resume {
        agent
            .wait_for_releases(Some(&key), timeout, progress)
            .await?;
    }
    Ok(key)
}

impl LocalAgent {
    /// Waits until the release `only`, or every release, is applied and healthy. It reports each
    /// change, and goes on through a restart of the agent or of the API server.
    ///
    /// Returns the releases that are held, whose health it does not wait for.
    pub async fn wait_for_releases(
        &self,
        only: Option<&ReleaseKey>,
        timeout: Duration,
        progress: &dyn Progress,
    ) -> Result<Vec<ReleaseKey>, LocalError> {
        let started = Instant::now();
        let mut reported = UnreadyReleases::default();
        let mut failures = FailureTimes::default();
        loop {
            let unready = match self.read_releases(only).await {
                Ok(releases) => {
                    let unready = find_unready(&releases);
                    if unready.0.is_empty() {
                        let held = releases.into_iter().filter(|(_, status)| status.held);
                        return Ok(held.map(|(key, _)| key).collect());
                    }
                    failures.update(&releases, Instant::now());
                    unready
                }
                Err(error) => UnreadyReleases([("the site".to_owned(), error.to_string())].into()),
            };

            if failures.has_lasting_failure(Instant::now()) {
                return Err(LocalError::ReleaseKeepsFailing(unready));
            }
            if started.elapsed() > timeout {
                return Err(LocalError::ReleasesTimedOut { timeout, unready });
            }

            for (key, reason) in &unready.0 {
                if reported.0.get(key) != Some(reason) {
                    progress.note(&format!("{key}: {reason}"));
                }
            }
            reported = unready;
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn read_releases(
        &self,
        only: Option<&ReleaseKey>,
    ) -> Result<Vec<(ReleaseKey, ReleaseStatus)>, LocalError> {
        let Some(status) = self.read_current_status().await? else {
            return Err(LocalError::NoAgent(self.namespace.clone()));
        };
        let mut releases = status.releases;
        if let Some(only) = only {
            releases.retain(|(key, _)| key == only);
        }
        Ok(releases)
    }
}

fn find_unready(releases: &[(ReleaseKey, ReleaseStatus)]) -> UnreadyReleases {
    let mut unready = BTreeMap::new();
    for (key, status) in releases {
        if !is_ready(status) {
            let reason = format!("{}, {}: {}", status.state, status.health, status.message);
            // The message may be empty.
            let reason = reason.trim_end_matches([':', ' ']);
            unready.insert(key.to_string(), reason.to_owned());
        }
    }
    UnreadyReleases(unready)
}

/// Returns whether there is nothing left to wait for.
fn is_ready(status: &ReleaseStatus) -> bool {
    match status.state {
        // Health is ordered from best to worst, and a suspended workload is as its owner wants it.
        ReleaseState::Applied => status.health <= Health::Suspended,
        ReleaseState::Blocked => status.held,
        ReleaseState::Removed | ReleaseState::Orphaned => true,
        _ => false,
    }
}

/// Remembers since when each release has been failed without a break.
#[derive(Default)]
struct FailureTimes(BTreeMap<ReleaseKey, Instant>);

impl FailureTimes {
    fn update(&mut self, releases: &[(ReleaseKey, ReleaseStatus)], now: Instant) {
        let previous = std::mem::take(&mut self.0);
        for (key, status) in releases {
            if status.state == ReleaseState::Failed {
                let since = previous.get(key).copied().unwrap_or(now);
                self.0.insert(key.clone(), since);
            }
        }
    }

    fn has_lasting_failure(&self, now: Instant) -> bool {
        self.0.values().any(|since| now - *since > MAX_FAILED_TIME)
    }
}
