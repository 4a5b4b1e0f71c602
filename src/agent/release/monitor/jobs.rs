//! Remembers how a Job with a TTL ended, since the cluster then deletes the only evidence.

use std::sync::Mutex;

use towline_model::Health;
use towline_model::health::HealthVerdict;

use crate::release::concurrency::lock;

/// The last that a watch showed of the Job with one name.
#[derive(Default)]
pub struct LastSeenJob(Mutex<Option<JobState>>);

struct JobState {
    uid: String,
    verdict: HealthVerdict,
}

impl LastSeenJob {
    /// Replaces what was last seen.
    pub fn set(&self, uid: &str, verdict: HealthVerdict) {
        let uid = uid.to_owned();
        *lock(&self.0) = Some(JobState { uid, verdict });
    }

    /// Returns the last verdict. If a UID is given, an earlier Job of the same name does not count.
    pub fn verdict(&self, uid: Option<&str>) -> Option<HealthVerdict> {
        let state = lock(&self.0);
        let state = state.as_ref()?;
        let is_same_job = uid.is_none_or(|uid| uid == state.uid);
        is_same_job.then(|| state.verdict.clone())
    }
}

/// Whether a Job with this verdict has completed or failed.
pub fn has_ended(verdict: &HealthVerdict) -> bool {
    matches!(verdict.health, Health::Healthy | Health::Degraded)
}

/// Returns the verdict on an expiring Job that is gone. `last_verdict` is `None` for a Job that ran
/// before this agent had the release.
pub fn verdict_when_gone(last_verdict: Option<HealthVerdict>) -> HealthVerdict {
    match last_verdict {
        None => HealthVerdict::HEALTHY,
        Some(verdict) if has_ended(&verdict) => verdict,
        Some(_) => HealthVerdict::new(
            Health::Unknown,
            "it was deleted before its end was seen; an upgrade runs it again",
        ),
    }
}
