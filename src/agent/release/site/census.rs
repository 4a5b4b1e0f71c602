//! Takes the census: what a cluster has besides this agent's releases, namely its nodes and all
//! other Helm releases.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use towline_model::{
    Census, InstalledRevision, MAX_NODES_LISTED, MAX_UNMANAGED_LISTED, NodeSummary, ReleaseKey,
    UnmanagedRelease,
};

use super::census_watch::{CensusObservations, ListState, RecordLabels, WatchedList};
use crate::release::helm::{ControllerClaims, ControllerMarks, ReleaseRecords, RevisionStatus};
use crate::release::kubernetes::{ApiServer, Discovery, SecretMetadata};
use crate::release::scope::AgentScope;

/// The pause after each record that is read, since the census is the least of the agent's work.
const READ_PAUSE: Duration = Duration::from_millis(20);

/// What has been read of each record in the last census, by the record's UID. A record can be a
/// megabyte, and its chart never changes.
#[derive(Default)]
pub struct RecordSummaryCache(BTreeMap<Option<String>, RecordSummary>);

/// What the census needs of a record's content.
struct RecordSummary {
    installed: InstalledRevision,
    marks: ControllerMarks,
}

/// Takes a census. It only reads.
pub struct CensusTaker<'a> {
    pub api: &'a ApiServer,
    pub discovery: &'a Discovery,
    pub scope: &'a AgentScope,
}

impl CensusTaker<'_> {
    /// Returns `None` until every watch has begun. What cannot be found out is named in the
    /// census's `omissions`.
    pub async fn take(
        &self,
        observations: &watch::Sender<CensusObservations>,
        is_managed: impl Fn(&ReleaseKey) -> bool,
        cache: &mut RecordSummaryCache,
    ) -> Option<Census> {
        let (mut census, latest_records) = summarize(&observations.borrow(), is_managed)?;
        let mut claims = None;
        if latest_records.iter().any(|record| !record.is_by_towline) {
            match ControllerClaims::list(self.api, self.discovery, Instant::now()).await {
                Ok(listed) => claims = Some(listed),
                Err(error) => census
                    .omissions
                    .push(format!("cannot tell who manages releases: {error}")),
            }
        }

        // Only the summaries that are still needed go back into the cache.
        let mut earlier_summaries = std::mem::take(&mut cache.0);
        for record in latest_records {
            let mut summary = earlier_summaries.remove(&record.uid);
            if summary.is_none() && !record.is_by_towline {
                summary = self.read_summary(&record).await;
                tokio::time::sleep(READ_PAUSE).await;
            }
            census
                .unmanaged
                .push(self.describe(&record, summary.as_ref(), claims.as_ref()));
            if let Some(summary) = summary {
                cache.0.insert(record.uid, summary);
            }
        }
        Some(census)
    }

    async fn read_summary(&self, labels: &RecordLabels) -> Option<RecordSummary> {
        let records = ReleaseRecords::new(self.api, &labels.key);
        let record = records
            .read(&SecretMetadata::named(&labels.secret_name))
            .await
            .ok()?;
        Some(RecordSummary {
            installed: record.installed(),
            marks: ControllerMarks::of(&record, &labels.key),
        })
    }

    fn describe(
        &self,
        record: &RecordLabels,
        summary: Option<&RecordSummary>,
        claims: Option<&ControllerClaims>,
    ) -> UnmanagedRelease {
        let manager = if !record.is_by_towline {
            let marks = summary
                .map(|summary| summary.marks.clone())
                .unwrap_or_default();
            claims.and_then(|claims| claims.controller_of(&record.key, &marks))
        } else if self.scope.is_own_release(&record.key) {
            None
        } else {
            Some("towline, but not this agent".to_owned())
        };
        let installed = summary.map(|summary| &summary.installed);
        UnmanagedRelease {
            key: record.key.clone(),
            chart: installed
                .map(|installed| installed.chart.clone())
                .unwrap_or_default(),
            version: installed
                .map(|installed| installed.version.clone())
                .unwrap_or_default(),
            revision: record.number,
            status: record.status.as_str().to_owned(),
            manager: manager.unwrap_or_default(),
        }
    }
}

/// Returns a census without its releases, and the latest record of each release that belongs in it.
/// Returns `None` while a first list is pending.
fn summarize(
    observed: &CensusObservations,
    is_managed: impl Fn(&ReleaseKey) -> bool,
) -> Option<(Census, Vec<RecordLabels>)> {
    let nodes_omission = match &observed.nodes.state {
        ListState::Pending => return None,
        ListState::Listed => None,
        ListState::Failed { cause } => Some(format!("cannot list nodes: {cause}")),
    };
    let mut omissions = Vec::new();
    if let Some(omission) = &nodes_omission {
        omissions.push(omission.clone());
    }
    for list in &observed.records {
        match &list.state {
            ListState::Pending => return None,
            ListState::Listed => {}
            ListState::Failed { cause } => omissions.push(format!("cannot list releases: {cause}")),
        }
    }

    let mut releases = latest_records(&observed.records);
    releases
        .retain(|record| record.status != RevisionStatus::Uninstalled && !is_managed(&record.key));
    if releases.len() > MAX_UNMANAGED_LISTED {
        omissions.push(format!(
            "cannot list releases past the limit of {MAX_UNMANAGED_LISTED}"
        ));
    }
    // Where the lists are cut, other tools' releases and the nodes that are not ready come first.
    releases.sort_by_key(|record| record.is_by_towline);
    let mut nodes: Vec<&NodeSummary> = observed.nodes.items.values().collect();
    nodes.sort_by_key(|node| node.ready);

    let census = Census {
        node_count: nodes.len() as u32,
        ready_nodes: nodes.iter().filter(|node| node.ready).count() as u32,
        nodes: nodes.into_iter().take(MAX_NODES_LISTED).cloned().collect(),
        unmanaged: Vec::new(),
        omissions,
        nodes_omission,
    };
    let releases = releases
        .into_iter()
        .take(MAX_UNMANAGED_LISTED)
        .cloned()
        .collect();
    Some((census, releases))
}

/// Returns the record with the highest number for each release, sorted by the release.
fn latest_records(lists: &[WatchedList<RecordLabels>]) -> Vec<&RecordLabels> {
    let mut latest_by_key = BTreeMap::new();
    for record in lists.iter().flat_map(|list| list.items.values()) {
        let latest = latest_by_key.entry(&record.key).or_insert(record);
        if record.number > latest.number {
            *latest = record;
        }
    }
    latest_by_key.into_values().collect()
}
