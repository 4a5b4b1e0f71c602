//! The list of releases, cluster by cluster.

use std::sync::Arc;

use towline_link::wire::v1::{self, ListReleasesRequest, ListReleasesResponse};
use towline_model::{Health, Operator, OperatorRole, ReleaseState, join_hook_log};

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
        let connectivity = hub.connectivity.clone();
        let mut rows = self
            .selection
            .pick(&connectivity, &hub.store.read().await?, usize::MAX);
        if self.request.connected_only {
            rows.retain(|row| connectivity.is_connected(&row.cluster));
        }

        let request = self.request.clone();
        let shows_hook_logs = self.shows_hook_logs;
        let mut listed = 0;
        // The limit is checked between clusters, so that a page never ends in the middle of one.
        let clusters = rows.into_iter().map_while(move |row| {
            if listed >= limit_or_max(request.limit) {
                return None;
            }
            let mut observed = observe_requested(&connectivity, row, &request);
            listed += observed.view.releases.len();
            if shows_hook_logs {
                add_hook_logs(&mut observed);
            }
            Some(observed)
        });
        let releases = clusters.flat_map(release_messages);
        Ok(Box::new(releases.map(|release| ListReleasesResponse {
            release: Some(release),
        })))
    }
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
    releases.retain(|release| matches_name(&request.name, release.key.name.as_str()));
    if request.unsettled {
        releases.retain(|release| !is_settled(release.state, release.health));
    }
    observed
}

fn is_settled(state: ReleaseState, health: Health) -> bool {
    state == ReleaseState::Orphaned || (state == ReleaseState::Applied && health == Health::Healthy)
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
