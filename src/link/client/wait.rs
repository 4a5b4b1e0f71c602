//! Polls the hub until clusters are connected, or a profile is applied, healthy or deleted. The
//! wait goes on through a restart of the hub.

use std::str::FromStr;
use std::time::Duration;

use tokio::time::Instant;
use towline_model::text::counted;
use towline_model::{ClusterName, Health, LabelSelector, ProfileName, ReleaseState};

use super::address::HubAddress;
use super::calls::{HubClient, collect};
use super::error::ClientError;
use crate::wire::v1::{self, ListProfilesRequest, ListReleasesRequest};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A poll may take this long even past the deadline, so that a timeout of zero still polls once.
const MIN_POLL_TIMEOUT: Duration = Duration::from_secs(5);
/// How many clusters or releases [`Unmet::details`] names.
const MAX_DETAILS: usize = 10;
const MILLION: u64 = 1_000_000;

/// What to wait for.
pub enum WaitGoal {
    /// Enough of all clusters are connected.
    FleetConnected,
    ClusterConnected(ClusterName),
    /// Enough of the profile's clusters are on its current version.
    ProfileApplied(ProfileName),
    /// Enough of the profile's clusters are on its current version, connected and healthy.
    ProfileHealthy(ProfileName),
    /// The profile is gone, and its releases are uninstalled.
    ProfileDeleted(ProfileName),
}

/// Says which clusters count, and how many of them are enough.
#[derive(Default)]
pub struct ClusterScope {
    /// Only clusters with these labels count.
    pub selector: Option<LabelSelector>,
    /// Only connected clusters count. This applies to the goals about profiles.
    pub connected_only: bool,
    /// `None` means that all of them have to meet the goal.
    pub minimum: Option<ClusterMinimum>,
}

/// How many clusters are enough. It is written as `40` or as `98%`.
#[derive(Debug, Clone, Copy)]
pub enum ClusterMinimum {
    Count(u32),
    /// A share is kept as a whole number, so that no rounding lets one cluster too few pass.
    Millionths(u64),
}

/// The text is no [`ClusterMinimum`].
#[derive(Debug, thiserror::Error)]
#[error("expected a number of clusters from 1, or a percentage above 0% and up to 100%")]
pub struct InvalidMinimum;

impl FromStr for ClusterMinimum {
    type Err = InvalidMinimum;

    fn from_str(text: &str) -> Result<Self, InvalidMinimum> {
        let Some(percent) = text.strip_suffix('%') else {
            return match text.parse() {
                Ok(count) if count > 0 => Ok(Self::Count(count)),
                _ => Err(InvalidMinimum),
            };
        };
        match percent.parse::<f64>() {
            Ok(percent) if percent > 0.0 && percent <= 100.0 => {
                let millionths = percent * (MILLION / 100) as f64;
                Ok(Self::Millionths(millionths.round() as u64))
            }
            _ => Err(InvalidMinimum),
        }
    }
}

impl ClusterScope {
    /// Returns the selector as the protocol takes it, where an empty one matches all.
    fn selector_text(&self) -> String {
        match &self.selector {
            Some(selector) => selector.to_string(),
            None => String::new(),
        }
    }

    /// Returns how many of `total` clusters have to meet the goal. It is never zero, so that a
    /// goal is not met merely because no cluster matches.
    fn required_of(&self, total: u32) -> u32 {
        let required = match self.minimum {
            Some(ClusterMinimum::Count(count)) => count,
            Some(ClusterMinimum::Millionths(share)) => {
                (u64::from(total) * share).div_ceil(MILLION) as u32
            }
            None => total,
        };
        required.max(1)
    }
}

/// Why the goal is not met yet.
#[derive(Debug)]
pub struct Unmet {
    pub summary: String,
    /// One line for each of the first few clusters or releases that are behind.
    pub details: Vec<String>,
}

impl Unmet {
    fn new(summary: impl Into<String>) -> Self {
        Self {
            summary: summary.into(),
            details: Vec::new(),
        }
    }
}

/// How a wait ended.
pub enum WaitOutcome {
    Met,
    /// It holds the result of the last poll.
    TimedOut(Unmet),
}

