//! Whether this hub can use its database, and since when it has been able to hear from agents.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Mutex, PoisonError};

/// Background tasks write this state. The readiness probe and rollouts read it.
pub struct Availability {
    outage: Mutex<Option<String>>,
    listening_since: AtomicI64,
}

impl Availability {
    /// Returns the state of a hub that opened its database at `now`.
    pub fn new(now: i64) -> Self {
        Self {
            outage: Mutex::new(None),
            listening_since: AtomicI64::new(now),
        }
    }

    /// Returns why the database cannot be used, or `None` if it can.
    pub fn outage(&self) -> Option<String> {
        let outage = self.outage.lock().unwrap_or_else(PoisonError::into_inner);
        outage.clone()
    }

    /// Records the present outage or its end, and returns whether there was one before. An outage
    /// is logged when it begins and when its cause changes.
    pub fn set_outage(&self, outage: Option<String>) -> bool {
        let previous = {
            let mut stored = self.outage.lock().unwrap_or_else(PoisonError::into_inner);
            std::mem::replace(&mut *stored, outage.clone())
        };
        if outage != previous
            && let Some(cause) = outage
        {
            tracing::error!("{cause}");
        }
        previous.is_some()
    }

    /// Returns since when the hub has been able to hear from agents without a break, in Unix
    /// seconds. Rollouts do not blame a cluster for any silence before that.
    pub fn listening_since(&self) -> i64 {
        self.listening_since.load(Ordering::Relaxed)
    }

    /// Records that the hub may have missed what agents said up to `now`.
    pub fn note_interruption(&self, now: i64) {
        self.listening_since.store(now, Ordering::Relaxed);
    }
}
