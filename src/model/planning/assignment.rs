//! The assignment: the one document that tells a cluster what to run and what to remove.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    AssignedRemedy, Classification, HELM_RELEASE_CAPABILITY, HealthRuleBody, Invalid, Patch,
    ProfileName, ReleaseContent, ReleaseKey, ReleaseOptions, Remedy, Sensitive, WindowRules,
    is_default,
};

/// The most releases that one assignment may hold.
pub const MAX_RELEASES_PER_CLUSTER: usize = 1_000;
/// The limit in bytes on the values of all the releases in one assignment.
pub const MAX_VALUES_BYTES_PER_CLUSTER: usize = 48 << 20;
/// The limit on an encoded assignment. It has room for the values and for everything else.
pub const MAX_ASSIGNMENT_BYTES: usize = 64 << 20;

/// Identifies one of a cluster's assignments.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// Orders the cluster's assignments. A newer one has a higher counter.
    pub counter: u64,
    /// A random value. It tells two assignments with the same counter apart, as when the hub's
    /// database has been restored from a backup.
    pub id: String,
}

/// The complete desired state of one cluster. The agent stores it, and works from that copy alone.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub stamp: Stamp,
    /// The releases to run. Those of one profile are in the order in which the profile lists them.
    pub releases: Vec<Release>,
    /// The releases to uninstall, in the order in which they should be uninstalled.
    pub removals: Vec<Removal>,
    /// All the HealthRules at the hub.
    #[serde(default)]
    pub rules: Vec<HealthRuleBody>,
    /// The counter of the assignment in which `rules` last changed. Health that was judged under an
    /// earlier assignment is out of date.
    #[serde(default)]
    pub rules_generation: u64,
    /// The Classifiers' questions that the agent is to answer.
    #[serde(default)]
    pub classifications: Vec<Classification>,
    /// The ids of objects that have left one profile's `policyRefs`, and that another profile is
    /// about to list.
    #[serde(default)]
    pub reserved_objects: Vec<String>,
    /// The keys of the releases and the ids of the plain objects that an undo has taken away. The
    /// agent is told of them because only the site knows for sure which of them it had before.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub undone_items: BTreeSet<String>,
    /// What operators have decided about releases and removals that were stuck. Each remedy stays
    /// until its entry changes or leaves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remedies: Vec<AssignedRemedy>,
    /// When the releases may change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub windows: WindowRules,
}

impl Assignment {
    /// Whether any window governs a profile of the cluster.
    pub fn has_windows(&self) -> bool {
        !self.windows.windows.is_empty()
    }

    /// Returns the keys of the releases, and then those of the removals.
    pub fn keys(&self) -> impl Iterator<Item = &ReleaseKey> {
        let releases = self.releases.iter().map(|release| &release.key);
        let removals = self.removals.iter().map(|removal| &removal.key);
        releases.chain(removals)
    }

    /// Returns the generations of the releases and removals, in the order of [`Self::keys`].
    pub fn generations_mut(&mut self) -> impl Iterator<Item = &mut u64> {
        let releases = self
            .releases
            .iter_mut()
            .map(|release| &mut release.generation);
        let removals = self
            .removals
            .iter_mut()
            .map(|removal| &mut removal.generation);
        releases.chain(removals)
    }

    /// Finds the release with this key. Removals are not searched.
    pub fn release(&self, key: &ReleaseKey) -> Option<&Release> {
        self.releases.iter().find(|release| release.key == *key)
    }

    /// Finds the remedy for the release or the removal with this key.
    pub fn remedy(&self, key: &ReleaseKey) -> Option<&Remedy> {
        let assigned = self.remedies.iter().find(|assigned| assigned.key == *key)?;
        Some(&assigned.remedy)
    }

    /// Adds `order` to the remedy that its release has so far. Fails if that gets too large.
    pub fn add_remedy(&mut self, order: &AssignedRemedy) -> Result<(), Invalid> {
        let mut remedy = self.remedy(&order.key).cloned().unwrap_or_default();
        remedy.add(&order.remedy);
        remedy.check()?;
        self.remedies.retain(|assigned| assigned.key != order.key);
        if !remedy.is_empty() {
            let key = order.key.clone();
            self.remedies.push(AssignedRemedy { key, remedy });
        }
        Ok(())
    }
}

/// A Helm release that a cluster is to run, with its final content. Its JSON is defined in
/// [`crate::carrier`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Release {
    pub key: ReleaseKey,
    /// The profile that owns the release on this cluster.
    pub profile: ProfileName,
    /// The counter of the assignment in which this entry last changed. A status names the
    /// generation that it is about.
    pub generation: u64,
    pub content: ReleaseContent,
    /// The patches to apply to the rendered objects.
    pub patches: Sensitive<Vec<Patch>>,
    /// The strings in this release that came from Secrets at the hub, which messages must mask.
    /// It is `None` if no such Secret went into the release.
    pub secrets: Option<Sensitive<Vec<String>>>,
    pub options: ReleaseOptions,
    /// Whether the release goes ahead while an earlier release of its profile is not yet applied.
    pub independent: bool,
    /// The capabilities that an agent needs in order to run this release.
    pub requires: BTreeSet<String>,
}

impl Release {
    /// Makes a release of generation 0, with default options.
    pub fn new(key: ReleaseKey, profile: ProfileName, content: ReleaseContent) -> Self {
        Self {
            key,
            profile,
            generation: 0,
            content,
            patches: Sensitive::default(),
            secrets: None,
            options: ReleaseOptions::default(),
            independent: false,
            requires: BTreeSet::from([HELM_RELEASE_CAPABILITY.to_owned()]),
        }
    }

    /// Returns whether data from a Secret, at the hub or at the site, goes into the release.
    pub fn has_secrets(&self) -> bool {
        let has_hub_secrets = self
            .secrets
            .as_ref()
            .is_some_and(|secrets| !secrets.expose().is_empty());
        has_hub_secrets || !self.content.site_values().is_empty()
    }

    /// Returns a copy that waits for no other release and has no checks to pass. This suits a
    /// version that is installed already, and only has to be kept running.
    pub fn without_prerequisites(&self) -> Self {
        let mut release = self.clone();
        release.independent = true;
        release.options.after = Vec::new();
        release.options.checks_before = Vec::new();
        release.options.checks_after = Vec::new();
        release
    }

    /// Returns the size in bytes of the parts that an operator can make large: the values or
    /// objects, the patches, the secrets and the scripts of the checks.
    pub fn payload_bytes(&self) -> usize {
        let checks = self
            .options
            .checks_before
            .iter()
            .chain(&self.options.checks_after);
        let scripts = checks.flat_map(|check| check.cel.iter().chain([&check.lua]));
        let patches = self.patches.expose().iter().map(|patch| &patch.patch);
        let secrets = self.secrets.iter().flat_map(Sensitive::expose);

        let other_bytes: usize = scripts.chain(patches).chain(secrets).map(String::len).sum();
        self.content.encoded_values().len() + other_bytes
    }
}

/// An explicit order to uninstall a release. An agent never removes a release for any other reason,
/// not even when the release is missing from its assignment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removal {
    pub key: ReleaseKey,
    /// The profile that last owned the release.
    pub profile: ProfileName,
    /// The counter of the assignment in which this entry last changed.
    pub generation: u64,
    /// The options to uninstall with.
    pub options: ReleaseOptions,
    /// Whether the removal goes ahead while an earlier removal of its profile is unfinished.
    pub independent: bool,
    /// The capabilities that an agent needs in order to carry out this removal.
    pub requires: BTreeSet<String>,
}
