//! A decoded manifest of any kind, and the check for cycles among profiles.

use std::collections::{BTreeMap, BTreeSet};

use crate::text::one_line;
use crate::{
    Classifier, ClusterManifest, Document, HealthRule, ObjectId, Profile, ProfileName, Registry,
    Rollout, Secret, Window,
};

/// An object of any kind that the hub stores.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ManifestObject {
    /// A ClusterProfile or a Profile.
    Profile(Box<Profile>),
    Secret(Secret),
    HealthRule(HealthRule),
    /// A ConfigMap, or an object of any kind that is kept for templates.
    Document(Document),
    Cluster(ClusterManifest),
    Classifier(Classifier),
    Rollout(Rollout),
    Window(Window),
    Registry(Registry),
}

impl ManifestObject {
    /// Returns the object's kind and name.
    pub fn id(&self) -> ObjectId {
        match self {
            Self::Profile(profile) => ObjectId::Profile(profile.name.clone()),
            Self::Secret(secret) => ObjectId::Secret(secret.id.clone()),
            Self::HealthRule(manifest) => ObjectId::Rule(manifest.rule.name.clone()),
            Self::Document(document) => ObjectId::Document(document.id.clone()),
            Self::Cluster(cluster) => ObjectId::Cluster(cluster.name.clone()),
            Self::Classifier(classifier) => ObjectId::Classifier(classifier.name.clone()),
            Self::Rollout(rollout) => ObjectId::Rollout(rollout.name.clone()),
            Self::Window(window) => ObjectId::Window(window.name.clone()),
            Self::Registry(registry) => ObjectId::Registry(registry.name.clone()),
        }
    }
}

/// Looks for a chain of `dependsOn` that leads from `start` back to it. If there is one, returns an
/// error message that shows the chain. `prerequisites` has the `dependsOn` of each profile.
pub fn dependency_cycle(
    prerequisites: &BTreeMap<ProfileName, Vec<ProfileName>>,
    start: &ProfileName,
) -> Option<String> {
    const MAX_CHAIN_BYTES: usize = 1_000;

    // Each profile is stacked with the chain that led to it, such as `web -> db`.
    let mut to_visit = vec![(start, start.to_string())];
    let mut seen = BTreeSet::new();
    while let Some((profile, chain)) = to_visit.pop() {
        for prerequisite in prerequisites.get(profile).into_iter().flatten() {
            if !seen.insert(prerequisite) {
                continue;
            }
            let chain = one_line(&format!("{chain} -> {prerequisite}"), MAX_CHAIN_BYTES);
            if prerequisite == start {
                return Some(format!(
                    "dependsOn makes a cycle, {chain}; remove one of its steps"
                ));
            }
            to_visit.push((prerequisite, chain));
        }
    }
    None
}
