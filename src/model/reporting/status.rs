//! The status of one release: how far the agent has got with it, and how healthy it is.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{AwaitedWindow, ImageProgress, ProfileName, ReleaseKey, is_default};

/// The length to which a status message is cut.
pub const MAX_STATUS_MESSAGE_BYTES: usize = 2_000;
/// The most unhealthy objects that a status lists.
pub const MAX_UNHEALTHY_OBJECTS: usize = 10;
/// The length to which the text about one unhealthy object is cut.
pub const MAX_UNHEALTHY_OBJECT_BYTES: usize = 300;

/// Separates a message from the hook log that belongs to it, where the two are one text.
const LOG_SEPARATOR: &str = "; its log ends: ";

/// How far the work on a release has got. Whether the release runs well is its [`Health`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReleaseState {
    /// It waits for something, such as its chart, an earlier release or the end of a pause.
    Pending,
    /// The agent is installing or upgrading it.
    Applying,
    /// The assigned version is installed.
    Applied,
    /// Its chart cannot be fetched, or the last attempt failed.
    Failed,
    /// It cannot go ahead until someone acts, as when another profile or controller owns it.
    Blocked,
    /// It has been withdrawn, and is not yet uninstalled.
    Removing,
    /// Acknowledges a removal. The hub then forgets the release, so operators never see this state.
    Removed,
    /// It runs at the site and is in no assignment, so the agent leaves it alone.
    Orphaned,
}

/// The health of an object or a release. The values are Argo CD's, ordered from best to worst, so
/// the health of a group is the maximum of its members'.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Health {
    /// It works as specified.
    Healthy,
    /// It is paused on purpose.
    Suspended,
    /// It is not healthy yet, and may become so by itself.
    Progressing,
    /// It does not exist in the cluster.
    Missing,
    /// It has failed.
    Degraded,
    /// Its health could not be judged.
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

/// The statuses of the releases on one cluster.
pub type ReleaseStatuses = BTreeMap<ReleaseKey, ReleaseStatus>;

/// What an agent says about one release.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseStatus {
    /// The profile that the release belongs to.
    pub profile: ProfileName,
    /// The generation of the assignment entry that this status is about. It is 0 for an orphan.
    pub generation: u64,
    pub state: ReleaseState,
    /// The health of what runs, so a release whose upgrade has failed can still be healthy.
    pub health: Health,
    /// Explains the state to an operator. It may be empty.
    pub message: String,
    /// Some of the release's objects that are not healthy.
    #[serde(rename = "findings")]
    pub unhealthy_objects: Vec<UnhealthyObject>,
    /// It is `None` if no install has succeeded.
    pub installed: Option<InstalledRevision>,
    /// Whether objects in the cluster differ from what was applied.
    #[serde(default)]
    pub drifted: bool,
    /// Whether someone at the site has put a hold on the release, so that the agent leaves it be.
    #[serde(default)]
    pub held: bool,
    /// The end of a failed hook's log. It can hold anything, so it is shown only to roles that may
    /// see values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub log: String,
    /// Kubernetes' one word for why an operation failed, such as a hook's `BackoffLimitExceeded`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The window that the upgrade or the removal waits for, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<AwaitedWindow>,
    /// How far the images that the release waits for have come, if it waits for any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub images: Option<ImageProgress>,
    /// The hub fills this in. It has its default value in what an agent sends.
    #[serde(default, skip_serializing_if = "is_default", rename = "past")]
    pub history: StatusHistory,
}

