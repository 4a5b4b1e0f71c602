//! What Prometheus can learn of the hub. No label names a cluster, a profile or a release, so the number of series is fixed.

use std::collections::BTreeMap;
use std::sync::PoisonError;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use towline_link::net::endpoints::Observable;
use towline_link::wire;
use towline_model::{Health, ReleaseState};
use towline_plan::ChartResolution;

use super::Hub;
use super::observed::Observed;

const HEALTHS: [Health; 6] = [
    Health::Healthy,
    Health::Suspended,
    Health::Progressing,
    Health::Missing,
    Health::Degraded,
    Health::Unknown,
];
const STATES: [ReleaseState; 7] = [
    ReleaseState::Pending,
    ReleaseState::Applying,
    ReleaseState::Applied,
    ReleaseState::Failed,
    ReleaseState::Blocked,
    ReleaseState::Removing,
    ReleaseState::Orphaned,
];

pub struct Counters {
    pub connections: Counter,
    pub assignments: Counter,
    pub chart_bytes: Counter,
    pub reports: Counter,
    pub plans: Counter,
    pub failed_writes: Counter,
    pub write_seconds: Histogram,
}

impl Default for Counters {
    fn default() -> Self {
        let [
            connections,
            assignments,
            chart_bytes,
            reports,
            plans,
            failed_writes,
        ] = Default::default();
        Self {
            connections,
            assignments,
            chart_bytes,
            reports,
            plans,
            failed_writes,
            write_seconds: Histogram::new(exponential_buckets(0.001, 4.0, 8)),
        }
    }
}

/// Every one of `values` has a series, even at zero.
fn family(
    label: &'static str,
    values: impl IntoIterator<Item: ToString>,
    count: impl Fn(&str) -> usize,
) -> Family<[(&'static str, String); 1], Gauge> {
    let family = Family::<_, Gauge>::default();
    for value in values.into_iter().map(|value| value.to_string()) {
        family
            .get_or_create(&[(label, value.clone())])
            .set(count(&value) as i64);
    }
    family
}

fn register_fleet(hub: &Hub, registry: &mut Registry) {
    let mut counts = BTreeMap::<String, usize>::new();
    let mut states = [0; STATES.len()];
    for Observed { row, view, .. } in hub
        .store
        .mirror
        .rows()
        .into_iter()
        .map(|row| Observed::new(hub, row))
    {
        let link = if view.connected {
            "connected"
        } else if row.cluster.offline {
            "offline"
        } else {
            "disconnected"
        };
        let flags = [
            (row.cluster.held, "held"),
            (row.cluster.entry.paused, "paused"),
            (
                row.placement
                    .shape
                    .outline
                    .standings
                    .values()
                    .any(|standing| !standing.withheld.is_empty()),
                "withheld",
            ),
            (true, link),
            (true, &view.health.to_string()),
        ]
        .map(|(is_so, name)| is_so.then(|| name.to_owned()));
        flags
            .into_iter()
            .flatten()
            .for_each(|name| *counts.entry(name).or_default() += 1);
        view.releases
            .iter()
            .filter_map(|release| STATES.iter().position(|state| *state == release.state))
            .for_each(|at| states[at] += 1);
    }
    counts.extend(STATES.iter().map(ToString::to_string).zip(states));
    let fleet = hub
        .fleet
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .clone();
    for (course, catalog) in fleet.iter().flat_map(|(_, fleet)| {
        fleet
            .planner
            .courses()
            .map(|course| (course, &fleet.planner.catalog))
    }) {
        let failed = course
            .profile
            .plain_requests()
            .filter(|request| matches!(catalog.resolve(request), ChartResolution::Failed(_)))
            .count();
        *counts.entry("unavailable".to_owned()).or_default() += failed;
        if let Some(progress) = &course.history.progress {
            let phase = if progress.halted.is_some() {
                "failed"
            } else if progress.gate.is_some() || course.history.paused {
                "waiting"
            } else {
                "progressing"
            };
            *counts.entry(phase.to_owned()).or_default() += 1;
        }
    }
    let count = |name: &str| counts.get(name).copied().unwrap_or(0);
    registry.register(
        "clusters",
        "Clusters of the whole fleet, by their link",
        family("link", ["connected", "disconnected", "offline"], count),
    );
    registry.register(
        "cluster_health",
        "The same, by their health",
        family("health", HEALTHS, count),
    );
    registry.register(
        "clusters_stopped",
        "Those that get no changes",
        family("reason", ["held", "paused"], count),
    );
    registry.register(
        "clusters_with_withheld_removals",
        "Those with removals that wait for an operator's confirmation",
        ConstGauge::new(count("withheld") as i64),
    );
    registry.register(
        "releases",
        "Releases of the whole fleet, by their state",
        family("state", STATES, count),
    );
    registry.register(
        "rollouts",
        "Rollouts that have not ended",
        family("phase", ["progressing", "waiting", "failed"], count),
    );
    registry.register(
        "charts_unavailable",
        "Charts that a profile names and the hub cannot get",
        ConstGauge::new(count("unavailable") as i64),
    );
}

impl Observable for Hub {
    fn metrics(&self) -> String {
        let mut registry = Registry::with_prefix("towline_hub");
        let own = &self.metrics;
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
        for (name, help, counter) in [
            (
                "connections",
                "Agents that it has welcomed",
                &own.connections,
            ),
            (
                "assignments_sent",
                "Assignments that it has sent",
                &own.assignments,
            ),
            ("chart_bytes_sent", "Of chart archives", &own.chart_bytes),
            ("reports", "Reports that it has stored", &own.reports),
            ("plans", "Clusters that it has planned", &own.plans),
            (
                "failed_writes",
                "Transactions that it could not commit",
                &own.failed_writes,
            ),
        ] {
            registry.register(name, help, counter.clone());
        }
        registry.register(
            "write_seconds",
            "How long it has held the write lock",
            own.write_seconds.clone(),
        );
        register_fleet(self, &mut registry);
        let mut text = String::new();
        // Writing to a string does not fail.
        _ = encode(&mut text, &registry);
        text
    }

    fn readiness(&self) -> Result<(), String> {
        Some(self.outage.borrow().clone())
            .filter(|outage| !outage.is_empty())
            .map_or(Ok(()), Err)
    }
}
