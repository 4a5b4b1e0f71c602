//! The agent's Prometheus metrics. The registry is built for each scrape, from the current state.
//!
//! `docs/install.md` lists every metric, so a new one needs an entry there.

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use towline_link::wire;
use towline_model::{ReleaseState, Report};

use crate::status::{Conditions, StatusTable};

/// The counters that keep their values from one term to the next. A clone shares those values.
///
/// A counter is served only if [`register_counters`] lists it. The encoder adds `_total` to its
/// name.
#[derive(Clone, Default)]
pub struct Counters {
    /// How often this agent has become the leader.
    pub terms: Counter,
    /// How often this agent has connected to the hub.
    pub hub_connections: Counter,
    /// Installs and upgrades that succeeded.
    pub deployments: Counter,
    /// Attempts on a release that failed, including those in which its worker panicked.
    pub failures: Counter,
}

/// The state that only a leader has metrics for.
pub struct LeaderStatus {
    pub statuses: StatusTable,
    pub conditions: Conditions,
}

type LabelledGauges = Family<Vec<(&'static str, String)>, Gauge>;

/// Returns all metrics in the OpenMetrics text format. `leader` is `None` on a standby.
pub fn encode(counters: &Counters, leader: Option<&LeaderStatus>) -> String {
    let mut registry = Registry::with_prefix("towline_agent");
    registry.register(
        "build",
        "The agent's version",
        Info::new([("version", wire::VERSION)]),
    );
    registry.register(
        "leader",
        "Whether this agent leads",
        boolean_gauge(leader.is_some()),
    );
    register_counters(&mut registry, counters);
    if let Some(leader) = leader {
        let report = leader.statuses.report();
        register_conditions(&mut registry, &leader.conditions);
        register_report(&mut registry, &report);
    }

    let mut encoded = String::new();
    // Writing to a string does not fail.
    _ = text::encode(&mut encoded, &registry);
    encoded
}

fn boolean_gauge(value: bool) -> ConstGauge {
    ConstGauge::new(value.into())
}

fn register_counters(registry: &mut Registry, counters: &Counters) {
    registry.register(
        "terms",
        "How often this agent has become the leader",
        counters.terms.clone(),
    );
    registry.register(
        "hub_connections",
        "How often it has connected to the hub",
        counters.hub_connections.clone(),
    );
    registry.register(
        "deployments",
        "Installs and upgrades that succeeded",
        counters.deployments.clone(),
    );
    registry.register(
        "failures",
        "Attempts on a release that failed",
        counters.failures.clone(),
    );
}

fn register_conditions(registry: &mut Registry, conditions: &Conditions) {
    registry.register(
        "hub_connected",
        "Whether the link is up",
        boolean_gauge(conditions.link.borrow().connected),
    );
    registry.register(
        "api_server_up",
        "Whether it can use its API server",
        boolean_gauge(conditions.api_outage.borrow().is_none()),
    );
}

fn register_report(registry: &mut Registry, report: &Report) {
    registry.register(
        "assignment",
        "The counter of the stored assignment",
        ConstGauge::new(report.stamp.counter),
    );

    let statuses = LabelledGauges::default();
    let drifted = LabelledGauges::default();
    for (key, status) in &report.releases {
        if status.state == ReleaseState::Removed {
            continue;
        }
        // Prometheus uses the label `namespace` for the pod that it scrapes.
        let mut labels = vec![
            ("release_namespace", key.namespace.to_string()),
            ("release", key.name.to_string()),
        ];
        drifted.get_or_create(&labels).set(status.drifted.into());

        labels.extend([
            ("profile", status.profile.to_string()),
            ("state", status.state.to_string()),
            ("health", status.health.to_string()),
        ]);
        statuses.get_or_create(&labels).set(1);
    }
    registry.register(
        "release_status",
        "1 for each release, with its state and health",
        statuses,
    );
    registry.register(
        "release_drifted",
        "Whether the cluster differs from what was applied",
        drifted,
    );
}
