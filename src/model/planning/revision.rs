//! The revisions of a profile. Each change to what a profile installs makes a new revision, which
//! is what a rollout spreads and what an undo goes back to.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{ChartRef, ChartRequest, Digest, Document, Profile, ProfileName, RolloutProgress};

/// How many of the newest revisions stay in the history, with or without their content.
const REVISIONS_LISTED: usize = 20;
/// How many of the newest completed revisions keep their content. The target counts as one.
const COMPLETED_REVISIONS_KEPT: usize = 4;

/// A snapshot of everything that a profile installs and that is the same for every cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RevisionContent {
    /// The profile, without the fields that choose its clusters or pace its rollout.
    pub profile: Profile,
    /// The objects of [`Profile::shared_inputs`], as they were when the revision was made.
    pub documents: Vec<Document>,
    /// The chart that each request first resolved to. A range stays at that chart for the life of
    /// the revision.
    pub pins: Vec<(ChartRequest, ChartRef)>,
}

impl RevisionContent {
    /// Returns the chart that `request` is pinned to, or `None` if it has not resolved yet.
    pub fn pinned_chart(&self, request: &ChartRequest) -> Option<&ChartRef> {
        let (_, chart) = self.pins.iter().find(|(pinned, _)| pinned == request)?;
        Some(chart)
    }

    /// Returns the digest of what operators wrote: the profile and the documents, but not the pins.
    pub fn sources_digest(&self) -> Digest {
        let sources = serde_json::json!([self.profile, self.documents]);
        Digest::of(sources.to_string().as_bytes())
    }
}

/// What became of a revision.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RevisionOutcome {
    /// Its rollout is under way.
    Started,
    /// Its rollout has finished, and it became the revision for every cluster.
    Completed,
    /// A newer revision came before its rollout had finished.
    Superseded,
    /// It was rolled back, by an operator or by its rollout.
    Undone,
}

/// One entry in a profile's history.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// Counts up from 1 within the profile.
    pub number: u64,
    /// When the revision was made, in Unix seconds.
    pub created: i64,
    /// What changed, as a message for operators.
    pub cause: String,
    #[serde(rename = "fate")]
    pub outcome: RevisionOutcome,
    /// The digest of the content's sources. It outlasts the content.
    #[serde(rename = "sources")]
    pub sources_digest: Digest,
    /// Whether the revision was undone, so that applying the same sources again starts no rollout.
    pub barred: bool,
    /// It is `None` once no cluster has the revision and no undo can reach it.
    pub content: Option<RevisionContent>,
}

impl Revision {
    /// Returns whether an undo can go back to this revision.
    fn is_restorable(&self) -> bool {
        self.outcome == RevisionOutcome::Completed && self.content.is_some()
    }
}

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

    /// Adds a revision, makes it the target and starts its rollout. `now` is in Unix seconds.
    pub fn start_revision(&mut self, content: RevisionContent, cause: String, now: i64) {
        if let Some(previous) = self.target_mut()
            && previous.outcome == RevisionOutcome::Started
        {
            previous.outcome = RevisionOutcome::Superseded;
        }

        self.target = self.revisions.last().map_or(1, |last| last.number + 1);
        self.revisions.push(Revision {
            number: self.target,
            created: now,
            cause,
            outcome: RevisionOutcome::Started,
            sources_digest: content.sources_digest(),
            barred: false,
            content: Some(content),
        });
        self.progress = Some(RolloutProgress::default());
    }

    /// Ends the rollout, so that the target is for every cluster, and prunes the history.
    pub fn complete_rollout(&mut self) {
        if let Some(target) = self.target_mut() {
            target.outcome = RevisionOutcome::Completed;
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
        let mut completed_seen = 0;
        for (age, revision) in self.revisions.iter_mut().rev().enumerate() {
            let is_completed = revision.outcome == RevisionOutcome::Completed;
            if is_completed {
                completed_seen += 1;
            }

            let can_be_restored = is_completed && completed_seen <= COMPLETED_REVISIONS_KEPT;
            let can_be_retried = age == 0;
            let is_deployed = revision.number == self.target || in_use.contains(&revision.number);
            if !can_be_restored && !can_be_retried && !is_deployed {
                revision.content = None;
            }
        }
    }
}
