//! The list of a profile's revisions, and which of them its clusters are to have.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    Actor, ClusterName, Digest, LateCluster, ProfileName, Revision, RevisionContent,
    RevisionOutcome, RolloutProgress, is_default,
};

/// How many of the newest revisions stay in the history, with or without their content.
const REVISIONS_LISTED: usize = 20;
/// How many of the newest completed revisions keep their content. The target counts as one.
const COMPLETED_REVISIONS_KEPT: usize = 4;

/// The revisions of one profile, and the state of its rollout.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RevisionHistory {
    pub profile: ProfileName,
    /// The revisions, oldest first.
    pub revisions: Vec<Revision>,
    /// The number of the revision that every cluster is to have in the end. It is 0 before the
    /// first revision, and after an undo it is not the newest.
    pub target: u64,
    /// The digest of the profile's sources as they last stood at the hub. After an undo it may
    /// differ from the target's.
    #[serde(rename = "seen")]
    pub last_seen_sources: Option<Digest>,
    /// The digests of the charts that a version range resolved to in an undone revision. Ranges do
    /// not resolve to them again.
    pub barred_charts: BTreeSet<Digest>,
    /// For each undone revision that changed the targeting, its number by the digest of its sources
    /// and its targeting. Applying those again starts no rollout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub barred_targetings: BTreeMap<Digest, u64>,
    /// The clusters that a rollout passed over, until they have been healthy on its revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub late: BTreeMap<ClusterName, LateCluster>,
    /// How often an operator has overridden the windows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub window_overrides: u32,
    /// The revision that was the target at the last of those times.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overridden_revision: u64,
    /// Whether an operator has paused the rollout.
    pub paused: bool,
    /// The rollout that is under way. It is `None` once the target is for every cluster.
    pub progress: Option<RolloutProgress>,
}

impl RevisionHistory {
    /// Makes the history of a profile that has no revision yet.
    pub fn new(profile: ProfileName) -> Self {
        Self {
            profile,
            revisions: Vec::new(),
            target: 0,
            last_seen_sources: None,
            barred_charts: BTreeSet::new(),
            barred_targetings: BTreeMap::new(),
            late: BTreeMap::new(),
            window_overrides: 0,
            overridden_revision: 0,
            paused: false,
            progress: None,
        }
    }

    /// Finds a revision by its number.
    pub fn revision(&self, number: u64) -> Option<&Revision> {
        self.revisions
            .iter()
            .find(|revision| revision.number == number)
    }

    /// Returns the content of a revision, unless it has been dropped.
    pub fn content(&self, number: u64) -> Option<&RevisionContent> {
        self.revision(number)?.content.as_ref()
    }

    /// Returns the target revision, or `None` before the first revision.
    pub fn target_mut(&mut self) -> Option<&mut Revision> {
        self.revisions
            .iter_mut()
            .find(|revision| revision.number == self.target)
    }

    /// Whether an undo has led to the target, so that it is not the newest revision.
    pub fn is_target_restored(&self) -> bool {
        let newest = self.revisions.last();
        newest.is_some_and(|newest| newest.number > self.target)
    }

    /// Returns the revision that the cluster has been put back to, after failing on the target.
    pub fn put_back_revision(&self, cluster: &ClusterName) -> Option<u64> {
        let late = self.late.get(cluster)?;
        late.earlier_revision
            .filter(|_| late.is_put_back && late.revision == self.target)
    }

    /// Returns the clusters that took the target after its rollout had ended, and failed on it.
    pub fn failed_late_clusters(&self) -> impl Iterator<Item = (&ClusterName, &LateCluster)> {
        let late = self.late.iter();
        late.filter(|(_, late)| late.revision == self.target && late.failure().is_some())
    }

    /// Returns the number of the oldest revision that undos can go back to.
    pub fn oldest_restorable(&self) -> Option<u64> {
        let oldest = self
            .revisions
            .iter()
            .find(|revision| revision.is_restorable())?;
        Some(oldest.number)
    }

