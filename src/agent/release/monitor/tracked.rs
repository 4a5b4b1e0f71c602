//! A handle on one watched object of a release, which answers from memory.

use std::fmt;
use std::sync::Arc;

use towline_model::Health;
use towline_model::health::HealthVerdict;

use super::fingerprint::{Fingerprint, WriteResult, describe_unknown_fields};
use super::jobs::{self, LastSeenJob};
use super::kind_watch::KindWatch;
use super::readiness::HelmReadiness;
use super::table::{ObjectSummary, Observation};
use crate::release::helm::InventoryEntry;
use crate::release::kubernetes::{ApiTarget, LiveObject};

/// One object whose health counts towards its release's. It is watched while this value lives.
#[derive(Clone)]
pub struct TrackedObject {
    pub(crate) entry: InventoryEntry,
    /// This is `None` if the cluster does not serve the object's kind.
    pub(crate) target: Option<ApiTarget>,
    /// Our own last write, which the watch may not have reached yet.
    pub(crate) last_write: Option<WriteResult>,
    /// This is `None` if the kind is not served, or cannot be watched.
    pub(super) watch: Option<Arc<KindWatch>>,
    /// Why nothing is known of the object, if its APIService was down when tracking began.
    pub(super) outage: Option<Box<str>>,
    /// Only an expiring Job has this.
    pub(super) last_seen_job: Option<Arc<LastSeenJob>>,
}

impl TrackedObject {
    /// Returns the object's health now. The message may quote values.
    pub fn verdict(&self) -> HealthVerdict {
        self.observe(|observation| match observation {
            Observation::Unknown(verdict) => verdict,
            Observation::Absent if self.entry.is_expiring_job => self.verdict_of_expired_job(),
            Observation::Absent => HealthVerdict::new(Health::Missing, "it does not exist"),
            Observation::Present { summary, .. } => {
                summary.map_or(HealthVerdict::HEALTHY, ObjectSummary::explained_verdict)
            }
        })
    }

    /// Says whether Helm 3 would stop waiting for the object, although it is not healthy.
    pub(crate) fn helm_readiness(&self) -> HelmReadiness {
        self.observe(|observation| match observation {
            Observation::Present {
                summary: Some(summary),
                ..
            } => summary.helm_readiness,
            _ => HelmReadiness::NotReady,
        })
    }

    /// Whether it is a claim that will be bound only once a pod that uses it is scheduled.
    pub(crate) fn awaits_consumer(&self) -> bool {
        self.observe(|observation| match observation {
            Observation::Present {
                summary: Some(summary),
                ..
            } => summary
                .claim
                .as_ref()
                .is_some_and(|claim| claim.awaits_consumer()),
            _ => false,
        })
    }

    /// Whether its APIService was down when tracking began, so that it is not watched.
    pub(crate) fn is_out_of_reach(&self) -> bool {
        self.outage.is_some()
    }

    /// Whether it is a Job that the cluster deletes once it has ended.
    pub fn is_expiring_job(&self) -> bool {
        self.entry.is_expiring_job
    }

    /// Says which of the chart's fields our last write has left out, if any. Names are not masked.
    pub fn describe_unknown_fields(&self) -> Option<String> {
        let fields = &self.last_write.as_ref()?.unknown_fields;
        (!fields.is_empty()).then(|| describe_unknown_fields(self, fields))
    }

    /// Returns how an expiring Job has ended, or `None` if it has not or is no such Job.
    pub(crate) fn job_outcome(&self) -> Option<HealthVerdict> {
        if !self.entry.is_expiring_job {
            return None;
        }
        let verdict = self.observe(|observation| match observation {
            Observation::Unknown(_) => None,
            Observation::Absent => Some(self.verdict_of_expired_job()),
            Observation::Present { summary, .. } => {
                Some(summary.map_or(HealthVerdict::HEALTHY, |summary| summary.verdict.clone()))
            }
        });
        verdict.filter(jobs::has_ended)
    }

    /// Whether waiting is of no use, because only another attempt could make it healthy.
    pub(crate) fn has_failed_for_good(&self) -> bool {
        self.observe(|observation| match observation {
            Observation::Unknown(_) => false,
            Observation::Absent if self.entry.is_expiring_job => {
                self.verdict_of_expired_job().health != Health::Healthy
            }
            Observation::Absent => true,
            Observation::Present { summary, .. } => {
                self.entry.object.is_job()
                    && summary.is_some_and(|summary| summary.verdict.health == Health::Degraded)
            }
        })
    }

    /// Returns the object's fingerprint, or `None` while the watch cannot tell.
    pub(crate) fn fingerprint(&self) -> Option<Fingerprint> {
        self.observe(|observation| observation.fingerprint())
    }

    /// Whether `live` is this object, even if it was read in another version or API group.
    pub(crate) fn is_same_object(&self, live: &LiveObject) -> bool {
        let has_same_name = self
            .target
            .as_ref()
            .is_some_and(|target| target.is_same_object(&live.target));
        let has_same_uid = self
            .last_write
            .as_ref()
            .is_some_and(|write| live.json["metadata"]["uid"] == write.uid);
        has_same_name || has_same_uid
    }

    fn observe<T>(&self, read: impl FnOnce(Observation) -> T) -> T {
        if let Some(outage) = self.outage.as_deref() {
            return read(Observation::Unknown(HealthVerdict::new(
                Health::Unknown,
                outage,
            )));
        }
        let Some(target) = &self.target else {
            return read(Observation::Absent);
        };
        match &self.watch {
            Some(watch) => {
                watch.read(|table| read(table.observe(target, self.last_write.as_ref())))
            }
            // A kind that cannot be watched counts as healthy.
            None => read(Observation::Unknown(HealthVerdict::HEALTHY)),
        }
    }

    fn verdict_of_expired_job(&self) -> HealthVerdict {
        let written_uid = self.last_write.as_ref().map(|write| write.uid.as_str());
        let seen = self
            .last_seen_job
            .as_ref()
            .and_then(|job| job.verdict(written_uid));
        let last_verdict = match seen {
            Some(verdict) => Some(verdict),
            // We have just started it, so the ledger's verdict is about an earlier run.
            None if written_uid.is_some() => Some(HealthVerdict::new(Health::Progressing, "")),
            None => self.entry.last_verdict.clone(),
        };
        jobs::verdict_when_gone(last_verdict)
    }
}

impl fmt::Display for TrackedObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Some(target) => target.fmt(f),
            None => self.entry.object.fmt(f),
        }
    }
}
