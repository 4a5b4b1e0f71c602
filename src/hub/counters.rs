//! The metrics that the hub counts as it works. `metrics.rs` publishes them.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

/// Totals since this process started.
pub struct Counters {
    /// The agents that were sent a `Welcome`.
    pub connections: Counter,
    pub assignments_sent: Counter,
    pub chart_bytes_sent: Counter,
    /// The bytes of images that came from registries.
    pub image_bytes_fetched: Counter,
    /// The bytes of images and deltas that went to sites and into bundles.
    pub image_bytes_sent: Counter,
    /// The pairs of layers between which this replica has made a delta, or tried to.
    pub layers_compared: Counter,
    pub reports_stored: Counter,
    pub clusters_planned: Counter,
    /// The times that this replica has rendered a profile for a cluster.
    pub expansions: Counter,
    /// The transactions that could not be committed.
    pub failed_writes: Counter,
    /// How long each committed change held the write lock.
    pub write_seconds: Histogram,
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            connections: Counter::default(),
            assignments_sent: Counter::default(),
            chart_bytes_sent: Counter::default(),
            image_bytes_fetched: Counter::default(),
            image_bytes_sent: Counter::default(),
            layers_compared: Counter::default(),
            reports_stored: Counter::default(),
            clusters_planned: Counter::default(),
            expansions: Counter::default(),
            failed_writes: Counter::default(),
            write_seconds: Histogram::new(exponential_buckets(0.001, 4.0, 8)),
        }
    }
}
