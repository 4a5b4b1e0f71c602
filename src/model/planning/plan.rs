//! What the hub has decided for one cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::text::some_of;
use super::{
    Assignment, ChartRef, ChartRequest, HealthCheck, ProfileName, ReleaseKey, ReleaseState,
    Repository,
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub assignment: Assignment,
    pub waiting: Vec<WaitingRelease>,
    /// For each profile that applies to the cluster, or still has something there.
    #[serde(default)]
    pub standings: BTreeMap<ProfileName, ProfilePlacement>,
    /// The charts that it needs, and that its profiles do not name outright.
    #[serde(default)]
    pub requests: BTreeSet<(ProfileName, ChartRequest)>,
}

sparse! {
    /// Where one profile stands on one cluster. It holds what a removal needs once the profile is gone.
    pub struct ProfilePlacement {
        pub matched: bool,
        /// Another profile has one of its releases or objects.
        pub contested: bool,
        /// The one that its releases are from.
        pub revision: Option<u64>,
        /// Why the cluster does not have what the profile now says; empty if it does.
        pub behind: String,
        /// All that the profile asked for has been assigned.
        pub complete: bool,
        /// Its releases stay when it goes.
        pub leaves: bool,
        pub prerequisites: Vec<ProfileName>,
        pub pre_delete_checks: Vec<HealthCheck>,
        pub post_delete_checks: Vec<HealthCheck>,
        /// The sources of its plain manifests that gave no object when those were last assigned.
        pub empty_sources: BTreeSet<String>,
        /// The revision that brought each item which did not run before. An undo takes away no other.
        ///
        /// Here and below, an item is the key of a chart's release, or the id of an object of `policyRefs`.
        pub introduced: BTreeMap<String, u64>,
        /// The items that may go when the cluster's turn comes or its pause ends.
        pub accepted: BTreeSet<String>,
        /// The items that the profile no longer asks for, and that stay until an operator confirms their removal.
        pub withheld: BTreeMap<String, KeepReason>,
    }
}

impl ProfilePlacement {
    /// What to say of a release that is withheld from removal, or has objects that are.
    pub fn withheld_note(&self, key: &ReleaseKey) -> Option<String> {
        const REMEDY: &str = "`towline cluster confirm-removals NAME`";
        if self.withheld.is_empty() {
            return None;
        }
        if !key.is_resources() {
            let reason = self.withheld.get(&key.to_string())?;
            return Some(format!(
                "it is kept, since {reason}; list it in a profile, or uninstall it with {REMEDY}"
            ));
        }
        // An object's id has a space after its kind, and a release's key has none.
        let objects = Vec::from_iter(self.withheld.iter().filter(|(item, _)| item.contains(' ')));
        let (_, reason) = objects.first()?;
        let names = some_of(objects.iter().map(|(id, _)| id), 3);
        Some(format!(
            "it keeps {names}, since {reason}; list them in a profile, or delete them with {REMEDY}"
        ))
    }
}

/// How many releases, on all clusters together, a change may uninstall without an operator's confirmation.
pub const MAX_UNCONFIRMED_UNINSTALLS: usize = 10;

/// The gRPC metadata of a refusal that a confirmation would lift. Its value says what the change would do, in UTF-8.
pub const UNCONFIRMED_METADATA: &str = "towline-unconfirmed-bin";

/// Why a removal is not carried out without an operator's confirmation.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
pub enum KeepReason {
    Undo,
    Labels,
    EmptySource,
    Count,
    LostProfile,
}

impl std::fmt::Display for KeepReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Undo => f.write_str("an undo removes nothing that ran before the change"),
            Self::Labels => f.write_str("nobody has confirmed the change of labels"),
            Self::EmptySource => f.write_str("a source of plain manifests came out empty"),
            Self::LostProfile => f.write_str("the hub's database has lost the profile"),
            Self::Count => write!(
                f,
                "more than {MAX_UNCONFIRMED_UNINSTALLS} uninstalls need a confirmation"
            ),
        }
    }
}

/// A release that a profile asks for and the hub cannot assign yet. An earlier version of it stays assigned.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WaitingRelease {
    pub key: ReleaseKey,
    pub profile: ProfileName,
    pub chart: String,
    pub version: String,
    pub state: ReleaseState,
    pub reason: String,
    /// False if another profile has the release.
    pub owner: bool,
}

/// A chart that the hub holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CatalogEntry {
    pub repository: Repository,
    pub chart: ChartRef,
    pub pushed: bool,
}

impl CatalogEntry {
    /// An earlier hub did not record which login fetched a chart. Such an entry answers no request.
    pub fn has_known_audience(&self) -> bool {
        self.pushed || self.repository.fetched_from().is_some()
    }
}

/// How the hub's last attempt to find a chart in its repository ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ChartLookup {
    pub request: ChartRequest,
    pub error: Option<String>,
}
