//! What Prometheus can learn of the hub. No label names a cluster, a profile or a release, so the
//! number of series is fixed.

use futures::future::BoxFuture;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use tokio::task::coop::consume_budget;
use towline_link::net::endpoints::{NotReady, Observable};
use towline_link::wire;
use towline_model::{Health, ReleaseState, RevisionHistory};
use towline_plan::{ChartResolution, ClusterSummary};

use crate::counters::Counters;
use crate::hub::Hub;
use crate::reconciler::Fleet;
use crate::store::ClusterRow;

const LINK_STATES: [&str; 3] = ["connected", "disconnected", "offline"];
const STOP_REASONS: [&str; 2] = ["held", "paused"];
const ROLLOUT_PHASES: [&str; 3] = ["progressing", "waiting", "failed"];
const HEALTHS: [Health; 6] = [
    Health::Healthy,
    Health::Suspended,
    Health::Progressing,
    Health::Missing,
    Health::Degraded,
    Health::Unknown,
];
const RELEASE_STATES: [ReleaseState; 7] = [
    ReleaseState::Pending,
    ReleaseState::Applying,
    ReleaseState::Applied,
    ReleaseState::Failed,
    ReleaseState::Blocked,
    ReleaseState::Removing,
    ReleaseState::Orphaned,
];

impl Observable for Hub {
    fn metrics(&self) -> BoxFuture<'_, String> {
        Box::pin(self.encode_metrics())
    }

    fn readiness(&self) -> Result<(), NotReady> {
        match self.availability.outage() {
            Some(reason) => Err(NotReady { reason }),
            None => Ok(()),
        }
    }
}

impl Hub {
    async fn encode_metrics(&self) -> String {
        let mut registry = Registry::with_prefix("towline_hub");
        registry.register(
            "build",
            "The hub's version",
            Info::new([("version", wire::VERSION)]),
        );
        registry.register(
            "database_up",
            "Whether it can write to its database",
            ConstGauge::new(i64::from(self.readiness().is_ok())),
        );
        registry.register(
            "links",
            "Agents that are connected to this hub",
            ConstGauge::new(self.links.count() as i64),
        );
        register_counters(&self.counters, &mut registry);

        let mut gauges = FleetGauges::new();
        for row in self.store.cache.rows() {
            let summary = self.connectivity.snapshot(&row).summary_of(|_| true);
            gauges.count_cluster(&row, &summary);
            consume_budget().await;
        }
        if let Some(fleet) = self.reconciler.last_fleet() {
            gauges.count_profiles(&fleet);
        }
        gauges.register(&mut registry);

        let mut text = String::new();
        // Writing to a string does not fail.
        _ = encode(&mut text, &registry);
        text
    }
}

fn register_counters(counters: &Counters, registry: &mut Registry) {
    registry.register(
        "connections",
        "Agents that it has welcomed",
        counters.connections.clone(),
    );
    registry.register(
        "assignments_sent",
        "Assignments that it has sent",
        counters.assignments_sent.clone(),
    );
    registry.register(
        "chart_bytes_sent",
        "Of chart archives",
        counters.chart_bytes_sent.clone(),
    );
    registry.register(
        "image_bytes_fetched",
        "Of images, from their registries",
        counters.image_bytes_fetched.clone(),
    );
    registry.register(
        "image_bytes_sent",
        "Of images and deltas, to sites and into bundles",
        counters.image_bytes_sent.clone(),
    );
    registry.register(
        "layers_compared",
        "Pairs of layers between which it has made a delta, or tried to",
        counters.layers_compared.clone(),
    );
    registry.register(
        "reports",
        "Reports that it has stored",
        counters.reports_stored.clone(),
    );
    registry.register(
        "plans",
        "Clusters that it has planned",
        counters.clusters_planned.clone(),
    );
    registry.register(
        "expansions",
        "Times that it has rendered a profile for a cluster",
        counters.expansions.clone(),
    );
    registry.register(
        "failed_writes",
        "Transactions that it could not commit",
        counters.failed_writes.clone(),
    );
    registry.register(
        "write_seconds",
        "How long it has held the write lock",
        counters.write_seconds.clone(),
    );
}

/// A count for each of a fixed list of label values. Every value has a series, even at zero.
struct CountsByLabel<T> {
    label: &'static str,
    counts: Vec<(T, i64)>,
}

