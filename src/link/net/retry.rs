//! Delays that grow, with jitter, and never run out.

use std::time::Duration;

use backoff::backoff::Backoff;
use backoff::{ExponentialBackoff, ExponentialBackoffBuilder};

pub struct Retry(ExponentialBackoff);

impl Retry {
    /// Delays double from `first` to `longest`, each within half of that either way.
    pub fn new(first: Duration, longest: Duration) -> Self {
        let mut builder = ExponentialBackoffBuilder::new();
        builder
            .with_initial_interval(first)
            .with_max_interval(longest)
            .with_multiplier(2.0)
            .with_max_elapsed_time(None);
        Self(builder.build())
    }

    pub fn next_delay(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval)
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }

    pub fn reset(&mut self) {
        self.0.reset();
    }
}
