//! Clusters and their releases. A list is made as it is sent, so its length costs the hub no memory.

use std::collections::HashMap;
use std::sync::Arc;

use futures::stream::{self, StreamExt, TryStreamExt};
use tonic::Status;
use towline_link::wire::v1::{
    self, ListClustersRequest, ListClustersResponse, ListReleasesRequest, ListReleasesResponse,
};
use towline_model::text::some_of;
use towline_model::{
    ClusterName, DocumentId, Health, OperatorRole, ProfileName, ProfilePlacement, ReleaseState,
    Selector, with_log,
};

use super::List;
use super::watch::{Items, Pass};
use crate::fleet::{self, Fleet};
use crate::observed::Observed;
use crate::store::{Row, Tx};
use crate::{Hub, reports};

pub fn admits(filter: &str, name: &str) -> bool {
    filter.is_empty() || filter == name
}

fn health(health: Health) -> i32 {
    v1::Health::from(health).into()
}

impl Observed {
    /// For a caller who may see values.
    fn add_hook_logs(&mut self) {
        for release in self
            .view
            .releases
            .iter_mut()
            .filter(|release| release.state == ReleaseState::Failed)
        {
            if let Some(status) = self
                .row
                .statuses
                .get(&release.key)
                .filter(|status| status.generation == release.generation)
            {
                release.message = with_log(&release.message, &status.log);
            }
        }
    }

    pub fn releases(self) -> impl Iterator<Item = v1::Release> {
        let Self { row, contact, view } = self;
        view.releases.into_iter().map(move |release| v1::Release {
            key: Some((&release.key).into()),
            cluster: row.cluster.name.to_string(),
            profile: release.profile.to_string(),
            chart: release.chart,
            version: release.version,
            digest: release.digest.map(String::from).unwrap_or_default(),
            generation: release.generation,
            state: v1::State::from(release.state).into(),
            health: health(release.health),
            message: release.message,
            findings: release.findings.iter().map(Into::into).collect(),
            installed: release.installed.as_ref().map(Into::into),
            drifted: release.drifted,
            held: release.held,
            reported_health: release.reported_health.map_or(0, health),
            reported_generation: release.reported_generation,
            since: if contact.connected {
                release.since
            } else {
                contact.last_seen.unwrap_or(0)
            },
            reported: release.reported_health.and(contact.last_seen).unwrap_or(0),
        })
    }

    fn summary(self) -> v1::Cluster {
        let Self { row, contact, view } = self;
        let cluster = &row.cluster;
        let agent = row.cluster.agent.clone();
        let healthy = view.releases.iter().filter(|release| {
            matches!(
                release.state,
                ReleaseState::Applied | ReleaseState::Orphaned
            ) && release.health == Health::Healthy
        });
        let holds = view
            .releases
            .iter()
            .filter(|release| release.held)
            .map(|release| format!("the release {} is held at the site", release.key));
        let standings = row.placement.shape.outline.standings.values();
        let withheld = Vec::from_iter(standings.flat_map(|standing| standing.withheld.keys()));
        let mut warnings = Vec::from_iter(reports::warnings(cluster).into_iter().chain(holds));
        if !withheld.is_empty() {
            let items = some_of(withheld.iter(), 3);
            warnings.push(format!(
                "the removal of {items} waits for `towline cluster confirm-removals {}`",
                cluster.name
            ));
        }
        let worst = view.worst().filter(|_| view.connected);
        v1::Cluster {
            warnings,
            name_unapproved: cluster.entry.is_name_unapproved,
            problem: worst
                .map(|release| format!("{}: {}", release.key, release.message))
                .unwrap_or_default(),
            offline: cluster.offline,
            receipt_acknowledged: cluster.receipt.map_or(0, |receipt| receipt.acknowledged),
            receipt_made: cluster.receipt.map_or(0, |receipt| receipt.made),
            name: cluster.name.to_string(),
            labels: cluster.all_labels(),
            derived_labels: cluster
                .entry
                .derived
                .keys()
                .filter(|key| !cluster.labels.contains_key(*key))
                .cloned()
                .collect(),
            paused: cluster.entry.paused,
            namespace: cluster.entry.namespace.to_string(),
            manifest_json: String::new(),
            profiles: Vec::new(),
            created: cluster.created,
            connected: view.connected,
            last_seen: contact.last_seen.unwrap_or(0),
            health: health(view.health),
            releases: view.releases.len() as u32,
            healthy_releases: healthy.count() as u32,
            assigned: Some((&row.placement.stamp).into()),
            reported: Some((&cluster.reported).into()),
            held: cluster.held,
            agent_version: agent.version,
            agent_instance: agent.instance,
            agent_capabilities: agent.capabilities,
            kubernetes_version: agent.kubernetes_version,
            key_fingerprint: cluster.key.map(String::from).unwrap_or_default(),
        }
    }
}

