//! The one document that tells a cluster what to run and what to remove.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    Classification, Digest, Patch, ProfileName, Reference, ReleaseKey, ReleaseOptions, Rule,
    Sensitive, Values,
};

pub const MAX_RELEASES_PER_CLUSTER: usize = 1_000;
/// All the values that one cluster is assigned, taken together.
pub const MAX_VALUES_PER_CLUSTER: usize = 48 << 20;
/// An encoded assignment: the values, with room for everything else.
pub const MAX_ASSIGNMENT_BYTES: usize = 64 << 20;

/// What a release may require of an agent. A name is added here with each new field that
/// an older agent would otherwise ignore, and the hub lists it in `Release::requires`.
pub const CAPABILITIES: &[&str] = &[HELM_RELEASE, PREVIEW, SERVICE_ACCOUNT];
/// Stated only by an agent whose site allows it.
pub const TUNNEL: &str = "tunnel";
pub const HELM_RELEASE: &str = "helm-release";
/// It answers for `towline diff`.
pub const PREVIEW: &str = "preview";
/// It deploys a release with the rights of a service account.
pub const SERVICE_ACCOUNT: &str = "service-account";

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
    #[serde(default)]
    pub classifications: Vec<Classification>,
    /// Objects that have left one profile's `policyRefs`, and that another is about to list.
    #[serde(default)]
    pub reserved_objects: Vec<String>,
    /// The releases and plain objects that an undo has taken away. Only the site knows for sure which it had before.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub undone_items: BTreeSet<String>,
}

impl Assignment {
    /// Of its releases, then of its removals.
    pub fn generations_mut(&mut self) -> impl Iterator<Item = &mut u64> {
        let removals = self
            .removals
            .iter_mut()
            .map(|removal| &mut removal.generation);
        self.releases
            .iter_mut()
            .map(|release| &mut release.generation)
            .chain(removals)
    }

    /// In the same order.
    pub fn keys(&self) -> impl Iterator<Item = &ReleaseKey> {
        self.releases
            .iter()
            .map(|release| &release.key)
            .chain(self.removals.iter().map(|removal| &removal.key))
    }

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
    /// Secrets at the site, whose values go over the others.
    #[serde(default)]
    pub site_values: Vec<Reference>,
    #[serde(default)]
    pub patches: Sensitive<Vec<Patch>>,
    /// `None` if no Secret at the hub went into it. Otherwise, the texts in it that came from one.
    #[serde(default)]
    pub secrets: Option<Sensitive<Vec<String>>>,
    pub options: ReleaseOptions,
    /// Whether it goes ahead while an earlier release of its profile is not applied.
    pub independent: bool,
    pub requires: BTreeSet<String>,
}

impl Release {
    pub fn new(key: ReleaseKey, profile: ProfileName, chart: ChartRef, values: Values) -> Self {
        Self {
            key,
            profile,
            generation: 0,
            chart,
            values,
            site_values: Vec::new(),
            patches: Sensitive::default(),
            secrets: None,
            options: ReleaseOptions::default(),
            independent: false,
            requires: BTreeSet::from([HELM_RELEASE.to_owned()]),
        }
    }

    /// Whether a Secret, at the hub or at the site, goes into it.
    pub fn has_secrets(&self) -> bool {
        self.secrets
            .as_ref()
            .is_some_and(|secrets| !secrets.expose().is_empty())
            || !self.site_values.is_empty()
    }

    /// For a version that is only kept running: it waits for nothing, and has nothing to prove.
    pub fn alone(&self) -> Self {
        let options = ReleaseOptions {
            after: Vec::new(),
            checks_before: Vec::new(),
            checks_after: Vec::new(),
            ..self.options.clone()
        };
        Self {
            independent: true,
            options,
            ..self.clone()
        }
    }

    /// In bytes, of all in it that an operator can make large.
    pub fn weight(&self) -> usize {
        let checks = self
            .options
            .checks_before
            .iter()
            .chain(&self.options.checks_after);
        let scripts = checks.flat_map(|check| check.cel.iter().chain([&check.lua]));
        let patches = self.patches.expose().iter().map(|patch| &patch.patch);
        let secrets = self.secrets.iter().flat_map(Sensitive::expose);
        scripts
            .chain(patches)
            .chain(secrets)
            .chain([self.values.expose()])
            .map(String::len)
            .sum()
    }

    /// For a profile's `policyRefs`: each object as JSON, under its [`super::DocumentId`].
    pub fn resources(&self) -> BTreeMap<String, String> {
        let values = self
            .key
            .is_resources()
            .then(|| serde_json::from_str::<ResourceValues>(self.values.expose()).ok());
        values.flatten().unwrap_or_default().objects
    }
}

/// The values of the hub's own chart for `policyRefs`.
#[derive(Default, Serialize, Deserialize)]
pub struct ResourceValues {
    pub objects: BTreeMap<String, String>,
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
