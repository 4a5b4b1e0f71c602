//! What an agent says about its releases.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{ClusterFacts, ProfileName, ReleaseKey, Stamp, is_default};

pub const MAX_MESSAGE_BYTES: usize = 2_000;
/// How many unhealthy objects a status lists, and how long the text about each may be.
pub const MAX_FINDINGS: usize = 10;
pub const MAX_FINDING_BYTES: usize = 300;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReleaseState {
    Pending,
    Applying,
    Applied,
    Failed,
    Blocked,
    Removing,
    /// Acknowledges a removal. The hub then forgets the release, so operators never see this state.
    Removed,
    Orphaned,
}

/// Ordered from best to worst, as in Argo CD.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Health {
    Healthy,
    Suspended,
    Progressing,
    Missing,
    Degraded,
    Unknown,
}

impl fmt::Display for ReleaseState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// One object that is not healthy, and why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnhealthyObject {
    /// Such as `Deployment shop/till`.
    pub object: String,
    pub health: Health,
    pub message: String,
    /// Only at the hub: when it first heard of this health.
    #[serde(default, skip_serializing_if = "is_default")]
    pub since: i64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseStatus {
    pub profile: ProfileName,
    /// The generation of the assignment entry that this is about; 0 for an orphan.
    pub generation: u64,
    pub state: ReleaseState,
    pub health: Health,
    pub message: String,
    pub findings: Vec<UnhealthyObject>,
    pub installed: Option<InstalledRevision>,
    #[serde(default)]
    pub drifted: bool,
    /// Someone at the site has taken it out of the hub's hands.
    #[serde(default)]
    pub held: bool,
    /// The end of a failed hook's log. It can hold anything, so only roles that may see values are shown it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub log: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub past: StatusHistory,
}

/// What the hub remembers of a release's earlier statuses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StatusHistory {
    /// When it first heard of this state and health.
    pub since: i64,
    /// It lasts through `Progressing`, so that a recovery is known as one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trouble: Option<FaultKind>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    Failed,
    Blocked,
    Degraded,
    Missing,
}

/// Stands between a message and the log that belongs to it.
const LOG_FOLLOWS: &str = "; its log ends: ";

/// A message as someone sees it who may see values.
pub fn with_log(message: &str, log: &str) -> String {
    if log.is_empty() {
        message.to_owned()
    } else {
        format!("{message}{LOG_FOLLOWS}{log}")
    }
}

/// The reverse, for an agent that sends the two as one text.
pub fn split_log(text: &str) -> (&str, &str) {
    text.split_once(LOG_FOLLOWS).unwrap_or((text, ""))
}

impl ReleaseStatus {
    /// With what the hub remembers of `earlier`.
    pub fn following(mut self, earlier: Option<&Self>, now: i64) -> Self {
        let trouble = match (self.state, self.health) {
            (ReleaseState::Failed, _) => Some(FaultKind::Failed),
            (ReleaseState::Blocked, _) => Some(FaultKind::Blocked),
            (ReleaseState::Applied | ReleaseState::Orphaned, Health::Degraded) => {
                Some(FaultKind::Degraded)
            }
            (ReleaseState::Applied | ReleaseState::Orphaned, Health::Missing) => {
                Some(FaultKind::Missing)
            }
            (
                ReleaseState::Applied | ReleaseState::Orphaned,
                Health::Healthy | Health::Suspended,
            )
            | (ReleaseState::Removed, _) => None,
            _ => earlier.and_then(|earlier| earlier.past.trouble),
        };
        let same =
            earlier.filter(|earlier| (earlier.state, earlier.health) == (self.state, self.health));
        self.past = StatusHistory {
            since: same.map_or(now, |same| same.past.since),
            trouble,
        };
        for finding in &mut self.findings {
            let mut known = earlier.iter().flat_map(|earlier| &earlier.findings);
            let same = known
                .find(|known| (&known.object, known.health) == (&finding.object, finding.health));
            finding.since = same.map_or(now, |same| same.since);
        }
        self
    }

    pub fn acknowledges_removal(&self, generation: u64) -> bool {
        self.state == ReleaseState::Removed && self.generation == generation
    }
}

/// The revision that last succeeded at the site.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstalledRevision {
    pub chart: String,
    pub version: String,
    pub revision: u32,
}

pub type ReleaseStatuses = BTreeMap<ReleaseKey, ReleaseStatus>;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Report {
    /// The assignment that the agent has stored; the default if it has none.
    pub stamp: Stamp,
    /// Whether `releases` replaces all that was reported before, or only changes it.
    pub complete: bool,
    pub releases: ReleaseStatuses,
    pub gone: Vec<ReleaseKey>,
    pub facts: ClusterFacts,
}

impl Report {
    /// What turns the complete report `earlier` into this complete one, if anything.
    pub fn since(&self, earlier: &Report) -> Option<Report> {
        let changed = self
            .releases
            .iter()
            .filter(|(key, status)| earlier.releases.get(key) != Some(status));
        (self != earlier).then(|| Report {
            stamp: self.stamp.clone(),
            complete: false,
            facts: self.facts.clone(),
            releases: changed
                .map(|(key, status)| (key.clone(), status.clone()))
                .collect(),
            gone: earlier
                .releases
                .keys()
                .filter(|key| !self.releases.contains_key(key))
                .cloned()
                .collect(),
        })
    }
}
