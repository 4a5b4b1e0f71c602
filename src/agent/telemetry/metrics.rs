//! What probes and Prometheus can learn of this process, whether or not it leads.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use towline_link::net::endpoints::Observable;
use towline_link::wire;

use super::Agent;

#[derive(Default)]
pub struct Vitals {
    has_reached_api_server: AtomicBool,
    /// Why this new version of the agent has not proved itself yet.
    pub trial: watch::Sender<Option<String>>,
    pub leader: watch::Sender<Weak<Agent>>,
    pub terms: Counter,
    pub connections: Counter,
    pub deployments: Counter,
    pub failures: Counter,
}

impl Vitals {
    pub fn note_contact(&self) {
        self.has_reached_api_server.store(true, Relaxed);
    }

    pub fn is_on_trial(&self) -> bool {
        self.trial.borrow().is_some()
    }

    pub async fn await_end_of_trial(&self) {
        _ = self.trial.subscribe().wait_for(Option::is_none).await;
    }
}

impl Observable for Vitals {
    /// An agent that has once been ready stays so: restarting or replacing it would mend no outage.
    fn readiness(&self) -> Result<(), String> {
        match self.trial.borrow().clone() {
            _ if !self.has_reached_api_server.load(Relaxed) => {
                Err("it has not reached the API server yet".to_owned())
            }
            Some(reason) => Err(reason),
            None => Ok(()),
        }
    }

    fn metrics(&self) -> String {
        let mut registry = Registry::with_prefix("towline_agent");
        let agent = self.leader.borrow().upgrade();
        registry.register(
            "build",
            "The agent's version",
            Info::new([("version", wire::VERSION)]),
        );
        registry.register("leader", "Whether this agent leads", flag(agent.is_some()));
        for (name, help, counter) in [
            (
                "terms",
                "How often this agent has become the leader",
                &self.terms,
            ),
            (
                "hub_connections",
                "How often it has connected to the hub",
                &self.connections,
            ),
            (
                "deployments",
                "Installs and upgrades that succeeded",
                &self.deployments,
            ),
            (
                "failures",
                "Attempts on a release that failed",
                &self.failures,
            ),
        ] {
            registry.register(name, help, counter.clone());
        }
        agent
            .into_iter()
            .for_each(|agent| register_leader(&mut registry, &agent));
        let mut text = String::new();
        // Writing to a string does not fail.
        _ = encode(&mut text, &registry);
        text
    }
}

fn flag(is_so: bool) -> ConstGauge {
    ConstGauge::new(is_so.into())
}

fn register_leader(registry: &mut Registry, agent: &Arc<Agent>) {
    let report = agent.board.report();
    registry.register(
        "hub_connected",
        "Whether the link is up",
        flag(agent.link.borrow().connected),
    );
    registry.register(
        "api_server_up",
        "Whether it can use its API server",
        flag(agent.outage.borrow().is_empty()),
    );
    registry.register(
        "assignment",
        "The counter of the stored assignment",
        ConstGauge::new(report.stamp.counter),
    );
    let [releases, drifted] = [(); 2].map(|()| Family::<Vec<(&str, String)>, Gauge>::default());
    for (key, status) in report
        .releases
        .iter()
        .filter(|(_, status)| status.state != towline_model::ReleaseState::Removed)
    {
        // Prometheus gives `namespace` to the pod that it scrapes.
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
        releases.get_or_create(&labels).set(1);
    }
    registry.register(
        "release_status",
        "1 for each release, with its state and health",
        releases,
    );
    registry.register(
        "release_drifted",
        "Whether the cluster differs from what was applied",
        drifted,
    );
}
