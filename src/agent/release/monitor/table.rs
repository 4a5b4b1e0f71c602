//! What is remembered of one kind: a fingerprint and a verdict for each object, never the object.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use serde_json::Value;
use tokio::time::Instant;
use towline_model::health::HealthVerdict;
use towline_model::{Health, LabelSelector, ReleaseKey};

use super::claims::ClaimWatch;
use super::fingerprint::{Fingerprint, WriteResult, numeric_resource_version};
use super::pods::PodWatch;
use super::readiness::HelmReadiness;
use crate::release::helm::{Revision, record_name_prefix};
use crate::release::kubernetes::ApiTarget;
use crate::release::kubernetes::metadata::NamespacedName;

const NOT_SEEN_YET: &str = "it has not been looked at yet";

/// What there is to say about one object, besides its fingerprint.
pub struct ObjectSummary {
    pub verdict: HealthVerdict,
    /// Only a workload that is not healthy has this. It is boxed, since that is rare.
    pub pods: Option<Box<WorkloadPods>>,
    pub helm_readiness: HelmReadiness,
    /// Only a claim that is not bound has this.
    pub claim: Option<Arc<ClaimWatch>>,
    /// Only a StatefulSet whose update waits for a pod has this. It keeps the set listed as such.
    pub stall: Option<Arc<()>>,
    /// Only one of Helm's records has this.
    pub revision: Option<Revision>,
}

/// Finds the pods of a workload, and keeps their namespace watched.
pub struct WorkloadPods {
    pub workload_uid: String,
    pub selector: LabelSelector,
    pub watch: Arc<PodWatch>,
}

impl WorkloadPods {
    fn trouble(&self) -> Option<HealthVerdict> {
        let stuck = self.watch.worst_trouble(&self.selector);
        stuck.or_else(|| self.watch.refusal_of(&self.workload_uid))
    }
}

impl ObjectSummary {
    /// Returns the verdict, with what is known of a workload's pods or of a claim's binding.
    pub fn explained_verdict(&self) -> HealthVerdict {
        if let Some(claim) = &self.claim {
            return claim.correct(&self.verdict);
        }
        let pods = self.pods.as_deref();
        match pods.and_then(WorkloadPods::trouble) {
            Some(trouble) => HealthVerdict::new(
                self.verdict.health.max(trouble.health),
                format!("{}: {}", self.verdict.message, trouble.message),
            )
            .with_reason(self.verdict.reason.as_deref().or(trouble.reason.as_deref())),
            None => self.verdict.clone(),
        }
    }
}

/// What a watch can tell about one object.
pub enum Observation<'a> {
    /// The watch cannot tell. This holds the verdict to give meanwhile.
    Unknown(HealthVerdict),
    Absent,
    Present {
        fingerprint: Fingerprint,
        /// This is `None` if the object is simply healthy.
        summary: Option<&'a ObjectSummary>,
    },
}

impl Observation<'_> {
    /// Returns the object's fingerprint, or `None` if the watch cannot tell.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        match self {
            Self::Unknown(_) => None,
            Self::Absent => Some(Fingerprint::ABSENT),
            Self::Present { fingerprint, .. } => Some(*fingerprint),
        }
    }
}

/// What the watch on Helm's records can tell about one release.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LatestRevision {
    /// The watch has not listed the records yet, or is failing.
    Unknown,
    NoRecords,
    Is(Revision),
}

/// The state of all objects that one watch covers.
#[derive(Default)]
pub struct WatchTable {
    /// The key is a hash of the namespace and name. Other tools' releases are in the watch too, and
    /// must cost next to nothing.
    fingerprints: HashMap<u64, Fingerprint>,
    name_hasher: RandomState,
    /// An object is in here only if there is more to say than that it is healthy.
    summaries: BTreeMap<NamespacedName, ObjectSummary>,
    /// When the list began from which the table was filled, or `None` before the first.
    listed_at: Option<Instant>,
    /// The highest `resourceVersion` that has been seen since then.
    newest_version: u64,
    /// Why the last list failed, until another succeeds.
    failure: Option<String>,
}

