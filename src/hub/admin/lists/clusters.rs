//! The lists of clusters, and of their censuses.

use std::sync::Arc;

use futures::stream::{self, Stream, StreamExt, TryStreamExt};
use towline_link::wire::v1::{
    self, ListCensusesRequest, ListCensusesResponse, ListClustersRequest, ListClustersResponse,
};
use towline_model::text::list_at_most;
use towline_model::{DocumentId, Health, ReleaseState};
use towline_plan::{Applicability, ClusterSummary};

use super::selection::{ClusterSelection, limit_or_max};
use super::watch::{Items, Listing};
use crate::error::Result;
use crate::hub::Hub;
use crate::links::Connectivity;
use crate::reconciler::Fleet;
use crate::reports::warnings;
use crate::store::{self, ClusterRow, Store, Tx};

const MAX_WITHHELD_NAMED: usize = 3;
const MANIFESTS_AT_A_TIME: usize = 1_000;

/// The state of one `ListClusters` call.
pub struct ClusterListing {
    request: ListClustersRequest,
    selection: ClusterSelection,
}

impl ClusterListing {
    pub fn new(request: ListClustersRequest) -> Result<Self> {
        let mut selection =
            ClusterSelection::new(&request.name, &request.after, &request.selector)?;
        if request.watch {
            selection.pick_only_changes();
        }
        Ok(Self { request, selection })
    }
}

impl Listing for ClusterListing {
    type Item = ListClustersResponse;

    fn is_watch(&self) -> bool {
        self.request.watch
    }

    async fn next_pass(&mut self, hub: &Hub) -> Result<Items<Self::Item>> {
        let mut tx = hub.store.read().await?;
        // Only a request for a single cluster is told why each profile applies to it or not.
        let fleet = if self.request.name.is_empty() {
            None
        } else {
            Some(hub.reconciler.fleet(&mut tx).await?)
        };

        // Deletions are found first. Otherwise a cluster that goes while the others are read would
        // be sent as deleted, and then as it was.
        let deleted = self.selection.take_deleted(&tx);
        let limit = limit_or_max(self.request.limit);
        let rows = self.selection.pick(&hub.connectivity, limit, |_| 1).await;
        let manifests = manifests_as_json(&mut tx, &rows).await?;

        let deletions = deleted.into_iter().map(|name| ListClustersResponse {
            cluster: None,
            deleted: name.to_string(),
        });
        let connectivity = hub.connectivity.clone();
        let clock = hub.clock;
        let updates = rows.into_iter().zip(manifests).map(move |(row, manifest)| {
            let mut cluster = cluster_message(&connectivity, &row, clock.now());
            cluster.manifest_json = manifest;
            if let Some(fleet) = &fleet {
                cluster.profiles = profile_verdicts(fleet, &row);
            }
            ListClustersResponse {
                cluster: Some(cluster),
                deleted: String::new(),
            }
        });
        Ok(Box::new(deletions.chain(updates)))
    }
}

/// Returns each cluster's Cluster manifest, or an empty text for one that has none.
async fn manifests_as_json(tx: &mut Tx, rows: &[Arc<ClusterRow>]) -> store::Result<Vec<String>> {
    let is_declared = |row: &ClusterRow| row.cluster.attributes.is_declared;
    let mut manifests = Vec::with_capacity(rows.len());
    for chunk in rows.chunks(MANIFESTS_AT_A_TIME) {
        let ids: Vec<_> = chunk
            .iter()
            .filter(|row| is_declared(row))
            .map(|row| DocumentId::of_cluster(&row.cluster.name))
            .collect();
        let mut documents = tx.documents(&ids).await?.into_iter();
        for row in chunk {
            let mut json = String::new();
            if is_declared(row)
                && let Some(document) = documents.next().flatten()
            {
                json = document.object.expose().to_string();
            }
            manifests.push(json);
        }
    }
    Ok(manifests)
}

