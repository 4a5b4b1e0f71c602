//! The hub's source of time.
//!
//! Code that does I/O holds a [`Clock`], and passes a reading of it to the functions that decide.
//! Delays and timeouts use tokio's clock, which tests can pause.

use std::time::Instant;

/// A wall clock.
#[derive(Clone, Copy)]
pub struct Clock {
    read: fn() -> jiff::Timestamp,
}

impl Clock {
    /// The operating system's clock.
    pub const SYSTEM: Self = Self {
        read: jiff::Timestamp::now,
    };

    /// Returns the time in Unix seconds, which is the unit of every stored time.
    pub fn now(self) -> i64 {
        (self.read)().as_second()
    }
}

/// Lets `governor`'s rate limiters read tokio's monotonic clock.
#[derive(Clone, Copy)]
pub struct TokioClock;

impl governor::clock::Clock for TokioClock {
    type Instant = Instant;

    fn now(&self) -> Instant {
        tokio::time::Instant::now().into_std()
    }
}