impl WatchTable {
    /// Makes an empty table for a list that began at that time.
    pub fn new(listed_at: Option<Instant>) -> Self {
        Self {
            listed_at,
            ..Self::default()
        }
    }

    /// Returns when the list began from which the table was filled.
    pub fn listed_at(&self) -> Option<Instant> {
        self.listed_at
    }

    /// Takes in the new state of an object.
    pub fn insert(&mut self, live: &Value, summary: ObjectSummary) {
        self.newest_version = self.newest_version.max(numeric_resource_version(live));
        let name = NamespacedName::of(live);
        self.fingerprints
            .insert(self.name_hasher.hash_one(&name), Fingerprint::of(live));
        let has_details = summary.revision.is_some() || summary.stall.is_some();
        if summary.verdict == HealthVerdict::HEALTHY && !has_details {
            self.summaries.remove(&name);
        } else {
            self.summaries.insert(name, summary);
        }
    }

    /// Forgets an object that was deleted.
    pub fn remove(&mut self, live: &Value) {
        self.newest_version = self.newest_version.max(numeric_resource_version(live));
        let name = NamespacedName::of(live);
        self.fingerprints.remove(&self.name_hasher.hash_one(&name));
        self.summaries.remove(&name);
    }

    /// Makes every object unknown, for that reason.
    pub fn set_failure(&mut self, reason: String) {
        self.failure = Some(reason);
    }

    /// Looks up one object. A watch may trail `our_write`, and never answers with what came before.
    pub fn observe(&self, target: &ApiTarget, our_write: Option<&WriteResult>) -> Observation<'_> {
        if let Some(reason) = &self.failure {
            return Observation::Unknown(HealthVerdict::new(Health::Unknown, reason));
        }
        if our_write.is_some_and(|write| !self.has_seen(write)) {
            return Observation::Unknown(HealthVerdict::new(Health::Progressing, NOT_SEEN_YET));
        }
        if self.listed_at.is_none() {
            return Observation::Unknown(HealthVerdict::new(Health::Unknown, NOT_SEEN_YET));
        }

        let name = NamespacedName {
            namespace: target.namespace.clone().unwrap_or_default(),
            name: target.name.clone(),
        };
        match self.fingerprints.get(&self.name_hasher.hash_one(&name)) {
            Some(&fingerprint) => Observation::Present {
                fingerprint,
                summary: self.summaries.get(&name),
            },
            None => Observation::Absent,
        }
    }

    fn has_seen(&self, write: &WriteResult) -> bool {
        self.listed_at.is_some_and(|listed_at| {
            listed_at >= write.written_at || self.newest_version >= write.resource_version
        })
    }

    /// Looks up a release in the table of Helm's records.
    pub fn latest_revision(&self, key: &ReleaseKey) -> LatestRevision {
        if self.listed_at.is_none() || self.failure.is_some() {
            return LatestRevision::Unknown;
        }
        let prefix = record_name_prefix(key);
        let record_name = |suffix: &str| NamespacedName {
            namespace: key.namespace.to_string(),
            name: format!("{prefix}{suffix}"),
        };
        // The colon sorts just after the digits. The records of a release called `NAME.v1` are in
        // that range too, so the rest of each name must be a number.
        let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        self.summaries
            .range(record_name("")..record_name(":"))
            .filter(|(record, _)| is_number(&record.name[prefix.len()..]))
            .filter_map(|(_, summary)| summary.revision)
            .max_by_key(|revision| revision.number)
            .map_or(LatestRevision::NoRecords, LatestRevision::Is)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_write_counts_as_seen_once_the_watch_has_caught_up() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let write = WriteResult::new(&json!({"metadata": {"resourceVersion": "20"}}), at(5));
        let cases = [
            ("not listed yet", None, 0, false),
            ("the watch trails the write", Some(at(1)), 19, false),
            ("the watch has reached the write", Some(at(1)), 20, true),
            ("listed after the write", Some(at(6)), 0, true),
        ];
        for (case, listed_at, newest_version, expected) in cases {
            let table = WatchTable {
                newest_version,
                ..WatchTable::new(listed_at)
            };
            assert_eq!(table.has_seen(&write), expected, "{case}");
        }
    }
}
