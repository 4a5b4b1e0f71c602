//! The revisions of a profile, and how far the newest has spread.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{ChartRef, ChartRequest, ClusterName, Digest, Document, Profile, ProfileName};

const REVISIONS_LISTED: usize = 20;
/// Of those that completed, the target included.
const REVISIONS_KEPT: usize = 4;

/// All that a profile installs and that is the same for every cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RevisionContent {
    pub profile: Profile,
    /// Its shared inputs, as they were.
    pub documents: Vec<Document>,
    /// What each request resolved to when it first did.
    pub pins: Vec<(ChartRequest, ChartRef)>,
}

impl RevisionContent {
    pub fn pin(&self, request: &ChartRequest) -> Option<&ChartRef> {
        self.pins
            .iter()
            .find(|(pinned, _)| pinned == request)
            .map(|(_, chart)| chart)
    }

    /// Of what an operator wrote.
    pub fn sources(&self) -> Digest {
        Digest::of(
            serde_json::json!([self.profile, self.documents])
                .to_string()
                .as_bytes(),
        )
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RevisionOutcome {
    Started,
    Completed,
    /// A newer one came before it had spread.
    Superseded,
    Undone,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    pub number: u64,
    pub created: i64,
    pub cause: String,
    pub fate: RevisionOutcome,
    pub sources: Digest,
    /// It was undone, and cannot be applied again.
    pub barred: bool,
    /// `None` once no cluster has it and `undo` cannot reach it.
    pub content: Option<RevisionContent>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RevisionHistory {
    pub profile: ProfileName,
    /// Oldest first.
    pub revisions: Vec<Revision>,
    /// The one that every cluster is to have.
    pub target: u64,
    /// The sources as they last stood at the hub. After an undo they may differ from the target's.
    pub seen: Option<Digest>,
    /// The archives that a range led to in an undone revision.
    pub barred_charts: BTreeSet<Digest>,
    /// By an operator.
    pub paused: bool,
    /// `None` if the target is for every cluster.
    pub progress: Option<RolloutProgress>,
}

impl RevisionHistory {
    pub fn new(profile: ProfileName) -> Self {
        Self {
            profile,
            revisions: Vec::new(),
            target: 0,
            seen: None,
            barred_charts: BTreeSet::new(),
            paused: false,
            progress: None,
        }
    }

    pub fn revision(&self, number: u64) -> Option<&Revision> {
        self.revisions
            .iter()
            .find(|revision| revision.number == number)
    }

    pub fn content(&self, number: u64) -> Option<&RevisionContent> {
        self.revision(number)?.content.as_ref()
    }

    /// The furthest that undos can go back.
    pub fn oldest_restorable(&self) -> Option<u64> {
        self.revisions
            .iter()
            .find(|old| old.fate == RevisionOutcome::Completed && old.content.is_some())
            .map(|old| old.number)
    }

    /// The last one before the target that reached every cluster.
    pub fn baseline(&self) -> Option<u64> {
        let fits = |old: &&Revision| {
            old.number < self.target
                && old.fate == RevisionOutcome::Completed
                && old.content.is_some()
        };
        self.revisions.iter().rfind(fits).map(|old| old.number)
    }

    pub fn target_mut(&mut self) -> Option<&mut Revision> {
        self.revisions
            .iter_mut()
            .find(|revision| revision.number == self.target)
    }

    /// The undone revision that has these sources.
    pub fn bars(&self, sources: Digest) -> Option<u64> {
        let is_target = self
            .revision(self.target)
            .is_some_and(|target| target.sources == sources);
        self.revisions
            .iter()
            .rfind(|old| old.barred && old.sources == sources && !is_target)
            .map(|old| old.number)
    }

    pub fn begin(&mut self, content: RevisionContent, cause: String, now: i64) {
        if let Some(unfinished) = self
            .target_mut()
            .filter(|target| target.fate == RevisionOutcome::Started)
        {
            unfinished.fate = RevisionOutcome::Superseded;
        }
        self.target = self.revisions.last().map_or(1, |last| last.number + 1);
        let sources = content.sources();
        let content = Some(content);
        self.revisions.push(Revision {
            number: self.target,
            created: now,
            cause,
            fate: RevisionOutcome::Started,
            sources,
            barred: false,
            content,
        });
        self.progress = Some(RolloutProgress::default());
    }

    pub fn complete(&mut self) {
        self.target_mut()
            .into_iter()
            .for_each(|target| target.fate = RevisionOutcome::Completed);
        self.progress = None;
        self.tidy(&BTreeSet::new());
    }

    /// Drops the content that neither a cluster, `undo` nor `retry` needs.
    pub fn tidy(&mut self, in_use: &BTreeSet<u64>) {
        let mut completed = 0;
        let count = self.revisions.len();
        for (index, revision) in self.revisions.iter_mut().enumerate().rev() {
            completed += usize::from(revision.fate == RevisionOutcome::Completed);
            let is_reachable = (revision.fate == RevisionOutcome::Completed
                && completed <= REVISIONS_KEPT)
                || index + 1 == count;
            if !is_reachable && revision.number != self.target && !in_use.contains(&revision.number)
            {
                revision.content = None;
            }
        }
        let oldest = self.revisions[count.saturating_sub(REVISIONS_LISTED)..]
            .first()
            .map_or(0, |revision| revision.number);
        self.revisions
            .retain(|revision| revision.number >= oldest || revision.content.is_some());
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolloutProgress {
    /// These two by the names of stages.
    pub passed: BTreeSet<String>,
    pub approved: BTreeSet<String>,
    pub gate: Option<RolloutGate>,
    /// Why it has stopped by itself.
    pub halted: Option<String>,
    /// The clusters that have been given the target.
    pub turns: BTreeMap<ClusterName, ClusterProgress>,
}

/// A stage at which a rollout waits for a person.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum RolloutGate {
    Approval(String),
    /// None of its clusters can be reached, and no other has tried the revision.
    Unproven(String),
}

/// Times are the hub's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClusterProgress {
    /// It holds a slot.
    Moving {
        since: i64,
        relapses: u32,
    },
    Soaking {
        since: i64,
        relapses: u32,
    },
    Done,
    Failed(String),
}

impl std::fmt::Display for RolloutGate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Approval(stage) => write!(f, "the stage {stage} waits for approval"),
            Self::Unproven(stage) => {
                write!(
                    f,
                    "no cluster of the stage {stage} has proved it; it waits for one, or for approval"
                )
            }
        }
    }
}
