//! The report: what an agent tells the hub about its releases and its cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{MAX_CLASSIFIERS, ReleaseKey, ReleaseStatuses, Stamp};

/// The statuses of a site's releases. An agent sends a complete report when it connects, and only
/// the changes after that.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Report {
    /// The stamp of the assignment that the agent has stored, or the default if it has none.
    pub stamp: Stamp,
    /// Whether `releases` replaces all that was reported before. If not, it holds only changes.
    pub is_complete: bool,
    pub releases: ReleaseStatuses,
    /// In a report of changes, the releases that no longer have a status.
    pub gone: Vec<ReleaseKey>,
    pub facts: ClusterFacts,
}

impl Report {
    /// Returns the report of changes that turns `earlier` into `self`, or `None` if the two are
    /// equal. Both must be complete reports.
    pub fn changes_since(&self, earlier: &Report) -> Option<Report> {
        if self == earlier {
            return None;
        }

        let changed = self
            .releases
            .iter()
            .filter(|(key, status)| earlier.releases.get(key) != Some(status))
            .map(|(key, status)| (key.clone(), status.clone()));
        let gone = earlier
            .releases
            .keys()
            .filter(|key| !self.releases.contains_key(key));
        Some(Report {
            stamp: self.stamp.clone(),
            is_complete: false,
            releases: changed.collect(),
            gone: gone.cloned().collect(),
            facts: self.facts.clone(),
        })
    }
}

/// What an agent has found out about its cluster. The hub makes the Classifiers' labels from it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterFacts {
    /// The API server's version. It is empty if the agent does not know it.
    pub kubernetes_version: String,
    /// Whether the cluster's objects satisfy a Classifier, by the Classifier's name.
    pub matches: BTreeMap<String, bool>,
    /// Why the agent could not evaluate a Classifier, by the Classifier's name.
    pub problems: BTreeMap<String, String>,
}

impl ClusterFacts {
    /// Returns the `reported` facts, with the version and the matches that they leave out filled
    /// in from `self`. Earlier problems are not carried over.
    pub fn updated_with(&self, reported: &Self) -> Self {
        // An agent that keeps reporting new names must not make the map grow without end.
        const MAX_MATCHES_CARRIED_OVER: usize = 2 * MAX_CLASSIFIERS;

        let mut facts = reported.clone();
        if facts.kubernetes_version.is_empty() {
            facts.kubernetes_version = self.kubernetes_version.clone();
        }
        for (classifier, is_match) in self.matches.iter().take(MAX_MATCHES_CARRIED_OVER) {
            facts.matches.entry(classifier.clone()).or_insert(*is_match);
        }
        facts
    }
}