/// Waits until `goal` is met or `timeout` has passed. `on_change` is called whenever the summary of
/// what is missing changes. A hub that cannot be reached is a reason to wait, and not an error.
pub async fn wait_for(
    hub: &HubAddress,
    goal: &WaitGoal,
    scope: &ClusterScope,
    timeout: Duration,
    on_change: impl Fn(&Unmet),
) -> Result<WaitOutcome, ClientError> {
    let deadline = Instant::now() + timeout;
    let mut connection = None;
    let mut last_summary = String::new();
    loop {
        let poll_deadline = deadline.max(Instant::now() + MIN_POLL_TIMEOUT);
        let polling = poll(hub, &mut connection, goal, scope);
        let unmet = match tokio::time::timeout_at(poll_deadline, polling).await {
            Ok(Ok(None)) => return Ok(WaitOutcome::Met),
            Ok(Ok(Some(unmet))) => unmet,
            Ok(Err(ClientError::Unreachable(error))) => Unmet::new(error.to_string()),
            Ok(Err(error)) => return Err(error),
            Err(_) => Unmet::new("the hub does not answer"),
        };

        if Instant::now() >= deadline {
            return Ok(WaitOutcome::TimedOut(unmet));
        }
        if unmet.summary != last_summary {
            on_change(&unmet);
        }
        last_summary = unmet.summary;
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Checks the goal once, and returns `None` if it is met. The connection is kept only if the check
/// completes, so the next poll reconnects after an error or a timeout.
async fn poll(
    hub: &HubAddress,
    connection: &mut Option<HubClient>,
    goal: &WaitGoal,
    scope: &ClusterScope,
) -> Result<Option<Unmet>, ClientError> {
    let mut client = match connection.take() {
        Some(client) => client,
        None => hub.connect().await?,
    };
    let unmet = match goal {
        WaitGoal::FleetConnected => check_connected(&mut client, None, scope).await?,
        WaitGoal::ClusterConnected(name) => check_connected(&mut client, Some(name), scope).await?,
        WaitGoal::ProfileApplied(name) => {
            check_profile(&mut client, name, scope, |profile| profile.applied).await?
        }
        WaitGoal::ProfileHealthy(name) => {
            check_profile(&mut client, name, scope, |profile| profile.healthy).await?
        }
        WaitGoal::ProfileDeleted(name) => check_deleted(&mut client, name, scope).await?,
    };
    *connection = Some(client);
    Ok(unmet)
}

/// Checks the cluster called `name`, or the whole fleet.
async fn check_connected(
    client: &mut HubClient,
    name: Option<&ClusterName>,
    scope: &ClusterScope,
) -> Result<Option<Unmet>, ClientError> {
    let name_filter = name.map(ToString::to_string).unwrap_or_default();
    let sites = client
        .list_clusters_with_applicants(&name_filter, &scope.selector_text())
        .await?;
    let disconnected: Vec<_> = sites
        .iter()
        .filter(|site| !site.cluster.connected)
        .collect();
    let connected = sites.len() - disconnected.len();
    if connected as u32 >= scope.required_of(sites.len() as u32) {
        return Ok(None);
    }

    let Some(name) = name else {
        let total = counted(sites.len(), "cluster");
        let named = disconnected.iter().take(MAX_DETAILS);
        return Ok(Some(Unmet {
            summary: format!("{connected} of {total} connected"),
            details: named.map(|site| site.cluster.name.clone()).collect(),
        }));
    };
    Ok(Some(match disconnected[..] {
        [site] if !site.applicants.is_empty() => {
            Unmet::new(format!("it waits for `towline cluster approve {name}`"))
        }
        [_] => Unmet::new("it has enrolled, and its agent is not connected"),
        _ => Unmet::new("it has not enrolled; `towline get events` shows refused attempts"),
    }))
}

/// Checks that enough of a profile's clusters are done, as `count_done` counts them.
async fn check_profile(
    client: &mut HubClient,
    name: &ProfileName,
    scope: &ClusterScope,
    count_done: fn(&v1::Profile) -> u32,
) -> Result<Option<Unmet>, ClientError> {
    let Some(profile) = get_profile(client, name, scope).await? else {
        return Ok(Some(Unmet::new("the profile does not exist")));
    };
    if profile.matched == 0 {
        return Ok(Some(no_cluster_matches(scope)));
    }
    if count_done(&profile) >= scope.required_of(profile.matched) {
        return Ok(None);
    }

    let summary = format!(
        "of {}, {} applied, {} healthy, {} failed, {} unreachable",
        counted(profile.matched as usize, "cluster"),
        profile.applied,
        profile.healthy,
        profile.failed,
        profile.unreachable
    );
    let unsettled = unsettled_releases(client, name, scope).await?;
    let mut details = describe_releases(&unsettled);
    if details.is_empty() {
        details.push(format!(
            "the others run an earlier revision; `towline rollout status {name}` says why"
        ));
    }
    Ok(Some(Unmet { summary, details }))
}

fn no_cluster_matches(scope: &ClusterScope) -> Unmet {
    let noun = if scope.connected_only {
        "connected cluster"
    } else {
        "cluster"
    };
    let selector = scope.selector_text();
    if selector.is_empty() {
        Unmet::new(format!("no {noun} matches its selector"))
    } else {
        Unmet::new(format!("no {noun} matches its selector and {selector}"))
    }
}

async fn check_deleted(
    client: &mut HubClient,
    name: &ProfileName,
    scope: &ClusterScope,
) -> Result<Option<Unmet>, ClientError> {
    if get_profile(client, name, scope).await?.is_some() {
        return Ok(Some(Unmet::new("the profile still exists")));
    }
    let remaining = unsettled_releases(client, name, scope).await?;
    if remaining.is_empty() {
        return Ok(None);
    }

    let mut count = counted(remaining.len(), "release");
    if remaining.len() >= MAX_DETAILS {
        count = format!("at least {count}");
    }
    Ok(Some(Unmet {
        summary: format!("{count} still to be uninstalled"),
        details: describe_releases(&remaining),
    }))
}

/// Returns the profile, with counts that cover only the clusters in `scope`.
async fn get_profile(
    client: &mut HubClient,
    name: &ProfileName,
    scope: &ClusterScope,
) -> Result<Option<v1::Profile>, ClientError> {
    let request = ListProfilesRequest {
        name: name.to_string(),
        cluster_selector: scope.selector_text(),
        connected_only: scope.connected_only,
        ..Default::default()
    };
    let mut profiles = collect(client.admin().list_profiles(request), |item| item.profile).await?;
    Ok(profiles.pop())
}

/// Returns the first few releases of a profile that are not both applied and healthy.
async fn unsettled_releases(
    client: &mut HubClient,
    profile: &ProfileName,
    scope: &ClusterScope,
) -> Result<Vec<v1::Release>, ClientError> {
    let request = ListReleasesRequest {
        profile: profile.to_string(),
        unsettled: true,
        selector: scope.selector_text(),
        connected_only: scope.connected_only,
        limit: MAX_DETAILS as u32,
        ..Default::default()
    };
    client.list_releases(request).await
}

fn describe_releases(releases: &[v1::Release]) -> Vec<String> {
    let shown = releases.iter().take(MAX_DETAILS);
    shown.map(describe_release).collect()
}

fn describe_release(release: &v1::Release) -> String {
    let key = match &release.key {
        Some(key) => format!("{}/{}", key.namespace, key.name),
        None => String::new(),
    };
    let state = ReleaseState::from(release.state());
    let health = Health::from(release.health());
    format!(
        "{} {key}: {state}, {health}: {}",
        release.cluster, release.message
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_rounded_up_and_is_never_zero() {
        for (case, minimum, total, required) in [
            ("an exact share", "98%", 1_500, 1_470),
            ("a fraction of a cluster", "98%", 10, 10),
            ("a share with no exact binary form", "99.9%", 1_000, 999),
            ("no clusters", "50%", 0, 1),
            ("a count above the total", "40", 10, 40),
        ] {
            let scope = ClusterScope {
                minimum: Some(minimum.parse().unwrap()),
                ..ClusterScope::default()
            };
            assert_eq!(scope.required_of(total), required, "{case}");
        }
    }
}