    /// Returns the number of the last revision before the target that reached every cluster, and
    /// whose content is still kept.
    pub fn previous_completed(&self) -> Option<u64> {
        self.revisions
            .iter()
            .rfind(|revision| revision.number < self.target && revision.is_restorable())
            .map(|revision| revision.number)
    }

    /// Returns the number of the undone revision that has these sources, and so bars them. The
    /// sources of the target are never barred.
    pub fn revision_barring(&self, sources: Digest) -> Option<u64> {
        let target = self.revision(self.target);
        if target.is_some_and(|target| target.sources_digest == sources) {
            return None;
        }
        self.revisions
            .iter()
            .rfind(|revision| revision.barred && revision.sources_digest == sources)
            .map(|revision| revision.number)
    }

    /// Adds a revision, makes it the target and starts its rollout.
    pub fn start_revision(&mut self, content: RevisionContent, cause: String, actor: Actor) {
        let number = self.revisions.last().map_or(1, |last| last.number + 1);
        let last_progress = self.progress.take().unwrap_or_default();
        if let Some(previous) = self.target_mut()
            && previous.outcome == RevisionOutcome::Started
        {
            let mut ending = format!("revision {number} came first");
            if let Some(reason) = last_progress.halt_reason {
                ending = format!("{reason}; then revision {number} came");
            }
            previous.end(RevisionOutcome::Superseded, ending, actor.now);
        }

        let mut revision = Revision {
            number,
            created: actor.now,
            cause,
            outcome: RevisionOutcome::Started,
            sources_digest: content.sources_digest(),
            barred: false,
            content: Some(content),
            kept_inputs_digest: None,
            targeting: None,
            author: actor.name.to_owned(),
            ended: None,
            ending: String::new(),
        };
        // This works out the digest of the inputs that the content has brought along.
        revision.edit_kept_inputs(|_| {});
        self.revisions.push(revision);
        self.target = number;
        self.progress = Some(RolloutProgress {
            // The new revision includes the changes that waited for a Rollout.
            lost_rollout: last_progress.lost_rollout,
            ..RolloutProgress::default()
        });
    }

    /// Ends the rollout at `now`, so that the target is for every cluster, and prunes the history.
    pub fn complete_rollout(&mut self, ending: String, now: i64) {
        if let Some(target) = self.target_mut() {
            target.end(RevisionOutcome::Completed, ending, now);
        }
        self.progress = None;
        self.prune(&BTreeSet::new());
    }

    /// Drops the content that no cluster, `undo` or `retry` needs, and then the old revisions that
    /// have no content. `in_use` has the numbers of the revisions that clusters are on.
    pub fn prune(&mut self, in_use: &BTreeSet<u64>) {
        self.drop_unneeded_content(in_use);

        let first_listed = self.revisions.len().saturating_sub(REVISIONS_LISTED);
        let oldest_listed = self
            .revisions
            .get(first_listed)
            .map_or(0, |revision| revision.number);
        self.revisions
            .retain(|revision| revision.number >= oldest_listed || revision.content.is_some());
    }

    fn drop_unneeded_content(&mut self, in_use: &BTreeSet<u64>) {
        let late = self.late.values();
        let fallbacks: BTreeSet<_> = late.filter_map(|late| late.earlier_revision).collect();
        let mut completed_seen = 0;
        for (age, revision) in self.revisions.iter_mut().rev().enumerate() {
            let is_completed = revision.outcome == RevisionOutcome::Completed;
            if is_completed {
                completed_seen += 1;
            }

            let can_be_restored = is_completed && completed_seen <= COMPLETED_REVISIONS_KEPT;
            let can_be_retried = age == 0;
            let is_deployed = revision.number == self.target
                || in_use.contains(&revision.number)
                || fallbacks.contains(&revision.number);
            if !can_be_restored && !can_be_retried && !is_deployed {
                revision.content = None;
                // A rollout asks what the revisions since the last completed one have selected.
                revision.targeting.take_if(|_| self.progress.is_none());
            }
        }
    }
}
