//! The plan: everything that the hub has decided for one cluster.
//!
//! In this file an *item* is something that a profile can add to a cluster or take from it. It is
//! written as the key of a chart's release, or as the id of an object from `policyRefs`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::list_at_most;
use crate::{Assignment, ChartRequest, HealthCheck, ProfileName, ReleaseKey, ReleaseState};

/// How many releases, on all clusters together, one change may uninstall without an operator's
/// confirmation.
pub const MAX_UNCONFIRMED_UNINSTALLS: usize = 10;

/// The gRPC metadata key that marks a refusal which a confirmation would lift. Its value says, in
/// UTF-8, what the change would do.
pub const UNCONFIRMED_METADATA_KEY: &str = "towline-unconfirmed-bin";

/// A cluster's assignment, with what the hub needs in order to explain it and to plan the next one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// The only part that the agent is sent.
    pub assignment: Assignment,
    /// The releases that profiles ask for, and that cannot be assigned yet.
    pub waiting: Vec<WaitingRelease>,
    /// The state of each profile that applies to the cluster, or that still has something there.
    #[serde(default, rename = "standings")]
    pub placements: BTreeMap<ProfileName, ProfilePlacement>,
    /// The charts that this cluster needs, and that cannot be read off its profiles, such as those
    /// whose name is a template. Each is listed with the profile that asks for it.
    #[serde(default)]
    pub requests: BTreeSet<(ProfileName, ChartRequest)>,
}

sparse_struct! {
    /// The state of one profile on one cluster. It has copies of the profile's settings for
    /// removal, because the profile itself may be gone by the time that they are needed.
    pub struct ProfilePlacement {
        /// Whether the profile currently applies to the cluster.
        pub matched: bool,
        /// Whether another profile owns one of the releases or objects that this one lists.
        #[serde(rename = "contested")]
        pub has_conflict: bool,
        /// The number of the revision that the assigned releases come from, if there is one.
        pub revision: Option<u64>,
        /// Why the cluster does not have what the profile now says. It is empty if the cluster is
        /// up to date.
        #[serde(rename = "behind")]
        pub behind_reason: String,
        /// Whether an operator keeps the profile's releases as they are on this cluster.
        pub is_pinned: bool,
        /// How many of the profile's overrides of the windows have been passed on to the cluster.
        pub overrides_used: u32,
        /// Whether everything that the profile asked for has been assigned.
        #[serde(rename = "complete")]
        pub fully_assigned: bool,
        /// Whether the releases keep running when the profile is deleted or stops matching.
        #[serde(rename = "leaves")]
        pub leaves_releases: bool,
        /// The profiles in this one's `dependsOn`, which are removed after it.
        pub prerequisites: Vec<ProfileName>,
        /// The checks that must pass before the profile's removal starts.
        pub pre_delete_checks: Vec<HealthCheck>,
        /// The checks that must pass before the profile's removal counts as finished.
        pub post_delete_checks: Vec<HealthCheck>,
        /// The sources in `policyRefs` that gave no object when they were last assigned.
        pub empty_sources: BTreeSet<String>,
        /// For each item that was new to the cluster, the revision that added it. An undo takes
        /// away no other items.
        #[serde(rename = "introduced")]
        pub introduced_by: BTreeMap<String, u64>,
        /// The items whose removal has been accepted, and will happen when the rollout reaches the
        /// cluster or its pause ends.
        #[serde(rename = "accepted")]
        pub accepted_removals: BTreeSet<String>,
        /// The items that the profile no longer asks for, and that stay until an operator confirms
        /// their removal.
        #[serde(rename = "withheld")]
        pub withheld_removals: BTreeMap<String, WithholdReason>,
    }
}

impl ProfilePlacement {
    /// Returns the status message for a release whose removal is withheld, or for a resources
    /// release with objects whose removal is. Returns `None` for any other release.
    pub fn withheld_message(&self, key: &ReleaseKey) -> Option<String> {
        const REMEDY: &str = "`towline cluster confirm-removals NAME`";
        const MAX_OBJECTS_NAMED: usize = 3;

        if self.withheld_removals.is_empty() {
            return None;
        }
        if !key.is_resources() {
            let reason = self.withheld_removals.get(&key.to_string())?;
            return Some(format!(
                "it is kept, since {reason}; list it in a profile, or uninstall it with {REMEDY}"
            ));
        }

        let objects: Vec<_> = self
            .withheld_removals
            .iter()
            .filter(|(item, _)| is_object_id(item))
            .collect();
        let (_, reason) = objects.first()?;
        let names = list_at_most(objects.iter().map(|(id, _)| id), MAX_OBJECTS_NAMED);
        Some(format!(
            "it keeps {names}, since {reason}; list them in a profile, or delete them with {REMEDY}"
        ))
    }
}

/// An object's id has a space after its kind, and a release's key has no space.
fn is_object_id(item: &str) -> bool {
    item.contains(' ')
}

/// Why the hub withholds a removal until an operator confirms it.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum WithholdReason {
    /// An undo would remove something that ran before the undone revision.
    Undo,
    /// The cluster's labels changed, and nobody has confirmed the change.
    #[serde(rename = "Labels")]
    LabelChange,
    /// A source in `policyRefs` that used to give objects now gives none.
    EmptySource,
    /// The change would uninstall more than [`MAX_UNCONFIRMED_UNINSTALLS`] releases.
    #[serde(rename = "Count")]
    TooManyUninstalls,
    /// The profile is missing from the hub's database, although nobody deleted it.
    LostProfile,
}

impl fmt::Display for WithholdReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Undo => f.write_str("an undo removes nothing that ran before the change"),
            Self::LabelChange => f.write_str("nobody has confirmed the change of labels"),
            Self::EmptySource => f.write_str("a source of plain manifests came out empty"),
            Self::LostProfile => f.write_str("the hub's database has lost the profile"),
            Self::TooManyUninstalls => write!(
                f,
                "more than {MAX_UNCONFIRMED_UNINSTALLS} uninstalls need a confirmation"
            ),
        }
    }
}

/// A release that a profile asks for, and that the hub cannot assign yet. If an earlier version of
/// it was assigned, that version stays in the assignment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WaitingRelease {
    pub key: ReleaseKey,
    /// The profile that asks for the release.
    pub profile: ProfileName,
    /// The name of the chart that the profile asks for.
    pub chart: String,
    /// The version or range that the profile asks for.
    pub version: String,
    /// The state that operators see for the release.
    pub state: ReleaseState,
    /// What the release waits for, as a message for operators.
    pub reason: String,
    /// Whether `profile` owns the release. It is false if another profile does.
    #[serde(rename = "owner")]
    pub is_owner: bool,
}
