//! Picks the changes of a diff that an agent can preview, and asks the agents.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use towline_link::wire;
use towline_link::wire::v1::{Preview, ReleaseChange};
use towline_model::{Assignment, ClusterName, Digest, PREVIEW_CAPABILITY, Plan, ReleaseKey};
use towline_plan::{ChangeEffect, PlanDifference};

use super::prefetch::Prefetched;
use crate::admin::forecast::{ChangeGroups, release_change};
use crate::error::Result;
use crate::hub::Hub;
use crate::links::Connectivity;
use crate::store::Cluster;

const MAX_CLUSTERS_ASKED_AT_ONCE: usize = 8;

/// Divides the changes into those that are complete as they are, and those to ask an agent about.
pub struct PreviewSorter<'a> {
    connectivity: &'a Connectivity,
    /// The value of `--max-clusters`.
    max_clusters: usize,
    finished: ChangeGroups,
    to_preview: Vec<ClusterPreviews>,
}

impl<'a> PreviewSorter<'a> {
    pub fn new(connectivity: &'a Connectivity, max_clusters: usize) -> Self {
        Self {
            connectivity,
            max_clusters,
            finished: ChangeGroups::default(),
            to_preview: Vec::new(),
        }
    }

    /// Sorts the differences between a cluster's present plan and `plan`.
    pub fn add_cluster(
        &mut self,
        cluster: &Cluster,
        plan: &Plan,
        differences: Vec<PlanDifference>,
    ) {
        let reason_not_to_ask = self.reason_not_to_ask(cluster);
        let mut releases = Vec::new();
        for difference in differences {
            let assignment = assignment_of_release(&plan.assignment, &difference.key);
            let touches_objects = difference.obstacle.is_empty()
                && difference.effect != ChangeEffect::Leave
                && assignment != Assignment::default();
            let mut change = release_change(difference);

            if !touches_objects {
                self.finished.add(&cluster.name, change);
            } else if let Some(reason) = reason_not_to_ask {
                change.note = reason.to_owned();
                self.finished.add(&cluster.name, change);
            } else {
                releases.push(ReleasePreview { change, assignment });
            }
        }

        if !releases.is_empty() {
            let cluster = cluster.name.clone();
            self.to_preview.push(ClusterPreviews { cluster, releases });
        }
    }

    /// Asks the agents, and returns all the changes.
    pub async fn ask_agents(
        mut self,
        hub: &Hub,
        prefetched: &Prefetched,
    ) -> Result<Vec<ReleaseChange>> {
        let asking: Vec<_> = self
            .to_preview
            .into_iter()
            .map(|previews| previews.ask_agent(hub, prefetched))
            .collect();
        let mut answers = stream::iter(asking).buffer_unordered(MAX_CLUSTERS_ASKED_AT_ONCE);
        while let Some((cluster, changes)) = answers.try_next().await? {
            for change in changes {
                self.finished.add(&cluster, change);
            }
        }
        Ok(self.finished.into_sorted())
    }

    /// Whether the cluster's agent would be asked. Only then does its plan need its payloads.
    pub fn would_ask(&self, cluster: &Cluster) -> bool {
        self.reason_not_to_ask(cluster).is_none()
    }

    /// Returns the note for the cluster's changes if its agent is not to be asked.
    fn reason_not_to_ask(&self, cluster: &Cluster) -> Option<&'static str> {
        let capabilities = &cluster.agent.capabilities;
        if !self.connectivity.is_connected(cluster) {
            Some("no objects are shown, since the cluster is not connected")
        } else if !capabilities.iter().any(|name| name == PREVIEW_CAPABILITY) {
            Some("no objects are shown, since the agent is too old")
        } else if self.to_preview.len() >= self.max_clusters {
            Some("no objects are shown, since --max-clusters have been asked")
        } else {
            None
        }
    }
}

/// Returns an assignment with only this release, or only its removal.
fn assignment_of_release(whole: &Assignment, key: &ReleaseKey) -> Assignment {
    let mut assignment = Assignment::default();
    if let Some(release) = whole.release(key) {
        assignment.releases.push(release.clone());
    }
    let removals = whole.removals.iter().filter(|removal| removal.key == *key);
    assignment.removals = removals.cloned().collect();
    assignment
}

struct ReleasePreview {
    change: ReleaseChange,
    /// What the agent is to try.
    assignment: Assignment,
}

/// The changes that one cluster's agent is to preview.
struct ClusterPreviews {
    cluster: ClusterName,
    releases: Vec<ReleasePreview>,
}

impl ClusterPreviews {
    /// Asks about one release after another. Each change gets a diff, or a note on why it has none.
    async fn ask_agent(
        self,
        hub: &Hub,
        prefetched: &Prefetched,
    ) -> Result<(ClusterName, Vec<ReleaseChange>)> {
        let assigned_charts = assigned_charts(hub, &self.cluster);
        let mut changes = Vec::new();
        for ReleasePreview {
            mut change,
            assignment,
        } in self.releases
        {
            // An agent may fetch only the charts that it is assigned, so any other is offered.
            let unassigned_chart = assignment
                .releases
                .iter()
                .map(|release| release.content.encoded_chart().digest)
                .find(|digest| !assigned_charts.contains(digest));
            let archive = match unassigned_chart {
                Some(digest) => read_archive(hub, prefetched, digest).await?,
                None => Bytes::new(),
            };

            let preview = Preview {
                assignment: wire::encode_assignment(&assignment),
                archive,
                ..Preview::default()
            };
            match hub
                .router
                .preview(&self.cluster, preview.encode_to_vec())
                .await
            {
                Ok(diff) if diff.is_empty() => change.note = "no object changes".to_owned(),
                Ok(diff) => change.diff = diff,
                Err(error) => change.note = error.to_string(),
            }
            changes.push(change);
        }
        Ok((self.cluster, changes))
    }
}

fn assigned_charts(hub: &Hub, cluster: &ClusterName) -> Vec<Digest> {
    let Some(row) = hub.store.cache.row(cluster) else {
        return Vec::new();
    };
    let releases = &row.plan.shared.outline.assignment.releases;
    releases
        .iter()
        .map(|release| release.content.encoded_chart().digest)
        .collect()
}

async fn read_archive(hub: &Hub, prefetched: &Prefetched, digest: Digest) -> Result<Bytes> {
    if let Some(archive) = prefetched.archive(digest) {
        return Ok(Bytes::copy_from_slice(archive));
    }
    let parts: Vec<Bytes> = hub.archives.read(digest, 0).try_collect().await?;
    Ok(parts.concat().into())
}
