//! Retries the agent's own upkeep, such as reading its stored state, without filling the log with
//! the same warning.
//!
//! The retries of a failed release have their own schedule, in `worker/retries.rs`.

use std::fmt::Display;
use std::time::Duration;

use towline_link::net::Retry;

/// Logs each warning once, however many retries repeat it.
#[derive(Default)]
pub struct WarningLog {
    /// The warnings that were logged last, newest first.
    recent: Vec<String>,
}

impl WarningLog {
    const REMEMBERED: usize = 8;

    /// Logs `warning`, unless it is one of the last few that were logged.
    pub fn warn(&mut self, warning: impl Display) {
        let warning = warning.to_string();
        if !self.recent.contains(&warning) {
            tracing::warn!("{warning}");
            self.recent.insert(0, warning);
            self.recent.truncate(Self::REMEMBERED);
        }
    }

    /// Forgets what was logged, so that a problem which comes back is logged again.
    pub fn reset(&mut self) {
        self.recent.clear();
    }
}

/// Repeats `attempt`, with backoff, until it succeeds. Use it for what the agent cannot do without.
pub async fn retry_forever<T, E, F>(mut attempt: impl FnMut() -> F) -> T
where
    E: Display,
    F: Future<Output = Result<T, E>>,
{
    let mut backoff = Retry::new(Duration::from_millis(500), Duration::from_secs(10));
    let mut warnings = WarningLog::default();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => warnings.warn(format!("{error}; trying again")),
        }
        backoff.wait().await;
    }
}