/// Converts a cluster to the message that `get`, `describe` and the web page read. The caller fills
/// in `manifest_json` and `profiles`.
fn cluster_message(connectivity: &Connectivity, row: &ClusterRow, now: i64) -> v1::Cluster {
    let cluster = &row.cluster;
    let contact = connectivity.contact(cluster);
    let snapshot = connectivity.snapshot_with(row, &contact);
    let summary = snapshot.summary_of(|_| true);
    let agent = cluster.agent.clone();
    let healthy_releases = summary.releases.iter().filter(|release| {
        let is_running = matches!(
            release.state,
            ReleaseState::Applied | ReleaseState::Orphaned
        );
        let runs_until_window = release.awaited_window().is_some() && !release.has_failed();
        (is_running || runs_until_window) && release.health == Health::Healthy
    });
    let worst_release = summary.worst_release().filter(|_| summary.connected);
    let worst_release = worst_release.map(|release| snapshot.release_view(release));
    let worst_release = worst_release.as_ref();
    let problem = worst_release.map(|release| format!("{}: {}", release.key, release.message));
    let problem_reason = worst_release.and_then(|release| release.failure_reason());
    let derived_labels = cluster
        .attributes
        .derived_labels
        .keys()
        .filter(|key| !cluster.labels.contains_key(*key));
    let pinned_profiles = cluster.attributes.pinned_profiles.iter();
    let mut placements = snapshot.plan.placements.iter();

    v1::Cluster {
        name: cluster.name.to_string(),
        name_unapproved: cluster.attributes.is_name_unapproved,
        namespace: cluster.attributes.namespace.to_string(),
        labels: cluster.all_labels(),
        derived_labels: derived_labels.cloned().collect(),
        created: cluster.created,
        key_fingerprint: cluster.key.map(String::from).unwrap_or_default(),

        connected: summary.connected,
        last_seen: contact.last_seen.unwrap_or(0),
        offline: cluster.offline,
        receipt_acknowledged: cluster.receipt.map_or(0, |receipt| receipt.acknowledged),
        receipt_made: cluster.receipt.map_or(0, |receipt| receipt.made),

        paused: cluster.attributes.paused,
        pinned_profiles: pinned_profiles.map(ToString::to_string).collect(),
        behind_by_pin: placements
            .any(|(profile, placement)| summary.is_behind_by_pin(profile, placement)),
        held: cluster.held,
        assigned: Some((&row.plan.stamp).into()),
        reported: Some((&cluster.reported).into()),
        health: v1::Health::from(summary.health).into(),
        releases: summary.releases.len() as u32,
        healthy_releases: healthy_releases.count() as u32,
        problem: problem.unwrap_or_default(),
        problem_reason: problem_reason.unwrap_or_default().to_owned(),
        warnings: cluster_warnings(row, &summary, now),

        agent_version: agent.version,
        agent_instance: agent.instance,
        agent_capabilities: agent.capabilities,
        kubernetes_version: agent.kubernetes_version,

        manifest_json: String::new(),
        profiles: Vec::new(),
    }
}

fn cluster_warnings(row: &ClusterRow, summary: &ClusterSummary, now: i64) -> Vec<String> {
    let mut warnings = warnings::of_cluster(&row.cluster, now);
    for release in &summary.releases {
        if release.is_held() {
            warnings.push(format!("the release {} is held at the site", release.key));
        }
    }

    let placements = row.plan.shared.outline.placements.values();
    let withheld: Vec<_> = placements
        .flat_map(|placement| placement.withheld_removals.keys())
        .collect();
    if !withheld.is_empty() {
        warnings.push(format!(
            "the removal of {} waits for `towline cluster confirm-removals {}`",
            list_at_most(withheld.iter(), MAX_WITHHELD_NAMED),
            row.cluster.name
        ));
    }
    warnings
}

/// Says for each profile whether it applies to the cluster, why, and at which revision.
fn profile_verdicts(fleet: &Fleet, row: &ClusterRow) -> Vec<v1::ProfileVerdict> {
    let placements = &row.plan.shared.outline.placements;
    let mut verdicts = Vec::new();
    for (profile, explanation) in fleet.explain(&row.cluster) {
        let placement = placements.get(&profile).cloned().unwrap_or_default();
        let applies = matches!(explanation, Applicability::Applies(_));
        let (Applicability::Applies(reason) | Applicability::DoesNotApply(reason)) = explanation;
        verdicts.push(v1::ProfileVerdict {
            profile: profile.to_string(),
            applies,
            reason,
            revision: placement.revision.unwrap_or(0),
            behind: placement.behind_reason,
        });
    }
    verdicts
}

/// Streams the census of each selected cluster that has one. Each is read as it is sent.
pub async fn censuses(
    hub: &Hub,
    request: ListCensusesRequest,
) -> Result<impl Stream<Item = Result<ListCensusesResponse>> + use<>> {
    let mut selection = ClusterSelection::new(&request.cluster, "", &request.selector)?;
    hub.store.read().await?;
    let rows = selection.pick(&hub.connectivity, usize::MAX, |_| 1).await;

    let store = hub.store.clone();
    let rows = stream::iter(rows).map(Ok);
    Ok(rows.try_filter_map(move |row| read_census(store.clone(), row)))
}

async fn read_census(store: Store, row: Arc<ClusterRow>) -> Result<Option<ListCensusesResponse>> {
    let name = &row.cluster.name;
    let census = store.read().await?.census(name).await?;
    Ok(census.map(|census| ListCensusesResponse {
        cluster: name.to_string(),
        census: Some(census.into()),
    }))
}