/// Picks clusters, and each time after the first only those that have changed.
struct Choice {
    name: String,
    after: String,
    selector: Selector,
    /// For a watch: each row as it was last picked, and whether it was connected.
    seen: Option<HashMap<ClusterName, (Arc<Row>, bool)>>,
}

impl Choice {
    fn new(name: &str, after: &str, selector: &str, is_watch: bool) -> Result<Self, Status> {
        Ok(Self {
            name: name.to_owned(),
            after: after.to_owned(),
            selector: selector.parse().map_err(crate::invalid)?,
            seen: is_watch.then(HashMap::new),
        })
    }

    /// Those that were picked before, and no longer exist.
    fn take_deleted(&mut self, tx: &Tx) -> Vec<ClusterName> {
        self.seen
            .iter_mut()
            .flat_map(|seen| seen.extract_if(|name, _| tx.row(name).is_none()))
            .map(|(name, _)| name)
            .collect()
    }

    fn pick(&mut self, hub: &Hub, tx: &Tx, limit: usize) -> Vec<Arc<Row>> {
        let rows = if self.name.is_empty() {
            tx.rows()
        } else {
            Vec::from_iter(tx.find(&self.name))
        };
        let start = rows.partition_point(|row| row.cluster.name.as_str() <= self.after.as_str());
        let is_news = |row: &&Arc<Row>| {
            self.seen.as_mut().is_none_or(|seen| {
                let connected = hub.contact(&row.cluster).connected;
                seen.insert(row.cluster.name.clone(), (Arc::clone(row), connected))
                    .is_none_or(|(old, was)| !Arc::ptr_eq(&old, row) || was != connected)
            })
        };
        let fits = |row: &&Arc<Row>| {
            self.selector.is_empty() || self.selector.matches(&row.cluster.all_labels())
        };
        rows[start..]
            .iter()
            .filter(is_news)
            .filter(fits)
            .take(limit)
            .cloned()
            .collect()
    }
}

fn at_most(limit: u32) -> usize {
    if limit == 0 {
        usize::MAX
    } else {
        limit as usize
    }
}

fn verdicts(fleet: &Fleet, row: &Row) -> Vec<v1::ProfileVerdict> {
    let verdict = |(profile, verdict): (ProfileName, Result<String, String>)| {
        let ProfilePlacement {
            revision, behind, ..
        } = row
            .placement
            .shape
            .outline
            .standings
            .get(&profile)
            .cloned()
            .unwrap_or_default();
        let applies = verdict.is_ok();
        let (Ok(reason) | Err(reason)) = verdict;
        v1::ProfileVerdict {
            profile: profile.to_string(),
            applies,
            reason,
            revision: revision.unwrap_or(0),
            behind,
        }
    };
    fleet
        .planner
        .explain(&fleet::place(&row.cluster))
        .into_iter()
        .map(verdict)
        .collect()
}

pub struct Clusters(Choice, usize);

impl Clusters {
    pub fn new(
        ListClustersRequest {
            name,
            selector,
            limit,
            after,
            watch,
        }: &ListClustersRequest,
    ) -> Result<Self, Status> {
        Ok(Self(
            Choice::new(name, after, selector, *watch)?,
            at_most(*limit),
        ))
    }
}

impl Pass for Clusters {
    type Item = ListClustersResponse;