impl ReleaseStatus {
    /// Fills in the fields that only the hub keeps, given the `earlier` status of the same release.
    /// What is unchanged keeps its time, and what is new gets the time `now`, in Unix seconds.
    pub fn with_history(mut self, earlier: Option<&Self>, now: i64) -> Self {
        let since = match earlier {
            Some(earlier) if earlier.state == self.state && earlier.health == self.health => {
                earlier.history.since
            }
            _ => now,
        };
        let earlier_fault = earlier.and_then(|earlier| earlier.history.fault);
        let was_applied = earlier.is_some_and(|earlier| {
            earlier.generation == self.generation
                && (earlier.state == ReleaseState::Applied || earlier.history.was_applied)
        });
        self.history = StatusHistory {
            since,
            was_applied: was_applied && self.state != ReleaseState::Applied,
            fault: self.fault_after(earlier_fault),
        };

        let earlier_objects = earlier.map_or(&[][..], |earlier| &earlier.unhealthy_objects);
        for unhealthy in &mut self.unhealthy_objects {
            let unchanged = earlier_objects
                .iter()
                .find(|known| known.object == unhealthy.object && known.health == unhealthy.health);
            unhealthy.since = unchanged.map_or(now, |known| known.since);
        }
        self
    }

    /// Returns the fault that the release has now. A status that shows neither a fault nor a
    /// recovery leaves `earlier_fault` in place.
    fn fault_after(&self, earlier_fault: Option<FaultKind>) -> Option<FaultKind> {
        match self.state {
            ReleaseState::Failed => Some(FaultKind::Failed),
            ReleaseState::Blocked => Some(FaultKind::Blocked),
            ReleaseState::Removed => None,
            ReleaseState::Applied | ReleaseState::Orphaned => match self.health {
                Health::Degraded => Some(FaultKind::Degraded),
                Health::Missing => Some(FaultKind::Missing),
                Health::Healthy | Health::Suspended => None,
                Health::Progressing | Health::Unknown => earlier_fault,
            },
            ReleaseState::Pending | ReleaseState::Applying | ReleaseState::Removing => {
                earlier_fault
            }
        }
    }

    /// Returns whether this status says that the removal of this generation has been carried out.
    pub fn acknowledges_removal(&self, generation: u64) -> bool {
        self.state == ReleaseState::Removed && self.generation == generation
    }
}

/// One object of a release that is not healthy, and why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnhealthyObject {
    /// The object's kind and name, such as `Deployment shop/till`.
    pub object: String,
    pub health: Health,
    pub message: String,
    /// Kubernetes' one word for the failure, such as `ImagePullBackOff`. It is `None` if there is
    /// none, or if the agent is too old to send it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// When the hub first heard of this health, in Unix seconds. It is 0 outside the hub.
    #[serde(default, skip_serializing_if = "is_default")]
    pub since: i64,
}

/// The Helm revision that last succeeded at the site.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstalledRevision {
    /// The chart's name.
    pub chart: String,
    /// The chart's version.
    pub version: String,
    /// Helm's revision number, which is unrelated to the revisions of a profile.
    pub revision: u32,
}

/// What the hub remembers of a release's earlier statuses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StatusHistory {
    /// When the hub first heard of the current state and health, in Unix seconds.
    pub since: i64,
    /// The fault that the release has not yet recovered from. It lasts through `Progressing`, so
    /// that the hub can tell a recovery from a first success.
    #[serde(default, skip_serializing_if = "is_default", rename = "trouble")]
    pub fault: Option<FaultKind>,
    /// Whether this same generation was applied and no longer is, as after a change at the site.
    #[serde(default, skip_serializing_if = "is_default", rename = "applied")]
    pub was_applied: bool,
}

/// The states and healths that count as a fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    /// The state is [`ReleaseState::Failed`].
    Failed,
    /// The state is [`ReleaseState::Blocked`].
    Blocked,
    /// The release is installed, and its health is [`Health::Degraded`].
    Degraded,
    /// The release is installed, and its health is [`Health::Missing`].
    Missing,
}

/// Joins a status message and its hook log, for someone who may see values.
pub fn join_hook_log(message: &str, log: &str) -> String {
    if log.is_empty() {
        message.to_owned()
    } else {
        format!("{message}{LOG_SEPARATOR}{log}")
    }
}

/// Splits what [`join_hook_log`] joined into the message and the log. Older agents send the two as
/// one text.
pub fn split_hook_log(text: &str) -> (&str, &str) {
    text.split_once(LOG_SEPARATOR).unwrap_or((text, ""))
}
