//! Remembers the fields that were left out of custom resources, since their CRD did not have them.
//!
//! The CRD may be upgraded a moment or a month later, and that changes nothing in the objects. So
//! these are checked again from time to time, and get their fields once the cluster knows them.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

const FIRST_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(600);

/// The fields that are left out of one release's objects. It never reads the clock itself.
pub struct UnknownFields {
    /// The paths of the fields, by the object's index.
    paths: BTreeMap<usize, Vec<String>>,
    interval: Duration,
    last_check: Instant,
}

impl UnknownFields {
    /// Starts with no objects.
    pub fn new(now: Instant) -> Self {
        Self {
            paths: BTreeMap::new(),
            interval: FIRST_INTERVAL,
            last_check: now,
        }
    }

    /// Notes which fields of an object are unknown now. Returns whether any has become known.
    pub fn update(&mut self, index: usize, paths: &[String]) -> bool {
        let before = if paths.is_empty() {
            self.paths.remove(&index)
        } else {
            self.paths.insert(index, paths.to_vec())
        };
        before.is_some_and(|before| before.len() > paths.len())
    }

    /// Returns when the objects have to be checked again, if there are any.
    pub fn next_check(&self) -> Option<Instant> {
        (!self.paths.is_empty()).then_some(self.last_check + self.interval)
    }

    /// Returns the indices of the objects whose check is due at `now`, and puts off the next one.
    pub fn take_due(&mut self, now: Instant) -> Vec<usize> {
        if self.next_check().is_none_or(|due| now < due) {
            return Vec::new();
        }
        self.last_check = now;
        self.interval = (self.interval * 2).min(MAX_INTERVAL);
        self.paths.keys().copied().collect()
    }
}