    async fn next(&mut self, hub: &Arc<Hub>) -> Result<Items<Self::Item>, Status> {
        let mut tx = hub.store.read().await?;
        let mut picked = Vec::new();
        let fleet = if self.0.name.is_empty() {
            None
        } else {
            Some(hub.fleet(&mut tx).await?)
        };
        // First, or one that goes while the others are read would be sent as deleted, and then as it was.
        let deleted = self.0.take_deleted(&tx);
        for row in self.0.pick(hub, &tx, self.1) {
            let manifest = if row.cluster.entry.is_declared {
                tx.document(&DocumentId::of_cluster(&row.cluster.name))
                    .await?
            } else {
                None
            };
            picked.push((
                row,
                manifest
                    .map(|manifest| manifest.object.expose().to_string())
                    .unwrap_or_default(),
            ));
        }
        let hub = hub.clone();
        let deleted = deleted.into_iter().map(|name| ListClustersResponse {
            cluster: None,
            deleted: name.to_string(),
        });
        Ok(Box::new(deleted.chain(picked.into_iter().map(
            move |(row, manifest_json)| {
                let profiles = fleet
                    .as_ref()
                    .map(|fleet| verdicts(fleet, &row))
                    .unwrap_or_default();
                ListClustersResponse {
                    cluster: Some(v1::Cluster {
                        manifest_json,
                        profiles,
                        ..Observed::new(&hub, row).summary()
                    }),
                    deleted: String::new(),
                }
            },
        ))))
    }
}

pub struct Releases(Choice, ListReleasesRequest, OperatorRole);

impl Releases {
    pub fn new(request: ListReleasesRequest, caller: OperatorRole) -> Result<Self, Status> {
        Ok(Self(
            Choice::new(
                &request.cluster,
                &request.after,
                &request.selector,
                request.watch,
            )?,
            request,
            caller,
        ))
    }
}

impl Pass for Releases {
    type Item = ListReleasesResponse;

    async fn next(&mut self, hub: &Arc<Hub>) -> Result<Items<Self::Item>, Status> {
        let mut rows = self.0.pick(hub, &hub.store.read().await?, usize::MAX);
        let hub = hub.clone();
        rows.retain(|row| !self.1.connected_only || hub.contact(&row.cluster).connected);
        let ListReleasesRequest {
            name,
            profile,
            limit,
            unsettled,
            ..
        } = self.1.clone();
        let shows_logs = self.2 > OperatorRole::Viewer;
        let of_cluster = move |count: &mut usize, row| {
            let mut observed = (*count < at_most(limit))
                .then(|| Observed::narrowed(&hub, row, |own| admits(&profile, own.as_str())))?;
            let is_settled = |state, health| {
                state == ReleaseState::Orphaned
                    || (state, health) == (ReleaseState::Applied, Health::Healthy)
            };
            observed.view.releases.retain(|release| {
                admits(&name, release.key.name.as_str())
                    && !(unsettled && is_settled(release.state, release.health))
            });
            *count += observed.view.releases.len();
            if shows_logs {
                observed.add_hook_logs();
            }
            Some(observed.releases())
        };
        Ok(Box::new(
            rows.into_iter()
                .scan(0, of_cluster)
                .flatten()
                .map(|release| ListReleasesResponse {
                    release: Some(release),
                }),
        ))
    }
}

pub async fn censuses(
    hub: &Arc<Hub>,
    request: v1::ListCensusesRequest,
) -> Result<List<v1::ListCensusesResponse>, Status> {
    let rows = Choice::new(&request.cluster, "", &request.selector, false)?.pick(
        hub,
        &hub.store.read().await?,
        usize::MAX,
    );
    let hub = hub.clone();
    let read = move |row: Arc<Row>| {
        let hub = hub.clone();
        async move {
            let census = hub.store.read().await?.census(&row.cluster.name).await?;
            Ok(census.map(|census| v1::ListCensusesResponse {
                cluster: row.cluster.name.to_string(),
                census: Some(census.into()),
            }))
        }
    };
    Ok(stream::iter(rows).map(Ok).try_filter_map(read).boxed())
}
