//! Limits how often something may be tried.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A burst may use what this much time allows.
const BURST: Duration = Duration::from_secs(2);

pub struct Pace {
    cost: Duration,
    /// By key, until when its tries have been paid for.
    paid: Mutex<HashMap<String, Instant>>,
}

impl Pace {
    pub fn per_second(rate: u32) -> Self {
        Self {
            cost: Duration::from_secs(1) / rate.max(1),
            paid: Mutex::default(),
        }
    }

    /// Strangers must not be able to choose `key`.
    pub fn allows(&self, key: &str, now: Instant) -> bool {
        let mut paid = self.paid.lock().unwrap_or_else(PoisonError::into_inner);
        paid.retain(|_, until| *until > now);
        let until = paid.entry(key.to_owned()).or_insert(now);
        let is_allowed = *until + self.cost <= now + BURST;
        if is_allowed {
            *until += self.cost;
        }
        is_allowed
    }
}

#[test]
fn each_key_has_a_burst_and_then_its_rate() {
    let pace = Pace::per_second(5);
    let start = Instant::now();
    let allowed = |key, seconds| {
        (0..100)
            .filter(|_| pace.allows(key, start + Duration::from_secs(seconds)))
            .count()
    };
    assert_eq!(
        [
            allowed("a", 0),
            allowed("b", 0),
            allowed("a", 1),
            allowed("a", 60)
        ],
        [10, 10, 5, 10]
    );
}
