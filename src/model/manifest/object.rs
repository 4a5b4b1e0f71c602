//! The kinds of object that the hub stores.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Classifier, ClusterEntry, Document, HealthRule, ObjectId, Profile, ProfileName, Rollout, Secret,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Object {
    Profile(Box<Profile>),
    Secret(Secret),
    Rule(HealthRule),
    Document(Document),
    Cluster(ClusterEntry),
    Classifier(Classifier),
    Rollout(Rollout),
}

impl Object {
    pub fn id(&self) -> ObjectId {
        match self {
            Self::Profile(profile) => ObjectId::Profile(profile.name.clone()),
            Self::Secret(secret) => ObjectId::Secret(secret.id.clone()),
            Self::Rule(manifest) => ObjectId::Rule(manifest.rule.name.clone()),
            Self::Document(document) => ObjectId::Document(document.id.clone()),
            Self::Cluster(cluster) => ObjectId::Cluster(cluster.name.clone()),
            Self::Classifier(classifier) => ObjectId::Classifier(classifier.name.clone()),
            Self::Rollout(rollout) => ObjectId::Rollout(rollout.name.clone()),
        }
    }
}

/// What to say, if the `prerequisites` of profiles lead from `start` back to it.
pub fn dependency_cycle(
    prerequisites: &BTreeMap<ProfileName, Vec<ProfileName>>,
    start: &ProfileName,
) -> Option<String> {
    let mut due = vec![(start, start.to_string())];
    let mut seen = BTreeSet::new();
    while let Some((name, path)) = due.pop() {
        for next in prerequisites
            .get(name)
            .into_iter()
            .flatten()
            .filter(|next| seen.insert(*next))
        {
            let path = crate::text::one_line(&format!("{path} -> {next}"), 1_000);
            if next == start {
                return Some(format!(
                    "dependsOn makes a cycle, {path}; remove one of its steps"
                ));
            }
            due.push((next, path));
        }
    }
    None
}