impl<T: Copy + PartialEq + ToString> CountsByLabel<T> {
    fn new(label: &'static str, values: &[T]) -> Self {
        let counts = values.iter().map(|value| (*value, 0)).collect();
        Self { label, counts }
    }

    /// Counts `value` once, or ignores it if it is not in the list.
    fn add(&mut self, value: T) {
        if let Some((_, count)) = self.counts.iter_mut().find(|(known, _)| *known == value) {
            *count += 1;
        }
    }

    fn into_family(self) -> Family<[(&'static str, String); 1], Gauge> {
        let family = Family::<_, Gauge>::default();
        for (value, count) in self.counts {
            let labels = [(self.label, value.to_string())];
            family.get_or_create(&labels).set(count);
        }
        family
    }
}

/// The gauges of the whole fleet, which are counted afresh at each scrape.
struct FleetGauges {
    clusters_by_link: CountsByLabel<&'static str>,
    clusters_by_health: CountsByLabel<Health>,
    stopped_clusters: CountsByLabel<&'static str>,
    clusters_with_withheld_removals: i64,
    releases: CountsByLabel<ReleaseState>,
    rollouts: CountsByLabel<&'static str>,
    unavailable_charts: i64,
}

impl FleetGauges {
    fn new() -> Self {
        Self {
            clusters_by_link: CountsByLabel::new("link", &LINK_STATES),
            clusters_by_health: CountsByLabel::new("health", &HEALTHS),
            stopped_clusters: CountsByLabel::new("reason", &STOP_REASONS),
            clusters_with_withheld_removals: 0,
            releases: CountsByLabel::new("state", &RELEASE_STATES),
            rollouts: CountsByLabel::new("phase", &ROLLOUT_PHASES),
            unavailable_charts: 0,
        }
    }

    fn count_cluster(&mut self, row: &ClusterRow, summary: &ClusterSummary) {
        let link_state = if summary.connected {
            "connected"
        } else if row.cluster.offline {
            "offline"
        } else {
            "disconnected"
        };
        self.clusters_by_link.add(link_state);
        self.clusters_by_health.add(summary.health);

        if row.cluster.held {
            self.stopped_clusters.add("held");
        }
        if row.cluster.attributes.paused {
            self.stopped_clusters.add("paused");
        }

        let mut placements = row.plan.shared.outline.placements.values();
        if placements.any(|placement| !placement.withheld_removals.is_empty()) {
            self.clusters_with_withheld_removals += 1;
        }
        for release in &summary.releases {
            self.releases.add(release.state);
        }
    }

    fn count_profiles(&mut self, fleet: &Fleet) {
        for state in fleet.profile_states() {
            for request in state.profile.static_chart_requests() {
                if let ChartResolution::Failed(_) = fleet.catalog().resolve(&request) {
                    self.unavailable_charts += 1;
                }
            }
            if let Some(phase) = rollout_phase(&state.history) {
                self.rollouts.add(phase);
            }
        }
    }

    fn register(self, registry: &mut Registry) {
        registry.register(
            "clusters",
            "Clusters of the whole fleet, by their link",
            self.clusters_by_link.into_family(),
        );
        registry.register(
            "cluster_health",
            "The same, by their health",
            self.clusters_by_health.into_family(),
        );
        registry.register(
            "clusters_stopped",
            "Those that get no changes",
            self.stopped_clusters.into_family(),
        );
        registry.register(
            "clusters_with_withheld_removals",
            "Those with removals that wait for an operator's confirmation",
            ConstGauge::new(self.clusters_with_withheld_removals),
        );
        registry.register(
            "releases",
            "Releases of the whole fleet, by their state",
            self.releases.into_family(),
        );
        registry.register(
            "rollouts",
            "Rollouts that have not ended",
            self.rollouts.into_family(),
        );
        registry.register(
            "charts_unavailable",
            "Charts that a profile names and the hub cannot get",
            ConstGauge::new(self.unavailable_charts),
        );
    }
}

/// Returns one of [`ROLLOUT_PHASES`], or `None` if no rollout is under way and no late cluster
/// has failed.
fn rollout_phase(history: &RevisionHistory) -> Option<&'static str> {
    let Some(progress) = &history.progress else {
        let has_failed = history.failed_late_clusters().next().is_some();
        return has_failed.then_some("failed");
    };
    Some(if progress.halt_reason.is_some() {
        "failed"
    } else if progress.gate.is_some() || history.paused {
        "waiting"
    } else {
        "progressing"
    })
}
