//! The list of releases, cluster by cluster.

use std::sync::Arc;

use towline_link::wire::v1::{self, ListReleasesRequest, ListReleasesResponse};
use towline_model::{Health, Operator, OperatorRole, ReleaseKey, ReleaseState, join_hook_log};

use super::selection::{ClusterSelection, limit_or_max};
use super::watch::{Items, Listing};
use crate::admin::common::matches_name;
use crate::error::Result;
use crate::hub::Hub;
use crate::links::{Connectivity, ObservedCluster};
use crate::store::ClusterRow;

/// The state of one `ListReleases` call.
pub struct ReleaseListing {
    request: ListReleasesRequest,
    selection: ClusterSelection,
    /// The logs of failed hooks may hold values, so viewers do not get them.
    shows_hook_logs: bool,
}

impl ReleaseListing {
    pub fn new(request: ListReleasesRequest, caller: &Operator) -> Result<Self> {
        let mut selection =
            ClusterSelection::new(&request.cluster, &request.after, &request.selector)?;
        if request.watch {
            selection.pick_only_changes();
        }
        Ok(Self {
            request,
            selection,
            shows_hook_logs: caller.role > OperatorRole::Viewer,
        })
    }
}

impl Listing for ReleaseListing {
    type Item = ListReleasesResponse;

    fn is_watch(&self) -> bool {
        self.request.watch
    }

    async fn next_pass(&mut self, hub: &Hub) -> Result<Items<Self::Item>> {
        hub.store.read().await?;
        // The limit is checked between clusters, so that a page never ends in the middle of one.
        let limit = limit_or_max(self.request.limit);
        let count_items = |row: &ClusterRow| count_requested(&hub.connectivity, row, &self.request);
        let rows = self
            .selection
            .pick(&hub.connectivity, limit, count_items)
            .await;

        let connectivity = hub.connectivity.clone();
        let request = self.request.clone();
        let shows_hook_logs = self.shows_hook_logs;
        let clusters = rows.into_iter().map(move |row| {
            let mut observed = observe_requested(&connectivity, row, &request);
            if shows_hook_logs {
                add_hook_logs(&mut observed);
            }
            observed
        });
        let releases = clusters.flat_map(release_messages);
        Ok(Box::new(releases.map(|release| ListReleasesResponse {
            release: Some(release),
        })))
    }
}

/// Returns how many of the cluster's releases pass the request's filters.
fn count_requested(
    connectivity: &Connectivity,
    row: &ClusterRow,
    request: &ListReleasesRequest,
) -> usize {
    let snapshot = connectivity.snapshot(row);
    if request.connected_only && !snapshot.connected {
        return 0;
    }
    let summary = snapshot.summary_of(|name| matches_name(&request.profile, name.as_str()));
    let releases = summary.releases.iter();
    releases
        .filter(|release| is_requested(request, release.key, release.state, release.health))
        .count()
}

/// Returns the cluster with only the releases that pass the request's filters.
fn observe_requested(
    connectivity: &Connectivity,
    row: Arc<ClusterRow>,
    request: &ListReleasesRequest,
) -> ObservedCluster {
    let mut observed =
        connectivity.observe_profiles(row, |name| matches_name(&request.profile, name.as_str()));
    let releases = &mut observed.view.releases;
    releases.retain(|release| is_requested(request, &release.key, release.state, release.health));
    observed
}

fn is_requested(
    request: &ListReleasesRequest,
    key: &ReleaseKey,
    state: ReleaseState,
    health: Health,
) -> bool {
    let is_settled = state == ReleaseState::Orphaned
        || (state == ReleaseState::Applied && health == Health::Healthy);
    matches_name(&request.name, key.name.as_str()) && !(request.unsettled && is_settled)
}

/// Appends to each failed release's message the log that its agent sent for this generation.
fn add_hook_logs(observed: &mut ObservedCluster) {
    for release in &mut observed.view.releases {
        if release.state == ReleaseState::Failed
            && let Some(status) = observed.row.statuses.get(&release.key)
            && status.generation == release.generation
        {
            release.message = join_hook_log(&release.message, &status.log);
        }
    }
}

/// Converts a cluster's releases for the protocol.
pub fn release_messages(observed: ObservedCluster) -> impl Iterator<Item = v1::Release> {
    let ObservedCluster { row, contact, view } = observed;
    let last_seen = contact.last_seen.unwrap_or(0);
    view.releases.into_iter().map(move |release| v1::Release {
        key: Some((&release.key).into()),
        cluster: row.cluster.name.to_string(),
        profile: release.profile.to_string(),
        chart: release.chart,
        version: release.version,
        digest: release.digest.map(String::from).unwrap_or_default(),
        generation: release.generation,
        state: v1::State::from(release.state).into(),
        health: health_code(release.health),
        message: release.message,
        findings: release.findings.iter().map(Into::into).collect(),
        installed: release.installed.as_ref().map(Into::into),
        drifted: release.drifted,
        held: release.held,
        window: release.window.as_ref().map(Into::into),
        images: release.images.map(Into::into),
        reported_health: release.reported_health.map_or(0, health_code),
        reported_generation: release.reported_generation,
        since: if contact.connected {
            release.since
        } else {
            last_seen
        },
        reported: release.reported_health.map_or(0, |_| last_seen),
    })
}

fn health_code(health: Health) -> i32 {
    v1::Health::from(health).into()
}
