//! The one document that tells a cluster what to run and what to remove.

use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

use super::{Digest, ProfileName, ReleaseKey, ReleaseOptions, Rule, Values};

pub const MAX_RELEASES_PER_CLUSTER: usize = 1_000;
/// All the values that one cluster is assigned, taken together.
pub const MAX_VALUES_PER_CLUSTER: usize = 48 << 20;
/// An encoded assignment: the values, with room for everything else.
pub const MAX_ASSIGNMENT_BYTES: usize = 64 << 20;
pub const MAX_CHART_BYTES: usize = 64 << 20;

/// What a release may require of an agent. A name is added here with each new field that
/// an older agent would otherwise ignore, and the hub lists it in `Release::requires`.
pub const CAPABILITIES: &[&str] = &[HELM_RELEASE];
pub const HELM_RELEASE: &str = "helm-release";

/// Names one assignment. The counter orders assignments; the random id shows which hub history made it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub counter: u64,
    pub id: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub stamp: Stamp,
    /// The releases of each profile stand in that profile's order.
    pub releases: Vec<Release>,
    /// In the order in which they should go.
    pub removals: Vec<Removal>,
    #[serde(default)]
    pub rules: Vec<Rule>,
    /// The counter of the assignment in which `rules` last changed. Health that was judged before it is out of date.
    #[serde(default)]
    pub rules_generation: u64,
}

impl Assignment {
    pub fn release(&self, key: &ReleaseKey) -> Option<&Release> {
        self.releases.iter().find(|release| release.key == *key)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub key: ReleaseKey,
    pub profile: ProfileName,
    /// The counter of the assignment in which this entry last changed. Statuses quote it.
    pub generation: u64,
    pub chart: ChartRef,
    pub values: Values,
    pub options: ReleaseOptions,
    /// Whether it goes ahead while an earlier release of its profile is not applied.
    pub independent: bool,
    pub requires: BTreeSet<String>,
}

/// An explicit order to uninstall. Nothing else ever removes a release.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removal {
    pub key: ReleaseKey,
    pub profile: ProfileName,
    pub generation: u64,
    pub options: ReleaseOptions,
    pub independent: bool,
    pub requires: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChartRef {
    pub name: String,
    pub version: String,
    pub digest: Digest,
    pub size: u64,
}
