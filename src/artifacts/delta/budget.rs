//! Keeps the making of a delta within its limits of size and time.

use std::io::Write;
use std::time::{Duration, Instant};

use super::DeltaError;

pub const QUICKEST_LEVEL: i32 = 1;
/// The slower levels of zstd, with cautious figures for the bytes that they compress in a second.
const LEVEL_SPEEDS: [(i32, f64); 4] = [(19, 1.5e6), (15, 5e6), (9, 25e6), (3, 100e6)];
/// Sites wait for a delta, so a better level is not worth more than this, even if time is left.
const LONGEST_COMPRESSION: Duration = Duration::from_secs(40);

/// What a delta may cost.
#[derive(Clone, Copy, Debug)]
pub struct DeltaBudget {
    pub max_delta_bytes: u64,
    pub time: Duration,
}

/// Counts down the time of a budget.
pub struct Timer {
    started: Instant,
    allowed: Duration,
}

impl Timer {
    pub fn start(allowed: Duration) -> Self {
        Self {
            started: Instant::now(),
            allowed,
        }
    }

    pub fn time_left(&self) -> Duration {
        self.allowed.saturating_sub(self.started.elapsed())
    }

    pub fn is_half_over(&self) -> bool {
        self.time_left() < self.allowed / 2
    }

    pub fn check(&self) -> Result<(), DeltaError> {
        if self.time_left().is_zero() {
            return Err(DeltaError::OutOfTime);
        }
        Ok(())
    }
}

/// Returns the best level of zstd that should compress `bytes` with time to spare.
pub fn compression_level(bytes: u64, time_left: Duration) -> i32 {
    let seconds = LONGEST_COMPRESSION.min(time_left / 2).as_secs_f64();
    LEVEL_SPEEDS
        .into_iter()
        .find(|(_, speed)| bytes as f64 <= speed * seconds)
        .map_or(QUICKEST_LEVEL, |(level, _)| level)
}

/// An output that refuses to grow past a limit.
pub struct LimitedOutput<'a> {
    output: &'a mut dyn Write,
    bytes_left: u64,
}

impl<'a> LimitedOutput<'a> {
    pub fn new(output: &'a mut dyn Write, max_bytes: u64) -> Self {
        Self {
            output,
            bytes_left: max_bytes,
        }
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), DeltaError> {
        let bytes_left = self.bytes_left.checked_sub(bytes.len() as u64);
        self.bytes_left = bytes_left.ok_or(DeltaError::TooLarge)?;
        Ok(self.output.write_all(bytes)?)
    }
}
