//! Remembers how a Job ended, since its TTL then deletes the only evidence.

use std::sync::Mutex;

use towline_model::Health;
use towline_model::health::HealthVerdict;

use crate::release::session::lock;

/// The last that a watch showed of one Job: its UID, and its verdict.
#[derive(Default)]
pub struct LastSeen(Mutex<Option<(String, HealthVerdict)>>);

impl LastSeen {
    pub fn note(&self, uid: &str, verdict: HealthVerdict) {
        *lock(&self.0) = Some((uid.to_owned(), verdict));
    }

    /// With a UID, an earlier Job of the same name does not count.
    pub fn verdict(&self, uid: Option<&str>) -> Option<HealthVerdict> {
        lock(&self.0)
            .clone()
            .filter(|(seen, _)| uid.is_none_or(|uid| uid == seen))
            .map(|(_, verdict)| verdict)
    }
}

pub fn has_ended(verdict: &HealthVerdict) -> bool {
    matches!(verdict.health, Health::Healthy | Health::Degraded)
}

/// Of a Job that is gone. `last` is `None` for one that ran before this agent had the release.
pub fn verdict_when_gone(last: Option<HealthVerdict>) -> HealthVerdict {
    match last {
        None => HealthVerdict::HEALTHY,
        Some(verdict) if has_ended(&verdict) => verdict,
        Some(_) => HealthVerdict::new(
            Health::Unknown,
            "it was deleted before its end was seen; an upgrade runs it again",
        ),
    }
}
