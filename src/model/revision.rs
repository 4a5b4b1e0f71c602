//! The revisions of a profile, and how far the newest has spread.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{ChartRef, ChartRequest, ClusterName, Digest, Document, Profile, ProfileName};

/// All that a profile installs and that is the same for every cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub profile: Profile,
    /// Its shared inputs, as they were.
    pub documents: Vec<Document>,
    /// What each request resolved to when it first did.
    pub pins: Vec<(ChartRequest, ChartRef)>,
}

impl Content {
    pub fn pin(&self, request: &ChartRequest) -> Option<&ChartRef> {
        self.pins.iter().find(|(pinned, _)| pinned == request).map(|(_, chart)| chart)
    }

    /// Of what an operator wrote.
    pub fn sources(&self) -> Digest {
        Digest::of(serde_json::json!([self.profile, self.documents]).to_string().as_bytes())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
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
    pub fate: Fate,
    pub sources: Digest,
    /// It was undone, and cannot be applied again.
    pub barred: bool,
    /// `None` once no cluster has it and `undo` cannot reach it.
    pub content: Option<Content>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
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
    pub progress: Option<Progress>,
}

impl History {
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
        self.revisions.iter().find(|revision| revision.number == number)
    }

    pub fn content(&self, number: u64) -> Option<&Content> {
        self.revision(number)?.content.as_ref()
    }

    /// The furthest that undos can go back.
    pub fn oldest_restorable(&self) -> Option<u64> {
        self.revisions.iter().find(|old| old.fate == Fate::Completed && old.content.is_some()).map(|old| old.number)
    }

    /// The last one before the target that reached every cluster.
    pub fn baseline(&self) -> Option<u64> {
        let fits = |old: &&Revision| old.number < self.target && old.fate == Fate::Completed && old.content.is_some();
        self.revisions.iter().rfind(fits).map(|old| old.number)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// These two by the names of stages.
    pub passed: BTreeSet<String>,
    pub approved: BTreeSet<String>,
    pub gate: Option<Gate>,
    /// Why it has stopped by itself.
    pub halted: Option<String>,
    /// The clusters that have been given the target.
    pub turns: BTreeMap<ClusterName, Turn>,
}

/// A stage at which a rollout waits for a person.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Gate {
    Approval(String),
    /// None of its clusters can be reached, and no other has tried the revision.
    Unproven(String),
}

/// Times are the hub's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Turn {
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

impl std::fmt::Display for Gate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Approval(stage) => write!(f, "the stage {stage} waits for approval"),
            Self::Unproven(stage) => {
                write!(f, "no cluster of the stage {stage} has proved it; it waits for one, or for approval")
            }
        }
    }
}
